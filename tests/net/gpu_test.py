"""Real NCCL through the plugin. Each rank is a process that NCCL takes for another host."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["NCCL_GATE_TEST_BUILD"])
NCCLS = [path for path in os.environ.get("NCCL_GATE_TEST_NCCLS", "").split(":") if path]
SECONDS = int(os.environ.get("NCCL_GATE_TEST_SECONDS", "300"))
SIZES = [0, 4, 1028, 65540, 1 << 20, (5 << 20) + 12]
GIB = 1 << 30
LINKS = {"shared memory": {}, "TCP": {"NCCL_GATE_NET_SHM": "0"}}
PLUGIN = {"NCCL_NET_PLUGIN": "gate"}
# Ranks take turns on the one GPU, and more channels move more in a turn.
MANY_CHANNELS = {"NCCL_MIN_NCHANNELS": "8"}


def search_path(*directories):
    paths = [*directories, str(BUILD / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, paths))}


def run_job(nccl, variables_by_rank, sizes):
    """The exit status and the output of each rank."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("NCCL_")}
    with tempfile.TemporaryDirectory() as directory:
        processes = []
        logs = [Path(directory, f"{rank}.log") for rank in range(len(variables_by_rank))]
        for rank, variables in enumerate(variables_by_rank):
            setup = search_path() | {
                "NCCL_HOSTID": f"host{rank}",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_IB_DISABLE": "1",
                "NCCL_DEBUG": "INFO",
                "NCCL_GATE_CACHE_DIR": f"{directory}/cache",
            }
            command = ["timeout", "--signal=KILL", SECONDS, BUILD / "tests/bin/net_collectives"]
            command += [nccl, f"{directory}/id", len(logs), rank, *sizes]
            with logs[rank].open("w") as log:
                processes.append(
                    subprocess.Popen(
                        list(map(str, command)),
                        env=inherited | setup | variables,
                        stdout=log,
                        stderr=log,
                    )
                )
        return [(process.wait(), log.read_text()) for process, log in zip(processes, logs)]


class Gpu(unittest.TestCase):
    def check(self, nccl, ranks, link, sizes, variables=None):
        results = run_job(nccl, [PLUGIN | LINKS[link] | (variables or {})] * ranks, sizes)
        for status, log in results:
            self.assertEqual(status, 0, log[-2000:])
            self.assertTrue(f"checked {sizes[-1]}\n" in log, log[-2000:])
            self.assertTrue("via NET/Gate" in log and f"over {link}" in log, log[-2000:])
        return [log for _, log in results]

    def test_every_nccl(self):
        for nccl in NCCLS:
            for link in LINKS:
                with self.subTest(nccl=nccl, link=link):
                    self.check(nccl, 2, link, SIZES)

    def test_four_ranks(self):
        for link in LINKS:
            with self.subTest(link=link):
                self.check(NCCLS[0], 4, link, SIZES)

    def test_a_gibibyte_on_two_ranks(self):
        for link in LINKS:
            with self.subTest(link=link):
                self.check(NCCLS[0], 2, link, [GIB], MANY_CHANNELS)

    def test_a_gibibyte_on_four_ranks(self):
        for link in LINKS:
            with self.subTest(link=link):
                self.check(NCCLS[0], 4, link, [GIB], MANY_CHANNELS)

    def test_the_variable_alone_repairs_memory_pools(self):
        layer = tempfile.TemporaryDirectory()
        self.addCleanup(layer.cleanup)
        install = Path(__file__).resolve().parents[1] / "fault_layer/install.sh"
        subprocess.run([install, BUILD, layer.name], check=True)
        faulty = search_path(layer.name) | {"TEST_FAULTS": "no-pools"}
        stock = {nccl: run_job(nccl, [faulty], [4])[0] for nccl in NCCLS}
        affected = [nccl for nccl, (status, _) in stock.items() if status != 0]
        if not affected:
            self.skipTest("needs an NCCL from 2.23 to 2.30")
        for nccl in affected:
            with self.subTest(nccl=nccl):
                self.assertIn("operation not supported", stock[nccl][1])
                for log in self.check(nccl, 2, "shared memory", [4, 1 << 20], faulty):
                    self.assertRegex(log, "nccl-gate: .*pool")
                if re.search(r"NCCL version 2\.2[3-6]", log):
                    continue  # Too old for a list, which makes the transport stand aside.
                ((status, log),) = run_job(nccl, [faulty | {"NCCL_NET_PLUGIN": "gate,other"}], [4])
                self.assertEqual(status, 0, log[-2000:])
                self.assertIn("Using network Socket", log)

    def test_refusal_in_strict_mode_fails_the_init(self):
        core = {
            "LD_PRELOAD": str(BUILD / "tests/net/libscripted-core.so"),
            "SCRIPTED_CORE": "refuses",
        }
        for nccl in NCCLS:
            with self.subTest(nccl=nccl):
                ((status, log),) = run_job(nccl, [PLUGIN | core], [4])
                self.assertEqual(status, 1, log[-2000:])
                self.assertIn("failed: ncclCommInitRank: invalid usage", log)

    def test_killed_peer_is_an_error_and_abort_returns(self):
        for link, variables in LINKS.items():
            with self.subTest(link=link):
                (status, log), _ = run_job(NCCLS[0], [PLUGIN | variables] * 2, ["die"])
                self.assertEqual(status, 0, log[-2000:])
                self.assertRegex(log, r"(?s)error 6 after .*\naborted\n")
                print(link, *(line for line in log.splitlines() if line.startswith("error 6")))

    def test_peer_without_the_plugin_is_an_error_for_both(self):
        with_plugin, without = run_job(NCCLS[0], [PLUGIN, {"NCCL_NET_PLUGIN": "none"}], [4])
        self.assertEqual((with_plugin[0], without[0]), (1, 1), with_plugin[1] + without[1])
        self.assertIn("Set NCCL_NET_PLUGIN=gate for every rank", with_plugin[1])
        self.assertIn("family 4242", without[1])


if __name__ == "__main__":
    if not NCCLS or not Path("/dev/nvidiactl").exists():
        print("skipped: needs a GPU and NCCL_GATE_TEST_NCCLS")
        sys.exit(77)
    unittest.main(verbosity=2)
