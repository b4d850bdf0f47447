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
    value: str | None = None
    """What a variable is to be set to."""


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


def switch_of(change: Mapping[str, Any]) -> Switch | None:
    fields = change.get("switch")
    return Switch(**fields, value=change["variables"].get(fields["name"])) if fields else None


def nothing_more() -> None:
    """What a Finder gives where the change's variables do it all."""


def make(change: Mapping[str, Any], find: Finder) -> bool:
    """Make the change if its action says so. False if the path that it turns off is not on."""
    switch = switch_of(change)
    turn_off = find(switch) if switch else nothing_more
    if turn_off is not None and change["action"] == "apply":
        turn_off()
        os.environ.update(change["variables"])
    return turn_off is not None


def say_once(line: str) -> None:
    if line not in _said:
        _said.add(line)
        log(line)


def carry_out(
    program: Mapping[str, Any],
    find: Finder = lambda switch: None,
    is_left_to_ranks: Callable[[Mapping[str, Any]], bool] = lambda change: False,
) -> None:
    is_refused = False
    for change in ask(program)["changes"]:
        if not is_left_to_ranks(change) and make(change, find):
            is_refused |= change["action"] == "refuse"
            say_once(change["line"])
    if is_refused:
        raise StrictRefusal("NCCL_GATE_MODE=strict refuses to start; see the nccl-gate lines above")
