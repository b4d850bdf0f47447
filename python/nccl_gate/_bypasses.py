"""Turns off a framework's own collectives where the facts show that they cannot work."""

from __future__ import annotations

import enum
import json
import subprocess
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from ._paths import command_path
from ._support import log, mode

# The probe bounds each trial itself. This only ends a wait for a stuck driver.
_PROBE_LIMIT_SECONDS = 300


class Need(enum.Flag):
    P2P = enum.auto()
    IPC = enum.auto()
    VMM = enum.auto()
    MULTICAST = enum.auto()
    MULTICAST_RETURNS = enum.auto()  # Enough for a path that tries it and has a fallback.


CUSTOM_ALL_REDUCE = Need.P2P | Need.IPC
TORCH_SYMMETRIC_MEMORY = Need.P2P | Need.VMM | Need.MULTICAST
NCCL_SYMMETRIC_MEMORY = Need.VMM
FLASHINFER = Need.P2P | Need.VMM | Need.MULTICAST_RETURNS


class Switch(NamedTuple):
    """A path that is on."""

    setting: str  # What turns it off, as its user would write that.
    needs: Need
    turn_off: Callable[[], None]


def probe() -> dict[str, Any]:
    """The machine's facts, from another process: this one may fork, so it must not start CUDA."""
    result = subprocess.run(
        [command_path(), "probe"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PROBE_LIMIT_SECONDS,
    )
    if not result.stdout:
        raise RuntimeError(
            f"`nccl-gate probe` failed: {result.stderr.decode(errors='replace').strip()}"
        )
    machine: dict[str, Any] = json.loads(result.stdout)["machine"]
    return machine


def _is_broken(outcome: dict[str, Any]) -> bool:
    return outcome.get("state") == "broken"


def unmet_needs(machine: dict[str, Any], used: Collection[int] | None) -> dict[Need, str]:
    """What the used GPUs (None: all) provably lack, each with its cause and evidence."""
    gpus = {i: gpu for i, gpu in enumerate(machine.get("gpus", [])) if used is None or i in used}
    unmet = {}
    for link in machine.get("links", []):
        first, second, p2p = link.get("first", 0), link.get("second", 0), link.get("p2p", {})
        if first in gpus and second in gpus and p2p.get("claimed") and _is_broken(p2p):
            unmet[Need.P2P] = f"p2p-broken: transfers between GPUs {first} and {second} fail"
    for index, gpu in gpus.items():
        if _is_broken(gpu.get("legacy_ipc", {})):
            unmet[Need.IPC] = f"ipc-broken: CUDA IPC fails on GPU {index}"
        vmm = gpu.get("vmm", {})
        if vmm.get("claimed") is False or _is_broken(vmm) or _is_broken(gpu.get("fd_handles", {})):
            unmet[Need.VMM] = f"vmm-broken: GPU {index} cannot share virtual memory"
    multicast = machine.get("multicast", {})
    if _is_broken(multicast):
        unmet[Need.MULTICAST] = "multicast-broken: NVLink multicast fails"
        if multicast.get("failure") in ("crashed", "hung"):
            unmet[Need.MULTICAST_RETURNS] = "multicast-broken: NVLink multicast hangs or crashes"
    return unmet


def turn_off_what_cannot_work(
    switches: Iterable[Switch], used: Collection[int] | None, several_hosts: bool
) -> None:
    unmet = unmet_needs(probe(), used)
    for switch in switches:
        reason = next((reason for need, reason in unmet.items() if need & switch.needs), None)
        if reason is None:
            continue
        if several_hosts:
            # Ranks that disagree about a path wait for each other forever.
            log(f"{reason}; set {switch.setting} on every host")
        elif mode() == "report":
            log(f"{reason}; would set {switch.setting}")
        else:
            switch.turn_off()
            log(f"{reason}; set {switch.setting}, so that plain NCCL does this work, more slowly")
