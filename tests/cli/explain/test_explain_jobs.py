"""nccl-gate explain on the logs of a whole job. They are made up, in the programs' own words."""

import gzip
import json
import os
import subprocess

import pytest
from harness import COMMAND
from made_up_job import FORMS, RANKS, Job, address_of, file_for_each_rank, host_of, pid_of

CULPRIT = 37
OTHERS = [rank for rank in range(RANKS) if rank != CULPRIT]
DUPLICATE = b"node-a:7:7 [0] init.cc:904 NCCL WARN Duplicate GPU detected : rank 0 and rank 1\n"
every_form = pytest.mark.parametrize("form", FORMS)


def run(*words):
    return subprocess.run([COMMAND, "explain", *words], capture_output=True, timeout=120)


def explain(job, folder, form):
    job.write(folder, form)
    return json.loads(run("--json", folder).stdout)


def first(result):
    finding = result["findings"][0]
    return finding["cause"], finding.get("host"), finding.get("rank")


def full_shm():
    job = Job()
    full = "failed to extend /dev/shm/nccl-aB3xYz to 96 bytes, error: No space left on device (28)"
    job.warn(5, CULPRIT, "misc/shmutils.cc:87", f"Error: {full}")
    job.raises(5, CULPRIT, "NCCL error: unhandled system error")
    job.others_lose(6, [CULPRIT])
    return job


@every_form
def test_a_full_shm(tmp_path, form):
    result = explain(full_shm(), tmp_path, form)
    assert first(result) == ("shm-too-small", "node-e", CULPRIT)
    assert len(result["findings"]) == 1
    assert result["findings"][0]["time"] == "2026-01-01 10:00:05"
    assert result["job"]["followers"] == OTHERS


def test_the_text_folds_the_followers(tmp_path):
    full_shm().write(tmp_path, file_for_each_rank)
    lines = run(tmp_path).stdout.decode().splitlines()
    assert len(lines) == 5
    assert lines[1].startswith(f"  {tmp_path}/rank37.log, line 5: misc/shmutils.cc:87 NCCL WARN")
    assert lines[2] == "  where: rank 37 on node-e, logged at 2026-01-01 10:00:05"
    assert lines[4] == "Merely followed: 63 ranks (0-36, 38-63)."


@every_form
def test_a_full_gpu(tmp_path, form):
    job = Job().finish_init()
    job.others_lose(5, [CULPRIT])
    job.warn(6, CULPRIT, "include/alloc.h:228", "Cuda failure 2 'out of memory'")
    job.warn(6, CULPRIT, "include/alloc.h:346", "Failed to CUDA calloc 6291456 bytes")
    assert first(explain(job, tmp_path, form)) == ("gpu-memory-full", "node-e", CULPRIT)


@every_form
@pytest.mark.parametrize(
    "last_words",
    [
        "",
        "srun: error: node-e: task 37: Killed",
        f"E0101 10:00:07.000000 99 api.py:869] failed (exitcode: -9) local_rank: 5 (pid: "
        f"{pid_of(CULPRIT)}) of binary: python\n  host      : node-e.example.org\n"
        f"  rank      : 37 (local_rank: 5)\n  exitcode  : -9 (pid: {pid_of(CULPRIT)})",
    ],
    ids=["silently", "by-slurm", "by-torchrun"],
)
def test_a_rank_killed(tmp_path, form, last_words):
    job = Job().finish_init()
    job.others_lose(6, [CULPRIT])
    for line in last_words.splitlines():
        job.say(7, CULPRIT, line, by_launcher=True)
    result = explain(job, tmp_path, form)
    assert first(result) == ("rank-lost", "node-e", CULPRIT)
    assert result["job"]["followers"] == OTHERS


def test_an_error_that_proves_nothing_is_not_outranked_by_its_effects(tmp_path):
    job = Job()
    job.raises(5, CULPRIT, "RuntimeError: NCCL error: unhandled cuda error")
    job.others_lose(6, [CULPRIT])
    result = explain(job, tmp_path, file_for_each_rank)
    assert (result["findings"], len(result["suspects"])) == ([], 4)
    assert (result["first_failure"]["host"], result["first_failure"]["rank"]) == ("node-e", CULPRIT)
    assert result["job"]["followers"] == OTHERS


@every_form
def test_a_rank_that_fails_in_its_own_code(tmp_path, form):
    job = Job().finish_init()
    job.raises(5, CULPRIT, "KeyError: 'labels'")
    job.others_lose(6, [CULPRIT, 3])
    assert first(explain(job, tmp_path, form)) == ("program-error", "node-e", CULPRIT)


@every_form
@pytest.mark.parametrize(
    "error", ["", "DistStoreError: waiting for clients. 63/64 clients joined."]
)
def test_a_rank_absent(tmp_path, form, error):
    job = Job(OTHERS)
    if error:
        job.raises(50, 0, error)
    result = explain(job, tmp_path, form)
    assert first(result) == ("rank-missing", "node-e", CULPRIT)
    assert result["job"]["absent"] == [CULPRIT]


@every_form
@pytest.mark.parametrize("nccl_notices", [True, False])
def test_one_host_with_another_release(tmp_path, form, nccl_notices):
    job = Job(release=lambda rank: "2.26.2" if host_of(rank) == "node-e" else "2.27.5")
    for rank in range(RANKS):
        odd = host_of(rank) == "node-e"
        theirs, mine = ("0 version 22705", 22602) if odd else ("32 version 22602", 22705)
        mismatch = f"Mismatched NCCL version detected : rank {theirs} rank {rank} version {mine}"
        if nccl_notices:
            job.warn(5, rank, "init.cc:736", mismatch)
        job.raises(5, rank, "NCCL error: internal error")
    result = explain(job, tmp_path, form)
    assert first(result) == ("ranks-differ", "node-e", 32)
    assert result["findings"][0]["certainty"] == ("certain" if nccl_notices else "likely")
    [difference] = result["job"]["differences"]
    assert difference["values"][-1] == {"value": "2.26.2", "ranks": [], "hosts": ["node-e"]}


def test_a_setting_that_differs_is_a_cause_only_where_something_failed(tmp_path):
    job = Job().finish_init()
    for rank in range(32, 40):
        job.info(1, rank, "NCCL_PROTO set by environment to Simple")
        job.info(1, rank, "NCCL_SOCKET_IFNAME set by environment to eth1")
    result = explain(job, tmp_path, file_for_each_rank)
    assert result["findings"] == []
    assert [difference["name"] for difference in result["job"]["differences"]] == ["NCCL_PROTO"]
    job.raises(9, 0, "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7,")
    assert first(explain(job, tmp_path, file_for_each_rank)) == ("ranks-differ", "node-e", 32)


@every_form
def test_an_unreachable_rdma_peer(tmp_path, form):
    job = Job().finish_init()
    # The files of the later ones are read first.
    for second, rank, peer in ((5, CULPRIT, 56), (8, 3, 57), (9, 58, 4)):
        completion = f"Got completion from peer {address_of(peer)}<4> with status=12 opcode=0"
        job.warn(second, rank, "transport/net_ib.cc:2451", f"NET/IB: {completion}")
    job.others_lose(9, [CULPRIT, 3, 58])
    result = explain(job, tmp_path, form)
    assert first(result) == ("rdma-unreachable", "node-e", CULPRIT)
    assert result["findings"][0]["peer"] == "node-h"
    assert result["findings"][0]["reported_by"]["ranks"] == [3, CULPRIT, 58]


@every_form
def test_a_healthy_job_and_a_part_of_one_show_nothing(tmp_path, form):
    for name, job in (("all", Job().finish_init()), ("one-host", Job(range(8)))):
        result = explain(job, tmp_path / name, form)
        assert (result["findings"], result["suspects"]) == ([], [])
        assert (result["job"]["absent"], result["job"]["differences"]) == ([], [])


def test_what_else_a_folder_holds_is_passed_over(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/job.log").write_bytes(DUPLICATE)
    (tmp_path / "latest").symlink_to("logs")
    (tmp_path / "logs/up").symlink_to("..")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "core").write_bytes(b"\x7fELF" + b"uncorrectable ECC error")
    done = run("--json", tmp_path)
    assert [(one["cause"], one["count"]) for one in json.loads(done.stdout)["findings"]] == [
        ("duplicate-gpu", 1)
    ]
    assert b"core, which is not text" in done.stderr


def test_gzip_with_several_members_or_cut_short(tmp_path):
    log = tmp_path / "job.log.gz"
    log.write_bytes(gzip.compress(b"step\n" * 100000) + gzip.compress(DUPLICATE))
    done = run(log)
    assert (done.stderr, b"line 100001: " in done.stdout) == (b"", True)
    log.write_bytes(gzip.compress(DUPLICATE + os.urandom(5000).hex().encode())[:-999])
    done = run(log)
    assert (done.returncode, b"cut short" in done.stderr) == (0, True)


def test_a_file_name_stays_text(tmp_path):
    for name in (b"\x1b]0;x\x07\xc2\x9b\xff.log", b"\x1b[2J.xz"):
        (tmp_path / os.fsdecode(name)).write_bytes(b"BZh" if b"xz" in name else DUPLICATE)
    (tmp_path / "other.log").write_text("step\n")
    for words in ([], ["--json"]):
        done = run(*words, tmp_path)
        assert done.returncode == 0
        assert (done.stdout + done.stderr).decode("ascii").replace("\n", "").isprintable()


def test_too_many_files_are_refused(tmp_path):
    # Links are the quickest entries to make.
    (tmp_path / "job.log").write_bytes(DUPLICATE)
    for index in range(50000):
        os.link(tmp_path / "job.log", tmp_path / str(index))
    done = run(tmp_path)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"more than 50000 files" in done.stderr
