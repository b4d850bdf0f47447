"""Tells from vLLM's source whether its V2 model runner can capture NCCL symmetric memory.

Forks and nightly builds make the version number a poor guide.
"""

import ast
from pathlib import Path

_RUNNER = "v1/worker/gpu/cudagraph_utils.py"
_ALLOCATOR = "distributed/device_communicators/pynccl_allocator.py"
_SETTER = "set_graph_pool_id"


def _parse(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes() if path.is_file() else b"")


def _calls_setter(tree: ast.AST) -> bool:
    callees = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(_SETTER in (getattr(f, "id", None), getattr(f, "attr", None)) for f in callees)


def _imports_function_that_calls_setter(package: Path, tree: ast.Module) -> bool:
    for node in ast.walk(tree):
        if not isinstance(node, ast.ImportFrom) or not (node.module or "").startswith("vllm."):
            continue
        names = {alias.name for alias in node.names}
        module = _parse(package.joinpath(*str(node.module).split(".")[1:]).with_suffix(".py"))
        functions = (entry for entry in module.body if isinstance(entry, ast.FunctionDef))
        if any(function.name in names and _calls_setter(function) for function in functions):
            return True
    return False


def has_bug(package: Path) -> bool:
    """Whether the allocator insists on a graph pool that the runner never names."""
    runner, allocator = package / _RUNNER, package / _ALLOCATOR
    if not runner.is_file() or not allocator.is_file():
        return False
    if b"graph_pool_id is not set" not in allocator.read_bytes():
        return False
    tree = _parse(runner)
    return not _calls_setter(tree) and not _imports_function_that_calls_setter(package, tree)
