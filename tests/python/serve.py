"""Starts a framework as far as it goes without a GPU, and prints what the plugin changed.

usage: serve.py vllm|sglang SOURCE ARGUMENTS_AS_JSON

The plugin loader, the variables and the NCCL wrapper are the release's own. The server's arguments
are a stand-in, with the field names of the release's class.
"""

import ast
import ctypes
import importlib
import json
import logging
import os
import sys
import types
from pathlib import Path

import torch.distributed
from partial_import import PartialFinder, definition, members, stand_in

framework, source, arguments = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])


def values(instance):
    return {name: getattr(instance, name) for name in instance.__slots__}


def undecided(root):
    """What this release of vLLM holds in an option that it has yet to choose."""
    try:
        scope = {}
        exec(ast.unparse(definition(root / "config/utils.py", "_RuntimeDefault")), scope)
        return scope["_RuntimeDefault"]()
    except (FileNotFoundError, StopIteration):
        return None


def load_parallel_state(package):
    """The release's own switches and their setters, and groups that only wait for each other."""
    module = importlib.import_module(f"{package}.parallel_state")
    path = source.joinpath(*package.split("."), "parallel_state.py")
    for node in ast.parse(path.read_bytes()).body:
        if ast.unparse(node).startswith(("_ENABLE_", "def set_custom_all_reduce")):
            exec(ast.unparse(node), vars(module))
    assert definition(path, "GroupCoordinator")
    module.GroupCoordinator = type("Group", (), {"__init__": lambda _: torch.distributed.barrier()})
    return module


def start_vllm():
    wrapper = "vllm.distributed.device_communicators.pynccl_wrapper"
    PartialFinder(source, "vllm", {"vllm.plugins", "vllm.envs", "vllm.utils.nccl", wrapper})
    root = source / "vllm"
    config = root / "config/compilation.py"
    if not config.exists():  # Early releases have one large module for each of these.
        config = root / "config.py"
        scope = {"envs": importlib.import_module("vllm.envs"), "torch": torch, "logger": logging}
        exec(ast.unparse(definition(root / "utils.py", "find_nccl_library")), scope)
        importlib.import_module("vllm.utils").find_nccl_library = scope["find_nccl_library"]

    defaults = {"fuse_allreduce_rms": undecided(root), "fuse_gemm_comms": undecided(root)}
    defaults |= {"enable_async_tp": False}
    passes = stand_in(members(definition(config, "PassConfig")), defaults)()
    engine_args = stand_in(
        members(definition(root / "engine/arg_utils.py", "EngineArgs")),
        {
            "tensor_parallel_size": 2,
            "pipeline_parallel_size": 1,
            "device_ids": None,
            "nnodes": 1,
            "distributed_executor_backend": None,
            "disable_custom_all_reduce": False,
            "enable_sleep_mode": False,
            "enforce_eager": False,
            "compilation_config": types.SimpleNamespace(pass_config=passes),
            "create_engine_config": lambda self: types.SimpleNamespace(model_config=None),
        },
    )
    importlib.import_module("vllm.engine.arg_utils").EngineArgs = engine_args
    args = engine_args(**arguments)
    before = values(args) | values(passes)
    importlib.import_module("vllm.plugins").load_general_plugins()
    args.create_engine_config()
    config = types.SimpleNamespace(parallel_config=args, compilation_config=args.compilation_config)
    importlib.import_module("vllm.config").get_current_vllm_config = lambda: config
    return wrapper, before, lambda: values(args) | values(passes)


def start_sglang():
    wrapper = "sglang.srt.distributed.device_communicators.pynccl_wrapper"
    loader = "sglang.srt.plugins"
    PartialFinder(
        source, "sglang", {loader, f"{loader}.hook_registry", "sglang.srt.environ", wrapper}
    )
    root = source / "sglang/srt"
    trees = [ast.parse(path.read_bytes()) for path in root.glob("arg_groups/fields/*.py")]
    groups = [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    defaults = {
        node.target.id: node.value.value
        for group in groups
        for node in group.body
        if isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Constant)
    }
    methods = dict.fromkeys(("resolve_once", "check_server_args"), lambda self: None)
    server_args = stand_in(
        members(definition(root / "server_args.py", "ServerArgs"), *groups),
        defaults | {"tp_size": 2} | methods,
    )
    importlib.import_module("sglang.srt.server_args").ServerArgs = server_args
    args = server_args(**arguments)
    before, declared = values(args), {}
    if "TEST_LAUNCH_SERVER" in os.environ:
        # There the arguments are resolved, and so read-only, before the plugins are loaded.
        server_args._resolution_finished = True
        server_args.__setattr__ = None
        overrides = importlib.import_module("sglang.srt.arg_groups.overrides")
        assert definition(root / "arg_groups/overrides.py", "declare_resolution")
        overrides.declare_resolution = lambda args, source, **fields: declared.update(fields)
        importlib.import_module(loader).load_plugins()
    else:
        importlib.import_module(loader).load_plugins()
        args.resolve_once()
    args.check_server_args()
    return wrapper, before, lambda: values(args) | declared


def file_of(function):
    address = ctypes.cast(function, ctypes.c_void_p).value
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return os.path.basename(line)


environment = dict(os.environ)
wrapper, before, after = {"vllm": start_vllm, "sglang": start_sglang}[framework]()


def changes_so_far():
    changes = {name: value for name, value in after().items() if value != before[name]}
    variables = {name: os.environ.get(name) for name in {*environment, *os.environ}}
    variables.pop("NCCL_GATE_SERVER_REQUEST", None)
    return changes | {name: now for name, now in variables.items() if now != environment.get(name)}


changes = changes_so_far()
front_end_environment = set(os.environ.items())
front_end = Path("/proc/self/maps").read_text()

# What a worker does.
state = load_parallel_state(wrapper.split(".device_comm")[0]) if "RANK" in os.environ else None
assert torch.distributed.init_process_group("nccl") == "a group"
if state:
    state.GroupCoordinator()
    changes = changes_so_far() | {"custom_all_reduce": state._ENABLE_CUSTOM_ALL_REDUCE}
gate = sys.modules.get("nccl_gate")
report = "libnccl-gate" in Path("/proc/self/maps").read_text() and gate.report()
nccl = importlib.import_module(wrapper).NCCLLibrary()
outcome = {
    "changes": changes,
    "worker_changes": sorted(name for name, _ in os.environ.items() - front_end_environment),
    "front_end_has_gate_or_cuda": "libnccl-gate" in front_end or "libcuda" in front_end,
    "prepared_for_pytorch": bool(report),
    "init_in": file_of(nccl._funcs["ncclCommInitRank"]),
    "all_reduce_in": file_of(nccl._funcs["ncclAllReduce"]),
    "version": nccl.ncclGetVersion(),
}
print(json.dumps(outcome))
