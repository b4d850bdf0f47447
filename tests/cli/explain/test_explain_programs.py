"""nccl-gate explain tells a fault of the program's own from what other failures do to it."""

import pytest
from made_up_hangs import signalled, started, timed_out

STEPS = "step 7 loss 2.1\nstep 8 loss 2.0\n"


def raised(error, rank=2):
    lines = ("Traceback (most recent call last):", '  File "train.py", line 9, in step', error)
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


def waiting(*ranks, **changes):
    return "".join(timed_out(rank, 90, **changes) for rank in ranks)


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'labels'",
        "AssertionError",
        "PIL.UnidentifiedImageError: cannot identify image file '7.jpg'",
        "RuntimeError: The size of tensor a (7) must match the size of tensor b (8)",
    ],
)
def test_an_exception_comes_before_the_timeouts_that_follow_it(explain, error):
    answer = explain(started(4) + raised(error) + waiting(0, 1, 3))
    assert answer.blame == ("program-error?", 2, "node-1")
    assert answer["job"]["followers"] == [0, 1, 3]


@pytest.mark.parametrize(
    "log",
    [
        raised("RuntimeError: Engine core initialization failed."),
        raised("ValueError: Default process group has not been initialized"),
        raised("AssertionError: CUDA unavailable"),
        raised("KeyError: 3") + STEPS,
        raised("KeyError: 3") + "a line\n" * 3000,
        raised("KeyError: 3") + "Training complete\n",
        "Exception ignored in: <function close>\n" + raised("KeyError: 3"),
        "WARNING cannot load the plugin: ImportError: no module\n",
        '    raise ValueError("ValueError: quoted")\n',
        waiting(2) + raised("IndexError: list index out of range"),
        raised("RuntimeError: NCCL error: unhandled cuda error", 1) + raised("KeyError: 3"),
        started(4) + raised("KeyError: 3") + waiting(0, 2, 3) + signalled(1, 89),
        "failed (exitcode: -9) local_rank: 1\n" + raised("KeyError: 3"),
    ],
    ids=lambda log: str(len(log)),
)
def test_an_exception_that_did_not_end_the_job(explain, log):
    assert "program-error" not in str(explain(log)["findings"])


def test_an_absurd_allocation_is_no_full_gpu(explain):
    log = raised("OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.")
    assert explain(log).blame[0] == "collective-mismatch?"
    assert explain(waiting(2) + log).blame is None


def test_the_trap_after_deepeps_timeout_is_no_fault_of_a_kernel(explain):
    log = raised("RuntimeError: CUDA error: unspecified launch failure")
    assert explain(log).blame[0] == "kernel-fault?"
    assert explain("DeepEP timeout check failed: rank = 6, thread = 0\n" + log).blame is None


@pytest.mark.parametrize(
    ("bar", "size", "blame"),
    [
        ("26/67 [09:51<15:30", 1, ("rank-stalled?", None, None)),
        ("67/67 [09:51<00:00", 1, None),
        ("26/67 [1:09:51<1:50:00", 1, None),
        ("26/67 [09:51<15:30", 1024, None),
    ],
)
def test_a_progress_bar_as_old_as_the_wait_at_a_barrier(explain, bar, size, blame):
    assert explain(f"Tokenizing: 39%| {bar}, 22s/it]\n" + waiting(1, size=size)).blame == blame
