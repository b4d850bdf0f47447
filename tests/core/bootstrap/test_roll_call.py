"""The roll call, on the fake driver with the stand-in NCCL whose ranks meet over TCP."""

import contextlib
import json
import os
import socket
import sys
import time

import harness
import jobs
from jobs import NETWORK_STAND_IN, UNGATED, FakeJobs, read_until


class Differences(jobs.OnAnyNccl, FakeJobs):
    def split_vmm(self):
        lacking = {"TEST_FAULTS": "attribute102@1=0"}
        return [lacking | {"CUDA_VISIBLE_DEVICES": "0"}, lacking | {"CUDA_VISIBLE_DEVICES": "1"}]

    def test_stock_ranks_that_differ_hang_in_silence(self):
        rank, _ = self.launch({}, {"NCCL_PROTO": "Simple"}, **UNGATED)
        run = self.finish(rank, 2)
        self.assertEqual((run.status, run.errors), (None, ""))

    def test_a_harmless_difference_is_not_printed(self):
        self.assert_silent({}, {"NCCL_BUFFSIZE": 1 << 20})

    def test_the_report_has_the_finding(self):
        self.run_job({}, {"NCCL_PROTO": "Simple"}, NCCL_GATE_INIT_TIMEOUT=60)
        report = json.loads((self.directory / "report-0.json").read_text())
        self.assertEqual((self.causes(report), report["init"]), (["ranks-differ"], "refused"))

    def test_a_timeout_without_a_roll_call_says_so(self):
        _, lines = self.lines_of(self.run_job(UNGATED, {"NCCL_GATE_INIT_TIMEOUT": 1}))
        self.assertIn("NCCL_GATE_INIT_TIMEOUT has no effect", "".join(lines))

    def test_one_host_without_imex_turns_multi_node_nvlink_off_everywhere(self):
        runs = self.run_job({}, {}, TEST_CLIQUE=1, NCCL_GATE_INIT_TIMEOUT=60)
        for lines in self.lines_of(runs):
            self.assertIn("setting NCCL_MNNVL_ENABLE=0", "".join(lines))


class Losses(FakeJobs):
    def test_a_rank_that_dies_is_named(self):
        survivor, _ = self.launch({}, {"TEST_INIT": "die"})
        read_until(survivor, "rank-lost: rank 1 (host-1) came, and died during the init")

    def test_a_rank_that_knew_its_cause_passes_it_on(self):
        survivor, _ = self.launch({}, {"TEST_INIT": "fail"})
        read_until(survivor, "rank 1 (host-1) has given up its init, of gpu-memory-full")

    def test_a_killed_root_ends_the_others_as_on_stock_nccl(self):
        statuses = []
        for gate in (UNGATED, {}):
            root, other = self.launch({}, {}, size=3, **gate)
            while not gate and not (self.directory / "report-1.json").exists():
                time.sleep(0.01)
            time.sleep(1)
            self.kill(root)
            run = self.finish(other, 30)
            statuses.append(run.status)
        self.assertEqual(statuses, [1, 1])
        self.assertIn("rank 0 (host-0) made the job's id, and died during the init", run.errors)


class Listener(FakeJobs):
    def start_root(self, *words):
        (root,) = self.launch({}, size=2, words=words)
        while not self.id_file.exists() or self.id_file.stat().st_size < 128:
            self.assertIsNone(root.poll())
            time.sleep(0.01)
        self.id = self.id_file.read_bytes()
        self.address = ("127.0.0.1", int.from_bytes(self.id[110:112], "big"))
        return root

    def call(self, text):
        line = socket.create_connection(self.address)
        self.addCleanup(line.close)
        with contextlib.suppress(ConnectionError):
            line.sendall(text)
        return line

    def test_strangers_change_nothing(self):
        root = self.start_root()
        join = b"\t1\tjoin\trank=1\tranks=2\thost=x\t+NCCL_PROTO=LL\n"
        for text in (
            os.urandom(1 << 16),
            b"x" * (1 << 20),
            b"0" * 32 + join,
            b"stalled\n",
        ):
            with contextlib.suppress(ConnectionError):
                self.assertEqual(self.call(text).recv(1), b"")
        for _ in range(300):
            self.call(b"")
        other = self.launch_rank(1)
        self.assertEqual(self.lines_of([self.finish(root), self.finish(other)]), [[], []])

    def test_silent_callers_do_not_keep_a_rank_from_being_heard(self):
        root = self.start_root()
        for _ in range(300):
            self.call(b"")
        self.launch_rank(1, NCCL_PROTO="LL")
        read_until(root, "ranks-differ")

    def test_it_binds_only_the_address_of_nccl(self):
        self.start_root()
        self.call(b"")
        with self.assertRaises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", self.address[1]))

    def test_an_encrypted_job_gets_no_socket_of_the_gates(self):
        root = self.start_root("encrypt")
        self.assertEqual(self.id[40:], bytes(88))
        self.lines_of([self.finish(rank) for rank in (self.launch_rank(1), root)])

    def python(self, program, **changes):
        if harness.SANITIZED:
            self.skipTest("Python is not built with the sanitizer")
        preload = f"{harness.PRELOAD}:{NETWORK_STAND_IN}"
        command = [sys.executable, "-c", TWO_RANKS_IN_ONE_THREAD + program]
        return self.assert_passes(self.execute(command, LD_PRELOAD=preload, **changes))

    def test_one_thread_waits_for_none_of_its_own_ranks(self):
        self.assertEqual(self.python("", NCCL_GATE_INIT_TIMEOUT=60).errors, "")

    def test_it_ends_with_the_init(self):
        self.python("""
import socket, time
address = ("127.0.0.1", int.from_bytes(bytes(id)[110:112], "big"))
assert address[1] != 0
for _ in range(500):
    with socket.socket() as line:
        if line.connect_ex(address) != 0:
            raise SystemExit
    time.sleep(0.01)
raise SystemExit("it still listens")
""")


TWO_RANKS_IN_ONE_THREAD = """
import ctypes
class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]
nccl, id, comms = ctypes.CDLL(None), Id(), [ctypes.c_void_p(), ctypes.c_void_p()]
assert nccl.ncclGetUniqueId(ctypes.byref(id)) == 0 == nccl.ncclGroupStart()
for rank, comm in enumerate(comms):
    assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, id, rank) == 0
assert nccl.ncclGroupEnd() == 0
"""
