"""The cache of what the hardware can do, and the agreement of one job's ranks."""

import os
import signal
import time

import harness
from harness import COMMAND, GATE, RANKS, FakeCase
from jobs import read_until

JOB = [RANKS, GATE, "threads", "ranks=1"]
PASSING_FAULT = "cuMemCreateHost=crash"


class Counting(FakeCase):
    def cost(self, command=JOB, **changes):
        """The driver starts and the contexts that a job costs in the helper."""
        self.trace_file.unlink(missing_ok=True)
        self.assert_passes(self.execute(command, **changes))
        calls = ("cuInit", "cuDevicePrimaryCtxRetain")
        return tuple(self.traced("nccl-gate-helper", call) for call in calls)

    def settings(self, **changes):
        self.assert_passes(self.execute(JOB, **changes))
        return self.report()["settings"]

    def await_probe(self):
        while not self.traced("nccl-gate-helper", "cuInit"):
            time.sleep(0.01)


class Cache(Counting):
    def test_a_second_job_on_eight_healthy_gpus_starts_no_driver(self):
        for links in ("pcie", "nvl"):
            host = {
                "TEST_GPUS": 8,
                "TEST_LINKS": links,
                "NCCL_GATE_CACHE_DIR": self.directory / links,
            }
            self.assertGreater(self.cost(**host)[1], 0)
            self.assertEqual(self.cost(**host), (0, 0))

    def test_a_change_in_the_fabric_has_multicast_tried_again(self):
        self.env["TEST_LINKS"] = "nvl"
        self.assertEqual(self.settings(), {})
        broken = {"TEST_FAULTS": "cuMulticastBindMem=401", "TEST_FABRIC": 3}
        self.assertEqual(self.settings(**broken), {"NCCL_NVLS_ENABLE": "0"})
        self.assertEqual(self.settings(TEST_FABRIC=3), {})

    def test_a_refusal_with_any_code_is_cheap_and_kept(self):
        self.env.update(TEST_GPUS=8, TEST_FAULTS="cuMemCreate=999")
        self.assertLessEqual(self.cost()[0], 8)
        self.assertEqual(self.cost(), (0, 0))
        self.assertEqual(self.causes(), ["vmm-broken"])

    def test_a_crash_or_a_lack_of_memory_is_not_kept(self):
        for fault in (PASSING_FAULT, "cuMemCreateHost=2"):
            self.env.update(NCCL_GATE_CACHE_DIR=self.directory / fault, TEST_NCCL_VERSION=22602)
            self.assertNotEqual(self.settings(TEST_FAULTS=fault), {})
            self.assertEqual(self.settings(), {})

    def test_a_failure_of_nvml_is_not_kept(self):
        self.env.update(TEST_GPUS=3, CUDA_VISIBLE_DEVICES="0,1")
        self.execute(JOB, TEST_FAULTS="nvmlDeviceGetCudaComputeCapability=999")
        self.assertEqual(self.causes(), ["nvml-broken"])
        self.settings()
        self.assertEqual(self.causes(), [])

    def test_host_memory_that_one_gpu_tried_alone_is_tried_again_with_a_peer(self):
        for gpu in (0, 1):
            self.assertEqual(self.settings(CUDA_VISIBLE_DEVICES=gpu), {})
        self.assertEqual(self.settings(TEST_FAULTS=PASSING_FAULT), {"NCCL_CUMEM_HOST_ENABLE": "0"})

    def test_another_preloaded_library_has_everything_tried_again(self):
        self.assertEqual(self.settings(), {})
        settings = self.settings(TEST_FAULTS="lying-vmm", LD_PRELOAD="libresolv.so.2")
        self.assertEqual(settings, {"NCCL_CUMEM_ENABLE": "0"})

    def test_a_new_container_gets_nothing_from_one_that_has_ended(self):
        # Several times, since the kernel only tends to hand out the same numbers again.
        for fault, settings in (("", {}), ("lying-vmm", {"NCCL_CUMEM_ENABLE": "0"})) * 3:
            self.assert_passes(self.execute(harness.with_shm("size=16g", JOB), TEST_FAULTS=fault))
            self.assertEqual(self.report()["settings"], settings)
            time.sleep(0.1)

    def test_the_files_of_ended_containers_do_not_pile_up(self):
        cache = self.directory / "cache"
        cache.mkdir(mode=0o700)
        old = [cache / f"{number:016x}.jobs" for number in range(300)]
        for file in (*old, cache / "notes.facts"):
            file.touch()
            os.utime(file, (1, 1))
        self.settings()
        self.assertEqual(len(list(cache.iterdir())), 256 + 1)
        self.assertTrue((cache / "notes.facts").exists())
        self.assertEqual(self.cost(), (0, 0))

    def test_ranks_that_see_other_gpus_share_results(self):
        self.env.update(TEST_GPUS=4, TEST_DROPS="far")
        self.assertEqual(self.settings(), {"NCCL_P2P_LEVEL": "PIX", "NCCL_WIN_ENABLE": "0"})
        # The fault is gone, so only the cache can know of it.
        self.env["TEST_DROPS"] = None
        self.assertIn("NCCL_P2P_DISABLE", self.settings(CUDA_VISIBLE_DEVICES="2,0"))
        self.assertEqual(self.settings(CUDA_VISIBLE_DEVICES="3,2"), {})

    def test_gpus_that_were_busy_are_tried_once_they_are_free(self):
        self.assertEqual(self.cost(TEST_USED_MIB=20000)[1], 0)
        self.assertEqual(self.cost(TEST_USED_MIB=20000), (0, 0))
        self.assertEqual(self.settings(TEST_DROPS="all")["NCCL_P2P_DISABLE"], "1")

    def test_with_the_directory_full_eight_ranks_run_one_probe(self):
        self.env["TEST_FAULTS"] = "no-pools"
        one = self.cost(NCCL_GATE_CACHE_DIR=self.directory / "roomy")[0]
        # The directories to which the gate would turn next are read-only.
        script = """
        full=$NCCL_GATE_CACHE_DIR
        mkdir $full && mount -t tmpfs -o size=4k,mode=700 tmpfs $full || exit 77
        echo >$full/filler
        for d in /tmp /var/tmp /dev/shm; do
          mkdir -p -m 700 $d/nccl-gate-0 && mount -t tmpfs -o ro tmpfs $d/nccl-gate-0
        done
        exec "$@"
        """
        job = ["unshare", "-rm", "sh", "-c", script, "sh", RANKS, GATE, "ranks=8"]
        self.assertEqual(self.cost(job)[0], one)

    def test_a_starved_process_is_no_broken_feature(self):
        starving = harness.BUILD / "tests/starving/libstarving.so"
        slow = {"LD_PRELOAD": starving, "TEST_FAULTS": "cuMemImportFromShareableHandle=slow"}
        self.assertEqual(self.settings(TEST_GPUS=1, NCCL_GATE_DEADLINE=2, **slow), {})


class Agreement(Counting):
    def test_an_old_living_job_does_not_bind_a_new_one(self):
        self.env["NCCL_GATE_DEADLINE"] = 2
        old = self.start([RANKS, GATE, "alone"], TEST_FAULTS=PASSING_FAULT)
        read_until(old, "cumem-host-broken")
        time.sleep(2.1)
        self.assertEqual(self.settings(), {})

    def test_what_run_hands_down_expires(self):
        script = 'unset TEST_FAULTS; "$@"; sleep 2.2; "$@"'
        command = [COMMAND, "run", "--", "sh", "-c", script, "sh", RANKS, "libnccl.so.2", "ranks=1"]
        run = self.execute(
            command, TEST_FAULTS=PASSING_FAULT, TEST_SHOW_SETTINGS=1, NCCL_GATE_DEADLINE=2
        )
        self.assertEqual(self.assert_passes(run).output.count("NCCL_CUMEM_HOST_ENABLE=0"), 1, run)

    def report_of_rank(self, changes, **launcher):
        """The report of a rank that changes the variables which `run` has had."""
        rank = ["env", changes, RANKS, "libnccl.so.2", "threads", "ranks=1"]
        self.assert_passes(self.execute([COMMAND, "run", "--", *rank], **launcher))
        return self.report()

    def test_a_rank_probes_a_gpu_that_run_has_not_seen(self):
        report = self.report_of_rank(
            "CUDA_VISIBLE_DEVICES=0,1", CUDA_VISIBLE_DEVICES=0, TEST_DROPS="all"
        )
        self.assertEqual(report["settings"]["NCCL_P2P_DISABLE"], "1")

    def test_a_rank_probes_a_feature_that_run_has_left_out(self):
        host = {"TEST_LINKS": "nvl", "TEST_FAULTS": "cuMulticastBindMem=401"}
        report = self.report_of_rank("--unset=NCCL_NVLS_ENABLE", NCCL_NVLS_ENABLE=0, **host)
        self.assertEqual(report["settings"], {"NCCL_NVLS_ENABLE": "0"})

    def test_a_stopped_prober_that_goes_on_takes_what_the_others_have_agreed(self):
        self.env.update(NCCL_GATE_DEADLINE=2)
        prober = self.start(JOB, TEST_FAULTS="cuInit=slow")
        self.await_probe()
        os.kill(prober.pid, signal.SIGSTOP)
        read_until(self.start([RANKS, GATE, "alone"], TEST_FAULTS=PASSING_FAULT), "cumem-host")
        os.kill(prober.pid, signal.SIGCONT)
        self.assertIn("cumem-host-broken", self.assert_passes(self.finish(prober)).errors)

    def test_ranks_go_on_without_a_stopped_prober_and_agree(self):
        self.env.update(NCCL_GATE_DEADLINE=2, TEST_SHOW_SETTINGS=1)
        prober = self.start(JOB, TEST_FAULTS="cuInit=slow")
        self.await_probe()
        os.killpg(prober.pid, signal.SIGSTOP)
        run = self.assert_passes(self.execute([RANKS, GATE, "ranks=4"], TEST_FAULTS=PASSING_FAULT))
        self.assertIn("has stopped; going on without it", run.errors)
        self.assertEqual(run.output.count("NCCL_CUMEM_HOST_ENABLE=0"), 4)
