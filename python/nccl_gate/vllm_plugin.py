"""The entry point for `vllm.general_plugins`. vLLM runs it in each of its processes."""

from __future__ import annotations

import functools
import importlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import _bypasses, _framework, _vllm_graph_pool
from ._bypasses import Switch
from ._hooks import harmless, wrap
from ._support import log, mode

_VARIABLES = {
    "VLLM_ALLREDUCE_USE_SYMM_MEM": _bypasses.TORCH_SYMMETRIC_MEMORY,
    "VLLM_ALLREDUCE_USE_FLASHINFER": _bypasses.FLASHINFER,
    "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC": _bypasses.CUSTOM_ALL_REDUCE,
    "VLLM_USE_NCCL_SYMM_MEM": _bypasses.NCCL_SYMMETRIC_MEMORY,
}
# Compiler passes. Each has the value None until vLLM chooses for the optimisation level.
_PASSES = {
    "fuse_allreduce_rms": _bypasses.FLASHINFER,
    "fuse_gemm_comms": _bypasses.Need.P2P | _bypasses.Need.VMM,
    "enable_async_tp": _bypasses.Need.P2P | _bypasses.Need.VMM,  # Its name in early releases.
}
_SIZES = ("tensor", "pipeline", "data", "prefill_context")


def _is_on(variable: str) -> bool:
    """As this release reads the variable; false if it has none of that name."""
    return bool(getattr(importlib.import_module("vllm.envs"), variable, False))


def _clear(variable: str) -> None:
    os.environ[variable] = "0"


def _switches(args: Any) -> Iterator[Switch]:
    if not args.disable_custom_all_reduce:
        disable = functools.partial(setattr, args, "disable_custom_all_reduce", True)
        yield Switch("--disable-custom-all-reduce", _bypasses.CUSTOM_ALL_REDUCE, disable)
    for variable, needs in _VARIABLES.items():
        if _is_on(variable):
            yield Switch(f"{variable}=0", needs, functools.partial(_clear, variable))
    passes = getattr(args.compilation_config, "pass_config", None)
    for name, needs in _PASSES.items():
        if getattr(passes, name, False) is not False:
            disable = functools.partial(setattr, passes, name, False)
            yield Switch(f"-cc.pass_config.{name}=false", needs, disable)


def _used_gpus(args: Any) -> range | None:
    if args.distributed_executor_backend == "ray" or getattr(args, "device_ids", None):
        return None
    return range(math.prod(getattr(args, f"{kind}_parallel_size", 1) for kind in _SIZES))


def _turn_off_bypasses(args: Any) -> None:
    # Only tensor-parallel groups take these paths.
    if args.tensor_parallel_size > 1:
        several_hosts = getattr(args, "nnodes", 1) > 1
        _bypasses.turn_off_what_cannot_work(_switches(args), _used_gpus(args), several_hosts)


def _avoid_graph_pool_bug(config: Any) -> None:
    if not _is_on("VLLM_USE_NCCL_SYMM_MEM") or getattr(config.model_config, "enforce_eager", False):
        return
    if not getattr(config, "use_v2_model_runner", False) and not _is_on("VLLM_USE_V2_MODEL_RUNNER"):
        return
    if not _vllm_graph_pool.has_bug(Path(sys.modules["vllm"].__path__[0])):
        return
    may_act = mode() != "report"
    if may_act:
        _clear("VLLM_USE_NCCL_SYMM_MEM")
    log(
        "vllm-symm-mem-graph: this vLLM's V2 model runner cannot capture graphs with NCCL "
        f"symmetric memory; {'set' if may_act else 'would set'} VLLM_USE_NCCL_SYMM_MEM=0, which "
        "slows all-reduce; upgrade vLLM to keep it"
    )


def register() -> None:
    if mode() == "off":
        return
    _framework.install("vllm.distributed.device_communicators.pynccl_wrapper", "VLLM_NCCL_SO_PATH")
    # The front end decides, once. Its configuration and variables reach every worker.
    what = "check vLLM's own collectives"
    with harmless(what):
        if arguments := sys.modules.get("vllm.engine.arg_utils"):
            wrap(
                arguments.EngineArgs,
                "create_engine_config",
                what,
                _turn_off_bypasses,
                _avoid_graph_pool_bug,
            )
