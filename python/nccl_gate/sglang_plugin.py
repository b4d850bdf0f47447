"""The entry point for `sglang.srt.plugins`. SGLang runs it in each of its processes."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from . import _framework, _hosts, _plan
from ._hooks import harmless, wrap
from ._plan import Switch
from ._support import mode

_DISTRIBUTED = "sglang.srt.distributed"
# The arguments that a rank copies to globals of parallel_state, where they can still be changed.
_GLOBALS = {
    "disable_custom_all_reduce": ("_ENABLE_CUSTOM_ALL_REDUCE",),
    "enable_mscclpp": ("_ENABLE_MSCCLPP", "_ENABLE_MSCCLPP_ALL_REDUCE"),
    "enable_torch_symm_mem": ("_ENABLE_TORCH_SYMM_MEM_ALL_REDUCE",),
}
# What SGLang derives from an argument, for when it has done so before the plugin is loaded.
_DERIVED: dict[str, dict[str, Any]] = {
    "enforce_disable_flashinfer_allreduce_fusion": {
        "flashinfer_allreduce_fusion_backend": None,
        "enable_flashinfer_allreduce_fusion": False,
    }
}

_has_adapted = False


def _assign(args: Any, name: str, value: bool) -> None:
    derived = {key: off for key, off in _DERIVED.get(name, {}).items() if hasattr(args, key)}
    if getattr(args, "_resolution_finished", False):
        # The fields are read-only by now.
        overrides = importlib.import_module("sglang.srt.arg_groups.overrides")
        overrides.declare_resolution(args, "nccl-gate", **{name: value}, **derived)
        return
    setattr(args, name, value)
    for key, off in derived.items():
        if getattr(args, key, None):
            setattr(args, key, off)


def _find(args: Any, switch: Switch) -> Callable[[], None] | None:
    if switch.kind == "variable":
        field = getattr(importlib.import_module("sglang.srt.environ").envs, switch.name, None)
        is_on = field is not None and field.get()
        return _plan.nothing_more if is_on else None
    if bool(getattr(args, switch.name, switch.off)) == switch.off:
        return None
    return functools.partial(_assign, args, switch.name, switch.off)


def _rank_can_switch(switch: Switch) -> bool:
    return switch.kind == "variable" or switch.name in _GLOBALS


def _find_in_rank(switch: Switch) -> Callable[[], None] | None:
    if switch.kind == "variable":
        return _find(None, switch)
    state = sys.modules[f"{_DISTRIBUTED}.parallel_state"]
    for name in _GLOBALS.get(switch.name, ()):
        if getattr(state, name, False):
            return functools.partial(setattr, state, name, False)
    return None


def _adapt(args: Any) -> None:
    global _has_adapted
    _has_adapted = True
    # With attention's data parallelism, the replicas are parts of the tensor-parallel group.
    replicas = 1 if getattr(args, "enable_dp_attention", False) else args.dp_size
    count = args.tp_size * args.pp_size * replicas // args.nnodes
    uses_ray = getattr(args, "use_ray", False)
    first, step = args.base_gpu_id, args.gpu_id_step
    server = {
        "framework": "sglang",
        "gpus": [] if uses_ray else list(range(first, first + count * step, step)),
        "tensor_parallel": args.tp_size > 1,
        "pipeline_parallel": args.pp_size > 1,
        "spans_hosts": args.nnodes > 1,
        "starts_ranks": not uses_ray,
    }
    _hosts.plan_server(server, functools.partial(_find, args), _rank_can_switch)


def _adapt_before_resolution(args: Any) -> None:
    # A worker's copy of the arguments is resolved already, with these changes in it.
    if not getattr(args, "_resolution_finished", False):
        _adapt(args)


def _adapt_if_missed(args: Any) -> None:
    # `launch_server()` resolves its arguments first, and loads the plugins only then.
    if not _has_adapted:
        _adapt(args)


def register() -> None:
    if mode() == "off":
        return
    _framework.install(_DISTRIBUTED, "SGLANG_NCCL_SO_PATH", _find_in_rank)
    what = "check SGLang's own paths"
    with harmless(what):
        arguments = importlib.import_module("sglang.srt.server_args").ServerArgs
        # Either is the last moment before SGLang derives other settings from these.
        method = "resolve_once" if hasattr(arguments, "resolve_once") else "__post_init__"
        wrap(arguments, method, what, _adapt_before_resolution)
        wrap(arguments, "check_server_args", what, _adapt_if_missed)
