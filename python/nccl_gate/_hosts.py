"""Has the ranks of a server on several hosts turn off the same paths.

A server reads its switches before it makes an NCCL communicator, so the ranks meet in PyTorch's
store. Each posts what its host lacks before the server's first group is made. No rank gets past
that group until all have come, so afterwards one that has not posted has no plugin.
"""

from __future__ import annotations

import importlib
import json
import os
import socket
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import _plan
from ._hooks import wrap
from ._support import mode

# From the front end to its workers. Ray passes on the variables that begin with NCCL_.
_SERVER = "NCCL_GATE_SERVER_REQUEST"
_WHAT = "agree with the other hosts"
_RANKS, _POSTS, _ALL_CAME = (f"nccl-gate/{key}" for key in ("ranks", "posts", "all-came"))


def plan_server(
    server: Mapping[str, Any],
    find: _plan.Finder,
    rank_can_switch: Callable[[_plan.Switch], bool] = lambda switch: True,
) -> None:
    """In a front end. What all hosts must share is left to the ranks, if they can do it."""
    has_groups = server["tensor_parallel"] or server["pipeline_parallel"]
    is_local = server["starts_ranks"] and not server["spans_hosts"]
    # A trainer that embeds the server has made its process group before the plugin was loaded.
    has_met = importlib.import_module("torch.distributed").is_initialized()
    if is_local or not has_groups or has_met or mode() == "report":
        os.environ.pop(_SERVER, None)
        _plan.carry_out(server, find)
        return

    def is_left_to_ranks(change: Mapping[str, Any]) -> bool:
        switch = _plan.switch_of(change)
        is_in_reach = switch is None or rank_can_switch(switch)
        return bool(server["spans_hosts"] and change["must_agree"] and is_in_reach)

    os.environ[_SERVER] = json.dumps(server)
    _plan.carry_out(server, find, is_left_to_ranks)


def _shared_changes(server: Mapping[str, Any], spans_hosts: bool) -> list[dict[str, Any]]:
    changes = _plan.ask({**server, "spans_hosts": spans_hosts})["changes"]
    return [change for change in changes if change["must_agree"]]


def join(parallel_state: str, find: _plan.Finder) -> None:
    """In a worker whose default process group has just been made."""
    if _SERVER not in os.environ or parallel_state not in sys.modules:
        return
    server = json.loads(os.environ[_SERVER])
    distributed = importlib.import_module("torch.distributed")
    store = distributed.distributed_c10d._get_default_store()
    own = _shared_changes(server, spans_hosts=False)
    post = store.add(_POSTS, 1) if own else 0
    if own:
        store.set(f"{_POSTS}/{post}", json.dumps({"host": socket.gethostname(), "changes": own}))
    is_done = False

    def conclude(_: Any) -> None:
        nonlocal is_done
        if is_done:
            return
        is_done = True
        all_came = store.add(_RANKS, 0) == distributed.get_world_size()
        # The first rank's answer holds for all.
        if store.compare_set(_ALL_CAME, "", str(all_came)) == b"True":
            _turn_off_posted(store, find, speaks=distributed.get_rank() == 0)
        elif post == 1:
            for change in _shared_changes(server, spans_hosts=True):
                if _plan.make(change, find):
                    _plan.say_once(change["line"])

    wrap(sys.modules[parallel_state].GroupCoordinator, "__init__", _WHAT, after=conclude)
    store.add(_RANKS, 1)


def _turn_off_posted(store: Any, find: _plan.Finder, speaks: bool) -> None:
    for number in range(1, store.add(_POSTS, 0) + 1):
        post = json.loads(store.get(f"{_POSTS}/{number}"))
        for change in post["changes"]:
            variables = change["variables"].items()
            is_made = bool(variables) and variables <= os.environ.items()
            if not is_made and _plan.make(change, find) and speaks:
                _plan.say_once(f"{change['line']} (for every host, because of {post['host']})")
