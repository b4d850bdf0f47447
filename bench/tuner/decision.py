"""usage: decision.py BUILD

Runs decision_bench in interleaved repetitions, and prints the medians as JSON.
"""

import json
import subprocess
import sys
from pathlib import Path

OPTIONS = [
    "--benchmark_min_time=0.05",
    "--benchmark_repetitions=21",
    "--benchmark_enable_random_interleaving=true",
    "--benchmark_format=json",
]


def main(build: str) -> None:
    output = subprocess.check_output([Path(build, "bench/bin/decision_bench"), *OPTIONS])
    rows = json.loads(output)["benchmarks"]
    for row in rows:
        if row.get("error_occurred"):
            sys.exit(f"{row['run_name']}: {row['error_message']}")
    repetitions = [row for row in rows if row["run_type"] == "iteration"]
    figures = {
        row["run_name"]: {"ns": round(row["cpu_time"], 1)}
        | {
            counter: sum(run[counter] for run in repetitions if run["run_name"] == row["run_name"])
            for counter in ("allocations", "locks")
        }
        for row in rows
        if row.get("aggregate_name") == "median"
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1])
