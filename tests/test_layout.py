"""The rules that keep the source in shape."""

import re

import pytest
from built import SOURCE

FOLDERS = re.search(r"set\(gate_folders([^)]*)", (SOURCE / "CMakeLists.txt").read_text())[1].split()
SHIPPED = [
    path
    for top in ("core", "wrapper", "plugin", "collectives", "cli")
    for path in (SOURCE / top).rglob("*")
    if path.suffix in (".h", ".cc", ".cu")
]


def folder_of(path):
    return str(path.parent.relative_to(SOURCE))


def includes(folder):
    """The folders from which this one includes, other than itself and the libraries'."""
    text = "".join(path.read_text() for path in SHIPPED if folder_of(path) == folder)
    return set(re.findall(r'#include "(?!absl/)(.*)/', text)) - {folder, "nccl_gate"}


def test_every_shipped_folder_has_a_place_in_the_order():
    assert {folder_of(path) for path in SHIPPED} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_before_it(folder):
    assert includes(folder) <= set(FOLDERS[: FOLDERS.index(folder)])


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_that_it_links(folder):
    build = (SOURCE / folder / "CMakeLists.txt").read_text()
    linked = set(re.findall(r"[\w/]+", build)) & set(FOLDERS)
    if "nccl-gate-core" in build:
        # With the core's interface come the headers that it is written in.
        linked |= {"core/runtime", "core/nccl"}
    assert includes(folder) <= linked


def test_every_variable_is_in_the_table_of_settings():
    def names(path):
        return set(re.findall(r'"(NCCL_[A-Z0-9_]*[A-Z0-9])"', path.read_text()))

    table = names(SOURCE / "core/settings/table.h")
    prefixes = {"NCCL_HOME", "NCCL_ROOT"}  # Build tools' names for where NCCL is installed.
    assert {name for path in SHIPPED for name in names(path)} - prefixes == table
    docs = "".join(path.read_text() for path in (SOURCE / "docs").glob("*.md"))
    assert [name for name in table if name.startswith("NCCL_GATE_") and name not in docs] == []


def test_release_numbers_stand_in_one_header():
    number = re.compile(r"\bVersion\(\d|\b2[23]\d{3}\b|\b1[123]0\d0\b")
    code = {path.name: re.sub("//.*", "", path.read_text()) for path in SHIPPED}
    assert [name for name, text in code.items() if number.search(text)] == ["releases.h"]


def test_each_feature_names_a_cause():
    causes = re.findall(r'\{"\w+", "([\w-]+)"', (SOURCE / "core/facts/features.h").read_text())
    ids = re.findall(r'^    \{"([\w-]+)"', (SOURCE / "core/causes/catalogue.h").read_text(), re.M)
    assert causes and set(causes) <= set(ids)
