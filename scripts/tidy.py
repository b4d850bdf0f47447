"""Runs clang-tidy on the parts of a build that have changed since they last passed.

usage: tidy.py BUILD_DIR CLANG_TIDY

A part is a folder's unity file, which is many times quicker to check than its files one by one.
Those are also compiled by themselves, which shows that each includes what it needs.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
BUILD, TIDY = Path(sys.argv[1]).resolve(), sys.argv[2]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "nccl-gate/tidy"
RULES = b"".join(
    (SOURCE / name).read_bytes()
    for name in (".clang-tidy", "scripts/pins/lint-tools.txt", "scripts/tidy.py")
)


def passes(command: list[str], *inputs: bytes) -> bool:
    """Runs the command, unless it has passed on the same inputs."""
    stamp = PASSED / hashlib.sha256(b"".join([RULES, repr(command).encode(), *inputs])).hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout + result.stderr, file=sys.stderr)
    return result.returncode == 0


def is_own(path: Path) -> bool:
    """As opposed to what is fetched or generated."""
    deps = Path(os.environ.get("NCCL_GATE_DEPS_DIR", SOURCE / ".deps")).resolve()
    return not (path.is_relative_to(BUILD) or path.is_relative_to(deps))


def check(entry: dict[str, str]) -> bool:
    words, file = shlex.split(entry["command"]), Path(entry["file"])
    members = re.findall(r'#include "(/.*)"', file.read_text()) if "Unity" in file.parts else [file]
    own = [str(path) for path in members if is_own(Path(path))]
    if not own:
        return True
    compiler, *flags = words[: words.index("-o")]
    # With the comments, since those can turn a check off.
    text = subprocess.check_output([compiler, *flags, "-E", "-C", str(file)], cwd=BUILD)
    # GCC's own headers use a function that they deprecate, and GCC still checks this code.
    quiet = ["-Wno-unknown-warning-option", "-Wno-deprecated-declarations"]
    commands = [[TIDY, "--quiet", f"--config-file={SOURCE}/.clang-tidy", str(file), "--"]]
    commands[0] += flags + quiet
    if len(own) > 1:
        commands.append([compiler, *flags, "-fsyntax-only", *own])
    return all([passes(command, text) for command in commands])


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    with ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count() or 1))) as pool:
        return 0 if all(list(pool.map(check, entries))) else 1


if __name__ == "__main__":
    sys.exit(main())
