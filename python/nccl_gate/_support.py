"""The mode and the log, as the native libraries have them."""

import contextlib
import os
import sys


def mode() -> str:
    """NCCL_GATE_MODE. A bad value means `fix`; the native libraries point it out."""
    value = os.environ.get("NCCL_GATE_MODE", "").strip().lower()
    return value if value in ("report", "strict", "off") else "fix"


def log(message: str) -> None:
    # A daemon's standard error may be closed, or missing.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"nccl-gate: {message}\n")
        sys.stderr.flush()
