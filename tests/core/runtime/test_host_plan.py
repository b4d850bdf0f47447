"""A job's own GPUs are tried whoever else is on them, and a host's ranks get one plan."""

import json

import harness
from harness import COMMAND
from scripted import UNGATED, Scripted, barrier, in_turn, seconds, together

BESIDE_ANOTHER_JOB = {"TEST_USED_MIB": 20000}
BROKEN_P2P = {"TEST_DROPS": "all", "TEST_FAILS_WITH_P2P": 1}
GPU_1_LACKS_VMM = {"TEST_FAULTS": "attribute102@1=0"}
ONE_GPU_EACH = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in (0, 1)]
IN_CGROUPS = [{"CUDA_VISIBLE_DEVICES": gpu, "TEST_CGROUP": gpu} for gpu in (0, 1)]
UNDER_RUN = {"under": [COMMAND, "run", "--"], **UNGATED}


def pair(*how, gpus=(0, 0), late=(0, 0), name="a"):
    """Two ranks on these GPUs, which come to their inits after so many seconds."""
    inits = [f"init {name} 2 {rank} {' '.join(how)}" for rank in range(2)]
    waits = [f"sleep {delay}" for delay in late]
    return in_turn([f"gpu {gpu}" for gpu in gpus], [f"id {name}"], waits, inits, f"poll {name}")


def weak_rank_first(weak):
    """Both have probed, so that a slow probe cannot make the other miss it."""
    late = [0.1 * (rank != weak) for rank in range(2)]
    return in_turn("prepare", barrier("probed", 2), pair(late=late))


class HostCase(Scripted):
    def fresh_job(self, *words, **common):
        cache = self.directory / f"cache-{next(self.numbers)}"
        return self.job(*words, NCCL_GATE_CACHE_DIR=cache, **common)

    def assert_stock_fails(self, scripts, *own, **common):
        processes = self.launch(scripts, *own, **common | UNGATED)
        self.assertEqual(self.finish(processes[0], 30).status, 1)
        for process in processes[1:]:
            self.kill(process)

    def reports(self, member):
        files = sorted(self.place.glob("report-*"))
        return [json.loads(file.read_text())[member] for file in files]

    def gpus_with_a_trial_context(self):
        return [gpu for gpu in range(8) if self.traced("nccl-gate-helper", f"context {gpu}")]


class BesideAnotherJob(HostCase):
    def setUp(self):
        super().setUp()
        self.env.update(TEST_GPUS=4, **BESIDE_ANOTHER_JOB)

    def assert_repaired(self, runs):
        for settings in self.reports("settings"):
            self.assertEqual(settings["NCCL_P2P_DISABLE"], "1")
        self.assertEqual(set(self.reports("verified")), {False})  # NCCL_GATE_SKIP names a cause.
        self.assertNotIn("unverified", "".join(run.errors for run in runs))

    def test_the_jobs_gpus_are_tried_and_no_others(self):
        self.env.update(BROKEN_P2P)
        self.assert_stock_fails(pair(gpus=(2, 3)))
        for how in ((), ("non-blocking",), ("scalable",)):
            self.assert_repaired(self.fresh_job(pair(*how, gpus=(2, 3))))
        self.assert_repaired(self.fresh_job(pair(gpus=(2, 3)), **UNDER_RUN))
        self.assert_repaired(self.fresh_job(pair(gpus=(2, 3)), NCCL_GATE_INIT_TIMEOUT=30))
        in_one_group = "id a; group; gpu 2; init a 2 0; gpu 3; init a 2 1; end"
        self.assert_repaired(self.fresh_job([in_one_group]))
        self.assertEqual(self.gpus_with_a_trial_context(), [2, 3])

    def test_a_rank_that_comes_late_still_counts(self):
        for how in ((), ("non-blocking",)):
            self.assert_repaired(self.fresh_job(pair(*how, gpus=(2, 3), late=(0, 2)), **BROKEN_P2P))

    def test_so_does_a_late_thread_of_the_same_process(self):
        script = "id a; background on 2 init a 2 0; sleep 1.5; on 3 init a 2 1"
        self.assert_repaired(self.job([script], **BROKEN_P2P))

    def test_the_mode_report_says_it_and_changes_nothing(self):
        runs = self.job(
            pair(gpus=(2, 3)), NCCL_GATE_MODE="report", TEST_DROPS="all", TEST_SHOW_SETTINGS=1
        )
        for run in runs:
            self.assertRegex(run.errors, "p2p-broken: between GPUs 2 and 3.*not done")
            self.assertEqual(run.output, "")

    def test_a_healthy_job_is_silent_and_verified(self):
        shm = self.namespace("-rm", "mount -t tmpfs -o size=16g tmpfs /dev/shm")
        self.silent_job(pair(gpus=(2, 3)), NCCL_GATE_SKIP=None, under=shm)
        self.assertEqual(self.reports("verified"), [True, True])
        self.trace_file.unlink()
        self.silent_job(pair(gpus=(2, 3)), NCCL_GATE_SKIP=None, under=shm)
        self.assertEqual(self.gpus_with_a_trial_context(), [])

    def test_the_env_plugin_goes_by_what_is_visible(self):
        self.env.update(NCCL_ENV_PLUGIN=harness.ENV_PLUGIN, TEST_DROPS="all")
        for run in self.fresh_job(pair(gpus=(0, 1)), **UNGATED):
            (line,) = run.gate_lines
            self.assertRegex(line, "unverified: .*P2P.*used by another job")
        self.assertEqual(self.gpus_with_a_trial_context(), [])
        for seen in ({"TEST_GPUS": 2}, {"CUDA_VISIBLE_DEVICES": "0,1,2"}):
            for way in (UNGATED, {"under": [*UNDER_RUN["under"], "env", "-u", "LD_PRELOAD"]}):
                self.assert_repaired(self.fresh_job(pair(gpus=(0, 1)), **seen, **way, **BROKEN_P2P))


class Untried(HostCase):
    def test_a_full_or_exclusive_gpu_gets_no_context_and_the_job_one_line(self):
        for closed in ({"TEST_FREE_MIB": 100}, {"TEST_FAULTS": "attribute20=3"}):
            for mode in ("fix", "strict"):
                script = in_turn(pair(gpus=(0, 1)), together("b", 2))
                first, second = self.fresh_job(script, NCCL_GATE_MODE=mode, **closed)
                (line,) = first.gate_lines + second.gate_lines
                self.assertRegex(line, "unverified: .*P2P for 1 of 1 pairs.*nearly full or in excl")
                for unchecked in self.reports("unchecked"):
                    self.assertIn("P2P", unchecked[0]["what"])
        self.assertEqual(self.gpus_with_a_trial_context(), [])

    def test_a_later_communicator_on_untried_gpus_says_so_and_tries_nothing(self):
        script = in_turn(pair(gpus=(0, 1)), pair(gpus=(0, 2), name="b"))
        first, _ = self.job(script, TEST_GPUS=4, **BESIDE_ANOTHER_JOB)
        (line,) = first.gate_lines
        self.assertIn("unverified: the gate could not try P2P", line)
        self.assertEqual(self.gpus_with_a_trial_context(), [0, 1])

    def test_so_does_one_on_a_gpu_that_the_first_has_left_out(self):
        (run,) = self.job(["all a 2; id b; group; gpu 0; init b 2 0; gpu 1; init b 2 1; end"])
        (line,) = run.gate_lines
        self.assertIn("the first communicator did not use", line)

    def test_gpus_that_a_cgroup_hides(self):
        first, second = self.job(pair(), *IN_CGROUPS)
        (line,) = first.gate_lines + second.gate_lines
        self.assertIn("their GPUs are hidden from this process", line)


class RanksThatSeeDifferentGpus(HostCase):
    def assert_one_plan(self, runs, settings):
        self.assertEqual(self.reports("settings"), [settings] * len(runs))
        self.assertNotIn("warning", "".join(run.errors for run in runs))

    def test_the_link_between_them_is_tried(self):
        self.env.update(BROKEN_P2P, TEST_GPUS=4, NCCL_WIN_ENABLE=0)
        self.assert_stock_fails(pair(), *ONE_GPU_EACH)
        for late in ((0, 0), (0, 2), (2, 0)):
            runs = self.fresh_job(pair(late=late), *ONE_GPU_EACH)
            self.assert_one_plan(runs, {"NCCL_P2P_DISABLE": "1"})
        self.assertEqual(self.gpus_with_a_trial_context(), [0, 1])

    def test_all_do_without_cumem_if_one_gpu_lacks_it(self):
        self.env.update(GPU_1_LACKS_VMM)
        self.assert_stock_fails(pair(), *ONE_GPU_EACH)
        for how, late in (((), (0, 0)), ((), (0, 2)), ((), (2, 0)), (("non-blocking",), (0, 2))):
            runs = self.fresh_job(pair(*how, late=late), *ONE_GPU_EACH)
            self.assert_one_plan(runs, {"NCCL_CUMEM_ENABLE": "0"})

    def test_they_follow_a_rank_that_sees_a_weak_gpu_which_nobody_uses(self):
        views = [{"CUDA_VISIBLE_DEVICES": gpus} for gpus in ("0,1", "2,3")]
        runs = self.job(weak_rank_first(0), *views, TEST_GPUS=4, **GPU_1_LACKS_VMM)
        self.assert_one_plan(runs, {"NCCL_CUMEM_ENABLE": "0"})
        self.assertIn("rank 0", runs[1].errors)

    def test_they_agree_even_where_a_cgroup_hides_the_other_gpu(self):
        first, _ = self.job(weak_rank_first(1), *IN_CGROUPS, **GPU_1_LACKS_VMM)
        self.assertIn("setting NCCL_CUMEM_ENABLE=0: the ranks must agree", first.errors)

    def test_a_weak_gpu_that_no_rank_sees_changes_nothing(self):
        self.silent_job(
            pair(late=(0, 1.5)), *ONE_GPU_EACH, TEST_GPUS=3, TEST_FAULTS="attribute102@2=0"
        )
        self.assertEqual(self.reports("settings"), [{}, {}])
        self.assertNotIn(2, self.gpus_with_a_trial_context())

    def test_what_a_user_sets_on_one_rank_is_not_copied(self):
        self.silent_job(pair(), ONE_GPU_EACH[0] | {"NCCL_SHM_DISABLE": 1}, ONE_GPU_EACH[1])
        self.assertEqual(self.reports("settings"), [{}, {}])

    def test_an_ungated_peer_is_awaited_at_the_first_init_only(self):
        later = in_turn(*(together(f"b{number}", 2) for number in range(20)))
        script = in_turn(pair(), "time first", later, "time later")
        gated, _ = self.silent_job(script, ONE_GPU_EACH[0], ONE_GPU_EACH[1] | UNGATED)
        self.assertLess(seconds(gated, "later"), 20 * 0.5)


class RanksOfOneProcess(HostCase):
    GROUP = "id a; group; gpu 0; init a 2 0; gpu 1; init a 2 1; end"

    def setUp(self):
        super().setUp()
        self.env.update(TEST_FAULTS="lying-vmm,cuIpcOpenMemHandle=801", TEST_SHOW_SETTINGS=1)

    def test_a_group_with_all_ranks_keeps_p2p(self):
        (run,) = self.job([self.GROUP])
        self.assertNotIn("P2P", run.text)

    def test_so_it_does_when_the_gate_has_planned_before(self):
        for inits in (self.GROUP, "all a 2"):
            (run,) = self.job([f"prepare; {inits}"])
            self.assertIn("withdrawn: ipc-broken", run.errors)
            self.assertNotIn("P2P", run.output)
            self.assertEqual(self.reports("settings"), [{"NCCL_CUMEM_ENABLE": "0"}])

    def test_a_group_with_only_some_of_them_does_not(self):
        for run in self.job(in_turn("group", together("a", 2), "end")):
            self.assertIn("NCCL sees NCCL_P2P_DISABLE=1", run.output)
