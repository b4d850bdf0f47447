"""The two-rank PyTorch client, with enable() `before` or `after` the import of PyTorch."""

import importlib
import sys

import nccl_gate

if sys.argv[1] == "after":
    importlib.import_module("torch")
assert nccl_gate.enable() == "repaired"
assert "memory-pools" in nccl_gate.report()["repairs"]
importlib.import_module("two_ranks").run(importlib.import_module("torch_ranks").main)
