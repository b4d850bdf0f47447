"""Markdown tables and SVG plots."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Curve = dict[int, float]  # By size in bytes.

# Text stays text, and the same figures give the same file.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nccl-gate"})


def size_name(size: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"


def microseconds(time: float) -> str:
    return f"{time:,.0f}" if time >= 100 else f"{time:.1f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


class Plots:
    """Each method saves a plot, and returns the Markdown that shows it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(exist_ok=True)

    def ratios(self, name: str, label: str, curves: Mapping[str, Curve]) -> str:
        axes = Figure(figsize=(7, 2.8), layout="constrained").subplots()
        for legend, curve in curves.items():
            style = ":" if "control" in legend.lower() else ".-"
            axes.plot(list(curve), list(curve.values()), style, label=legend)
        axes.axhline(1, color="grey", linewidth=0.5)
        axes.set_xscale("log", base=2)
        ticks = [1 << power for power in range(10, 27, 2)]
        axes.set_xticks(ticks, [size_name(size) for size in ticks])
        axes.set_ylabel(label)
        axes.figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize="small")
        return self._save(name, label, axes)

    def bars(self, name: str, label: str, values: Mapping[str, float]) -> str:
        axes = Figure(figsize=(7, 0.7 + 0.25 * len(values)), layout="constrained").subplots()
        axes.barh(list(values), list(values.values()))
        axes.invert_yaxis()
        axes.set_xlabel(label)
        return self._save(name, label, axes)

    def _save(self, name: str, label: str, axes: Any) -> str:
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        axes.figure.savefig(self.directory / f"{name}.svg", metadata=metadata)
        return f"![{label}]({self.directory.name}/{name}.svg)"
