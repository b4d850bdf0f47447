"""doctor --search on the fakes. NCCL_GATE_SKIP hides the fault from the trial that knows it."""

from harness import FakeCase

HIDDEN_FAULT = {"TEST_FAULTS": "lying-vmm", "NCCL_GATE_SKIP": "vmm-broken,cumem-host-broken"}


class Search(FakeCase):
    def test_it_finds_the_switch_and_applies_nothing(self):
        run = self.gate("doctor", "--search", "--json", **HIDDEN_FAULT)
        result = run.json()
        self.assertEqual((run.status, result["settings"]), (1, {}), run)
        [switch] = result["search"]["switches"]
        self.assertEqual((switch["name"], switch["value"]), ("NCCL_CUMEM_ENABLE", "0"))
        self.assertTrue(result["search"]["run"]["passed"])

    def test_it_says_what_the_switch_costs(self):
        run = self.gate("doctor", "--search", **HIDDEN_FAULT)
        self.assertRegex(run.output, r"NCCL_CUMEM_ENABLE=0  \(cost: no symmetric memory.*\n.* GB/s")

    def test_it_says_when_nothing_helps(self):
        faults = {"TEST_FAULTS": "lying-pools", "NCCL_GATE_SKIP": "no-memory-pools"}
        self.assert_fails(
            self.gate("doctor", "--search", **faults), "none of NCCL's switches helps"
        )

    def test_a_healthy_machine_is_not_searched(self):
        run = self.assert_passes(self.gate("doctor", "--search", "--json"))
        self.assertEqual(run.json()["search"], {"skipped": "the all-reduce passes with the gate"})
