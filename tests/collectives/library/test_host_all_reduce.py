"""The library and `tune --host-all-reduce`, with the kernels' source run on the CPU."""

import json
import re
import subprocess

import harness
import host_cases
from host_cases import LEFT, LIBRARY, PRELOAD
from jobs import free_port

FAKES = harness.BUILD / "tests/tuner/host-memory"


class OnTheFakes(harness.Case):
    nccl = FAKES / "libnccl.so.2"

    def setUp(self):
        super().setUp()
        self.calls = self.directory / "calls"
        self.env.update(
            LD_LIBRARY_PATH=FAKES,
            NCCL_GATE_LIBRARY=self.nccl,
            NCCL_GATE_PROFILE_DIR=self.directory / "profiles",
            NCCL_MNNVL_ENABLE=0,
            TEST_CALLS=self.calls,
            ASAN_OPTIONS="verify_asan_link_order=0",
        )

    def gate(self, *words, **changes):
        return self.execute([harness.COMMAND, *words], **changes)


class Library(host_cases.HostCases, OnTheFakes):
    has_the_gpu_to_itself = True
    mixed_ranks = "threads"
    start_fault = "REGISTER_FAULT=1", "cuMemHostRegister"

    def sizes_that_nccl_summed(self):
        return set(map(int, re.findall(r"NCCL summed (\d+)", self.calls.read_text())))

    def test_only_the_profiles_sizes_leave_nccl(self):
        self.install()
        self.job("sum")
        self.assertEqual(self.sizes_that_nccl_summed(), {2, 256 << 10})

    def test_the_pipeline_takes_sizes_that_the_others_cannot(self):
        self.install(
            ranges=[{"min_bytes": 8192, "max_bytes": 1 << 30, "form": "coded", "blocks": 4}]
        )
        self.assert_one_line(self.job("sum"), "sums of 8 KiB to 1 GiB among 2 ranks")
        self.assertEqual(self.sizes_that_nccl_summed(), {2, 4096})

    def test_one_thread_may_group_more_sums_than_a_gpus_queue_holds(self):
        for form in ("one-shot", "copy-engines"):
            self.install(ranges=[{"max_bytes": 65536, "form": form, "blocks": 4}])
            run = self.job("long-group", limit=60, TEST_CONTEXTS=1, TEST_QUEUE_DEPTH=16)
            self.assert_summed_by("host", run)

    def test_a_numa_node_that_is_not_there_does_no_harm(self):
        path = self.install()
        for node in (0, 63):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"host_numa_node": node}))
            self.assertIn(f"NUMA node {node}", self.gate("tune", "--show", path).output)
            self.assert_summed_by("host", self.job("sum"))

    def test_a_named_profile_serves_too(self):
        named = self.install().rename(self.directory / "named.json")
        self.assert_summed_by("host", self.job("sum", NCCL_GATE_PROFILE=named))

    def test_a_failed_check_at_the_start_leaves_all_to_nccl_with_one_line(self):
        self.install()
        run = self.job("sum", KERNEL_FAULT="wrong")
        self.assertEqual(self.sizes_that_nccl_summed(), {2, 4096, 256 << 10})
        first, second = sorted(line for line in run.gate_lines if LEFT in line)
        self.assertIn("its check failed on another rank", first)
        self.assertIn("its check failed: element 0 of", second)

    def test_each_way_to_turn_it_off(self):
        self.install()
        for variables in (
            {"NCCL_GATE_HOST_ALL_REDUCE": 0},
            {"NCCL_GATE_HOST_ALL_REDUCE": "off"},
            {"NCCL_GATE_PROFILE": "none"},
            {"NCCL_GATE_MODE": "report"},
            {"NCCL_GATE_MODE": "off"},
        ):
            run = self.job("sum", under=[], LD_PRELOAD=PRELOAD, **variables)
            self.assert_summed_by("nccl", run)
            self.assertNotIn("host all-reduce", run.errors)

    def test_where_the_profile_does_not_fit_nccl_sums_and_a_line_says_why(self):
        self.install()
        run = self.job("sum", NCCL_P2P_DISABLE=1)
        self.assert_summed_by("nccl", run)
        self.assert_one_line(run, "ignoring the tuning profile")

    def test_ranks_find_each_other_although_their_id_comes_from_the_environment(self):
        self.install()
        self.assert_summed_by("host", self.job("sum", NCCL_COMM_ID=f"127.0.0.1:{free_port()}"))

    def test_a_non_blocking_communicator_stays_with_nccl(self):
        self.install()
        self.assert_summed_by("nccl", self.job("sum", NCCL_COMM_BLOCKING=0))

    def test_a_profile_of_another_size_or_driver_is_not_followed(self):
        self.install(ranks=3)
        self.install(driver="1.0")
        self.assert_summed_by("nccl", self.job("sum"))

    def test_a_program_that_links_it_works_behind_either_preloaded_library(self):
        self.install()
        for first in (harness.PRELOAD, PRELOAD):
            run = self.job("many", under=[], LD_PRELOAD=f"{first}:{LIBRARY}")
            self.assertIn('"exchanges": [1, 0]', run.output)

    def test_the_command_names_the_library_and_doctor_the_sizes(self):
        self.assertEqual(self.gate("library").output, f"{harness.GATE}\n")
        self.install()
        self.assertEqual(self.gate("library").output, f"{LIBRARY}\n")
        handed = self.gate("run", "--", "printenv", "VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH")
        self.assertEqual(handed.output, f"{LIBRARY}\n" * 2)
        off = self.gate("library", NCCL_GATE_HOST_ALL_REDUCE=0)
        self.assertEqual(off.output, f"{harness.GATE}\n")
        doctor = self.gate("doctor", "--no-self-test")
        self.assertIn("host all-reduce for 64 B to 64 KiB", doctor.output)

    def test_no_other_library_holds_it(self):
        for library in (harness.BUILD / "lib").glob("*.so"):
            has_it = library in (LIBRARY, PRELOAD)
            exports = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
            self.assertEqual(" ncclCommRevoke\n" in exports, has_it, library)
            self.assertEqual(b"SumBfloats" in library.read_bytes(), has_it, library)

    def test_its_ptx_is_for_volta_and_an_old_driver(self):
        self.assertRegex(LIBRARY.read_bytes(), rb"\.version 8\.[23]\n\.target sm_70\n")

    def test_a_bad_range_is_refused_with_its_place(self):
        good = host_cases.RANGES[0]
        for changes, words in (
            ({"max_bytes": 5 << 20}, '"max_bytes" must be from 1 to 4194304'),
            ({"min_bytes": 9000}, '"min_bytes" is above'),
            (
                {"form": "ring"},
                '"form" must be one of one-shot, two-shot, per-peer, pipelined, coded',
            ),
            ({"blocks": 65}, '"blocks" must be from 1 to 64'),
            ({"block": 1}, "unknown key"),
        ):
            run = self.gate("tune", "--show", self.install(ranges=[good, good | changes]))
            self.assertEqual(run.status, 2, run)
            self.assertIn(f"host_all_reduce 2: {words}", run.errors)
        self.assertIn("2 to 8 ranks", self.gate("tune", "--show", self.install(ranks=9)).errors)


class Tune(OnTheFakes):
    """NCCL is made so slow that the outcome does not depend on this machine."""

    def tune(self, *options, sizes="--max-size 2K", **changes):
        profile = self.directory / "profile.json"
        fixed = "--devices 0,1 --collectives allreduce --settings none --runs 2"
        fixed += f" --types bf16 --launch graph {sizes}"
        words = ["tune", "-o", profile, *fixed.split(), *options]
        # The kernels spin on the CPU, and so suffer much from the tests beside them.
        run = self.gate(*words, limit=600, SLOW_SUMS=1, **changes)
        return self.assert_passes(run), json.loads(profile.read_text())

    def test_it_is_adopted_after_the_long_check_and_a_job_follows(self):
        run, profile = self.tune("--host-all-reduce", "--check-time", 1, "--install")
        ranges = profile["host_all_reduce"]
        self.assertEqual((ranges[0]["min_bytes"], ranges[-1]["max_bytes"]), (1024, 2048))
        self.assertRegex(run.output, r"no wrong element in [1-9]\d+ sums \([1-9]\d+ elements")
        job = self.gate("run", "--", host_cases.PROGRAM, self.nccl, 2, "processes", "sum")
        self.assertIn("rank 1: host", job.output, job)

    def test_a_fault_that_only_the_long_check_sees_leaves_it_out(self):
        run, profile = self.tune("--host-all-reduce", "--check-time", 60, KERNEL_FAULT="rarely")
        self.assertNotIn("host_all_reduce", profile)
        self.assertRegex(run.errors, "the host all-reduce is left out: .*element 0 of .* was wrong")

    def test_where_it_cannot_start_the_rest_of_the_profile_is_written(self):
        run, profile = self.tune("--host-all-reduce", REGISTER_FAULT=1)
        self.assertNotIn("host_all_reduce", profile)
        self.assertRegex(run.errors, "the host all-reduce is left out: .*could not start")

    def test_its_workers_keep_away_from_the_clients_of_mps(self):
        self.assertNotEqual(
            self.execute([host_cases.PROGRAM, self.nccl, 2, "processes", "sum"], TEST_MPS=1).status,
            0,
        )
        self.assertIn("rules", self.tune(TEST_MPS=1)[1])

    def test_it_is_never_tried_unasked(self):
        run, profile = self.tune()
        self.assertNotIn("host_all_reduce", profile)
        self.assertNotIn("host all-reduce", run.text)

    def test_what_it_cannot_do_is_refused_at_once(self):
        run = self.gate("tune", "--host-all-reduce", "--devices", "0,1,2,0,1,2,0,1,2")
        self.assertEqual(run.status, 2, run)
        self.assertIn("is for at most 8 ranks", run.errors)

    def test_the_pipeline_is_tried_after_the_other_forms_and_may_fail_alone(self):
        if harness.SANITIZED:
            self.skipTest("without optimisation, hundreds of large sums on the CPU take minutes")
        options = ["--host-all-reduce", "--check-time", 1]
        run, _ = self.tune(*options, sizes="--min-size 256K --max-size 256K")
        forms = "pipelined|coded|copy-engines|coded-copy-engines"
        self.assertRegex(run.output, rf"so far, us .*\n +256 KiB .* ({forms}), ")
        run, profile = self.tune(
            *options, sizes="--min-size 256K --max-size 256K", KERNEL_FAULT="coded"
        )
        self.assertIn("the pipelined host all-reduce is left out", run.errors)
        self.assertLessEqual(
            {one["form"] for one in profile.get("host_all_reduce", [])}, {"one-shot"}
        )
        self.assertIn("tuned NCCL, us", run.output)

    def test_a_model_gives_the_sizes_and_gets_an_estimate(self):
        config = {"text_config": {"hidden_size": 256, "num_hidden_layers": 3}, "dtype": "float16"}
        (self.directory / "config.json").write_text(json.dumps(config))
        options = [
            "--model",
            self.directory,
            "--batch",
            "1-2",
            "--host-all-reduce",
            "--check-time",
            1,
        ]
        run, profile = self.tune(*options, sizes="")
        ranges = profile["host_all_reduce"]
        self.assertEqual((ranges[0]["min_bytes"], ranges[-1]["max_bytes"]), (512, 1024))
        estimate = run.output.split("A step of this model makes 7 all-reduces.\n")[1]
        rows = [list(map(float, line.split())) for line in estimate.splitlines()[1:-1]]
        self.assertEqual([row[0] for row in rows], [1, 2])
        for _, alone, tuned, saved in rows:
            # Each of NCCL's sums sleeps for 20 ms here.
            self.assertGreaterEqual(alone, 7 * 20)
            self.assertLess(tuned, alone)
            self.assertAlmostEqual(saved, alone - tuned, delta=0.011)
