"""Each case first shows stock NCCL failing, then the gate giving the right sums."""

import time

import pytest
from gpu_harness import ONE_GPU, GpuCase, harness, nccl

NOT_SUPPORTED = "operation not supported"
NO_SPACE = "No space left on device"


class Pools(GpuCase):
    def check(self, version, *words, faults="no-pools", **settings):
        self.env.update(TEST_FAULTS=faults, **settings)
        self.assert_fails(self.stock(version, *words), NOT_SUPPORTED)
        run = self.gated(version, *words, "eager", "graph", "own-pool")
        self.assertIn("own pool: 801", run.output)
        self.assertEqual(self.report()["repairs"], ["memory-pools"])
        self.assertEqual(self.report()["settings"], {})

    def test_2_26_2(self):
        self.check("2.26.2", "hosts")

    def test_2_27_5(self):
        self.check("2.27.5", "hosts")

    def test_2_28_9(self):
        self.check("2.28.9", "hosts")

    def test_2_30_7(self):
        self.check("2.30.7", "hosts")

    def test_2_30_7_threads(self):
        self.check("2.30.7", "threads", "again", "split", **ONE_GPU)

    def test_2_30_7_windows(self):
        self.check("2.30.7", "window", **ONE_GPU)

    def test_2_32_7_when_the_attribute_lies(self):
        self.check("2.32.7", "hosts", faults="lying-pools")

    def test_2_32_7_is_left_to_its_own_fallback(self):
        run = self.gated("2.32.7", "hosts", "eager", "graph", TEST_FAULTS="no-pools")
        self.assertEqual(run.gate_lines, [])
        self.assertEqual(self.report()["repairs"], [])

    def test_the_graph_and_the_window_do_allocate_from_a_pool(self):
        self.env.update(TEST_FAULTS="cuMemAllocFromPoolAsync=801", **ONE_GPU)
        for scenario, call in (("graph", "in a capture"), ("window", "ncclCommWindowRegister")):
            run = self.stock("2.30.7", "eager", scenario)
            self.assertIn("eager: right sums", run.output)
            self.assert_fails(run, call)

    def test_after_nccl_has_started_cuda(self):
        self.env["TEST_FAULTS"] = "no-pools"
        for version in ("2.26.2", "2.30.7"):
            self.assert_fails(self.stock(version, "hosts"), NOT_SUPPORTED)
            self.assert_passes(
                self.stock(version, "hosts", f"late={harness.GATE}", "eager", "graph")
            )

    def test_beside_another_library_that_hooks_the_lookup(self):
        neighbour = harness.BUILD / "tests/neighbour/libneighbour.so"
        self.env["TEST_FAULTS"] = "no-pools"
        self.assert_fails(self.stock("2.30.7", "hosts", LD_PRELOAD=neighbour), NOT_SUPPORTED)
        run = self.stock("2.30.7", "hosts", "graph", LD_PRELOAD=f"{neighbour}:{harness.PRELOAD}")
        self.assertIn("the neighbour hooked", self.assert_passes(run).output)


class Vmm(GpuCase):
    def check_gated(self, version, *words):
        self.gated(version, *words, "eager")
        self.assertEqual(self.report()["settings"], {"NCCL_CUMEM_ENABLE": "0"})

    def check(self, version, faults, error, *words, **settings):
        self.env.update(TEST_FAULTS=faults, **settings)
        self.assert_fails(self.stock(version, *words, "eager"), error)
        self.check_gated(version, *words)

    def check_hang(self, version):
        self.env.update(TEST_FAULTS="no-export", **ONE_GPU)
        stock = self.start([harness.RANKS, nccl(version), "eager"], **self.log_to("log.%p"))
        while "Cuda failure 801" not in self.logged("log.*"):
            self.assertLess(time.monotonic() - stock.started, 40, self.logged("log.*")[-3000:])
            time.sleep(0.1)
        self.assertNotEqual(self.finish(stock, limit=5).status, 0)
        self.check_gated(version)

    def test_attribute_lies_2_26_2(self):
        self.check("2.26.2", "lying-vmm", "alloc.h", "hosts")

    def test_attribute_lies_2_30_7(self):
        self.check("2.30.7", "lying-vmm", "alloc.h", **ONE_GPU)

    def test_attribute_lies_2_32_7(self):
        self.check("2.32.7", "lying-vmm", "alloc.h", **ONE_GPU)

    def test_forced_on(self):
        self.check("2.30.7", "no-vmm", NOT_SUPPORTED, NCCL_CUMEM_ENABLE=1, **ONE_GPU)

    def test_export_refused_2_30_7(self):
        self.check_hang("2.30.7")

    def test_export_refused_2_32_7(self):
        self.check_hang("2.32.7")

    def test_too_late_is_said_only_when_it_is(self):
        self.env.update(TEST_FAULTS="lying-vmm", NCCL_DEBUG="INFO")
        self.gated("2.30.7", "ranks=1", "eager")
        self.assertEqual(self.report()["too_late"], [])
        for version in ("2.26.2", "2.30.7", "2.32.7"):
            run = self.stock(version, "ranks=1", f"late={harness.GATE}")
            self.assertIn("too late for NCCL_CUMEM_ENABLE=0", run.errors, version)

    def test_absent_is_left_to_nccl(self):
        run = self.gated("2.30.7", "eager", TEST_FAULTS="no-vmm", **ONE_GPU)
        self.assertEqual(run.gate_lines, [])


class SharedMemory(GpuCase):
    def check(self, version, *words, shm="size=64m", error=NO_SPACE, **settings):
        self.env.update(settings)
        self.assert_fails(self.stock(version, *words, "eager", shm=shm), error)
        run = self.gated(version, *words, "eager", "second", "again", shm=shm)
        self.assertIn("left in /dev/shm: []", run.output)
        self.assertIn("shared-memory", self.report()["repairs"])
        return run

    def test_cumem_off_2_30_7(self):
        self.check("2.30.7", NCCL_CUMEM_ENABLE=0, **ONE_GPU)

    def test_cumem_off_2_32_7(self):
        self.check("2.32.7", NCCL_CUMEM_ENABLE=0, **ONE_GPU)

    def test_with_the_shm_transport_disabled(self):
        self.check("2.30.7", NCCL_CUMEM_ENABLE=0, NCCL_SHM_DISABLE=1, **ONE_GPU)

    def test_two_hosts_2_32_7(self):
        self.check("2.32.7", "hosts")

    def test_read_only(self):
        self.check("2.26.2", "hosts", shm="ro", error="Read-only file system")

    @pytest.mark.idle_gpu
    def test_everything_at_once(self):
        for version in ("2.30.7", "2.32.7"):
            self.env.update(TEST_FAULTS="lying-pools,lying-vmm,no-ipc", **ONE_GPU)
            self.assert_fails(self.stock(version, "eager", shm="size=64m"), NOT_SUPPORTED)
            run = self.gated(version, "eager", "graph", "second", shm="size=64m", NCCL_DEBUG="INFO")
            self.assertIn("via SHM", run.output)
            self.assertIn("left in /dev/shm: []", run.output)
            self.assertEqual(
                self.causes(), ["no-memory-pools", "vmm-broken", "ipc-broken", "shm-too-small"]
            )

    def test_killed_ranks_leave_nothing(self):
        self.env.update(TEST_FAULTS="no-vmm,no-ipc", LD_PRELOAD=harness.PRELOAD, **ONE_GPU)
        run = self.stock("2.30.7", "eager", "kill", shm="size=64m")
        self.assertIn("eager: right sums", run.output)
        self.assertIn("left in /dev/shm: []", run.output)


class Plugins(GpuCase):
    def test_env_plugin_alone(self):
        self.env["TEST_FAULTS"] = "lying-pools,lying-vmm"
        for version in ("2.28.9", "2.30.7", "2.32.7"):
            self.assert_fails(self.stock(version, "hosts"), NOT_SUPPORTED)
            run = self.stock(version, "hosts", "eager", "graph", NCCL_ENV_PLUGIN=harness.ENV_PLUGIN)
            self.assert_passes(run)


class Healthy(GpuCase):
    def test_nothing_is_printed_set_or_patched(self):
        run = self.gated("2.30.7", "eager", "graph", NCCL_DEBUG=None, **ONE_GPU)
        self.assertEqual(run.errors, "")
        report = self.report()
        self.assertEqual(
            [report[key] for key in ("verdict", "findings", "settings", "repairs")],
            ["healthy", [], {}, []],
        )

    @pytest.mark.idle_gpu
    def test_doctor(self):
        self.env["NCCL_GATE_LIBRARY"] = nccl("2.27.5")
        for faults, verdict in (("", "healthy"), ("no-pools", "repaired")):
            run = self.execute([harness.COMMAND, "doctor", "--json"], TEST_FAULTS=faults)
            result = self.assert_passes(run).json()
            self.assertEqual(result["verdict"], verdict)
            self.assertEqual(result["self_test"]["stock"]["passed"], not faults, run)
            self.assertTrue(result["self_test"]["gated"]["passed"])

    def test_a_failure_is_explained_without_nccl_debug(self):
        run = self.stock("2.27.5", NCCL_DEBUG=None, LD_PRELOAD=harness.PRELOAD)
        self.assert_fails(run, "the probable cause is duplicate-gpu")
        self.assertIn("which may be unrelated: Duplicate GPU detected", run.errors)
