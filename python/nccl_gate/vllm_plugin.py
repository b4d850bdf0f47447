"""The entry point for `vllm.general_plugins`. vLLM runs it in each of its processes."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _framework, _plan, _vllm_graph_pool
from ._hooks import harmless, wrap
from ._plan import Switch
from ._support import mode

_SIZES = ("tensor", "pipeline", "data", "prefill_context")
_COMMUNICATORS = "vllm.distributed.device_communicators"
_SYMMETRIC_MEMORY = "VLLM_USE_NCCL_SYMM_MEM"


def _is_on(variable: str) -> bool:
    """As this release reads the variable; false if it has none of that name."""
    return bool(getattr(importlib.import_module("vllm.envs"), variable, False))


def _will_run_pass(args: Any, value: bool | None, switch: Switch) -> bool:
    if getattr(args, "enforce_eager", False):
        return False
    if value is not None:
        return value
    # vLLM has yet to choose. Only FlashInfer's fusion comes unasked, from -O2 on.
    return (
        switch.on_by_default
        and getattr(args, "optimization_level", 2) >= 2
        and importlib.util.find_spec("flashinfer") is not None
    )


def _find(args: Any, switch: Switch) -> Callable[[], None] | None:
    if switch.kind == "variable":
        return functools.partial(_plan.clear_variable, switch.name) if _is_on(switch.name) else None
    if switch.kind == "pass":
        owner = getattr(args.compilation_config, "pass_config", None)
        is_on = _will_run_pass(args, getattr(owner, switch.name, False), switch)
    else:
        owner = args
        is_on = bool(getattr(args, switch.name, switch.off)) != switch.off
    return functools.partial(setattr, owner, switch.name, switch.off) if is_on else None


def _adapt(args: Any) -> None:
    count = math.prod(getattr(args, f"{kind}_parallel_size", 1) for kind in _SIZES)
    if (local := getattr(args, "data_parallel_size_local", None)) is not None:
        count = count // args.data_parallel_size * local  # The others are on other hosts.
    executor = args.distributed_executor_backend
    is_placed = executor == "ray" or getattr(args, "device_ids", None)
    server = {
        "framework": "vllm",
        "gpus": [] if is_placed else list(range(count)),
        "tensor_parallel": args.tensor_parallel_size > 1,
        "spans_hosts": getattr(args, "nnodes", 1) > 1,
        "starts_ranks": executor not in ("ray", "external_launcher"),
        "loaded_torch": True,
    }
    _plan.carry_out(server, functools.partial(_find, args))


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
    _framework.install(f"{_COMMUNICATORS}.pynccl_wrapper", "VLLM_NCCL_SO_PATH")
    # The front end asks, once. Its configuration and variables reach every worker.
    what = "check vLLM's own paths"
    with harmless(what):
        if arguments := sys.modules.get("vllm.engine.arg_utils"):
            wrap(arguments.EngineArgs, "create_engine_config", what, _adapt, _avoid_graph_pool_bug)
