"""The gate's vLLM plugin, printing how long its import and each of its steps take."""

import contextlib
import importlib
import os
import time
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    # In one write, because the workers share the log.
    os.write(1, f"plugin step: {os.getpid()} {time.perf_counter() - began:.6f} {what}\n".encode())


def register() -> None:
    with timed("import"):
        hooks: Any = importlib.import_module("nccl_gate._hooks")
        harmless = hooks.harmless

        # Every step of the plugin runs inside this.
        @contextlib.contextmanager
        def timed_step(what: str) -> Iterator[None]:
            with timed(what), harmless(what):
                yield

        hooks.harmless = timed_step
        plugin = importlib.import_module("nccl_gate.vllm_plugin")
    plugin.register()
