"""The gate does no harm in the process that has loaded it."""

import shutil
import sys

import harness
import jobs
from harness import BUILD, COMMAND, GATE, STAND_IN, FakeCase
from jobs import FakeJobs

TUNED_RANK = """
import ctypes, os, sys
os.chdir(sys.argv[2])
gate, tuner = ctypes.CDLL(None), ctypes.CDLL(sys.argv[1])
ctypes.CDLL("libnccl.so.2", ctypes.RTLD_GLOBAL)
word = ctypes.c_void_p
_, init, decide, _ = (word * 4).in_dll(tuner, "ncclTunerPlugin_v4")
def call(function, *words):
    ctypes.CFUNCTYPE(ctypes.c_int, *[word] * len(words))(function)(*words)
context, costs = word(), (ctypes.c_float * 21)(*range(1, 22))
call(init, 2, 1, ctypes.cast(gate.ncclSend, word), ctypes.byref(context))
call(decide, context, 4, 1024, 1, costs, 7, 3, 0, ctypes.byref(ctypes.c_int()))
print(list(costs).index(min(cost for cost in costs if cost >= 0)))
"""


class Harmless(FakeCase):
    def python(self, program, *arguments, launcher=(), **changes):
        if harness.SANITIZED:
            self.skipTest("Python is not built with the sanitizer")
        command = [*launcher, sys.executable, "-c", program, *arguments]
        return self.assert_passes(self.execute(command, **changes))

    def test_without_the_helper_what_the_user_has_turned_off_is_not_called(self):
        shutil.copytree(BUILD / "lib", self.directory / "lib")
        for fault in ("cuMemCreate=crash", "cuMemCreate=hang"):
            for library in (STAND_IN, self.directory / "lib/libnccl-gate.so"):
                self.assert_passes(self.ranks(library, TEST_FAULTS=fault, NCCL_CUMEM_ENABLE=0))

    def test_prepare_without_the_helper_is_unverified_and_leaves_the_probe_to_the_init(self):
        shutil.copytree(BUILD / "lib", self.directory / "lib")
        program = """
import ctypes, json, sys
gate, text = ctypes.CDLL(sys.argv[1]), ctypes.create_string_buffer(1 << 16)
verdict = gate.ncclGatePrepare()
gate.ncclGateGetReport(text, len(text))
gate.ncclGateSetMode(3)
print(verdict, json.loads(text.value)["verified"], gate.ncclGatePrepare())
"""
        run = self.python(program, self.directory / "lib/libnccl-gate.so")
        self.assertEqual(run.output, "0 False 3\n")
        self.assertIn("cannot run the helper", run.errors)
        self.assertFalse(self.trace_file.exists())

    def test_closed_standard_streams_stay_closed(self):
        program = """
import ctypes, os, sys
gate, closed = ctypes.CDLL(sys.argv[1]), [int(digit) for digit in sys.argv[2]]
for fd in closed:
    os.close(fd)
gate.ncclCommInitAll(None, 2, None)
os._exit(sum(os.path.lexists(f"/proc/self/fd/{fd}") for fd in closed))
"""
        for closed in ("1", "01", "12", "012"):
            self.python(program, GATE, closed, TEST_FAULTS="no-pools")

    def test_a_limit_on_the_size_of_files_kills_nothing(self):
        program = """
import ctypes, resource, signal, sys
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
ctypes.CDLL(sys.argv[1]).ncclCommInitAll(None, 2, None)
"""
        run = self.python(program, GATE, TEST_FAULTS="lying-vmm", TEST_TRACE=None)
        self.assertIn("vmm-broken", run.errors)

    def test_a_program_linked_with_nccl_first_is_repaired(self):
        self.env["TEST_FAULTS"] = "no-pools"
        program = [BUILD / "tests/bin/nccl_first"]
        self.assert_fails(self.execute(program, NCCL_GATE_MODE="off"), "the init failed")
        self.assert_passes(self.execute(program))

    def test_no_context_on_a_gpu_that_the_communicator_leaves_out(self):
        program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).ncclCommInitAll(None, 2, None)"
        self.python(program, GATE, TEST_GPUS=4)
        lines = self.trace_file.read_text().splitlines()
        self.assertEqual({line.split()[-1] for line in lines if " context " in line}, {"0", "1"})

    def test_with_gdrcopy_the_plan_comes_before_the_id(self):
        program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(bytes(128))"
        self.env.update(TEST_FAULTS="lying-vmm", TEST_NCCL_VERSION=23207)
        self.assertEqual(self.python(program, GATE).errors, "")
        self.assertIn("vmm-broken", self.python(program, GATE, NCCL_GDRCOPY_ENABLE=1).errors)

    def test_tuner_ranks_choose_alike_when_one_cannot_read_the_profile(self):
        (self.directory / "rules.csv").write_text("allreduce,0,65536,ring,simple,-1,-1,-1\n")
        tuner = BUILD / "lib/libnccl-tuner-gate.so"
        under_run = ["env", "-C", self.directory, COMMAND, "run", "--"]

        def choice(directory, *launcher, profile="rules.csv"):
            launcher = [*under_run, *launcher]
            return self.python(
                TUNED_RANK, tuner, directory, launcher=launcher, NCCL_GATE_PROFILE=profile
            ).output

        self.assertEqual(choice(".", profile=None), "0\n")
        self.assertEqual([choice("."), choice("/")], ["5\n"] * 2)
        self.assertEqual(choice(".", "sh", "-c", 'rm rules.csv; exec "$@"', "sh"), "5\n")


class DeferredInits(FakeJobs):
    def test_a_non_blocking_init_gets_the_setting_that_nccl_reads_in_the_call(self):
        (run,) = self.run_job(
            {"release": "2.26.2"},
            words=["non-blocking"],
            TEST_FAULTS="cuMemPoolCreate=slow,cuMemCreateHost=1",
            TEST_GPUS=1,
            TEST_SHOW_SETTINGS=1,
        )
        self.assertIn("NCCL sees NCCL_CUMEM_HOST_ENABLE=0", self.assert_passes(run).output)

    def test_a_setting_that_nccl_takes_later_is_not_called_too_late(self):
        self.env.update(
            TEST_LINKS="nvl", TEST_FAULTS="cuMulticastBindMem=401", TEST_SHOW_SETTINGS=1
        )
        for way in jobs.WAYS_TO_JOIN:
            (run,) = self.run_job({}, words=[way, "start-early"])
            self.assertIn("NCCL sees NCCL_NVLS_ENABLE=0", self.assert_passes(run).output)
            self.assertNotIn("too late", run.errors)
        (run,) = self.run_job(
            {},
            words=["grouped", "start-early"],
            TEST_FAULTS="lying-vmm",
            NCCL_GATE_CACHE_DIR=self.directory / "b",
        )
        self.assertIn("too late for NCCL_CUMEM_ENABLE=0", run.errors)
