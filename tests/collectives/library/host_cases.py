"""What must hold for the host all-reduce on the fakes and on a GPU alike."""

import json

import harness

PROGRAM = harness.BUILD / "tests/bin/host_sums"
LIBRARY = harness.BUILD / "lib/libnccl-gate-allreduce.so"
PRELOAD = harness.BUILD / "lib/libnccl-gate-allreduce-preload.so"
RANGES = [
    {"min_bytes": 64, "max_bytes": 8191, "form": "one-shot", "blocks": 16},
    {"min_bytes": 8192, "max_bytes": 65536, "form": "two-shot", "blocks": 4},
]
IN_USE = "sums of 64 B to 64 KiB among {} ranks use the experimental host all-reduce"
LEFT = "leaving every all-reduce to NCCL"


class HostCases:
    """A mix-in for a Case that sets `nccl`, and the variables with which it runs."""

    def install(self, ranks=2, ranges=RANGES, **differences):
        doctor = self.execute([harness.COMMAND, "doctor", "--json", "--no-self-test"])
        self.env["NCCL_GATE_PROFILE_DIR"] = self.directory / "profiles"
        path, here = self.directory / f"profiles/{ranks}.json", doctor.json()["tuning"]["here"]
        members = {"host_all_reduce": ranges}
        return harness.write_profile(path, here, members, ranks=ranks, **differences)

    def job(self, scenario, *oddity, ranks=2, kind="processes", under=None, **changes):
        under = [harness.COMMAND, "run", "--"] if under is None else under
        command = [*under, PROGRAM, self.nccl, ranks, kind, scenario, *oddity]
        return self.assert_passes(self.execute(command, **changes))

    def assert_summed_by(self, who, run):
        said = {line.split()[-1] for line in run.output.splitlines() if line.startswith("rank ")}
        self.assertEqual(said, {who}, run)

    def assert_one_line(self, run, words):
        """In each process."""
        lines = {line for line in run.gate_lines if "profile" in line}
        self.assertEqual(len(lines), 1, run)
        self.assertIn(words, lines.pop())

    def test_run_loads_it_when_a_profile_asks(self):
        self.assert_summed_by("nccl", self.job("sum"))
        self.install()
        run = self.job("sum")
        self.assert_summed_by("host", run)
        self.assert_one_line(run, IN_USE.format(2))

    def test_it_adds_in_the_order_of_the_ranks_and_rounds_once(self):
        self.install(ranks=3)
        self.assert_one_line(self.job("rounding", ranks=3, kind="threads"), IN_USE.format(3))

    def test_among_other_work_it_gives_what_nccl_gives(self):
        self.assert_summed_by("nccl", self.job("mixed", under=[]))
        self.install()
        self.assert_summed_by("host", self.job("mixed"))

    def test_among_other_work_of_three_ranks(self):
        self.install(ranks=3)
        self.assert_summed_by("host", self.job("mixed", ranks=3, kind=self.mixed_ranks))

    def check_pipeline(self, form):
        large = {"min_bytes": 2048, "max_bytes": 32768, "form": form, "blocks": 3}
        self.install(ranges=[large, *RANGES])
        self.assert_summed_by("host", self.job("mixed"))

    def test_the_pipeline_among_other_work(self):
        self.check_pipeline("coded")

    def test_the_copy_engines_among_other_work(self):
        self.check_pipeline("coded-copy-engines")

    def check_promise(self, scenario):
        self.install()
        self.assert_summed_by("host", self.job(scenario, limit=60, TEST_QUEUED=1))

    def test_ranks_may_group_their_sums_differently(self):
        self.check_promise("uneven-groups")

    def test_a_group_waits_for_all_its_streams(self):
        self.check_promise("before-a-group")

    def test_all_its_streams_wait_for_a_group(self):
        self.check_promise("after-a-group")

    def test_its_sums_keep_their_place_among_nccls_calls(self):
        self.check_promise("call-order")

    def test_finalize_and_destroy_wait_for_its_sums(self):
        self.check_promise("finalize")

    def test_a_revocation_ends_its_sums_unless_it_is_refused(self):
        self.check_promise("revoke")

    def test_nccl_keeps_a_communicator_that_shares_its_resources(self):
        self.install()
        run = self.job("shared-resources")
        self.assert_summed_by("nccl", run)
        self.assertIn("shares its resources", run.errors)

    def test_nccl_keeps_all_if_it_is_to_order_different_communicators(self):
        self.install()
        run = self.job("sum", "NCCL_LAUNCH_ORDER_IMPLICIT=1")
        self.assert_summed_by("nccl", run)
        self.assertIn("NCCL_LAUNCH_ORDER_IMPLICIT", run.errors)

    def test_one_thread_drives_all_ranks(self):
        self.install()
        self.assert_summed_by("host", self.job("one-thread"))

    def test_it_follows_splits(self):
        self.install()
        self.assert_summed_by("host", self.job("split", ranks=4))

    def test_a_killed_peer_leaves_an_abort_that_returns(self):
        self.install()
        run = self.job("killed-peer")
        self.assert_summed_by("host", run)
        self.assertIn("the abort returned", run.output)

    def test_destroy_and_abort_leave_nothing_behind(self):
        self.install()
        output = self.job("many").output
        early, late = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
        self.assertEqual(late["exchanges"], [1, 0])
        self.assertEqual(late["descriptors"], early["descriptors"])
        if self.has_the_gpu_to_itself:
            self.assertEqual(late["device_bytes"], early["device_bytes"])

    def test_with_one_rank_that_lacks_the_gate_all_use_nccl(self):
        self.install()
        run = self.job("sum", "past-the-gate")
        self.assert_summed_by("nccl", run)
        # A real NCCL loads the env plugin into the other rank, which then has a line of its own.
        run.gate_lines = [line for line in run.gate_lines if "needs the gate's wrapper" not in line]
        self.assert_one_line(run, "not every rank")
        self.assertEqual(sum("not every rank" in line for line in run.gate_lines), 1, run)

    def test_with_one_rank_that_has_turned_it_off_all_use_nccl(self):
        self.install()
        run = self.job("sum", "NCCL_GATE_HOST_ALL_REDUCE=0")
        self.assert_summed_by("nccl", run)
        self.assert_one_line(run, LEFT)

    def test_where_one_rank_cannot_start_it_all_use_nccl(self):
        self.install()
        fault, call = self.start_fault
        run = self.job("sum", fault)
        self.assert_summed_by("nccl", run)
        self.assertIn(f"it could not start: {call}", run.errors)
        self.assertIn("it could not start on another rank", run.errors)
