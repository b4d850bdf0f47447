"""The plot and the tables of each part's figures."""

from statistics import median
from typing import Any

import server_sections
import tuning_sections
from drawing import Curve, Plots, microseconds, size_name, table

CAPTURE = 0
JOB_ARMS = ("stock", "control", "first", "second")
WATCH_ARMS = ("off", "control", "watch")
ARMS = {
    "pools": {
        "stock": "Stock NCCL, healthy",
        "gate": "The gate, healthy",
        "repaired": "The gate, no pools",
    },
    "shm": {"stock": "Stock NCCL, large /dev/shm", "repaired": "The gate, 64 MiB"},
    "switches": {"stock": "Switches set by hand", "repaired": "The gate"},
}
DECISIONS = {
    "Empty": "The call and the loop alone",
    "Decision/no_rules": "No rules",
    "Decision/no_rules_again": "Control",
    "Decision/avoid_nvls": "Avoiding NVLS",
    "Decision/32_spread_rules": "32 rules, up to 1 GiB",
    "Decision/32_dense_rules": "32 rules, 4 KiB apart",
    "Decision/32_rules_avoid_nvls_fp8_guard": "32 rules, fp8 guard, no NVLS",
}
TRANSPORTS = {
    "socket": "NCCL Socket, defaults",
    "socket again": "Control",
    "best": "NCCL Socket, best",
    "gate": "Plugin, shared memory",
    "gate, 4 threads": "the same, 4 threads",
    "gate, no threads": "the same, no threads",
    "gate tcp": "Plugin, TCP",
    "gate tcp, 4 threads": "the same, 4 threads",
    "gate tcp, no threads": "the same, no threads",
}


def init(part: str, figures: Any, plots: Plots) -> list[str]:
    runs = {
        f"{machine.replace('-', ' ').capitalize()}, {cache}": run
        for machine, by_cache in figures.items()
        for cache, run in by_cache.items()
    }
    first = {name: run["load_ms"] + run["first_ms"] for name, run in runs.items()}
    header = ["", "First init, ms", "Later ones, ms", "Resident, MiB", "NCCL's own init, ms"]
    rows = [
        [name, f"{first[name]:.1f}", f"{run['later_ms']:.1f}"]
        + [f"{run['resident_kib'] / 1024:.1f}", f"{run['nccl_ms']:.0f}"]
        for name, run in runs.items()
    ]
    return [plots.bars(part, "Milliseconds added to the first init", first), table(header, rows)]


def comparison(part: str, figures: Any, plots: Plots) -> list[str]:
    names = {"stock": "", "control": "Control"} | ARMS[part]
    times = {arm: {int(size): time[1] for size, time in figures[arm].items()} for arm in names}
    stock = times.pop("stock")
    speeds = {
        names[arm]: {size: stock[size] / time for size, time in curve.items()}
        for arm, curve in times.items()
    }
    spread = [
        f"{stock[int(size)] / slow:.3f}–{stock[int(size)] / fast:.3f}"
        for size, (fast, _, slow) in figures["control"].items()
    ]
    rows = [[name, *(f"{speed:.3f}" for speed in curve.values())] for name, curve in speeds.items()]
    rows.insert(1, ["Control, quartiles", *spread])
    rows.insert(0, [f"{names['stock']}, µs", *map(microseconds, stock.values())])
    header = ["", *("Capture" if size == CAPTURE else size_name(size) for size in stock)]
    for curve in speeds.values():
        curve.pop(CAPTURE, None)
    return [plots.ratios(part, "Relative speed", speeds), table(header, rows)]


def server(part: str, figures: Any, plots: Plots) -> list[str]:
    ratios = figures["shm"]["ratio_to_large"]
    rows = [
        ["Tokens a second in 64 MiB, over those in 16 GiB", f"{ratios['small']:.3f}"],
        ["Control: a second server in 16 GiB", f"{ratios['control']:.3f}"],
        [
            "The plugin's part in a second start",
            f"{figures['second_start']['milliseconds']:.0f} ms",
        ],
    ]
    return [table(["", "Result"], rows)]


def job(part: str, figures: Any, plots: Plots) -> list[str]:
    probes = [
        [name, *(f"{figures['probe_seconds'][links][arm]:.3f}" for arm in JOB_ARMS)]
        for links, name in (("pcie", "Eight GPUs on PCIe"), ("nvl", "Eight GPUs on NVSwitch"))
    ]
    init = figures["init_milliseconds"]
    roots = [
        [
            f"{int(ranks):,}",
            f"{run['seconds']:.2f}",
            f"{run['root_mib']:.1f}",
            f"{run['lines']:.0f}",
        ]
        for ranks, run in figures["root"].items()
    ]
    return [
        table(["Seconds to init", "Stock", "Control", "First job", "Second job"], probes),
        table(
            ["Milliseconds to init", "Neither", "Control", "Roll call and watch"],
            [["Two ranks", *(f"{init[arm]:.2f}" for arm in ("without", "control", "with"))]],
        ),
        table(["Simulated ranks", "Seconds", "The root's MiB", "Lines printed"], roots),
    ]


def idle_table(percent: dict[str, float]) -> str:
    row = ["An idle rank", *(f"{percent[arm]:.3f}" for arm in WATCH_ARMS)]
    return table(["Percent of a core", "Watch off", "Control", "Watch"], [row])


def watch(part: str, figures: Any, plots: Plots) -> list[str]:
    calls = [
        [name, *(f"{figures['call_ns'][setting][arm]:.1f}" for arm in ("stock", "control", "gate"))]
        for setting, name in (("watch", "By default"), ("off", "With the watch off"))
    ]
    jobs = [
        [
            f"A {fault} rank",
            f"{run['seconds']:.1f}",
            f"{run['right_lines']} of {run['lines']}",
            f"{run['mib']:.1f}",
            f"{run['descriptors']} ({run['root_descriptors']})",
        ]
        for fault, run in figures["large_job"].items()
    ]
    heads = ["Seconds to name it", "Right lines", "Most MiB", "Most descriptors (the root's)"]
    return [
        table(["Nanoseconds for a call", "Stock", "Control", "Gate"], calls),
        idle_table(figures["idle_percent"]),
        table(["Among 4,096", *heads], jobs),
    ]


def watched(part: str, figures: Any, plots: Plots) -> list[str]:
    rates = figures["server"]["tokens_per_second"]
    row = ["vLLM", *(f"{rates[arm] / rates['off']:.3f}" for arm in WATCH_ARMS)]
    return [
        idle_table(figures["idle_percent"]),
        table(["Speed of decoding", "Watch off", "Control", "Watch"], [row]),
    ]


def net(part: str, figures: Any, plots: Plots) -> list[str]:
    cases, contenders = figures["cases"], figures["contenders"]
    times = {name: list(map(median, runs["microseconds"])) for name, runs in contenders.items()}
    sockets = [name for name in times if name.startswith("socket") and name != "socket again"]
    best = [min(sockets, key=lambda name: times[name][case]) for case in range(len(cases))]
    times["best"] = [times[name][case] for case, name in enumerate(best)]
    loaded = next(i for i, case in enumerate(cases) if case["bytes"] == 8 << 20)
    contenders = contenders | {"best": contenders[best[loaded]]}

    speedups = {
        label: [slow / fast for slow, fast in zip(times[baseline], times[name], strict=True)]
        for label, name, baseline in (
            ("Control", "socket again", "socket"),
            ("Shared memory over defaults", "gate", "socket"),
            ("Shared memory over best", "gate", "best"),
            ("TCP over best", "gate tcp", "best"),
        )
    }
    curves: dict[str, Curve] = {
        label: {case["bytes"]: r for case, r in zip(cases, row) if not case["pause_ms"]}
        for label, row in speedups.items()
    }
    titles = [size_name(case["bytes"]) + (", idle" if case["pause_ms"] else "") for case in cases]
    time_rows = [
        [label, *map(microseconds, times[name]), f"{contenders[name]['busy_cpus'][loaded]:.0f}"]
        for name, label in TRANSPORTS.items()
    ]
    speedup_rows = [[label, *(f"{r:.2f}" for r in row)] for label, row in speedups.items()]
    rings = contenders["gate"]["ring_kib_per_connection"] / 1024
    return [
        plots.ratios(part, "Speed-up over NCCL's Socket", curves),
        table(["Speed-up", *titles], speedup_rows),
        table(["µs", *titles, "Busy CPUs at 8 MiB"], time_rows),
        f"A shared-memory connection holds {rings:.2f} MiB, counted once for both ends.",
    ]


def decision(part: str, figures: Any, plots: Plots) -> list[str]:
    cases = {label: figures[name] for name, label in DECISIONS.items()}
    rows = [
        [label, f"{case['ns']:.1f}", f"{case['allocations']:.0f}", f"{case['locks']:.0f}"]
        for label, case in cases.items()
    ]
    return [
        plots.bars(part, "Nanoseconds", {label: case["ns"] for label, case in cases.items()}),
        table(["", "ns", "Allocations", "Locks"], rows),
    ]


def explain(part: str, figures: Any, plots: Plots) -> list[str]:
    rows = [[log, f"{run['seconds']:.1f}", str(run["peak_mib"])] for log, run in figures.items()]
    return [
        plots.bars(part, "Seconds", {log: run["seconds"] for log, run in figures.items()}),
        table(["Log", "Seconds", "Peak memory, MiB"], rows),
    ]


# Each place in the template, with the part whose figures fill it.
BY_PLACE = {
    "init": ("init", init),
    **{part: (part, comparison) for part in ARMS},
    "tuner": ("tuner", tuning_sections.tuner),
    "tuner4": ("tuner4", tuning_sections.tuner),
    "host": ("host", tuning_sections.host),
    "host4": ("host4", tuning_sections.host),
    "shapes": ("shapes", tuning_sections.shapes),
    **{part: (part, server_sections.whole) for part in ("vllm", "llama", "llama4")},
    "server": ("server", server),
    "job": ("job", job),
    "watch": ("watch", watch),
    "watched": ("watched", watched),
    "net": ("net", net),
    "decision": ("decision", decision),
    "explain": ("explain", explain),
}
