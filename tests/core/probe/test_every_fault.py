"""Fails each driver, NVML and system call in turn. A job that stock NCCL runs must still run."""

import errno
import re

import harness
from harness import BUILD, GATE, SOURCE, STAND_IN, FakeCase


def calls(fake, macro):
    source = (SOURCE / "tests/fakes" / fake).read_text()
    return re.findall(rf"(?<!#define )\b{macro}\((\w+),", source)


class EveryFault(FakeCase):
    def survives(self, faults, **changes):
        self.env.update(TEST_FAULTS=faults, NCCL_GATE_CACHE_DIR=self.directory / faults, **changes)
        gated = self.ranks(GATE, "ranks=1", "eager")
        if gated.status != 0:
            # The fault is one that the program itself cannot live with.
            stock = self.ranks(STAND_IN, "ranks=1", "eager")
            self.assertEqual(gated.status, stock.status, f"{faults}: {gated}")
            self.assertEqual("killed by signal" in gated.errors, "killed by signal" in stock.errors)
        self.assertEqual(self.helpers_left(), [], faults)

    def each(self, fake, fault, **changes):
        names = calls(fake, "FAKE")
        self.assertGreater(len(names), 5)
        for name in names:
            self.survives(f"{name}={fault}", **changes)

    def test_driver_errors(self):
        self.each("driver.cc", 999)

    def test_driver_refusals_on_nvlink(self):
        self.each("driver.cc", 801, TEST_LINKS="nvl")

    def test_driver_crashes(self):
        self.each("driver.cc", "crash")

    def test_nvml(self):
        self.each("nvml.cc", 999)
        self.each("nvml.cc", "crash")

    def test_hangs(self):
        for name in (
            "nvmlInit",
            "cuDeviceGetCount",
            "cuMemCreateHost",
            "cuLaunchKernel",
            "cuMemUnmap",
        ):
            self.survives(f"{name}=hang", NCCL_GATE_DEADLINE=0.2)

    def system_faults(self):
        if harness.SANITIZED:
            self.skipTest("a sanitizer's runtime intercepts the same calls")
        self.env.update(
            LD_PRELOAD=BUILD / "tests/failing-libc/libfailing-libc.so", NCCL_GATE_DEADLINE=0.2
        )
        return [f"{name}={errno.ENOMEM}" for name in calls("failing_libc.cc", "FAILING")]

    def test_system_calls(self):
        for fault in self.system_faults():
            # The attribute makes the gate repair pools that stock NCCL can use.
            self.survives(f"attribute115=0,{fault}")

    def test_a_full_dev_shm_and_system_calls(self):
        """Stock NCCL fails here, so the job may too: with NCCL's error, not a crash or a hang."""
        self.env["TEST_SEGMENT_MIB"] = 5
        outcomes = set()
        for fault in self.system_faults():
            self.env.update(TEST_FAULTS=fault, NCCL_GATE_CACHE_DIR=self.directory / fault)
            run = self.ranks(GATE, "eager", shm="size=1m")
            outcomes.add(run.status)
            self.assertNotIn("killed by signal", run.errors, fault)
            if run.status != 0:
                self.assert_fails(run, "unhandled system error")
        self.assertEqual(outcomes, {0, 1})
