"""Files of real releases, fetched from PyPI once."""

import subprocess
import sys
import tempfile
import threading
import unittest
import zipfile
from pathlib import Path

# The frameworks' Python source is the same in every wheel, and not every machine has one.
ANY_X86_WHEEL = ["--python-version=3.12"] + [
    f"--platform=manylinux{level}_x86_64" for level in ("1", "_2_28", "_2_31", "_2_34")
]
_fetching = threading.Lock()


def fetch(package, version, wanted, into, pip_options=()):
    """A directory with those files of the release whose names `wanted` accepts."""
    target = into / f"{package}-{version}"
    with _fetching:
        if target.exists():
            return target
        into.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=into) as work:
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            command += ["--no-cache-dir", "--dest", work, *pip_options, f"{package}=={version}"]
            if subprocess.run(command).returncode != 0:
                raise unittest.SkipTest(f"cannot fetch {package} {version}")
            with zipfile.ZipFile(next(Path(work).glob("*.whl"))) as wheel:
                wheel.extractall(f"{work}/files", filter(wanted, wheel.namelist()))
            Path(work, "files").rename(target)
    return target
