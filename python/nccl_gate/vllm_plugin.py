"""The entry point for `vllm.general_plugins`. vLLM runs it in each of its processes."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _framework, _hosts, _plan, _vllm_graph_pool
from ._hooks import harmless, wrap
from ._plan import Switch
from ._support import mode

_SIZES = ("tensor", "pipeline", "data", "prefill_context")
_DISTRIBUTED = "vllm.distributed"
_LIBRARY = "VLLM_NCCL_SO_PATH"
_SYMMETRIC_MEMORY = "VLLM_USE_NCCL_SYMM_MEM"


def _is_on(variable: str, off: str | None = None) -> bool:
    """As this release reads the variable; false if it has none of that name."""
    value = getattr(importlib.import_module("vllm.envs"), variable, False)
    return bool(value) and value != off


def _will_run_pass(args: Any, value: object, switch: Switch) -> bool:
    if getattr(args, "enforce_eager", False):
        return False
    if isinstance(value, bool):
        return value
    # vLLM has yet to choose, and marks that with None or a sentinel.
    # Only FlashInfer's fusion comes unasked, from -O2 on.
    return (
        switch.on_by_default
        and getattr(args, "optimization_level", 2) >= 2
        and importlib.util.find_spec("flashinfer") is not None
    )


def _find(args: Any, switch: Switch) -> Callable[[], None] | None:
    if switch.kind == "variable":
        return _plan.nothing_more if _is_on(switch.name, switch.value) else None
    if switch.kind == "pass":
        owner = getattr(args.compilation_config, "pass_config", None)
        is_on = _will_run_pass(args, getattr(owner, switch.name, False), switch)
    else:
        owner = args
        is_on = bool(getattr(args, switch.name, switch.off)) != switch.off
    return functools.partial(setattr, owner, switch.name, switch.off) if is_on else None


def _find_in_rank(switch: Switch) -> Callable[[], None] | None:
    """By now the arguments have become the configuration, and one is copied to a global."""
    if switch.kind == "variable":
        return _find(None, switch)
    config = importlib.import_module("vllm.config").get_current_vllm_config()
    if switch.kind == "pass":
        return _find(config, switch)
    turn_off = _find(config.parallel_config, switch)
    if turn_off is None:
        return None

    def turn_both_off() -> None:
        turn_off()
        sys.modules[f"{_DISTRIBUTED}.parallel_state"].set_custom_all_reduce(False)

    return turn_both_off


def _adapt(args: Any) -> None:
    ranks = math.prod(getattr(args, f"{kind}_parallel_size", 1) for kind in _SIZES)
    executor = args.distributed_executor_backend
    hosts = getattr(args, "nnodes", 1)
    here = ranks // hosts
    if executor == "external_launcher":
        here = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    elif hosts == 1 and (local := getattr(args, "data_parallel_size_local", None)) is not None:
        here = ranks // args.data_parallel_size * local
    gpus = getattr(args, "device_ids", None) or list(range(here))
    is_known = executor != "ray" and all(isinstance(gpu, int) for gpu in gpus)
    server = {
        "framework": "vllm",
        "gpus": gpus if is_known else [],
        "tensor_parallel": args.tensor_parallel_size > 1,
        "pipeline_parallel": getattr(args, "pipeline_parallel_size", 1) > 1,
        "spans_hosts": hosts > 1 or (executor == "external_launcher" and here < ranks),
        "starts_ranks": executor not in ("ray", "external_launcher"),
        "loaded_torch": True,
    }
    _hosts.plan_server(server, functools.partial(_find, args))
    # It would change the compile-cache key. Ray's workers may have nothing else to go by.
    if executor != "ray":
        _framework.forget_variable_of_run(_LIBRARY)


def _avoid_graph_pool_bug(config: Any) -> None:
    """Which model runner it is to be is known only once the configuration has been made."""
    if not _is_on(_SYMMETRIC_MEMORY) or getattr(config.model_config, "enforce_eager", False):
        return
    if not getattr(config, "use_v2_model_runner", False) and not _is_on("VLLM_USE_V2_MODEL_RUNNER"):
        return
    if _vllm_graph_pool.has_bug(Path(sys.modules["vllm"].__path__[0])):
        server = {"framework": "vllm", "graph_pool_bug": True}
        _plan.carry_out(
            server, lambda switch: _find(None, switch) if switch.name == _SYMMETRIC_MEMORY else None
        )


def register() -> None:
    if mode() == "off":
        return
    _framework.install(_DISTRIBUTED, _LIBRARY, _find_in_rank)
    # The front end asks, once. Its configuration and variables reach every worker.
    what = "check vLLM's own paths"
    with harmless(what):
        if arguments := sys.modules.get("vllm.engine.arg_utils"):
            wrap(arguments.EngineArgs, "create_engine_config", what, _adapt, _avoid_graph_pool_bug)
