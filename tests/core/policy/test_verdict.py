"""What the gate says is what it knows."""

import json

from harness import COMMAND, GATE, FakeCase

ESCAPE = "\x1b]0;title\x07"


class Doctor(FakeCase):
    def test_a_driver_that_crashes_or_hangs_as_it_starts(self):
        for fault in ("cuInit=crash", "cuInit=hang"):
            run = self.gate("doctor", "--json", TEST_FAULTS=fault, NCCL_GATE_DEADLINE=0.3)
            self.assertEqual((run.status, self.causes(run.json())), (1, ["driver-unresponsive"]))

    def test_busy_gpus_are_unchecked_and_their_refusals_still_repaired(self):
        self.assertEqual(self.gate("doctor", "--json", "--strict").json()["unchecked"], [])
        self.env["TEST_FAULTS"] = "attribute20=3"
        run = self.assert_passes(self.gate("doctor"))
        self.assertIn("unchecked: ", run.output)
        self.assertNotIn("healthy", run.output)
        self.assertEqual(self.gate("doctor", "--strict").status, 1)
        plan = self.gate("plan", "--json", TEST_FAULTS="attribute20=3,lying-pools,lying-vmm").json()
        self.assertEqual(self.causes(plan), ["no-memory-pools", "vmm-broken"])
        self.assertNotEqual(plan["unchecked"], [])

    def test_it_refuses_where_strict_mode_would(self):
        self.env.update(TEST_FAULTS="lying-vmm", NCCL_CUMEM_ENABLE=1)
        self.assert_passes(self.gate("doctor", "--no-self-test"))
        self.assertEqual(self.gate("doctor", "--no-self-test", NCCL_GATE_MODE="strict").status, 1)

    def test_a_warning_is_not_called_healthy(self):
        run = self.gate("doctor", "--no-self-test", TEST_CLIQUE=1)
        self.assertIn("but the job may fail", run.output)
        (finding,) = self.gate("plan", "--json", TEST_CLIQUE=1).json()["findings"]
        self.assertEqual(finding["severity"], "warning")

    def test_text_from_a_driver_or_a_file_has_no_escapes(self):
        facts = self.gate("probe", TEST_FAULTS="lying-vmm").output
        texts = [
            self.gate("doctor", "--no-self-test", TEST_NAME=f"GPU{ESCAPE}").text,
            self.execute(
                [COMMAND, "plan", "--facts", "-"],
                stdin=facts.replace("cuMemCreate", json.dumps(ESCAPE)[1:-1]),
            ).text,
            self.ranks(GATE, NCCL_GATE_MODE=ESCAPE).text,
        ]
        for text in texts:
            self.assertIn("title", text)
            self.assertNotIn("\x1b", text)


class Report(FakeCase):
    def test_it_says_how_the_init_ended(self):
        for ending, variables in {
            "ok": {},
            "failed": {"TEST_FAULTS": "cuMemCreate=2"},
            "refused": {"TEST_CLIQUE": 1, "NCCL_GATE_MODE": "strict"},
        }.items():
            self.ranks(GATE, "ranks=1", NCCL_GATE_CACHE_DIR=self.directory / ending, **variables)
            self.assertEqual(self.report()["init"], ending)

    def test_a_replay_gives_the_plan_of_the_recorded_settings(self):
        self.assert_passes(self.ranks(GATE, TEST_FAULTS="no-ipc", NCCL_CUMEM_ENABLE=0))
        replayed = self.gate("plan", "--json", "--facts", self.report_file).json()
        self.assertEqual(replayed["settings"], {"NCCL_P2P_DISABLE": "1"})
        machine = self.report()["facts"]["machine"]
        self.assertTrue(machine["driver_release"] and machine["kernel"])


class AsNcclDoes(FakeCase):
    def plan(self, **machine):
        return self.gate("plan", "--json", **machine).json()

    def test_a_dead_gpu_that_the_job_cannot_see(self):
        self.env.update(TEST_GPUS=3, TEST_DEAD=2, CUDA_VISIBLE_DEVICES="0,1")
        for version, causes in ((23007, ["nvml-broken"]), (23207, [])):
            self.ranks(GATE, TEST_NCCL_VERSION=version)
            self.assertEqual(self.causes(), causes)

    def test_windows_use_a_broken_pair_whatever_the_p2p_settings(self):
        for setting in ({"NCCL_P2P_DISABLE": 1}, {"NCCL_P2P_LEVEL": "PIX"}):
            self.ranks(GATE, TEST_GPUS=4, TEST_DROPS="far", **setting)
            self.assertEqual(self.report()["settings"], {"NCCL_WIN_ENABLE": "0"})

    def test_the_level_c2c_reaches_no_pcie_link(self):
        self.env.update(TEST_DROPS="all", NCCL_P2P_LEVEL="C2C", NCCL_WIN_ENABLE=0)
        self.ranks(GATE, TEST_NCCL_VERSION=22705)
        self.assertEqual(self.report()["settings"], {})
        self.ranks(GATE, TEST_NCCL_VERSION=22304)
        self.assertEqual(self.report()["settings"], {"NCCL_P2P_DISABLE": "1"})

    def test_strict_takes_nvlinked_machines_that_work(self):
        self.env.update(TEST_LINKS="nvl", NCCL_GATE_MODE="strict")
        self.assert_passes(self.ranks(GATE, TEST_CLIQUE=1))
        self.env.update(
            TEST_FAULTS="cuMemHostRegister=801", NCCL_GATE_CACHE_DIR=self.directory / "b"
        )
        self.assertEqual(self.assert_passes(self.ranks(GATE)).gate_lines, [])
        self.assert_fails(self.ranks(GATE, NCCL_P2P_LEVEL="LOC"), "shm-unpinnable")

    def test_a_topology_file_gives_the_paths(self):
        self.env.update(TEST_GPUS=3, TEST_DROPS="far", NCCL_WIN_ENABLE=0)
        self.assertEqual(self.plan()["settings"], {"NCCL_P2P_LEVEL": "PIX"})
        gpu = '<pci busid="%d" class="0x030200"/>'
        switch = f'<pci busid="ffff:ff:01.0" class="0x060400">{gpu % 0}{gpu % 1}{gpu % 2}</pci>'
        file = self.directory / "topology.xml"
        file.write_text(f'<system version="1"><cpu numaid="0">{switch}</cpu></system>')
        self.assertEqual(self.plan(NCCL_TOPO_FILE=file)["settings"], {"NCCL_P2P_DISABLE": "1"})


class Skip(FakeCase):
    def test_a_skipped_cause_gets_no_trial_and_no_repair(self):
        self.env.update(
            TEST_FAULTS="cuMemCreateHost=crash,no-pools", NCCL_GATE_SKIP="cumem-host-broken"
        )
        self.assert_passes(self.ranks(GATE))
        self.assertEqual(self.causes(), ["no-memory-pools"])
        gpu = self.report()["facts"]["machine"]["gpus"][0]
        self.assertEqual(gpu["host_memory"]["failure"], "skipped")
        self.assertEqual(self.report()["unchecked"][0]["what"], "cumem-host-broken")

    def test_an_unknown_id_costs_one_line(self):
        run = self.assert_passes(self.ranks(GATE, "threads", NCCL_GATE_SKIP="vmm-brokn"))
        self.assertEqual(len(run.gate_lines), 1, run)
        self.assertIn("vmm-brokn", run.errors)
