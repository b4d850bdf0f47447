"""Replaces the interpreter with the native command."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from ._paths import command_path
from ._support import log


def main() -> None:
    # Undo Python's start-up, which the job behind `nccl-gate run` would otherwise inherit:
    # it ignores two signals, and sets LC_CTYPE in the C locale.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            os.environ.pop("LC_CTYPE", None)
    try:
        os.execv(command_path(), ["nccl-gate", *sys.argv[1:]])
    except OSError as error:
        log(f"cannot run {command_path()}: {error.strerror}; reinstall nccl-gate")
        sys.exit(2)


if __name__ == "__main__":
    main()
