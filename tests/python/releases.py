"""The Python source of real framework releases, fetched from PyPI once."""

import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from staging import DEPS

PLATFORMS = ["manylinux1", "manylinux_2_28", "manylinux_2_31", "manylinux_2_34"]


def fetch(name, version):
    """The directory that holds the release's package."""
    target = DEPS / "frameworks" / f"{name}-{version}"
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", work]
        command += ["--no-cache-dir", "--python-version", "3.12", f"{name}=={version}"]
        command += [f"--platform={platform}_x86_64" for platform in PLATFORMS]
        if subprocess.run(command).returncode != 0:
            raise unittest.SkipTest(f"cannot fetch {name} {version}")
        with zipfile.ZipFile(next(Path(work).glob("*.whl"))) as wheel:
            wheel.extractall(f"{work}/source", [n for n in wheel.namelist() if n.endswith(".py")])
        Path(work, "source").rename(target)
    return target
