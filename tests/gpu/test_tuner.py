"""Real NCCLs load the tuner and follow a profile, as their own tuning log shows."""

import json
import re
import subprocess
import sys

import pytest
from gpu_harness import ONE_GPU, GpuCase, harness, nccl

# The sizes of the `eager` scenario, and for two of them a choice that NCCL would not make.
SMALL, UNRULED, LARGE = 4, 64 << 10, 4 << 20
WANTED = {SMALL: ("tree", "simple"), LARGE: ("ring", "ll")}
DECISION = re.compile(
    r"(\d+) Bytes -> Algo (\w+) proto (\w+)(?: channel\{Lo\.\.Hi\}=\{(\d+)\.\.(\d+)\})?"
)


def profile_for(version):
    rules = [
        {"collective": "allreduce", "min_bytes": size, "max_bytes": size, "channels": 1}
        | {"algorithm": algorithm, "protocol": protocol}
        for size, (algorithm, protocol) in WANTED.items()
    ]
    measured_under = dict(nccl=version, ranks=2, nodes=2, gpus="any", plan="", links="")
    return json.dumps({"schema": 1, "measured_under": measured_under, "rules": rules})


def decisions(log):
    """Size to algorithm, protocol and channel count. Older NCCLs print numbers, and no channels."""
    return {
        int(size): (
            {"0": "tree", "1": "ring"}.get(algorithm, algorithm.lower()),
            {"0": "ll", "1": "ll128", "2": "simple"}.get(protocol, protocol.lower()),
            int(high) - int(low) + 1 if high else None,
        )
        for size, algorithm, protocol, low, high in DECISION.findall(log)
    }


class Profile(GpuCase):
    def log_of(self, version, name, **changes):
        logging = self.log_to(f"{name}.%p", NCCL_DEBUG_SUBSYS="INIT,ENV,TUNING")
        run = self.assert_passes(self.stock(version, "hosts", "eager", **logging, **changes))
        return self.logged(f"{name}.*") + run.text

    def check(self, version, logs_the_tuners_choice=True):
        profile = self.directory / "profile.json"
        profile.write_text(profile_for(version))
        self.env.update(NCCL_GATE_PROFILE=profile)
        stock = decisions(self.log_of(version, "stock"))
        undeclared = self.log_of(
            version, "undeclared", NCCL_TUNER_PLUGIN=harness.BUILD / "lib/libnccl-tuner-gate.so"
        )
        declared = self.log_of(
            version, "declared", NCCL_TUNER_PLUGIN="gate", NCCL_GATE_PROFILE_ALL_HOSTS=1
        )
        tuned = decisions(declared)
        loaded = re.search(r"TUNER/Plugin: Using (tuner plugin )?nccl-gate.*", declared)
        print(f"{version}: {loaded and loaded[0]}\n  stock {stock}\n  tuned {tuned}")

        self.assertIsNotNone(loaded, re.findall(".*TUNER.*", declared))
        self.assertEqual(set(stock), {SMALL, UNRULED, LARGE})
        self.assertEqual(decisions(undeclared), stock)
        self.assertRegex(undeclared[-2000:], "nccl-gate: ignoring the tuning profile")
        self.assertRegex(declared[-2000:], "nccl-gate: following the tuning profile")
        self.assertEqual(tuned[UNRULED], stock[UNRULED])
        for size, wanted in WANTED.items():
            self.assertNotEqual(stock[size][:2], wanted)
            if logs_the_tuners_choice:
                self.assertEqual(tuned[size][:2], wanted)
                self.assertIn(tuned[size][2], (1, None))
            else:
                self.assertNotIn(size, tuned)

    def test_2_21_5(self):
        self.check("2.21.5", logs_the_tuners_choice=False)

    def test_2_23_4(self):
        self.check("2.23.4")

    def test_2_26_2(self):
        self.check("2.26.2")

    def test_2_28_9(self):
        self.check("2.28.9")

    def test_2_32_7(self):
        self.check("2.32.7")

    def test_grouped_broadcasts_survive_an_all_gather_rule_with_many_channels(self):
        rules = self.directory / "rules.csv"
        rules.write_text("allgather,0,1G,ring,simple,32,-1,-1\n")
        self.env.update(NCCL_GATE_PROFILE=rules, NCCL_GATE_PROFILE_ALL_HOSTS=1)
        run = self.gated("2.30.7", "hosts", "broadcasts", NCCL_MAX_NCHANNELS=2)
        self.assertIn("ignoring the all-gather rules", run.errors)


class Settings(GpuCase):
    def channels(self, name, **changes):
        self.gated("2.30.7", "eager", "graph", **self.log_to(f"{name}.%p"), **changes)
        return set(map(int, re.findall(r"(\d+) coll channels", self.logged(f"{name}.*"))))

    def test_an_installed_profile_raises_the_channels_of_a_pcie_pair(self):
        self.name_the_gpu()
        model = self.directory / "pcie.xml"
        script = harness.SOURCE / "bench/core/pcie_model.py"
        model.write_bytes(subprocess.check_output([sys.executable, script, "2"]))
        self.env.update(
            ONE_GPU,
            TEST_FAULTS="no-vmm,no-ipc",
            NCCL_GRAPH_FILE=model,
            NCCL_GATE_LIBRARY=nccl("2.30.7"),
            NCCL_GATE_PROFILE_DIR=self.directory / "profiles",
        )
        doctor = self.execute([harness.COMMAND, "doctor", "--json", "--no-self-test"])
        settings = {"NCCL_MIN_NCHANNELS": "8", "NCCL_BUFFSIZE": "1048576"}
        harness.write_profile(
            self.directory / "profiles/pair.json",
            doctor.json()["tuning"]["here"],
            {"settings": settings, "usual_channels": 2},
        )
        self.assertEqual(self.channels("stock", NCCL_GATE_PROFILE="none"), {2})
        self.assertEqual(self.channels("tuned"), {8})
        self.assertRegex(self.logged("tuned.*"), "NCCL_BUFFSIZE .*1048576")


# Beside the other tests, each of its thousands of calls would wait for its turn on the GPU.
@pytest.mark.idle_gpu
class Tune(GpuCase):
    def test_every_choice_gives_right_results(self):
        profile = self.directory / "profile.json"
        command = [harness.COMMAND, "tune", "--devices=0,0", "--runs=2", "-o", profile]
        command += ["--min-size=512K", "--max-size=1M", "--force"]
        command += ["--collectives=allreduce,allgather,reducescatter,broadcast,reduce"]
        run = self.assert_passes(self.execute(command, NCCL_GATE_LIBRARY=nccl("2.32.7")))
        self.assertNotIn("failed", run.errors)
        self.assertEqual(json.loads(profile.read_text())["measured_under"]["ranks"], 2)
