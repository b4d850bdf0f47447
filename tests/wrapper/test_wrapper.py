"""The libraries in real processes, on the fake driver with the stand-in NCCL."""

import json
import sys

import harness
from harness import BUILD, ENV_PLUGIN, GATE, PRELOAD, STAND_IN, FakeCase
from jobs import read_until


class WaysIn(FakeCase):
    def check(self, library, *words, **way_in):
        self.env["TEST_FAULTS"] = "no-pools,lying-vmm"
        self.assert_fails(self.ranks(STAND_IN, *words), "unhandled cuda error")
        run = self.assert_passes(
            self.ranks(library, *words, "eager", "again", "own-pool", **way_in)
        )
        self.assertIn("own pool: 801", run.output)
        self.assertEqual(self.causes(), ["no-memory-pools", "vmm-broken"])
        self.assertEqual(self.report()["verdict"], "repaired")
        return run

    def test_opened_by_path(self):
        self.check(GATE)

    def test_preloaded(self):
        self.check(STAND_IN, LD_PRELOAD=PRELOAD)

    def test_both_at_once(self):
        run = self.check(GATE, LD_PRELOAD=PRELOAD)
        self.assertEqual(len(run.gate_lines), 4, run)

    def test_env_plugin(self):
        self.check(STAND_IN, NCCL_ENV_PLUGIN=ENV_PLUGIN)

    def test_env_plugin_with_nccl_linked_statically(self):
        program = [BUILD / "tests/bin/static_program"]
        self.env["TEST_FAULTS"] = "no-pools,lying-vmm"
        self.assert_fails(self.execute(program, LD_PRELOAD=PRELOAD), "the init failed")
        self.assert_passes(self.execute(program, NCCL_ENV_PLUGIN=ENV_PLUGIN))

    def test_lazy_binding(self):
        self.check(BUILD / "tests/stand-in-lazy/libnccl.so.2", LD_PRELOAD=PRELOAD)

    def test_threads_on_several_gpus(self):
        run = self.check(GATE, "threads", "spread", "ranks=4", TEST_GPUS=4)
        self.assertEqual(len(run.gate_lines), 2, run)

    def test_beside_a_library_that_hooks_dlsym(self):
        if harness.SANITIZED:
            self.skipTest("a sanitizer's runtime needs the real dlsym")
        neighbour = BUILD / "tests/neighbour/libneighbour.so"
        for preloaded in (f"{neighbour}:{PRELOAD}", f"{PRELOAD}:{neighbour}"):
            self.assertIn("the neighbour hooked", self.check(STAND_IN, LD_PRELOAD=preloaded).output)
        self.assertIn("the neighbour hooked", self.check(GATE, LD_PRELOAD=neighbour).output)


class Pools(FakeCase):
    def test_two_live_pools_never_share_a_block(self):
        self.assert_passes(self.ranks(GATE, "again", TEST_FAULTS="no-pools", TEST_POOLS_APART=1))


class ArrivingLate(FakeCase):
    def test_pools_are_still_repaired(self):
        self.env["TEST_FAULTS"] = "no-pools"
        self.assert_fails(self.ranks(STAND_IN), "unhandled cuda error")
        self.assert_passes(self.ranks(STAND_IN, f"late={GATE}", "eager"))

    def test_a_cached_setting_is_reported(self):
        run = self.ranks(STAND_IN, f"late={GATE}", "ranks=1", TEST_FAULTS="lying-vmm")
        self.assert_fails(run, "too late for NCCL_CUMEM_ENABLE=0")
        self.assertEqual(self.report()["too_late"], ["NCCL_CUMEM_ENABLE"])


class CannotRepair(FakeCase):
    def test_another_env_plugin_is_named(self):
        plugin = BUILD / "tests/other-env/libnccl-env.so"
        run = self.ranks(GATE, "ranks=1", TEST_FAULTS="lying-vmm", NCCL_ENV_PLUGIN=plugin)
        self.assert_fails(run, f"NCCL takes its settings from the env plugin {plugin}")
        self.assertEqual(len(self.report()["failures"]), 1)
        self.assert_passes(self.ranks(GATE, TEST_FAULTS="lying-vmm", NCCL_ENV_PLUGIN=ENV_PLUGIN))
        self.assertEqual(self.report()["failures"], [])

    def test_an_nccl_with_the_shared_runtime_is_named(self):
        nccl = BUILD / "tests/stand-in-shared-runtime/libnccl.so.2"
        run = self.ranks(nccl, "ranks=1", TEST_FAULTS="no-pools", LD_PRELOAD=PRELOAD)
        self.assert_fails(run, "could not apply memory-pools: this NCCL uses the shared CUDA")


class Modes(FakeCase):
    def test_healthy_prints_and_sets_nothing(self):
        run = self.assert_passes(self.ranks(GATE, "eager", TEST_SHOW_SETTINGS=1))
        self.assertEqual(run.errors, "")
        self.assertNotIn("NCCL sees", run.output)
        self.assertEqual(self.report()["verdict"], "healthy")

    def test_report_says_and_changes_nothing(self):
        run = self.ranks(GATE, "ranks=1", TEST_FAULTS="no-pools", NCCL_GATE_MODE="report")
        self.assert_fails(run, "(not done: the mode is report)")
        self.assertIn("the probable cause is no-memory-pools", run.errors)
        self.assertFalse(self.report()["applied"])

    def test_off_does_not_even_probe(self):
        run = self.ranks(GATE, TEST_FAULTS="no-pools", NCCL_GATE_MODE="off")
        self.assert_fails(run, "unhandled cuda error")
        self.assertEqual(run.gate_lines, [])
        self.assertEqual(self.traced("nccl-gate-helper", "cuInit"), 0)

    def test_strict_repairs(self):
        self.assert_passes(
            self.ranks(GATE, "eager", TEST_FAULTS="no-pools", NCCL_GATE_MODE="strict")
        )

    def test_fix_overrides_a_forced_feature_and_strict_refuses(self):
        conf = self.directory / "nccl.conf"
        conf.write_text("NCCL_CUMEM_ENABLE=1\n")
        self.env.update(TEST_FAULTS="lying-vmm", NCCL_CONF_FILE=conf)
        self.assertIn("overriding 1 from", self.assert_passes(self.ranks(GATE, "eager")).errors)
        self.assert_fails(self.ranks(GATE, NCCL_GATE_MODE="strict"), "because the mode is strict")

    def test_fix_still_calls_nccl_when_nothing_helps(self):
        run = self.assert_passes(self.ranks(GATE, "eager", TEST_FAULTS="nvmlDeviceGetP2PStatus=3"))
        self.assertIn("nvml-broken: nvmlDeviceGetP2PStatus fails with 3", run.errors)
        self.assertEqual(self.report()["verdict"], "unworkable")

    def test_each_bad_value_costs_one_line(self):
        for name, value in {
            "NCCL_GATE_MODE": "repair",
            "NCCL_GATE_DEADLINE": "soon",
            "NCCL_GATE_REPORT": "/nonexistent/report",
            "NCCL_GATE_CACHE_DIR": "/proc/cache",
        }.items():
            run = self.assert_passes(self.ranks(GATE, "threads", "eager", "again", **{name: value}))
            self.assertEqual(len(run.gate_lines), 1, run)
            self.assertIn(name, run.gate_lines[0])

    def test_an_old_nccl_is_left_alone(self):
        run = self.assert_passes(self.ranks(GATE, "threads", TEST_NCCL_VERSION=21805))
        self.assertEqual(len(run.gate_lines), 1, run)
        self.assertIn("NCCL 2.18.5", run.errors)

    def test_each_process_can_have_a_report(self):
        self.assert_passes(self.ranks(GATE, NCCL_GATE_REPORT=self.directory / "r-%h-%p.json"))
        reports = [json.loads(path.read_text()) for path in self.directory.glob("r-*-[0-9]*.json")]
        self.assertEqual([report["schema"] for report in reports], [1, 1])


class Settings(FakeCase):
    def seen(self, **machine):
        run = self.assert_passes(self.ranks(GATE, "ranks=1", TEST_SHOW_SETTINGS=1, **machine))
        return [
            line.split()[-1] for line in run.output.splitlines() if line.startswith("NCCL sees")
        ]

    def test_multicast(self):
        seen = self.seen(TEST_LINKS="nvl", TEST_FAULTS="cuMulticastBindMem=401")
        self.assertEqual(seen, ["NCCL_NVLS_ENABLE=0"])

    def test_p2p_between_switches(self):
        self.assertEqual(self.seen(TEST_GPUS=4, TEST_DROPS="far"), ["NCCL_P2P_LEVEL=PIX"])

    def test_p2p_everywhere(self):
        self.assertEqual(self.seen(TEST_DROPS="all"), ["NCCL_P2P_DISABLE=1"])

    def test_host_memory(self):
        self.assertEqual(
            self.seen(TEST_FAULTS="cuMemCreateHost=crash"), ["NCCL_CUMEM_HOST_ENABLE=0"]
        )

    def test_the_tuner_is_loaded_only_for_a_profile_and_never_over_the_users(self):
        tuner = BUILD / "lib/libnccl-tuner-gate.so"
        self.assertEqual(self.seen(NCCL_GATE_PROFILE="p"), [f"NCCL_TUNER_PLUGIN={tuner}"])
        self.assertEqual(
            self.seen(NCCL_GATE_PROFILE="p", NCCL_TUNER_PLUGIN="x"), ["NCCL_TUNER_PLUGIN=x"]
        )


class SharedMemory(FakeCase):
    def check(self, shm, *words):
        self.env["TEST_SEGMENT_MIB"] = 5
        self.assert_fails(self.ranks(STAND_IN, *words, "second", shm=shm), "unhandled system error")
        run = self.ranks(GATE, *words, "second", "again", shm=shm)
        self.assertIn("left in /dev/shm: []", self.assert_passes(run).output)
        self.assertEqual(self.report()["repairs"], ["shared-memory"])

    def test_too_small(self):
        self.check("size=1m")

    def test_full_by_the_second_communicator(self):
        self.check("size=8m", "ranks=3")

    def test_read_only(self):
        self.check("ro", "threads")

    def test_killed_ranks_leave_nothing(self):
        run = self.ranks(GATE, "eager", "kill", shm="size=1m", TEST_SEGMENT_MIB=5)
        self.assertIn("eager: right sums", run.output)
        self.assertIn("left in /dev/shm: []", run.output)


class Cycles(FakeCase):
    def test_200_communicators_leak_nothing(self):
        self.env.update(TEST_FAULTS="no-pools,lying-vmm,no-ipc", TEST_SEGMENT_MIB=5)
        fifth = ["again"] * 40 + ["usage"]
        run = self.assert_passes(self.ranks(GATE, "threads", *fifth * 5, shm="size=1m"))
        self.assertEqual(self.report()["repairs"], ["memory-pools", "shared-memory"])
        self.assertIn("left in /dev/shm: []", run.output)
        self.assert_flat(run)


class Limits(FakeCase):
    def test_an_unlimited_stack(self):
        if harness.SANITIZED:
            self.skipTest("a sanitizer's runtime sets the stack size itself")
        unlimited = ["sh", "-c", 'ulimit -s unlimited || exit 77; exec "$@"', "sh", harness.RANKS]
        self.env.update(TEST_DEEP_SEARCH=1, TEST_NCCL_VERSION=22705)
        self.assert_fails(self.execute([*unlimited, STAND_IN]), "killed by signal")
        self.assert_passes(self.execute([*unlimited, GATE, "eager"]))
        self.assertIn("thread-stack", self.report()["repairs"])


class Failures(FakeCase):
    def test_a_failure_is_explained_once(self):
        run = self.ranks(
            GATE, "ranks=1", shm="size=1m", TEST_SEGMENT_MIB=5, NCCL_GATE_MODE="report"
        )
        self.assertEqual(run.errors.count("the probable cause is shm-too-small"), 1, run)
        self.assertEqual(run.errors.count("may be unrelated: Error while creating shared"), 1, run)

    def test_a_long_init_says_what_it_waits_for(self):
        process = self.start([harness.RANKS, GATE, "alone"], NCCL_GATE_DEADLINE=0.3)
        read_until(process, "no word from rank 1")
        # With no roll call, it can only guess.
        skip = "ranks-differ,rank-missing,rank-lost"
        process = self.start(
            [harness.RANKS, GATE, "alone"], NCCL_GATE_DEADLINE=0.3, NCCL_GATE_SKIP=skip
        )
        read_until(process, "probably waits for one of the other 1 ranks")


class FromPython(FakeCase):
    def python(self, program, **changes):
        if harness.SANITIZED:
            self.skipTest("Python is not built with the sanitizer")
        preamble = f"import ctypes, os\ngate = ctypes.CDLL({str(GATE)!r})\n"
        command = self.on_shm([sys.executable, "-c", preamble + program], None)
        return self.assert_passes(self.execute(command, **changes))

    def test_preparing_starts_no_cuda_and_leaves_the_environment_alone(self):
        program = """
libc = ctypes.CDLL(None)
assert gate.ncclGetUniqueId(ctypes.create_string_buffer(128)) == 0
assert not os.path.exists(os.environ["TEST_TRACE"])
assert gate.ncclGatePrepare() == 1
assert libc.getenv(b"NCCL_CUMEM_ENABLE") == 0
if os.fork() == 0:
    os._exit(gate.ncclGatePrepare())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
"""
        self.python(program, TEST_FAULTS="no-pools,lying-vmm")
        programs = {line.split()[0] for line in self.trace_file.read_text().splitlines()}
        self.assertEqual(programs, {"nccl-gate-helper"})

    def test_every_way_to_a_communicator_passes_its_arguments_on(self):
        counts = {"InitAll": 3, "Split": 5, "InitRankScalable": 6, "Shrink": 6, "Grow": 6}
        # The gate reads some of the arguments, so each is an address in a page of zeros.
        page = 1 << 28
        calls = {
            f"ncclComm{name}": list(range(page, page + 8 * n, 8)) for name, n in counts.items()
        }
        calls["ncclCommInitAll"][1], calls["ncclCommInitRankScalable"][1:4] = 2, (3, 2, 1)
        program = f"""
assert ctypes.CDLL(None).mmap(ctypes.c_void_p({page}), 4096, 3, 0x100022, -1, 0) == {page}
for name, arguments in {calls}.items():
    assert gate[name](*map(ctypes.c_long, arguments)) == 0
class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]
id, comm, context = Id(), ctypes.c_void_p(), ctypes.c_void_p()
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
assert gate.ncclGetUniqueId(ctypes.byref(id)) == 0
assert gate.ncclCommInitRankConfig(ctypes.byref(comm), 1, id, 0, ctypes.c_long({page})) == 0
"""
        run = self.python(program, TEST_FAULTS="no-pools", TEST_ECHO=1)
        wanted = [" ".join(map(str, [name, *arguments])) for name, arguments in calls.items()]
        self.assertEqual(
            run.output.splitlines()[:6], [*wanted, f"ncclCommInitRankConfig 1 0 {page}"]
        )
        self.assertEqual(len(run.gate_lines), 1, run)

    def test_one_process_with_all_ranks_keeps_p2p_when_only_imports_fail(self):
        self.env.update(TEST_FAULTS="cuIpcOpenMemHandle=801", NCCL_CUMEM_ENABLE=0)
        self.python("gate.ncclCommInitAll(None, 2, None)")
        self.assertEqual(self.report()["settings"], {})
        self.python("gate.ncclGatePrepare()")
        self.assertEqual(self.report()["settings"], {"NCCL_P2P_DISABLE": "1"})

    def test_a_host_that_ignores_sigchld_and_has_no_standard_streams(self):
        program = """
import signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
os.closerange(0, 3)
os._exit(0 if gate.ncclGatePrepare() == 1 else 1)
"""
        self.python(program, TEST_FAULTS="no-pools")
        self.assertFalse(self.report()["facts"]["machine"]["probed_in_process"])

    def test_only_a_repair_patches_the_real_nccl(self):
        program = """
def writable_image():
    spans = [line.split() for line in open("/proc/self/maps") if "libnccl.so" in line]
    bounds = [[int(end, 16) for end in span[0].split("-")] for span in spans[-2:]]
    return b"".join(ctypes.string_at(start, end - start) for start, end in bounds)
before = writable_image()
gate.ncclGatePrepare()
print("patched" if writable_image() != before else "untouched")
"""
        self.env["LD_LIBRARY_PATH"] = f"{harness.FAKE_DRIVER}:{harness.REAL_NCCL.parent}"
        self.assertIn("untouched", self.python(program).output)
        for faults in ("no-pools", "lying-vmm"):
            cache = self.directory / faults
            self.assertIn(
                "patched",
                self.python(program, TEST_FAULTS=faults, NCCL_GATE_CACHE_DIR=cache).output,
            )
            self.assertEqual(self.report()["failures"], [])
