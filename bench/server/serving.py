"""Measures a whole vLLM server: its speed in a small /dev/shm, and what the plugin adds to a start.

usage: serving.py LIBNCCL, where that is NCCL 2.30.3 or later. It prints JSON.
"""

import argparse
import collections
import contextlib
import importlib
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parents[1] / "tests" / n) for n in ("support", "python", "server")]
servers = importlib.import_module("servers")

# The arm `control` is the same as `large`, and shows the noise.
SHM_SIZES = {"large": "16g", "control": "16g", "small": "64m"}
WARM_UP = 5


def compare_speeds(arms: dict[str, Any], requests: int) -> dict[str, Any]:
    seconds: dict[str, list[float]] = {name: [] for name in arms}
    names = list(arms)
    for seed in range(WARM_UP + requests):
        for name in names[seed % len(names) :] + names[: seed % len(names)]:
            began = time.perf_counter()
            arms[name].large_request(seed)
            seconds[name].append(time.perf_counter() - began)
    tokens = servers.LARGE_PROMPT + 1
    rates = {name: tokens / statistics.median(times[WARM_UP:]) for name, times in seconds.items()}
    ratios = {name: rate / rates["large"] for name, rate in rates.items()}
    return {"requests": requests, "tokens_per_second": rates, "ratio_to_large": ratios}


def cost_of_plugin(log: str) -> dict[str, Any]:
    steps = collections.defaultdict(list)
    for process, seconds, what in re.findall(r"plugin step: (\d+) ([\d.]+) (.*)", log):
        steps[process].append((what, round(1000 * float(seconds), 2)))
    totals = [round(sum(ms for _, ms in some), 2) for some in steps.values()]
    # The two workers come last, and start side by side.
    added = sum(totals[:-2]) + max(totals[-2:])
    return {"milliseconds": added, "by_process": totals, "steps": list(steps.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nccl", type=Path)
    parser.add_argument("--requests", type=int, default=200)
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = servers.joined(HERE, os.environ.get("PYTHONPATH"))
    # An installed package has its bytecode. Without it, every process would compile the plugin.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = servers.Site(directory, plugin_module="timed_plugin")

        def start(name: str, setup: Any) -> Any:
            server = servers.Vllm(site, name, setup)
            stack.callback(server.stop)
            return server

        first = start("healthy", servers.Setup("plugin"))
        faults = "no-pools,no-vmm,no-ipc"
        arms = {
            name: start(name, servers.Setup("plugin", faults, size, nccl=options.nccl.resolve()))
            for name, size in SHM_SIZES.items()
        }
        for server in (first, *arms.values()):
            server.await_ready()
        first.stop()
        figures = {"shm": compare_speeds(arms, options.requests)}
        print(figures, file=sys.stderr)
        for server in arms.values():
            server.stop()

        second = start("healthy", servers.Setup("plugin", probes_idle=False))
        second.await_ready()
        print(json.dumps(figures | {"second_start": cost_of_plugin(second.log())}))


if __name__ == "__main__":
    main()
