"""Finds out what this machine's GPUs support, and makes NCCL work on them.

import nccl_gate

nccl_gate.enable()  # In each rank, before its first communicator.
"""

from ._gate import StrictRefusal, Verdict, enable, report
from ._paths import command_path, library_path, prefix

__all__ = ["StrictRefusal", "Verdict", "command_path", "enable", "library_path", "prefix", "report"]
