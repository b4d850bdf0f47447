"""What PyTorch and NCCL's RAS write about a job that hangs, for made-up ranks.

PyTorch's lines and dumps are those of a real job, with other numbers."""

import json
import pickle
import re
from pathlib import Path

REAL_JOBS = Path(__file__).parent / "pytorch"
REAL_DUMP = pickle.loads((REAL_JOBS / "late/dumps/trace_0").read_bytes())
REAL_LINES = (REAL_JOBS / "late/logs/rank0.log").read_text().splitlines(keepends=True)


def real_line(words, rank, clock, changes):
    """The first that has those words. `changes` maps patterns to what replaces them."""
    line = next(line for line in REAL_LINES if words in line)
    stamp = {r"^\[rank0\]:\[E\d+ \S+": f"[rank{rank}]:[E101 {clock}.{rank:09}"}
    for pattern, text in (stamp | changes).items():
        line, count = re.subn(pattern, text, line)
        assert count, pattern
    return line


def timed_out(rank, call, kind="ALLREDUCE", size=1024, group=0, in_group=None, clock="10:20:00"):
    own = {"Rank 0": f"Rank {rank if in_group is None else in_group}"}
    work = {
        "SeqNum=6": f"SeqNum={call}",
        "ALLREDUCE": kind,
        "=1024": f"={size}",
        r"=20000\) ran for \d+": "=600000) ran for 600021",
    }
    counts = {
        "id: 6": f"id: {call}",
        "enqueued work: 6": f"enqueued work: {call + 2}",
        "completed work: 5": f"completed work: {call - 1}",
    }
    if group:
        counts[r"ID 0 PG GUID 0\(default_pg"] = f"ID 1 PG GUID {group}(tp"
    return real_line("Watchdog caught", rank, clock, own | work) + real_line(
        "failure detected", rank, clock, own | counts
    )


def signalled(rank, completed, clock="10:20:01"):
    changes = {"Rank 0": f"Rank {rank}", r"work: \d+": f"work: {completed}"}
    return real_line("Received a dump signal", rank, clock, changes)


def started(ranks, per_host=2):
    return "".join(
        f"node-{rank // per_host}:{4000 + rank}:77 [0] NCCL INFO comm 0x5a rank {rank} nranks "
        f"{ranks} cudaDev 0 - Init COMPLETE\n"
        for rank in range(ranks)
    )


def entry(call, state="completed", name="all_reduce", size=1024, dtype="Float", group="0"):
    return REAL_DUMP["entries"][0] | {
        "record_id": call,
        "process_group": (group, "default_pg"),
        "collective_seq_id": call,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [[size]],
        "input_dtypes": [dtype],
        "output_sizes": [[size]],
        "output_dtypes": [dtype],
        "state": state,
        "retired": state == "completed",
        "is_p2p": name.startswith(("send", "recv")),
    }


def dump(entries, groups):
    config = {
        name: {"name": name, "desc": "", "ranks": str(ranks)} for name, ranks in groups.items()
    }
    return REAL_DUMP | {"pg_config": config, "entries": entries}


def ras_text(counts, section="MISMATCH"):
    """`counts` has each rank's number of all-reduces, and one rank is in the minority."""
    usual = max(set(counts), key=counts.count)
    [odd] = [rank for rank, count in enumerate(counts) if count != usual]
    where = f"-- GPU {odd} managed by process {4000 + odd} on node 192.0.2.7"
    body = {
        "MISMATCH": "  Communicator ranks have different AllReduce operation counts\n"
        f"  {len(counts) - 1} ranks have launched up to operation {usual}\n"
        f"  Rank {odd} has launched up to operation {counts[odd]} {where}\n",
        "INCOMPLETE": f"  Missing communicator data from 1 rank\n  The missing rank:\n"
        f"  Rank {odd} {where}\n",
    }[section]
    return (
        "NCCL version 2.28.9 compiled with CUDA 13.0\n\nJob summary\n===========\n\n"
        "Communicators... (0.00s)\n=============\n\nErrors\n======\n\nWarnings\n========\n\n"
        f"#0-0 (0a93daea854b060b) {section}\n{body}"
    )


def ras_json(counts, missing=()):
    def place(rank):
        return {"rank": rank, "host": "192.0.2.7", "pid": 4000 + rank, "cuda_dev": 0, "nvml_dev": 0}

    communicator = {
        "hash": "0xa93daea854b060b",
        "secondary_hash": "0x1:0x2",
        "size": len(counts),
        "ranks": [
            place(rank) | {"collective_counts": {"Broadcast": 3, "AllReduce": count}}
            for rank, count in enumerate(counts)
            if rank not in missing
        ],
        "missing_ranks": [
            place(rank) | {"status": {"unresponsive": True, "considered_dead": True}}
            for rank in missing
        ],
    }
    document = {"nccl_version": "2.28.9", "communicators_count": 1, "communicators": [communicator]}
    return json.dumps(document, indent=2) + "\n"


def py_spy(pid, *frames):
    lines = "".join(f"    {frame}\n" for frame in frames)
    return (
        f"Process {pid}: python train.py\nPython v3.12.3 (/usr/bin/python3.12)\n\n"
        f'Thread {pid} (idle): "MainThread"\n{lines}    <module> (train.py:90)\n'
        f'Thread {pid + 50} (idle): "Thread-1"\n    wait (threading.py:355)\n'
    )
