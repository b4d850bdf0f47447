"""What scripts rely on. A release may add to these lists and files, and never take away."""

import json
import re

from harness import COMMAND, PRELOAD, SOURCE, FakeCase

FLAGS = {
    "": "--version",
    "probe": "",
    "plan": "--facts --json",
    "run": "",
    "doctor": "--json --no-self-test --timeout",
    "explain": "--json",
    "tune": "-o --output --chart --devices --collectives --min-size --max-size --runs --timeout "
    "--show",
}
STORED = SOURCE / "tests/cli/stored"
REPORT = STORED / "report-schema-1.json"


def members(value, path=""):
    """Each member's path, with its type where it is not null."""
    if isinstance(value, list):
        return {(path, "list")} | {found for item in value for found in members(item, f"{path}[]")}
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in members(item, f"{path}.{name}")}
    # A limit is a number on one machine, and null on another.
    return {(path, "number" if value is None or type(value) is int else type(value).__name__)}


class Compatibility(FakeCase):
    def test_commands_and_flags(self):
        for command, flags in FLAGS.items():
            usage = self.assert_passes(self.execute([COMMAND, *command.split(), "--help"])).output
            self.assertIn(f"Usage: nccl-gate {command}", usage)
            self.assertLessEqual(set(flags.split()), set(re.findall(r"-[-a-z]+", usage)))

    def test_a_stored_report_gives_the_plan_that_it_records(self):
        stored = json.loads(REPORT.read_text())
        plan = self.assert_passes(self.gate("plan", "--json", "--facts", REPORT)).json()
        self.assertEqual(self.causes(plan), self.causes(stored))
        for member in ("verdict", "settings", "repairs"):
            self.assertEqual(plan[member], stored[member])

    def test_a_new_report_has_every_member_of_a_stored_one(self):
        self.env["TEST_FAULTS"] = "no-pools,lying-vmm"
        self.assert_passes(self.ranks("libnccl.so.2", "threads", LD_PRELOAD=PRELOAD))
        stored = json.loads(REPORT.read_text())
        del stored["facts"]["note"]
        self.assertEqual(members(stored) - members(self.report()), set())

    def assert_has_every_member(self, stored, run):
        wanted = members(json.loads((STORED / stored).read_text()))
        self.assertEqual(wanted - members(run.json()), set())

    def test_doctor_has_every_member_of_a_stored_output(self):
        self.env.update(TEST_FAULTS="no-pools", NCCL_P2P_DISABLE="true")
        self.assert_has_every_member("doctor-schema-1.json", self.gate("doctor", "--json"))
        self.assertIn(
            "skipped", self.gate("doctor", "--json", "--no-self-test").json()["self_test"]
        )

    def test_explain_has_every_member_of_a_stored_output(self):
        log = SOURCE / "tests/cli/explain/logs/pools.log"
        self.assert_has_every_member("explain-schema-1.json", self.gate("explain", "--json", log))

    def test_the_output_of_doctor_can_be_replayed(self):
        doctor = self.gate("doctor", "--json", "--no-self-test", TEST_FAULTS="no-pools")
        plan = self.execute([COMMAND, "plan", "--json", "--facts", "-"], stdin=doctor.output)
        self.assertEqual(self.causes(plan.json()), ["no-memory-pools"])
