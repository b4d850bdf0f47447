"""Times whole servers with the layers of an 8B Llama, on ranks that share a GPU and lack P2P.

usage: whole.py vllm|llama-cpp LIBNCCL TUNED.json

LIBNCCL is NCCL 2.30.3 or later. TUNED.json is a result of profile_gain.py, which gives the profile
and the number of ranks. NCCL_GATE_TEST_LLAMA_CPP names llama.cpp's build. It prints JSON.
"""

import contextlib
import dataclasses
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pcie_model import graph_xml

TESTS = Path(__file__).resolve().parents[2] / "tests"
sys.path += [str(TESTS / name) for name in ("support", "python", "server")]
servers = importlib.import_module("servers")

HIDDEN, INNER, HEADS, KV_HEADS, LAYERS = 4096, 14336, 32, 8, 32
WARM_UP, ROUNDS = 2, 7
# Between ranks of one GPU, NCCL gives up P2P only without VMM and legacy IPC.
NO_P2P = "no-vmm,no-ipc"
VLLM_FLAGS = f"""
    --load-format dummy --disable-custom-all-reduce --async-scheduling
    --max-num-seqs 32 --kv-cache-memory-bytes {512 << 20}
""".split()


class Load(NamedTuple):
    sequences: int
    prompt: int
    answer: int


LOADS = {
    "vllm": {"prompt": Load(1, 2000, 1), "decode": Load(1, 4, 96), "batch": Load(32, 4, 96)},
    "llama-cpp": {"prompt": Load(1, 512, 1), "decode": Load(1, 4, 96)},
}


@contextlib.contextmanager
def mps(directory: Path) -> Iterator[None]:
    """Without it, processes take turns on a GPU. Each gets half of the multiprocessors."""
    directory.mkdir()
    os.environ.update(CUDA_MPS_PIPE_DIRECTORY=str(directory), CUDA_MPS_LOG_DIRECTORY=str(directory))
    os.environ["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = "50"
    subprocess.run(["nvidia-cuda-mps-control", "-d"], stdout=sys.stderr, check=True)
    try:
        yield
    finally:
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", timeout=60, check=True)


def vllm_site(directory: Path) -> Any:
    site = servers.Site(directory)
    config = site.model / "config.json"
    sizes = {
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "num_hidden_layers": LAYERS,
    }
    config.write_text(json.dumps(json.loads(config.read_text()) | sizes))
    return site


def llama_site(directory: Path) -> Any:
    built = Path(os.environ["NCCL_GATE_TEST_LLAMA_CPP"]).resolve()
    sys.path.append(str(built))
    site = servers.Site(directory, write_model=None)
    importlib.import_module("tiny_gguf").write(site.model, HIDDEN, INNER, KV_HEADS, LAYERS)
    site.llama_cpp = built
    return site


def setups(kind: str, nccl: Path, profile: dict[str, Any], graph: Path) -> dict[str, Any]:
    """The arms `stock` and `control` are the same, and show the noise."""
    ranks = profile["measured_under"]["ranks"]
    graph.write_text(graph_xml(ranks))
    common = {"NCCL_GRAPH_FILE": graph, "NCCL_DEBUG_SUBSYS": "INIT"}
    stock = servers.Setup("", NO_P2P, nccl=nccl, ranks=ranks, graphs=True, probes_idle=False)
    if kind == "vllm":
        stock = dataclasses.replace(stock, flags=VLLM_FLAGS)

    def arm(variables: dict[str, str], **changes: Any) -> Any:
        return dataclasses.replace(stock, variables=tuple((common | variables).items()), **changes)

    gate = "plugin" if kind == "vllm" else "run"
    members = {key: value for key, value in profile.items() if key != "measured_under"}
    arms = {
        "stock": arm({}),
        "control": arm({}),
        "tuned": arm({"NCCL_GATE_HOST_ALL_REDUCE": "0"}, gate=gate, profile=members),
        "host": arm({}, gate=gate, profile=members),
    }
    if kind == "vllm":
        arms["watched"] = arm({}, gate=gate)
    else:
        # Stock llama.cpp gives NCCL up without pools, and then sums in its own way.
        arms["own"] = arm({}, faults=f"{NO_P2P},no-pools")
        arms["repaired"] = arm({}, faults=f"{NO_P2P},no-pools", gate=gate)
    return arms


def check_path(name: str, server: Any) -> None:
    """That the arm sums in the way that its name says."""
    log = server.log()
    found = {
        "host": "use the experimental host all-reduce" in log,
        "own": "NCCL init failed" in log,
        "tuned": "following the tuning profile" in log,
    }.get(name, "via SHM" in server.nccl_log())
    if not found:
        raise RuntimeError(f"{name} does not sum as it should:\n{log[-3000:]}")


def milliseconds(server: Any, load: Load) -> float:
    words = random.Random(0)
    prompts = [
        [words.randrange(3, 1024) for _ in range(load.prompt)] for _ in range(load.sequences)
    ]
    body = {"prompt": prompts, "max_tokens": load.answer, "temperature": 0, "ignore_eos": True}
    body |= {"model": "tiny"} if isinstance(server, servers.Vllm) else {"cache_prompt": False}
    began = time.perf_counter()
    usage = server.call("/v1/completions", body)["usage"]
    seconds = time.perf_counter() - began
    if usage["completion_tokens"] != load.sequences * load.answer:
        raise RuntimeError(f"the answer is cut short: {usage}")
    return 1000 * seconds


def compare(arms: dict[str, Any], load: Load) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in arms}
    order = random.Random(1)
    for _ in range(WARM_UP + ROUNDS):
        for name in order.sample(list(arms), len(arms)):
            times[name].append(milliseconds(arms[name], load))
    return {name: round(statistics.median(own[WARM_UP:]), 2) for name, own in times.items()}


def time_in_sums(kind: str, load: Load, stock_times: dict[str, list[float]]) -> float:
    """The milliseconds that stock NCCL takes for the load's all-reduces, when they run alone."""

    def step(tokens: int) -> float:
        # llama.cpp sums a few tokens in fp32, and vLLM also sums the embedding.
        size = tokens * HIDDEN * (4 if kind == "llama-cpp" and tokens < 32 else 2)
        nearest = min(map(int, stock_times), key=lambda timed: abs(timed - size))
        each = stock_times[str(nearest)][1] * size / nearest
        return (2 * LAYERS + (kind == "vllm")) * each / 1000

    return step(load.sequences * load.prompt) + (load.answer - 1) * step(load.sequences)


def main() -> None:
    kind, nccl, tuned = sys.argv[1:]
    measured = json.loads(Path(tuned).read_text())["figures"]
    profile = measured["tune"]["profile"]
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = vllm_site(directory) if kind == "vllm" else llama_site(directory)
        # llama.cpp's ranks are streams of one process, which run at once anyway.
        if kind == "vllm":
            stack.enter_context(mps(directory / "mps"))
        arms: dict[str, Any] = {}
        # Each takes seconds to stop.
        stack.callback(lambda: list(ThreadPoolExecutor().map(servers.Server.stop, arms.values())))
        for name, setup in setups(kind, Path(nccl).resolve(), profile, directory / "xml").items():
            arms[name] = (servers.Vllm if kind == "vllm" else servers.LlamaCpp)(site, name, setup)
        for server in arms.values():
            server.await_ready()
        figures = {name: compare(arms, load) for name, load in LOADS[kind].items()}
        for name, server in arms.items():
            check_path(name, server)
    for name, load in LOADS[kind].items():
        figures[name]["sums"] = round(time_in_sums(kind, load, measured["times"]["stock"]), 2)
    print(json.dumps({"rounds": ROUNDS, "loads": figures}))


if __name__ == "__main__":
    main()
