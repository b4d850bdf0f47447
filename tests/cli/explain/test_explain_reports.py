"""nccl-gate explain on public reports; see tests/cli/explain/reports/README.md."""

import json
import subprocess

import pytest
from harness import COMMAND, SOURCE


def answers(name):
    """For each report: its name, its label, the first cause that explain gives, and if certain."""
    text = (SOURCE / "tests/cli/explain/reports" / name).read_text()
    for block in f"\n{text}".split("\n== ")[1:]:
        heading, log = block.split("\n", 1)
        run = subprocess.run(
            [COMMAND, "explain", "--json"], input=log, capture_output=True, text=True, timeout=60
        )
        first = [*json.loads(run.stdout)["findings"], {}][0]
        yield *heading.split(), first.get("cause", "-"), first.get("certainty") == "certain"


# How many of each set's causes explain finds. A change may raise these, but not lower them.
FOUND = {
    "first": 22,
    "second": 18,
    "third": 21,
    "fourth": 16,
    "fifth": 18,
    "sixth": 20,
    "seventh": 28,
    "eighth": 20,
}


@pytest.mark.parametrize("name", FOUND)
def test_no_cause_is_lost_and_none_is_wrong_with_certainty(name):
    results = list(answers(f"{name}.txt"))
    wrong = [result for result in results if result[2] not in result[1].split("|")]
    answerable = [result for result in results if result[1] != "-"]
    right = [result for result in answerable if result not in wrong]
    print(f"{name}: {len(right)} of {len(answerable)} right, in {len(results)}", *wrong, sep="\n")
    assert [result for result in wrong if result[3]] == []
    assert len(right) >= FOUND[name]
