"""Real NCCL on the real driver, behind the layer that withholds features."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import harness
import pypi
import pytest

# Several ranks may share a GPU from NCCL 2.30.3 on.
ONE_GPU = {"NCCL_MULTI_RANK_GPU_ENABLE": 1}


@functools.cache
def _version_of(library):
    program = (
        "import ctypes, sys; code = ctypes.c_int(); "
        "ctypes.CDLL(sys.argv[1]).ncclGetVersion(ctypes.byref(code)); v = code.value; "
        "print(f'{v // 10000}.{v // 100 % 100}.{v % 100}')"
    )
    return subprocess.check_output([sys.executable, "-c", program, library], text=True).strip()


def fetch(package, version, wanted):
    try:
        return pypi.fetch(package, version, wanted, into=harness.DEPS, pip_options=["--retries=0"])
    except subprocess.CalledProcessError:
        # GPU machines are often offline. The summary lists each test that this skips.
        pytest.skip(f"cannot fetch {package} {version}")


def nccl(version):
    """That release, from NCCL_GATE_TEST_NCCLS if it is there, or else from PyPI."""
    for library in filter(None, os.environ.get("NCCL_GATE_TEST_NCCLS", "").split(":")):
        if _version_of(library) == version:
            return Path(library)
    release = fetch("nvidia-nccl-cu12", version, lambda name: name.endswith("libnccl.so.2"))
    return release / "nvidia/nccl/lib/libnccl.so.2"


class GpuCase(harness.Case):
    def setUp(self):
        super().setUp()
        layer = self.directory / "layer"
        subprocess.run(
            [harness.SOURCE / "tests/fault_layer/install.sh", harness.BUILD, layer], check=True
        )
        search = [str(layer), str(harness.BUILD / "lib"), self.env.get("LD_LIBRARY_PATH")]
        self.env.update(LD_LIBRARY_PATH=":".join(filter(None, search)), NCCL_DEBUG="WARN")

    def need(self, module):
        if importlib.util.find_spec(module) is None:
            self.skipTest(f"{module} is not installed")

    def name_the_gpu(self):
        """So that `doctor` tries it, as a job does, whatever the tests beside this one do."""
        self.env.setdefault("CUDA_VISIBLE_DEVICES", "0")

    def log_to(self, name, **more):
        """Variables for a log that ranks do not mix up, and that is whole even after a kill."""
        return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": self.directory / name, **more}

    def logged(self, pattern):
        return "".join(path.read_text(errors="replace") for path in self.directory.glob(pattern))

    def stock(self, version, *words, shm=None, **changes):
        command = [harness.RANKS, nccl(version), *words]
        return self.execute(harness.with_shm(shm, command) if shm else command, **changes)

    def gated(self, version, *words, **changes):
        run = self.stock(version, *words, LD_PRELOAD=harness.PRELOAD, **changes)
        return self.assert_passes(run)
