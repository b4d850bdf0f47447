"""nccl-gate explain compares the ranks of a job that hung."""

import gzip
import json
import os
import pickle

import pytest
from made_up_hangs import dump, entry, py_spy, ras_json, ras_text, signalled, started, timed_out

WORLD = {"0": [0, 1, 2, 3]}


def waiting(ranks, call=90, **changes):
    return "".join(timed_out(rank, call, **changes) for rank in ranks)


def test_the_late_rank_is_named_and_not_the_first_to_complain(explain):
    answer = explain(started(4) + waiting([0, 1, 3]) + signalled(2, 89))
    assert answer.blame == ("rank-stalled?", 2, "node-1")
    assert "call 90" in answer["findings"][0]["meaning"]
    assert answer["job"]["followers"] == [0, 1, 3]


def test_a_rank_that_says_nothing(explain):
    assert explain(started(4) + waiting([0, 1, 3])).blame == ("rank-stalled?", 2, "node-1")
    # This PyTorch tells every rank of a timeout, so one that is alive would have answered.
    log = started(4) + waiting([0, 1, 3]) + signalled(1, 89)
    assert explain(log).blame == ("rank-lost?", 2, "node-1")
    assert explain(started(4) + waiting([0, 1])).blame == ("rank-lost?", None, "node-1")


def test_the_lines_of_two_ranks_out_of_many_blame_nobody(explain):
    answer = explain(waiting([0, 2]))
    assert answer.blame is None
    assert "nccl-gate run" in answer["next_steps"][0]


@pytest.mark.parametrize("odd", [{"size": 2048}, {"kind": "BROADCAST"}])
def test_the_rank_whose_call_differs(explain, odd):
    log = started(4) + waiting([0, 2, 3]) + waiting([1], **odd)
    assert explain(log).blame == ("collective-mismatch", 1, "node-0")


def test_kinds_differ_in_releases_that_print_no_sizes(explain):
    def without_sizes(kind):
        log = waiting([0, 2]) + waiting([1], kind=kind)
        return explain(log.replace("NumelIn=1024, NumelOut=1024, ", "")).blame

    assert without_sizes("ALLGATHER") == ("collective-mismatch", 1, None)
    assert without_sizes("BARRIER") is None


def test_of_two_ranks_that_differ_neither_is_blamed(explain):
    assert explain(waiting([0]) + waiting([1], size=8)).blame == ("collective-mismatch", None, None)


@pytest.mark.parametrize("kind", ["ALLTOALL_BASE", "SEND", "GATHER"])
def test_sizes_that_may_differ_are_no_mismatch(explain, kind):
    log = "".join(timed_out(rank, 90, kind, size=100 + rank) for rank in range(4))
    assert "collective-mismatch" not in str(explain(started(4) + log).blame)


def test_calls_of_different_groups_are_not_compared(explain):
    log = "".join(
        timed_out(rank, 90, size=1024 << rank // 2, group=1 + rank // 2, in_group=rank % 2)
        for rank in range(4)
    )
    assert explain(started(4) + log).blame is None


def test_ranks_that_all_wait_in_one_call(explain):
    assert explain(started(4) + waiting(range(4))).blame[:2] == ("collective-stuck?", None)


def test_the_rank_at_the_end_of_a_chain_of_waits(explain):
    """Rank 2 keeps the job waiting only because it waits for rank 3 in their own group."""
    log = waiting([0, 1]) + signalled(2, 89) + signalled(3, 89)
    log += timed_out(2, 7, group=2, in_group=0)
    assert explain(started(4) + log).blame == ("rank-stalled?", 3, "node-1")


def test_only_the_last_hang_of_a_job_that_restarted_counts(explain):
    first = waiting([1, 2, 3], 40, clock="03:00:00") + signalled(0, 39, clock="03:00:01")
    log = started(4) + first + waiting([0, 1, 3]) + signalled(2, 89)
    assert explain(log).blame[:2] == ("rank-stalled?", 2)


def dumps(last_entries, save=pickle.dumps, groups=WORLD):
    return {
        f"nccl_trace_rank_{rank}": save(dump([entry(1), entry(2), *last], groups))
        for rank, last in last_entries.items()
    }


SAVED = {
    "pickle": lambda data: pickle.dumps(data, protocol=2),
    "gzip": lambda data: gzip.compress(pickle.dumps(data)),
    "json": json.dumps,
    "windows": lambda data: json.dumps(data, indent=2).replace("\n", "\r\n").encode("utf-16"),
    "pasted": lambda data: f"```json\n{json.dumps(data, indent=1)}\n```\n",
}
WAITS = [entry(3, "started"), entry(4, "scheduled")]


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ([], "rank-stalled?"),
        ([entry(3, "started", size=512)], "collective-mismatch"),
        ([entry(3, "started", dtype="BFloat16")], "collective-mismatch"),
        ([entry(3, "started", name="broadcast")], "collective-mismatch"),
        (None, "rank-lost?"),
    ],
)
def test_flight_recorder_dumps(explain, form, last, cause):
    ranks = {0: WAITS, 1: WAITS, 3: WAITS} | ({} if last is None else {2: last})
    assert explain(dumps(ranks, SAVED[form])).blame[:2] == (cause, 2)


def test_dumps_of_a_healthy_job(explain):
    assert explain(dumps({rank: [] for rank in range(4)})).blame is None


def test_dumps_show_a_receive_that_nobody_sends(explain):
    files = dumps({0: [], 1: [entry(2, "started", name="recv 1<-0")]}, groups={"0": [0, 1]})
    assert explain(files).blame[:2] == ("rank-stalled?", 0)


def test_a_pickle_runs_nothing(explain, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    planted = f"import os; os.mkdir({str(tmp_path / 'made')!r})"
    answer = explain({"trace_0": pickle.dumps(dump([MakesFolder()], WORLD)), "pickle.py": planted})
    assert "names a class" in answer["errors"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("trace_0", pickle.dumps(dump(WAITS, WORLD))[:-40], "cannot be read"),
        ("trace_0", json.dumps(dump(WAITS, WORLD))[:-40], "cut short"),
        ("trace_0", json.dumps(dump([{"process_group": 3}], WORLD)), "wrong type"),
        ("trace", pickle.dumps(dump(WAITS, WORLD)), "its name"),
        ("trace_0", json.dumps(dump([], WORLD) | {"more": " " * (16 << 20)}), "more than 16 MiB"),
    ],
    ids=["short-pickle", "short-json", "odd-member", "no-rank", "too-large"],
)
def test_a_dump_that_cannot_be_read_is_named(explain, name, data, words):
    answer = explain({name: data})
    assert name in answer["errors"] and words in answer["errors"]
    assert answer["status"] != 0


@pytest.mark.parametrize("ras", [ras_text, ras_json])
def test_ras_counts(explain, ras):
    behind = ras([50, 50, 49, 50])
    once = explain(behind)
    assert once.blame == ("rank-stalled?", 2, "192.0.2.7")
    assert "a minute apart" in once["findings"][0]["meaning"]
    twice = explain(behind + behind)
    assert twice.blame == once.blame
    assert "a minute apart" not in twice["findings"][0]["meaning"]
    assert explain(behind + ras([70, 70, 69, 70])).blame is None


def test_one_rank_that_is_ahead_does_not_make_the_others_late(explain):
    answer = explain(ras_text([50] * 7 + [51]))
    assert answer.blame == ("rank-stalled?", None, None)
    assert answer["findings"][0]["meaning"].startswith("rank 7 made AllReduce")


def test_a_rank_that_ras_misses(explain):
    sound = ras_json([5] * 4, missing=[2])
    # As NCCL 2.28 writes it.
    lacks_comma = sound.replace('"nvml_dev": 0,\n          "status"', '"nvml_dev": 0\n "status"')
    assert lacks_comma != sound
    for text in (sound, lacks_comma, ras_text([5, 5, 0, 5], "INCOMPLETE")):
        assert explain(text).blame == ("rank-lost?", 2, "192.0.2.7")
    assert explain(ras_json([5] * 4)).blame is None


def test_the_watch_is_believed_until_it_withdraws(explain):
    finding = "rank-stalled: rank 2 (node-1, process 4002) is stopped; ranks 0-1, 3 have waited"
    said = f"nccl-gate: warning: {finding}\n"
    assert explain(said + waiting([0])).blame == ("rank-stalled", 2, "node-1")
    assert explain(f"{said}nccl-gate: withdrawn: {finding}\n").blame is None


def test_stacks_give_a_suspect_and_the_process_to_look_at(explain):
    waits = ("all_reduce (torch/distributed/distributed_c10d.py:2810)", "step (train.py:40)")
    stacks = {f"{pid}.txt": py_spy(pid, *waits) for pid in (4000, 4001, 4003)}
    answer = explain(stacks | {"4002.txt": py_spy(4002, "save (torch/serialization.py:944)")})
    assert (answer.blame, answer["suspects"][0]) == (None, "rank-stalled")
    assert "process 4002 is in save" in answer["hints"][0]["reason"]
    assert answer["next_steps"][0].endswith("py-spy dump --native --pid 4002")
    assert explain(stacks)["suspects"][0] == "collective-stuck"


@pytest.mark.parametrize(
    "line",
    [
        "TimeoutError: RPC call to execute_model timed out.",
        "[2026-01-01 10:00:00 TP1] Watchdog timeout (self.watchdog_timeout=300)",
        "F rendezvous.cc:127] Termination timeout for `first call to collective` of 40 seconds",
        "INFO No available shared memory broadcast block found in 60 seconds.",
    ],
)
def test_a_servers_timeout_gives_suspects_and_one_step(explain, line):
    answer = explain(line + "\n")
    assert (answer.blame, answer["suspects"][0]) == (None, "rank-stalled")
    assert "nccl-gate run" in answer["next_steps"][0]


def test_a_rank_that_waits_in_an_earlier_call_is_not_late(explain):
    answer = explain(started(4) + waiting([0, 1, 3]) + waiting([2], 88))
    assert answer.blame[:2] == ("collective-stuck?", 2)
    assert "never finished AllReduce(1024 elements), call 88" in str(answer["findings"])
    log = started(4) + waiting([0, 1]) + waiting([2], 88)
    assert explain(log).blame[:2] == ("rank-stalled?", 3)


def test_ranks_that_are_out_of_step(explain):
    assert explain(waiting([0]) + waiting([1], 88, size=8)).blame[:2] == (
        "collective-mismatch?",
        None,
    )
    # A root finishes its broadcast while a rank that is not in the log holds up the others.
    assert explain(waiting([0]) + waiting([1], 89, kind="BROADCAST")).blame is None
    assert explain(waiting([0], 9000) + waiting([1], size=8)).blame is None


def test_a_timeout_while_ras_sees_no_difference(explain):
    files = {"job.log": waiting([0]), "ras.json": ras_json([5] * 4)}
    assert explain(files).blame == ("collective-stuck?", None, None)


@pytest.mark.parametrize(
    "text",
    [
        "[rank0]: RuntimeError: [Rank 0]: Ranks 2, 3 failed to pass monitoredBarrier in 60000 ms",
        "[rank0]: - [2] finished collective #4, but didn't join collective #5",
        "W stall_inspector.cc:105] ... are waiting for remainder of ranks for more than 60 "
        "seconds.\nMissing ranks:\n2: [allreduce.noname.1]",
    ],
)
def test_a_late_rank_that_the_program_names(explain, text):
    assert explain(text + "\n").blame[:2] == ("rank-stalled?", 2)


@pytest.mark.parametrize(
    "death",
    [
        "ERROR Worker proc VllmWorker-1 died unexpectedly, shutting down executor.",
        "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.",
        "E api.py:869] failed (exitcode: -11) local_rank: 1 (pid: 5528) of binary: python",
    ],
)
def test_a_death_is_the_cause_unless_a_failure_came_first(explain, death):
    assert explain(death + "\n").blame[0] == "rank-lost?"
    for first in (waiting([0]), "RuntimeError: NCCL error: unhandled cuda error\n"):
        answer = explain(f"{first}{death}\n")
        assert answer.blame is None and answer["suspects"]
