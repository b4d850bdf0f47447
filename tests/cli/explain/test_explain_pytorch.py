"""nccl-gate explain on what real PyTorch jobs left; see tests/cli/explain/pytorch/README.md."""

import pytest
from made_up_hangs import REAL_JOBS

CAUSES = {"late": "rank-stalled?", "size": "collective-mismatch", "killed": "rank-lost?"}


def files_of(job, pattern):
    return {path.name: path.read_bytes() for path in sorted((REAL_JOBS / job).glob(pattern))}


@pytest.mark.parametrize("pattern", ["logs/*", "dumps/*", "*/*"])
@pytest.mark.parametrize("job", CAUSES)
def test_the_rank_at_fault_is_named(explain, job, pattern):
    answer = explain(files_of(job, pattern))
    assert answer.blame[:2] == (CAUSES[job], 1)
    assert len(answer["findings"]) == 1


@pytest.mark.parametrize(("job", "rank"), [("late", 1), ("size", 1), ("killed", None)])
def test_the_logs_in_one_file(explain, job, rank):
    """Nothing in it shows that the killed rank was ever there."""
    assert explain(b"".join(files_of(job, "logs/*").values())).blame[:2] == (CAUSES[job], rank)


def test_two_sizes_blame_nobody_without_the_rank_that_was_sent_too_much(explain):
    assert explain(files_of("size", "logs/rank[01].log")).blame[:2] == ("collective-mismatch", None)
