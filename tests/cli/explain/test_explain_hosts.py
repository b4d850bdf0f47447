"""nccl-gate explain on a host's own records, which count only near the failure."""

import pytest
from made_up_hangs import signalled, started, timed_out

HANG = started(4) + "".join(timed_out(rank, 90) for rank in (0, 1, 3)) + signalled(2, 89)
OFF_THE_BUS = "NVRM: Xid (PCI:0000:3b:00): 79, pid=4002, GPU has fallen off the bus."
FULL_GPU = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


@pytest.mark.parametrize(
    ("xid", "cause", "action"),
    [
        ("13, Graphics SM Warp Exception on (GPC 0, TPC 0, SM 0)", "kernel-fault?", "sanitizer"),
        ("31, pid=7, name=python, Ch 00000008, MMU Fault", "kernel-fault?", "sanitizer"),
        ("48, pid=7, An uncorrectable double bit error (DBE)", "gpu-fault", "nvidia-smi -r"),
        ("79, pid=7, GPU has fallen off the bus.", "gpu-fault", "restart the host"),
        ("94, pid=7, Contained: SM (0x1). RST: No", "gpu-fault", "unharmed"),
        ("45, pid=7, Ch 00000001 caused by previous Xid 31", "kernel-fault?", "sanitizer"),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 04", "link-degraded?", "nvlink -s"),
        ("154, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)", "gpu-fault?", "before"),
    ],
)
def test_an_xid_tells_whose_fault_it_is(explain, xid, cause, action):
    answer = explain(f"[  812.44] NVRM: Xid (PCI:0000:3b:00): {xid}\n")
    assert answer.blame[0] == cause
    assert action in answer["findings"][0]["action"]


@pytest.mark.parametrize(
    "xid",
    [
        "45, pid=7, name=python, Ch 00000008",
        "63, pid=7, Row Remapper: New row marked for remapping",
        "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
    ],
)
def test_an_xid_that_is_no_fault(explain, xid):
    assert explain(f"[  812.44] NVRM: Xid (PCI:0000:3b:00): {xid}\n").blame is None


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("node-1/dmesg.txt", f"[Thu Jan  1 10:09:58 2026] {OFF_THE_BUS}"),
        ("syslog", f"Jan  1 10:09:58 node-1 kernel: [812.44] {OFF_THE_BUS}"),
        ("journal", f"2026-01-01T10:09:58+0000 node-1 kernel: {OFF_THE_BUS}"),
    ],
)
def test_a_fault_at_the_start_of_the_wait_is_the_cause(explain, name, line):
    assert explain({"job.log": HANG, name: line + "\n"}).blame == ("gpu-fault", 2, "node-1")


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        ("Dec 29 10:09:58 node-1", "3 days before the failure"),
        ("Jan  1 07:09:58 node-1", "3 hours before the failure"),
        ("Jan  1 11:00:01 node-1", "40 minutes after the failure"),
        ("Jan  1 10:09:58 node-9", "node-9, which is no host of this job"),
    ],
)
def test_a_fault_at_another_time_or_place_is_set_aside(explain, start, reason):
    answer = explain({"job.log": HANG, "syslog": f"{start} kernel: {OFF_THE_BUS}\n"})
    assert answer.blame == ("rank-stalled?", 2, "node-1")
    assert reason in answer["set_aside"][0]["reason"]
    assert ("time zone" in str(answer["notes"])) == ("hours" in reason or "minutes" in reason)


def test_a_fault_with_no_date_is_never_certain(explain):
    answer = explain({"job.log": HANG, "node-1/dmesg.txt": f"[  812.44] {OFF_THE_BUS}\n"})
    assert answer.blame[0] == "gpu-fault?"
    assert "cannot be compared" in answer["notes"][0]


def test_an_error_that_the_job_got_over_is_no_cause(explain):
    caught = "[2026-01-01 10:05:00] caught CUDA out of memory. Tried to allocate 2.00 GiB\n"
    answer = explain(caught + "step 10 loss 2.1\nstep 11 loss 2.0\n" + HANG)
    assert answer.blame[:2] == ("rank-stalled?", 2)
    assert answer["set_aside"][0]["cause"] == "gpu-memory-full"
    # Buffered steps that come out after an exception do not show that the job went on.
    assert (
        explain(FULL_GPU + "\nstep 10 loss 2.1\nstep 11 loss 2.0\n").blame[0] == "gpu-memory-full?"
    )


def test_a_job_that_finished_has_no_cause(explain):
    closed = (
        "node-0:7:7 [0] misc/socket.cc:49 NCCL WARN Connection closed by remote peer node-1<4>\n"
    )
    answer = explain(closed + "Training complete\n")
    assert (answer.blame, answer["suspects"], answer["next_steps"]) == (None, [], [])
    assert explain(f"Training complete\n{FULL_GPU}\n").blame[0] == "gpu-memory-full?"


@pytest.mark.parametrize("why", ["DUE TO TIME LIMIT", "DUE TO PREEMPTION", "DUE TO NODE FAILURE"])
def test_the_scheduler_is_the_cause_only_if_it_came_first(explain, why):
    def ended(clock):
        return (
            f"slurmstepd: error: *** JOB 77 ON node-0 CANCELLED AT 2026-01-01T{clock} {why} ***\n"
        )

    assert explain(ended("10:10:00") + HANG).blame[0] == "job-ended"
    assert explain(HANG + ended("10:30:00")).blame[:2] == ("rank-stalled?", 2)


def test_sockets_are_a_fault_only_where_rdma_was_expected(explain):
    def log(*lines):
        return started(4) + "".join(f"node-0:4000:77 [0] NCCL INFO {line}\n" for line in lines)

    fell_back = ("NET/IB : No device found.", "Using network Socket")
    wanted = "NCCL_IB_HCA set to mlx5"
    assert explain(log(wanted, *fell_back)).blame[0] == "net-unavailable?"
    answer = explain(log(*fell_back))
    assert (answer.blame, answer["suspects"]) == (None, ["net-unavailable"])
    answer = explain(log(wanted, "NCCL_IB_DISABLE set by environment to 1.", *fell_back))
    assert (answer.blame, answer["suspects"]) == (None, [])


def smi(name="NVIDIA H100 80GB HBM3", ecc="0", used=0, mode="Default", mig="Disabled"):
    rule = "+" + "-" * 41 + "+" + "-" * 24 + "+" + "-" * 22 + "+\n"
    heading = "| NVIDIA-SMI 580.65.06    Driver Version: 580.65.06      CUDA Version: 13.0     |\n"
    return heading + "".join(
        f"{rule}|   {gpu}  {name:<30} On  |   00000000:{gpu}B:00.0 Off | {ecc:>20} |\n"
        f"| N/A   31C    P0             71W /  700W | {used:>7}MiB /  81559MiB | 0% {mode:>16} |\n"
        f"|{' ' * 41}|{' ' * 24}| {mig:>20} |\n"
        for gpu in range(2)
    )


def topology(*rows):
    heading = "".join(f"\t\x1b[4mGPU{gpu}" for gpu in range(len(rows)))
    table = "".join(
        f"GPU{gpu}\t" + "\t".join(row.split()) + "\tSYS\t0-47\t0\t\tN/A\n"
        for gpu, row in enumerate(rows)
    )
    return f"{heading}\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n{table}\nLegend:\n"


def collect_env(gpu="NVIDIA H100 80GB HBM3", driver="580.65.06", wheels=("cu13==2.28.9",)):
    return (
        "PyTorch version: 2.11.0\nIs CUDA available: True\nGPU models and configuration: \n"
        f"GPU 0: {gpu}\nGPU 1: {gpu}\n\nNvidia driver version: {driver}\n\n"
        + "".join(f"[pip3] nvidia-nccl-{wheel}\n" for wheel in wheels)
    )


MACHINES = [
    (smi(), None),
    (smi(ecc="2"), "gpu-fault"),
    (smi(ecc="ERR!"), "gpu-fault"),
    (smi(used=81400), "gpu-memory-full"),
    (smi(mode="E. Process"), "gpu-busy"),
    (smi(mig="Enabled"), "duplicate-gpu"),
    (smi("NVIDIA L40S-48C"), "no-memory-pools"),
    (smi("NVIDIA GeForce RTX 4090"), "p2p-broken"),
    (topology("X NV18 NV18", "NV18 X NV18", "NV18 NV18 X"), None),
    (
        topology("X NV18 NV18 NV17", "NV18 X NV18 NV17", "NV18 NV18 X NV18", "NV17 NV17 NV18 X"),
        "link-degraded",
    ),
    (topology("X PHB", "PHB X"), "p2p-broken"),
    (collect_env(), None),
    (collect_env("GRID A100D-80C"), "no-memory-pools"),
    (collect_env(driver="550.54.15"), "driver-too-old"),
    (collect_env("NVIDIA B200", wheels=["cu12==2.21.5"]), "library-unfit"),
    (collect_env(wheels=["cu12==2.27.5", "cu13==2.28.9"]), "library-shadowed"),
]


@pytest.mark.parametrize(("text", "suspect"), MACHINES, ids=range(len(MACHINES)))
def test_what_is_known_to_go_wrong_on_a_machine_is_only_a_suspect(explain, text, suspect):
    for saved in (text, text.replace("\n", "\r\n").encode("utf-16"), text.expandtabs()):
        answer = explain(saved)
        assert (answer.blame, next(iter(answer["suspects"]), None)) == (None, suspect)


def test_the_machine_orders_the_suspects_of_an_error(explain):
    error = "RuntimeError: NCCL error: unhandled cuda error\n"
    assert explain(error)["suspects"][0] != "no-memory-pools"
    assert explain(error + collect_env("GRID A100D-80C"))["suspects"][0] == "no-memory-pools"


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (" 3  /opt/nccl/lib/libnccl.so(+0x120057) [0x7ff1c18c1057]", "nccl-crashed?"),
        (" 1 0x00000000000bde56 pncclReduceScatter()  ???:0", "nccl-crashed?"),
        ("#0  0x00007f39 in ncclProxyService (_args=0x5a) at proxy.cc:1400", "nccl-crashed?"),
        ("#0  0x00007f39 in ?? () from /usr/lib/libnccl.so.2", "nccl-crashed?"),
        (" 3  /usr/lib/libtorch_cuda.so(+0x120057) [0x7ff1c18c1057]", "rank-lost?"),
        ("vLLM has found nccl in /usr/lib/libnccl.so.2", "rank-lost?"),
    ],
)
def test_a_crash_is_nccls_only_with_a_frame_of_its_own(explain, frame, cause):
    answer = explain(f"Caught signal 11 (Segmentation fault: address not mapped)\n{frame}\n")
    assert answer.blame[0] == cause


@pytest.mark.parametrize(("signal", "words"), [(1, "tmux"), (15, "SIGTERM"), (2, None)])
def test_a_signal_to_the_launcher(explain, signal, words):
    found = explain(f"W api.py:719] Received {signal} death signal, shutting down workers\n")
    assert [(one["cause"], words in one["action"]) for one in found["findings"]] == (
        [("job-ended", True)] if words else []
    )
