"""The tables of whole servers."""

from typing import Any

from drawing import Plots, table

LOADS = {"prompt": "First token", "decode": "Decode, 1 sequence", "batch": "Decode, 32 sequences"}
ARMS = {
    "control": "Control",
    "watched": "Gate, no profile",
    "own": "No pools, stock",
    "repaired": "No pools, gate",
    "tuned": "Tuned NCCL",
    "host": "Host all-reduce",
}


def whole(name: str, figures: Any, plots: Plots) -> list[str]:
    arms = [arm for arm in ARMS if arm in figures["loads"]["prompt"]]
    rows = [
        [LOADS[load], f"{times['stock']:.0f}", f"{times['sums'] / times['stock']:.0%}"]
        + [f"{times['stock'] / times[arm]:.2f}" for arm in arms]
        for load, times in figures["loads"].items()
    ]
    return [
        f"Speed-up over stock NCCL, as medians of {figures['rounds']} rounds.",
        table(["Load", "Stock, ms", "Share", *(ARMS[arm] for arm in arms)], rows),
    ]
