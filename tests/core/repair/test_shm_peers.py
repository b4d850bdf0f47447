"""Segments stay out of a small /dev/shm where all peers can fetch them, and only there."""

import sys

import harness
from harness import GATE, STAND_IN, FakeCase

# Each argument is a rank: LIBRARY[,apart], where `apart` is in a network namespace of its own.
# Once the ranks are connected, the program asks for most of /dev/shm, as a server under load does.
JOB = """
import ctypes, multiprocessing, os, sys

class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]

def rank(index, library, apart=None):
    if apart and ctypes.CDLL(None).unshare(0x40000000) != 0:
        os._exit(77)
    nccl, comm = ctypes.CDLL(library), ctypes.c_void_p()
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == 0 == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert driver.cuCtxSetCurrent(context) == 0
    if nccl.ncclCommInitRank(ctypes.byref(comm), len(ranks), unique_id, index) != 0:
        os._exit(1)
    connected.wait()
    done.wait()

ranks = [word.split(",") for word in sys.argv[2:]]
unique_id = Id()
assert ctypes.CDLL(sys.argv[1]).ncclGetUniqueId(ctypes.byref(unique_id)) == 0
forks = multiprocessing.get_context("fork")
connected, done = forks.Barrier(len(ranks) + 1), forks.Event()
processes = [forks.Process(target=rank, args=(i, *r), daemon=True) for i, r in enumerate(ranks)]
for process in processes:
    process.start()
while connected.n_waiting < len(ranks):
    for process in processes:
        process.join(0.01)
        if process.exitcode is not None:
            sys.exit(process.exitcode)
try:
    os.posix_fallocate(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR), 0, 50 << 20)
    print("the server has room")
except OSError:
    print("the server is crowded out")
"""


class Peers(FakeCase):
    def job(self, *ranks, **changes):
        if harness.SANITIZED:
            self.skipTest("Python is not built with the sanitizer")
        command = [sys.executable, "-c", JOB, STAND_IN, *ranks]
        return self.execute(harness.with_shm("size=64m", command), TEST_SEGMENT_MIB=33, **changes)

    def assert_job_says(self, words, *ranks, **changes):
        self.assertIn(words, self.assert_passes(self.job(*ranks, **changes)).output)

    def test_gated_ranks_leave_dev_shm_to_the_server(self):
        self.assert_job_says("crowded out", STAND_IN, STAND_IN)
        self.assert_job_says("has room", GATE, GATE, GATE)

    def test_a_peer_without_the_gate_gets_a_file(self):
        self.assert_job_says("crowded out", GATE, GATE, STAND_IN)

    def test_so_does_a_peer_in_another_network_namespace(self):
        self.assert_job_says("crowded out", GATE, f"{GATE},apart")

    def test_the_user_can_vouch_for_peers_that_cannot_be_looked_for(self):
        plugin = {"NCCL_ENV_PLUGIN": harness.ENV_PLUGIN}
        self.assert_job_says("crowded out", STAND_IN, STAND_IN, **plugin)
        self.assert_job_says("has room", STAND_IN, STAND_IN, NCCL_GATE_SPILL_ALL=1, **plugin)

    def test_a_limit_on_the_size_of_files_is_an_error_and_no_signal(self):
        # The fake driver keeps its memory in files too.
        limited = ["sh", "-c", 'ulimit -f 1000000; exec "$@"', "sh", harness.RANKS]
        for shm in ("ro", "size=1m"):
            run = self.execute(
                harness.with_shm(shm, [*limited, GATE, "ranks=1"]), TEST_SEGMENT_MIB=2000
            )
            self.assert_fails(run, "`ulimit -f` allows")
            self.assertNotIn("killed by signal", run.errors)
