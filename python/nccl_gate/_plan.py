"""Asks the core for a server's plan, and carries it out. Nothing is decided here."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Optional

from ._gate import StrictRefusal
from ._paths import command_path
from ._support import log

# The probe bounds each trial itself. This only ends a wait for a stuck driver.
_LIMIT_SECONDS = 300

_said: set[str] = set()


class Switch(NamedTuple):
    """What turns one of a framework's paths off."""

    kind: str
    name: str
    off: bool
    on_by_default: bool


# Gives what turns the path off; None if this release lacks it, or it is off already.
Finder = Callable[[Switch], Optional[Callable[[], None]]]


def ask(program: Mapping[str, Any]) -> dict[str, Any]:
    """In another process: this one may fork, and need never load the gate."""
    result = subprocess.run(
        [command_path(), "plan", "--program", json.dumps(program)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_LIMIT_SECONDS,
    )
    if result.returncode != 0:
        errors = result.stderr.decode(errors="replace").strip()
        raise RuntimeError(f"`nccl-gate plan` failed: {errors}")
    return dict(json.loads(result.stdout))


def carry_out(program: Mapping[str, Any], find: Finder = lambda switch: None) -> None:
    plan = ask(program)
    is_refused = False
    for change in plan["changes"]:
        turn_off = find(Switch(**change["switch"])) if "switch" in change else lambda: None
        if turn_off is None:
            continue
        if change["action"] == "apply":
            turn_off()
            os.environ.update(change["variables"])
        is_refused |= change["action"] == "refuse"
        if change["line"] not in _said:
            _said.add(change["line"])
            log(change["line"])
    if is_refused:
        raise StrictRefusal("NCCL_GATE_MODE=strict refuses to start; see the nccl-gate lines above")


def clear_variable(name: str) -> None:
    os.environ[name] = "0"
