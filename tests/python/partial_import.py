"""Imports chosen modules of a framework from its real source, and mocks the rest of it.

A whole vLLM or SGLang needs gigabytes of dependencies.
"""

import ast
import importlib.machinery
import importlib.util
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock


class Mocked(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if f"{self.__name__}.{name}" in self.__spec__.loader.real:
            return importlib.import_module(f"{self.__name__}.{name}")
        return MagicMock()


class PartialFinder:
    def __init__(self, source, package, real):
        self.source, self.package, self.real = Path(source), package, real
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target=None):
        if name.split(".")[0] != self.package:
            return None
        directory = self.source.joinpath(*name.split("."))
        if name in self.real:
            file = directory / "__init__.py" if directory.is_dir() else f"{directory}.py"
            return importlib.util.spec_from_file_location(name, file)
        spec = importlib.machinery.ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations.append(str(directory))
        return spec

    def create_module(self, spec):
        return Mocked(spec.name)

    def exec_module(self, module):
        pass


def definition(path, name):
    """The class or function of that name in a source file."""
    tree = ast.parse(Path(path).read_bytes())
    return next(node for node in tree.body if getattr(node, "name", None) == name)


def members(*classes):
    """The names of their fields and methods, so that a stand-in has those and no others."""
    nodes = [node for tree in classes for node in tree.body]
    fields = [node.target.id for node in nodes if isinstance(node, ast.AnnAssign)]
    return fields + [node.name for node in nodes if isinstance(node, ast.FunctionDef)]


def stand_in(names, values):
    """A class that rejects any other attribute, with the given defaults and methods."""
    methods = {name: value for name, value in values.items() if callable(value) and name in names}
    fields = [name for name in names if name in values and name not in methods]

    def __init__(self, **changes):
        for name in fields:
            setattr(self, name, changes.get(name, values[name]))

    return type("StandIn", (), {"__slots__": fields, "__init__": __init__, **methods})
