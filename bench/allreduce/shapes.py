"""Times the host all-reduce in many geometries, beside what the link allows."""

import argparse
import json
import os
import random
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple

SIZES = [1 << power for power in range(10, 23, 2)]
ROUNDS = 5
SHIPPED = -1
ONE_SHOT, TWO_SHOT, PER_PEER = range(3)


class Geometry(NamedTuple):
    form: int = ONE_SHOT
    blocks: int = 32
    warps: int = SHIPPED
    ahead: int = SHIPPED
    wide_polls: int = SHIPPED
    pause: int = SHIPPED


VARIATIONS = {
    "form": [TWO_SHOT, PER_PEER],
    "blocks": [8, 64],
    "warps": [1, 8],
    "ahead": [0, 4],
    "wide_polls": [0, 64],
    "pause": [0, 2400],
}


def sweep(build: Path, ranks: int, geometries: list[Geometry]) -> list[dict[int, float]]:
    """The median microseconds of each geometry, by size."""
    command = [str(build / "bench/bin/shape_timer"), str(ranks)]
    # Threads that share a GPU hang if their streams share one of its queues.
    env = os.environ | {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
    order, pipe = random.Random(1), subprocess.PIPE
    medians: list[dict[int, float]] = [{} for _ in geometries]
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as timer:
        assert timer.stdout is not None
        timer.stdout.readline()
        for size in SIZES:
            calls = max(4, min(100, (4 << 20) // size))
            times: list[list[float]] = [[] for _ in geometries]
            for _ in range(ROUNDS):
                for index in order.sample(range(len(geometries)), len(geometries)):
                    print(size, calls, *geometries[index], file=timer.stdin, flush=True)
                    times[index].append(float(timer.stdout.readline()))
            for by_size, own in zip(medians, times):
                by_size[size] = round(statistics.median(own), 2)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build tree with tests")
    build = parser.parse_args().build
    arms = {"shipped": Geometry(), "control": Geometry()} | {
        f"{name}={value}": Geometry(**{name: value})
        for name, values in VARIATIONS.items()
        for value in values
    }
    times = {ranks: dict(zip(arms, sweep(build, ranks, list(arms.values())))) for ranks in (2, 4)}
    link = json.loads(subprocess.check_output([build / "bench/bin/link_limits"]))
    print(json.dumps({"link": link, "times": times}))


if __name__ == "__main__":
    main()
