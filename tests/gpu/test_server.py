"""A whole vLLM server with two ranks on one GPU. It needs vLLM 0.26 and 64 GiB of memory."""

import dataclasses
import importlib.util
import re

import fleet
import gpu_harness
import pytest
from servers import Setup, Site, Vllm

pytestmark = pytest.mark.idle_gpu

NOTHING = "no-pools,no-vmm,no-ipc"
IN_A_ROW = 200
# NCCL would open 64 channels between ranks of one GPU, and pin gigabytes for them.
AS_ON_PCIE = (("NCCL_MAX_NCHANNELS", "2"), ("NCCL_DEBUG_SUBSYS", "INIT,COLL"))
HOST_RANGES = [
    {"max_bytes": 64 << 10, "form": "one-shot", "blocks": 16},
    {"max_bytes": 4 << 20, "form": "coded", "blocks": 16},
]
WATCHED = (*AS_ON_PCIE, ("NCCL_GATE_STALL_TIME", "15"))


def allocator(value):
    return (("PYTORCH_CUDA_ALLOC_CONF", value),)


# Each with the words with which stock vLLM fails, and those with which the gate repairs it.
RESTRICTED = {
    "no-pools": (Setup("plugin", "no-pools"), "NCCL error", "no-memory-pools"),
    "nothing": (Setup("plugin", NOTHING, "64m"), "NCCL error", "--shm-size=512m"),
    "expandable": (
        Setup("plugin", "no-vmm", variables=allocator("expandable_segments:True")),
        "operation not supported",
        "drops expandable_segments:True",
    ),
    "async": (
        Setup("plugin", "no-pools", variables=allocator("backend:cudaMallocAsync")),
        "not supported|NCCL error",
        "drops backend:cudaMallocAsync",
    ),
    "sleep": (
        Setup("plugin", "no-vmm", flags=("--enable-sleep-mode",)),
        "out of memory",
        "drops --enable-sleep-mode",
    ),
    "run": (
        Setup("run", "no-ipc", probes_idle=False),
        "operation not supported",
        "adds --disable-custom-all-reduce",
    ),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if importlib.util.find_spec("vllm") is None:
        pytest.skip("vllm is not installed")
    recent = gpu_harness.nccl("2.30.7")
    in_graphs = Setup("plugin", NOTHING, "64m", variables=AS_ON_PCIE, graphs=True, nccl=recent)
    setups = {name: setup for name, (setup, _, _) in RESTRICTED.items()}
    setups |= {f"stock-{name}": dataclasses.replace(s, gate="") for name, s in setups.items()}
    setups |= {
        "stock": Setup(),
        "healthy": Setup("plugin"),
        "busy": Setup("plugin", "no-ipc", probes_idle=False),
        "stock-graphs": Setup(variables=AS_ON_PCIE, graphs=True, nccl=recent),
        "graphs": in_graphs,
        "host": dataclasses.replace(in_graphs, profile={"host_all_reduce": HOST_RANGES}),
        "stopped": Setup(
            "plugin", variables=WATCHED, graphs=True, nccl=recent, loses_a_worker=True
        ),
    }
    site = Site(tmp_path_factory.mktemp("vllm"))
    return fleet.run_all(
        Vllm, site, setups, {"nothing": IN_A_ROW, "graphs": IN_A_ROW, "stopped": 0}
    )


@pytest.mark.parametrize("name", RESTRICTED)
def test_it_gives_the_healthy_answers_where_stock_fails(outcomes, name):
    _, failure, repair = RESTRICTED[name]
    outcomes[f"stock-{name}"].assert_fails(failure)
    outcomes[name].assert_answers_as(outcomes["stock"])
    assert any(repair in line for line in outcomes[name].gate_lines())


def test_graphs_over_the_shm_transport(outcomes):
    outcomes["graphs"].assert_answers_as(outcomes["stock-graphs"])
    assert "Graph capturing finished" in outcomes["graphs"].log
    assert "via SHM" in outcomes["graphs"].nccl_log


def test_the_host_all_reduce_takes_the_models_sums(outcomes):
    host = outcomes["host"]
    # Two ranks round once either way, so the logprobs are the same to the bit.
    host.assert_answers_as(outcomes["stock-graphs"])
    assert any("use the experimental host all-reduce" in line for line in host.gate_lines())
    bf16_sum = re.compile(r"AllReduce: opCount .* datatype 9 ")
    assert bf16_sum.search(outcomes["graphs"].nccl_log)
    assert not bf16_sum.search(host.nccl_log)


@pytest.mark.parametrize("name", ["nothing", "graphs"])
def test_large_requests_in_a_default_container(outcomes, name):
    assert len(outcomes[name].answers) == fleet.SHORT_REQUESTS + IN_A_ROW, str(outcomes[name])


def test_no_ipc_on_a_gpu_that_another_job_uses(outcomes):
    assert outcomes["stock-run"].failure
    outcomes["busy"].assert_answers_as(outcomes["stock"])
    assert any("adds --disable-custom-all-reduce" in line for line in outcomes["busy"].gate_lines())
    assert "custom all-reduce: off" in outcomes["busy"].log


def test_run_leaves_the_compile_cache_key_to_the_plugin(outcomes):
    keys = [re.findall(r"compile-cache key: (\S+)", outcomes[name].log) for name in ("run", "busy")]
    assert keys[0] and set(keys[0]) == set(keys[1])


def test_a_worker_that_is_stopped_in_mid_request_is_named(outcomes):
    stopped = outcomes["stopped"]
    print(*stopped.gate_lines(), sep="\n")
    worker = re.search(r"Worker_TP1 pid=(\d+)", stopped.log)[1]
    assert "Graph capturing finished" in stopped.log
    assert re.search(rf"rank-stalled: rank 1 \(.*, process {worker}\) is stopped", stopped.log)


def test_a_healthy_server_notices_nothing(outcomes):
    healthy, stock = outcomes["healthy"], outcomes["stock"]
    healthy.assert_answers_as(stock)
    assert healthy.gate_lines() == []
    assert "custom all-reduce: on" in healthy.log
    keys = [set(re.findall(r"compile-cache key: (\S+)", run.log)) for run in (healthy, stock)]
    assert keys[0] and keys[0] == keys[1]
