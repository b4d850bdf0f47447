"""Runs the plugins' steps inside a framework without ever failing it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ._gate import StrictRefusal
from ._support import log


@contextlib.contextmanager
def harmless(what: str) -> Iterator[None]:
    """Turn any error into a log line. Only strict mode's refusal passes."""
    try:
        yield
    except StrictRefusal:
        raise
    except Exception as error:
        log(f"could not {what} ({type(error).__name__}: {error}); continuing without that")


def replace(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Make `owner.name(...)` call `around(original, ...)`, unless the gate has done so before."""
    original = getattr(owner, name)
    if getattr(original, "_nccl_gate", None) is True:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    wrapper.__dict__["_nccl_gate"] = True
    setattr(owner, name, wrapper)


def wrap(
    owner: Any,
    name: str,
    what: str,
    before: Callable[[Any], None] = lambda first: None,
    after: Callable[[Any], None] = lambda result: None,
) -> None:
    """Run `before` on the first argument of each call of `owner.name`, `after` on its result."""

    def around(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with harmless(what):
            before(args[0] if args else None)
        result = original(*args, **kwargs)
        with harmless(what):
            after(result)
        return result

    replace(owner, name, around)
