"""usage: speed.py BUILD

Times `nccl-gate explain` on 1 GiB logs of several shapes, each with its cause at the very end.
"""

import json
import os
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
        seconds = []
        for _ in range(3):
            process = subprocess.Popen([command, "explain", log.name], stdout=subprocess.PIPE)
            _, _, usage = os.wait4(process.pid, 0)
            assert process.stdout and process.stdout.read().startswith(b"no-memory-pools")
            seconds.append(usage.ru_utime + usage.ru_stime)
    # The peak includes this interpreter, from which the command was forked.
    return {"seconds": round(statistics.median(seconds), 2), "peak_mib": usage.ru_maxrss // 1024}


if __name__ == "__main__":
    command = Path(sys.argv[1], "bin/nccl-gate")
    print(json.dumps({name: measure(command, *shape) for name, shape in SHAPES.items()}))
