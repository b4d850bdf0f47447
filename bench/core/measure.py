"""Measures what the gate and its repairs cost on one GPU, beside stock NCCL in the same run."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pcie_model import graph_xml

SOURCE = Path(__file__).resolve().parents[2]
SIZES = [1 << 10, 16 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20]
CAPTURE = 0
MOST_MODELLED_CHANNELS = 32
HAND_SET = {"NCCL_CUMEM_ENABLE": "0", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}


@dataclass
class Arm:
    """One set-up. The arms `stock` and `control` are the same, and show the noise."""

    name: str
    via: str = ""  # The transport that NCCL must choose.
    faults: str = ""
    gate: bool = False
    small_shm: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    ranks: int = 2
    command: list[str] = field(default_factory=list)  # In place of collective_timer.


COMPARISONS = {
    "pools": [
        Arm("stock", "P2P"),
        Arm("control", "P2P"),
        Arm("gate", "P2P", gate=True),
        Arm("repaired", "P2P", "no-pools", gate=True),
    ],
    # With legacy IPC and VMM withheld, two ranks of one GPU use the SHM transport.
    "shm": [
        Arm("stock", "SHM", "no-vmm,no-ipc"),
        Arm("control", "SHM", "no-vmm,no-ipc"),
        Arm("repaired", "SHM", "no-vmm,no-ipc", gate=True, small_shm=True),
    ],
    "switches": [
        Arm("stock", "NET", "lying-vmm,no-ipc", settings=HAND_SET),
        Arm("control", "NET", "lying-vmm,no-ipc", settings=HAND_SET),
        Arm("repaired", "SHM", "lying-vmm,no-ipc", gate=True),
    ],
}


class Bench:
    def __init__(self, build: Path, nccl: Path, scratch: Path) -> None:
        self.build, self.nccl, self.scratch = build, nccl, scratch
        subprocess.run(
            [SOURCE / "tests/fault_layer/install.sh", build, scratch / "layer"], check=True
        )

    def environment(self, arm: Arm, cache: str) -> dict[str, str]:
        search_path = [str(self.scratch / "layer"), os.environ.get("LD_LIBRARY_PATH", "")]
        graph = self.scratch / f"pcie-{arm.ranks}.xml"
        if not graph.exists():
            graph.write_text(graph_xml(arm.ranks))
        return {
            **{name: value for name, value in os.environ.items() if "NCCL_" not in name},
            **arm.settings,
            # Ranks that only sockets join are hosts to NCCL, and it models their network itself.
            **({"NCCL_GRAPH_FILE": str(graph)} if arm.via in ("P2P", "SHM") else {}),
            "NCCL_GATE_PROFILE_DIR": str(self.scratch / "profiles"),
            "LD_LIBRARY_PATH": ":".join(filter(None, search_path)),
            "LD_PRELOAD": str(self.build / "lib/libnccl-gate-preload.so") if arm.gate else "",
            "NCCL_GATE_CACHE_DIR": str(self.scratch / cache),
            "NCCL_MULTI_RANK_GPU_ENABLE": "1",
            "NCCL_SOCKET_IFNAME": "lo",
            "TEST_FAULTS": arm.faults,
        }

    def start(self, arm: Arm) -> "subprocess.Popen[str]":
        command = arm.command or [str(self.build / "bench/bin/collective_timer"), str(self.nccl)]
        if arm.small_shm:
            mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
            command = [
                "unshare",
                "-m" if os.geteuid() == 0 else "-rm",
                "sh",
                "-c",
                mount,
                "sh",
                *command,
            ]
        env = self.environment(arm, f"cache-{arm.faults}") | {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT",
            "NCCL_DEBUG_FILE": str(self.scratch / f"log-{arm.name}.%p"),
        }
        return subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def check_transport(self, arm: Arm) -> None:
        log = "".join(path.read_text() for path in self.scratch.glob(f"log-{arm.name}.*"))
        used = set(re.findall(r" via (\w+)", log))
        if used != {arm.via}:
            raise RuntimeError(f"{arm.name}: expected {arm.via}, but NCCL used {used}")
        channels = max(map(int, re.findall(r"(\d+) coll channels", log)))
        print(f"{arm.name}: via {arm.via}, {channels} channels", file=sys.stderr)
        if channels > MOST_MODELLED_CHANNELS:
            raise RuntimeError(f"{arm.name}: NCCL has modelled a link of unlimited speed")

    def compare(
        self, arms: list[Arm], sizes: list[int], copies: int, rounds: int
    ) -> dict[str, Any]:
        """Several processes to an arm, because where its buffers land shifts a process's speed."""
        timers = [(arm.name, self.start(arm)) for _ in range(copies) for arm in arms]
        for _, timer in timers:
            read_number(timer)
        for arm in {arm.name: arm for arm in arms}.values():
            self.check_transport(arm)
        samples: dict[str, dict[int, list[float]]] = {
            arm.name: {size: [] for size in sizes} for arm in arms
        }
        order = random.Random(1)
        for _ in range(rounds):
            for size in sizes:
                for name, timer in order.sample(timers, len(timers)):
                    calls = 5 if size == CAPTURE else max(2, min(100, (16 << 20) // size))
                    print(size, calls, file=timer.stdin, flush=True)
                    samples[name][size].append(read_number(timer))
        for _, timer in timers:
            timer.communicate()
        return {
            name: {size: summarise(times) for size, times in by_size.items()}
            for name, by_size in samples.items()
        }

    def init_cost(self, faults: str, rounds: int) -> dict[str, Any]:
        command = [
            self.build / "bench/bin/init_cost",
            self.nccl,
            self.build / "lib/libnccl-gate.so",
        ]
        runs: dict[str, list[dict[str, float]]] = {"cold": [], "warm": []}
        for round_number in range(rounds):
            env = self.environment(Arm("init", faults=faults), f"init-{faults}-{round_number}")
            for results in runs.values():
                results.append(
                    json.loads(subprocess.check_output(command, env=env).splitlines()[-1])
                )
        return {
            state: {key: statistics.median(run[key] for run in results) for key in results[0]}
            for state, results in runs.items()
        }


def read_number(timer: "subprocess.Popen[str]") -> float:
    assert timer.stdout is not None
    return float(next(line for line in timer.stdout if not line.startswith("NCCL version")))


def summarise(times: list[float]) -> list[float]:
    """The lower quartile, the median and the upper quartile."""
    return [round(value, 2) for value in statistics.quantiles(times, n=4)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build tree with tests")
    parser.add_argument("nccl", type=Path, help="libnccl.so.2, 2.30.3 to 2.31")
    parser.add_argument("part", choices=["init", *COMPARISONS])
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.build.resolve(), options.nccl.resolve(), Path(scratch))
        if options.part == "init":
            figures = {name or "healthy": bench.init_cost(name, 3) for name in ("", "no-pools")}
        else:
            sizes = [CAPTURE, *SIZES] if options.part == "pools" else SIZES
            # The switches make a large difference, and a slow arm.
            copies = 1 if options.part == "switches" else 4
            figures = bench.compare(COMPARISONS[options.part], sizes, copies, rounds=15)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
