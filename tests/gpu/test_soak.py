"""Long runs and rough endings, with the pool and shared-memory repairs on."""

import gpu_harness
from gpu_harness import ONE_GPU, GpuCase

MIB = 1 << 20


class Soak(GpuCase):
    def repaired(self, *words):
        # Few channels make each init short.
        self.env.update(TEST_FAULTS="no-pools,lying-vmm,no-ipc", NCCL_MAX_NCHANNELS=2, **ONE_GPU)
        run = self.gated("2.30.7", *words, shm="size=64m", limit=400)
        self.assertEqual(self.report()["repairs"], ["memory-pools", "shared-memory"])
        self.assertIn("left in /dev/shm: []", run.output)
        return run

    def assert_flat(self, run):
        samples = [
            line.split()[1:] for line in run.output.splitlines() if line.startswith("usage ")
        ]
        print("device bytes, resident bytes, descriptors:", samples)
        first, last = ([int(value) for value in samples[i]] for i in (0, -1))
        self.assertLessEqual(last[0] - first[0], 2 * MIB)
        self.assertLessEqual(last[1] - first[1], 16 * MIB)
        self.assertEqual(last[2], first[2])

    def test_200_communicator_cycles(self):
        """Takes minutes: destroying a communicator waits out a 0.5 s poll in NCCL."""
        self.assert_flat(self.repaired("threads", "soak-communicators"))

    def test_5000_graph_cycles(self):
        self.assert_flat(self.repaired("threads", "soak-graphs"))

    def test_40_communicators_at_once(self):
        self.repaired("threads", "forty")

    def test_abort_during_init(self):
        self.repaired("abort-init", "graph")

    def test_a_rank_dies_in_a_collective(self):
        self.assertIn("aborted", self.repaired("eager", "lose-rank").output)


if __name__ == "__main__":
    gpu_harness.main(workers=1)
