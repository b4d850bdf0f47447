"""Tunes ranks of one GPU over SHM, and times a separate program with the profile and without."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from measure import Arm, Bench

# Every second size is one that `tune` has not seen.
SIZES = [size for power in range(10, 27) for size in (1 << power, 5 << power - 2)][:-1]
HAND_SET = [
    *(("NCCL_MIN_NCHANNELS", count) for count in ("4", "8", "16", "32")),
    ("NCCL_MAX_NCHANNELS", "1"),
    *(("NCCL_BUFFSIZE", str(mib << 20)) for mib in (1, 2, 8)),
    ("NCCL_NTHREADS", "256"),
    ("NCCL_SHM_LOCALITY", "1"),
    ("NCCL_PROTO", "Simple"),
    ("NCCL_PROTO", "LL"),
    ("NCCL_ALGO", "Tree"),
]


def tune(bench: Bench, arm: Arm, options: list[str]) -> dict[str, Any]:
    command = [str(bench.build / "bin/nccl-gate"), "tune", "--install", *options]
    command += ["--devices", ",".join("0" * arm.ranks)]
    env = bench.environment(arm, f"cache-{arm.faults}") | {"NCCL_GATE_LIBRARY": str(bench.nccl)}
    start = time.monotonic()
    figures: dict[str, Any] = {"options": options}
    with subprocess.Popen(command, env=env, stdout=sys.stderr, stderr=subprocess.PIPE) as process:
        for line in process.stderr or []:
            seconds = round(time.monotonic() - start)
            print(f"{seconds} s:", line.decode(), end="", file=sys.stderr)
            if b"% the host all-reduce" in line:
                figures.setdefault("seconds_without_host", seconds)
            if b" left out: " in line:
                figures.setdefault("left_out", []).append(line.decode().strip())
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    (installed,) = (bench.scratch / "profiles").iterdir()
    seconds = round(time.monotonic() - start)
    return figures | {"seconds": seconds, "profile": json.loads(installed.read_text())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build tree with tests")
    parser.add_argument("nccl", type=Path, help="libnccl.so.2, 2.30.3 to 2.31")
    parser.add_argument("ranks", type=int)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="for `nccl-gate tune`")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.build.resolve(), arguments.nccl.resolve(), Path(scratch))
        timer = [str(bench.build / "bench/bin/served_timer"), str(bench.nccl), str(arguments.ranks)]
        # Between ranks of one GPU, NCCL gives up P2P only without VMM and legacy IPC.
        stock = Arm("stock", "SHM", "no-vmm,no-ipc", ranks=arguments.ranks, command=timer)
        run = [str(bench.build / "bin/nccl-gate"), "run", "--", *timer]
        host = replace(stock, name="host", command=run)
        tuned = replace(host, name="tuned", settings={"NCCL_GATE_HOST_ALL_REDUCE": "0"})
        arms = [stock, replace(stock, name="control"), tuned]
        has_host = "--host-all-reduce" in arguments.options
        if has_host:
            # Threads that share a GPU can hang if their streams share one of its queues.
            queues = {"CUDA_DEVICE_MAX_CONNECTIONS": str(8 * (arguments.ranks - 1))}
            arms.append(replace(host, settings=queues))
            arms.append(replace(arms[-1], name="noise", command=[*run, "noise"]))
        # The processes of more ranks differ by more, at small sizes by up to a tenth.
        processes = 3 if arguments.ranks == 2 or has_host else 6
        arms *= processes
        if arguments.ranks == 2 and not has_host:
            arms += 2 * [
                replace(stock, name=f"{name}={value}", settings={name: value})
                for name, value in HAND_SET
            ]
        figures = {"tune": tune(bench, host, arguments.options), "processes": processes}
        figures["times"] = bench.compare(arms, SIZES, copies=1, rounds=10)
        if has_host:
            link = subprocess.check_output([bench.build / "bench/bin/link_limits"])
            figures["link"] = json.loads(link)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
