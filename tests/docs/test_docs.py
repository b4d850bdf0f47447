"""The manual: its links, its list of causes, and its commands, which run on the fakes.

In a `console` block, the lines after a `$` command must appear in its output in that order, and
`...` stands for anything. A comment on the line before a block can say, separated by semicolons:

    on: NAME=VALUE ...   the variables that make the fake machine
    status: N            the exit status, if it is not 0
    beside a hung job    a job on the fakes hangs meanwhile, and PID is one of its processes
    tunes                the GPUs compute on the CPU, so `tune` gets options that make it brief
    needs a GPU          the block is left to the whole servers of tests/gpu

Launchers and the user's program are stand-ins. What builds or tests this project is only checked
as far as a dry run goes, since CI itself does the rest.
"""

import json
import re
import shutil
import sys

import hangs
import host_cases
import jobs
import pytest
import staging
from harness import BUILD, RANKS, SANITIZED, SOURCE, FakeCase
from made_up_job import file_for_each_rank
from test_examples import SRUN
from test_explain_hosts import HANG
from test_explain_jobs import full_shm

PAGES = [SOURCE / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")]
PAGES += sorted(SOURCE.glob("docs/*.md"))
BLOCK = re.compile(r"^(?:<!-- (.*) -->\n)?```(\w*)\n((?s:.*?))^```$", re.M)
JOB = f"'{RANKS}' libnccl.so.2 eager"
LAUNCHER = """
while [[ $1 != nccl-gate && $1 != *.py ]]; do shift; done
[[ $1 == *.py ]] && exec python "$@"
RANK=0 WORLD_SIZE=1 MASTER_ADDR=localhost exec "${@/#node-a/localhost}"
"""
STAND_INS = {
    "python": f'[[ $1 == -c ]] && exec {sys.executable} "$@"; exec {JOB}',
    "srun": "while [[ $1 == --* ]]; do shift; done\n"
    + SRUN.replace("SLURM_PROCID=1", "NCCL_HOSTID=node-1 SLURM_PROCID=1"),
    "torchrun": LAUNCHER,
    "mpirun": LAUNCHER,
    "kubectl": "cat logs/rank37.log",
    "make": f'exec {shutil.which("make")} -n -C "{SOURCE}" "$@"',
    "ctest": f'exec {shutil.which("ctest")} -N "$@" | grep "Total Tests: [1-9]"',
    "pytest": f'cd "{SOURCE}" && exec {sys.executable} -m pytest --collect-only "$@"',
    "pip": '[[ $1 == install || "$*" == "uninstall nccl-gate" ]] && '
    f'grep -q \'^name = "nccl-gate"\' "{SOURCE}/pyproject.toml"',
    "rm": "[[ $1 == -rf ]]",
    "apt": "[[ $1 == install ]]",
}
BRIEF_TUNE = f"""
[[ $1 == tune ]] || exec '{BUILD}/bin/nccl-gate' "$@"
brief=(--collectives allreduce --settings none --runs 2 --launch graph)
[[ $* == *--model* ]] || brief+=(--max-size 2K)
[[ $* == *--model* && $* != *--batch* ]] && brief+=(--batch 1-2)
[[ $* == *--host-all-reduce* ]] && brief+=(--check-time 1)
exec '{BUILD}/bin/nccl-gate' "$@" "${{brief[@]}}"
"""
SCRIPTS = ("scripts/release.sh", "bench/run.sh", "tests/plugin/net/sandbox.sh")
TRACEBACK = """Traceback (most recent call last):
  File "pynccl_wrapper.py", line 409, in ncclCommInitRank
RuntimeError: NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO for details)
"""


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in prose(PAGES[0])] == []


def test_every_cause_has_an_entry_that_says_what_is_seen_and_what_to_do():
    ids = re.findall(r'^    \{"([\w-]+)"', (SOURCE / "core/causes/catalogue.h").read_text(), re.M)
    entries = re.findall(
        r"^### (.*)\n([^#]*(?:(?<!\n)#[^#]*)*)", prose(SOURCE / "docs/causes.md"), re.M
    )
    assert sorted(name for name, _ in entries) == sorted(ids)
    assert [
        name for name, text in entries if not re.search(r"(?s)You\ssee.*What to do", text)
    ] == []


class Commands(hangs.BesideAHungJob, FakeCase):
    def setUp(self):
        super().setUp()
        if SANITIZED:
            self.skipTest("Python is not built with the sanitizer")
        for name, script in STAND_INS.items():
            self.write_program(f"bin/{name}", script)
        self.write_program(".deps/test-tools/bin/pytest", STAND_INS["pytest"])
        for script in SCRIPTS:
            self.write_program(
                script, f'test -x "{SOURCE / script}" && bash -n "{SOURCE / script}"'
            )
        (self.directory / "build").symlink_to(BUILD)
        full_shm().write(self.directory / "logs", file_for_each_rank)
        (self.directory / "hung").mkdir()
        (self.directory / "hung/job.log").write_text(HANG)
        (self.directory / "vllm.log").write_text(TRACEBACK)
        staging.stage_package(self.directory / "site")
        self.env.update(
            PATH=f"{self.directory}/bin:{BUILD}/bin:{self.env['PATH']}",
            PYTHONPATH=self.directory / "site",
            NCCL_GATE_TEST_BUILD=BUILD,
            MASTER_PORT=jobs.free_port() - 1,
            NODE=0,
        )

    def write_program(self, name, script):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)

    def prepare_to_tune(self):
        self.write_program("bin/nccl-gate", BRIEF_TUNE)
        self.write_program(
            "bin/python", f"exec '{host_cases.PROGRAM}' libnccl.so.2 2 processes sum"
        )
        (self.directory / "my-model").mkdir()
        config = {"hidden_size": 8, "num_hidden_layers": 2, "dtype": "bfloat16"}
        (self.directory / "my-model/config.json").write_text(json.dumps(config))
        fakes = BUILD / "tests/tuner/host-memory"
        self.env.update(
            LD_LIBRARY_PATH=fakes, NCCL_GATE_LIBRARY=fakes / "libnccl.so.2", NCCL_MNNVL_ENABLE=0
        )

    def check(self, notes, kind, text):
        lines = text.splitlines()
        commands = lines if kind == "sh" else [line[2:] for line in lines if line.startswith("$ ")]
        shown = [] if kind == "sh" else [line for line in lines if not line.startswith("$ ")]
        machine = dict(word.split("=", 1) for word in notes.get("on", "").split())
        if "beside a hung job" in notes:
            machine["PID"] = self.hung_job()
        if "tunes" in notes:
            self.prepare_to_tune()
        if "--job" in text:
            machine["NCCL_GATE_LIBRARY"] = jobs.NETWORK_STAND_IN
        script = "\n".join([f'cd "{self.directory}"', "exec 2>&1", *commands])
        run = self.execute(
            self.on_shm(["bash", "-eo", "pipefail", "-c", script], None), limit=600, **machine
        )
        self.assertEqual(run.status, int(notes.get("status", 0)), f"{text}\n{run}")
        rest = iter(run.output.splitlines())
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            found = line == "..." or any(re.fullmatch(pattern, printed) for printed in rest)
            self.assertTrue(found, f"{line}\n{run.output}")


for page in PAGES:
    for number, (comment, kind, text) in enumerate(BLOCK.findall(page.read_text())):
        notes = dict(note.strip().partition(": ")[::2] for note in comment.split(";"))
        if kind in ("sh", "console") and "needs a GPU" not in notes:
            name = f"test_{page.stem.replace('-', '_')}_block_{number}"
            setattr(Commands, name, lambda self, block=(notes, kind, text): self.check(*block))
