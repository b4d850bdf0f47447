"""usage: speed.py BUILD

Times `nccl-gate explain` on 1 GiB logs of several shapes, each with its cause at the very end.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

INFO = "(Worker pid={0}) node-a:{0}:7 [0] NCCL INFO Channel 0{0}/0 : 0[0] -> 1[1] via P2P/CUMEM\n"
WARNING = "node-a:{0}:7 [0] proxy.cc:1861 NCCL WARN Cuda failure 'out of memory' opCount {0}\n"
CAUSE = "node-a:7:7 [0] init.cc:491 NCCL WARN Cuda failure 'operation not supported'"
SHAPES = {
    "INFO lines": (INFO, "utf-8"),
    "INFO, as one line": (INFO.replace("\n", " "), "utf-8"),
    "INFO, in UTF-16": (INFO, "utf-16-le"),
    "Only CUDA warnings": (WARNING, "utf-8"),
    "Warnings, as one line": (WARNING.replace("\n", " "), "utf-8"),
}


def measure(command: Path, line: str, encoding: str) -> dict[str, float]:
    block = "".join(line.format(i) for i in range(10000)).encode(encoding)
    with tempfile.NamedTemporaryFile() as log:
        while log.tell() < 2**30:
            log.write(block)
        log.write(CAUSE.encode(encoding))
        log.flush()
        seconds, peaks = [], []
        for _ in range(3):
            # A direct child would report the peak of this interpreter, from which it was forked.
            timed = ["time", "--format=%U %S %M", str(command), "explain", log.name]
            run = subprocess.run(timed, capture_output=True, text=True)
            assert run.stdout.startswith("no-memory-pools"), run.stderr
            user, system, peak_kib = map(float, run.stderr.split()[-3:])
            seconds.append(user + system)
            peaks.append(peak_kib / 1024)
    return {
        "seconds": round(statistics.median(seconds), 2),
        "peak_mib": round(statistics.median(peaks), 1),
    }


if __name__ == "__main__":
    command = Path(sys.argv[1], "bin/nccl-gate")
    print(json.dumps({name: measure(command, *shape) for name, shape in SHAPES.items()}))
