"""The package as the wheel lays it out, made from the source and the build tree."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

from built import BUILD, DEPS, REAL_NCCL, SANITIZED, SOURCE  # noqa: F401

HERE = Path(__file__).resolve().parent

# It loads its own NCCL by path, as PyTorch does.
TORCH = """
import ctypes, types
from unittest.mock import MagicMock
nccl = ctypes.CDLL({nccl!r})
version = types.SimpleNamespace(cuda="12.9", hip=None)
def __getattr__(name):
    if name == "distributed":
        return __import__("importlib").import_module("torch.distributed")
    if name.startswith("__"):
        raise AttributeError(name)
    return MagicMock()
dtype = Tensor = type("Type", (), dict())
"""
# Its ranks meet in the directory TEST_STORE.
TORCH_DISTRIBUTED = """
import fcntl, os, pathlib, time, types
ReduceOp = ProcessGroup = type("Type", (), {})
def init_process_group(backend=None):
    return "a group"
def is_initialized():
    return "TEST_HAS_GROUP" in os.environ
def get_rank():
    return int(os.environ.get("RANK", 0))
def get_world_size():
    return int(os.environ.get("WORLD_SIZE", 1))
class Store:
    def update(self, key, change):
        directory = pathlib.Path(os.environ["TEST_STORE"])
        with open(directory / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            file = directory / key.replace("/", "-")
            file.write_text(change(file.read_text() if file.exists() else ""))
            return file.read_bytes()
    def add(self, key, amount):
        return int(self.update(key, lambda old: str(int(old or 0) + amount)))
    def set(self, key, value):
        self.update(key, lambda old: value)
    def get(self, key):
        return self.update(key, lambda old: old)
    def compare_set(self, key, expected, desired):
        return self.update(key, lambda old: desired if old == expected else old)
def barrier():
    Store().add("barrier", 1)
    while Store().add("barrier", 0) < get_world_size():
        time.sleep(0.01)
distributed_c10d = types.SimpleNamespace(_get_default_store=Store)
"""


def stage_package(site):
    package = site / "nccl_gate"
    shutil.copytree(SOURCE / "python/nccl_gate", package)
    for name in ("bin", "lib"):
        (package / name).symlink_to(BUILD / name)
    return package


def stage_entry_points(site, module=None):
    """Those of the wheel. `module` takes the place of each plugin's own."""
    project = (SOURCE / "pyproject.toml").read_text()
    entries = re.findall(r'\[project.entry-points."(.*)"\]\n(.*) = "(.*):(.*)"', project)
    metadata = site / "nccl_gate-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: nccl-gate\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {module or own}:{function}\n"
            for group, name, own, function in entries
        )
    )


@unittest.skipIf(SANITIZED, "Python is not built with the sanitizer")
class StagedPackage(unittest.TestCase):
    under = ()  # What precedes the interpreter's command.

    def setUp(self):
        directory = tempfile.TemporaryDirectory(prefix="site packages ")
        self.addCleanup(directory.cleanup)
        self.site = Path(directory.name)
        self.package = stage_package(self.site)

    def write(self, relative, text):
        path = self.site / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def add_torch(self, nccl=REAL_NCCL):
        self.write("torch/__init__.py", TORCH.format(nccl=str(nccl)))
        self.write("torch/distributed.py", TORCH_DISTRIBUTED)

    def python(self, *arguments, **variables):
        """Run an interpreter that sees only the staged packages, and no GPU."""
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": f"{self.site}:{HERE}",
            "CUDA_VISIBLE_DEVICES": "",
            "NCCL_GATE_CACHE_DIR": str(self.site / "cache"),
            **variables,
        }
        command = [*self.under, sys.executable, "-SB", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    def script(self, text, **variables):
        result = self.python("-c", textwrap.dedent(text), **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result
