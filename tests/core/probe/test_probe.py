"""Trials, and the facts that a host's ranks share, on the fake driver."""

import json
import shutil
import subprocess
import sys
import time

import harness
from harness import BUILD, COMMAND, GATE, RANKS, FakeCase


def not_working(machine):
    """The features of GPU 0 that were tried and do not work. Fabric handles never do."""
    return {
        name: (feature["state"], feature.get("failure"))
        for name, feature in machine["gpus"][0].items()
        if isinstance(feature, dict) and name != "fabric_handles"
        if feature["state"] != "works" and feature.get("failure") != "skipped"
    }


class Trials(FakeCase):
    def probe(self, faults="", **changes):
        machine = self.gate("probe", TEST_FAULTS=faults, **changes).json()["machine"]
        self.assertEqual(self.helpers_left(), [])
        return machine

    def test_healthy(self):
        machine = self.probe()
        self.assertEqual(not_working(machine), {})
        self.assertEqual(machine["links"][0]["p2p"]["state"], "works")
        self.assertEqual(self.probe(TEST_LINKS="nvl")["multicast"]["state"], "works")

    def test_a_crash_a_hang_or_wrong_bytes_cost_one_feature(self):
        for fault, feature, failure in (
            ("cuMemPoolCreate=crash", "memory_pools", "crashed"),
            ("cuIpcOpenMemHandle=crash", "legacy_ipc", "crashed"),
            ("cuMemHostRegister=hang", "pinned_shm", "hung"),
            ("cuMemImportFromShareableHandle=hang", "fd_handles", "hung"),
            ("cuIpcOpenMemHandle=garble", "legacy_ipc", "wrong-bytes"),
        ):
            machine = self.probe(fault, NCCL_GATE_DEADLINE=2)
            self.assertEqual(not_working(machine), {feature: ("broken", failure)}, fault)

    def test_a_failure_only_in_a_peers_import_or_in_mapping_a_group_is_found(self):
        for links in ("pcie", "nvl"):
            machine = self.probe("cuIpcOpenPeerHandle=1", TEST_LINKS=links)
            self.assertEqual(not_working(machine), {"legacy_ipc": ("broken", "refused")})
        # Without P2P, nothing is imported by a peer.
        self.assertEqual(not_working(self.probe("cuIpcOpenPeerHandle=1", TEST_DROPS="all")), {})
        multicast = self.probe("cuMemMapMulticast=1", TEST_LINKS="nvl")["multicast"]
        self.assertEqual((multicast["state"], multicast["call"]), ("broken", "cuMemMap"))

    def test_a_crash_that_does_not_repeat_is_forgiven(self):
        marker = self.directory / "marker"
        self.assertEqual(not_working(self.probe("cuMemCreate=crash-once", TEST_MARKER=marker)), {})
        self.assertTrue(marker.exists())

    def test_a_start_that_crashes_once_is_forgiven(self):
        marker = self.directory / "marker"
        machine = self.probe("cuInit=crash-once", TEST_MARKER=marker)
        self.assertEqual((machine["driver"]["state"], marker.exists()), ("works", True))

    def test_a_feature_that_hangs_is_awaited_on_one_gpu_only(self):
        gpus = self.probe("cuMemHostRegister=hang", NCCL_GATE_DEADLINE=2)["gpus"]
        self.assertEqual([gpu["pinned_shm"]["failure"] for gpu in gpus], ["hung", "skipped"])

    def test_a_slow_start_is_no_hang(self):
        self.assertEqual(not_working(self.probe("cuInit=slow", NCCL_GATE_DEADLINE=1.5)), {})

    def test_a_full_gpu_or_a_failed_control_changes_nothing(self):
        for faults in ("cuMemCreate=2", "cuMemAlloc=2", "cuMemsetD32=999", "cuModuleLoadData=222"):
            plan = self.gate(
                "plan", "--json", TEST_FAULTS=faults, TEST_DROPS="all" if "222" in faults else ""
            )
            self.assertEqual(plan.json()["verdict"], "healthy", faults)

    def test_a_numa_node_that_gives_no_memory_is_repaired(self):
        run = self.gate("plan", "--json", TEST_FAULTS="cuMemCreateHost=2", TEST_GPUS=1)
        self.assertEqual(run.json()["settings"], {})
        self.assert_passes(
            self.ranks(GATE, TEST_FAULTS="cuMemCreateHost=2", TEST_NCCL_VERSION=22602)
        )
        self.assertEqual(self.report()["settings"], {"NCCL_CUMEM_HOST_ENABLE": "0"})

    def test_nvlink_bridges_are_told_from_switches(self):
        for bridged in (0, 1):
            gpu = self.probe(TEST_LINKS="nvl", TEST_BRIDGED=bridged)["gpus"][0]
            self.assertEqual(gpu["nvlink_bridged"], bool(bridged))

    def test_a_broadcom_switch_is_one_level_as_for_nccl(self):
        self.env["TEST_GPUS"] = 3
        self.assertEqual(self.probe()["links"][1]["path"], "PXB")
        script = (
            "cd /sys/bus/pci/devices && mount -t tmpfs tmpfs . && cd $PWD || exit 77; "
            'mkdir 0 1 2; echo 0x1000 >vendor; echo 0xc030 >device; exec "$@"'
        )
        run = self.execute(["unshare", "-rm", "sh", "-c", script, "sh", COMMAND, "probe"])
        self.assertEqual(run.json()["machine"]["links"][1]["path"], "PIX")

    def gpu_user(self, *launcher):
        """A process in a session of its own that has the driver loaded. Returns its id."""
        script = f'export LD_PRELOAD="{harness.FAKE_DRIVER}/libcuda.so.1"; exec sh -c "$0"'
        process = subprocess.Popen(
            [*launcher, "sh", "-c", script, "echo $$; read never"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.addCleanup(process.communicate)
        return int(process.stdout.readline())

    def test_a_sibling_is_of_a_ranks_job_but_not_of_a_commands(self):
        self.env["TEST_BUSY"] = self.gpu_user()
        self.assert_passes(self.execute([RANKS, GATE, "threads", "ranks=1"]))
        self.assertFalse(self.report()["facts"]["machine"]["gpus"][1]["busy"])
        self.assertTrue(self.execute([COMMAND, "probe"]).json()["machine"]["gpus"][1]["in_use"])

    def test_a_command_tries_the_gpus_that_are_named_beside_another_job(self):
        self.env.update(TEST_GPUS=3, TEST_USED_MIB=20000, TEST_DROPS="all")
        self.assertEqual(self.probe()["links"][0]["p2p"]["state"], "unknown")
        self.assertEqual(
            self.probe(CUDA_VISIBLE_DEVICES="0,1")["links"][0]["p2p"]["state"], "broken"
        )
        self.assertEqual(self.traced("nccl-gate-helper", "context 2"), 0)

    def test_only_a_definite_refusal_of_multicast_counts_on_a_busy_gpu(self):
        for busy in ({"TEST_USED_MIB": 20000}, {"TEST_FREE_MIB": 100}):
            for fault, state in (
                ("", "unknown"),
                ("cuMulticastBindMem=401", "unknown"),
                ("cuMulticastCreate=801", "broken"),
                ("cuMulticastBindMem=800", "broken"),
            ):
                machine = self.probe(fault, TEST_LINKS="nvl", **busy)
                self.assertEqual(machine["multicast"]["state"], state, fault)
        self.assertEqual(self.traced("nccl-gate-helper", "cuDevicePrimaryCtxRetain"), 0)

    def test_no_context_on_a_gpu_that_is_not_ours(self):
        stranger = self.gpu_user("timeout", "600")
        for faults, busy in (
            ("attribute20=3", None),
            ("", stranger),
            ("nvmlDeviceGetMemoryInfo=4", None),
        ):
            machine = self.probe(f"no-pools,{faults}", TEST_BUSY=busy)
            self.assertEqual(not_working(machine)["memory_pools"], ("broken", "refused"))
            self.assertEqual(not_working(machine)["legacy_ipc"], ("unknown", None))
        self.assertEqual(self.traced("nccl-gate-helper", "cuDevicePrimaryCtxRetain"), 0)

    def test_a_servers_own_gpus_are_tried_beside_another_job_and_no_others(self):
        server = {"framework": "vllm", "tensor_parallel": True, "starts_ranks": True}
        plan = [COMMAND, "plan", "--program", json.dumps(server | {"gpus": [1, 2]})]
        self.env.update(TEST_GPUS=3, TEST_BUSY=self.gpu_user("timeout", "600"), TEST_DROPS="all")
        for closed in ("attribute20=3", "nvmlDeviceGetMemoryInfo=4"):
            cache = self.directory / closed
            answer = self.execute(plan, TEST_FAULTS=closed, NCCL_GATE_CACHE_DIR=cache).json()
            self.assertEqual((answer["changes"], answer["ranks_try_ipc"]), ([], True))
        self.assertEqual(self.traced("nccl-gate-helper", "cuDevicePrimaryCtxRetain"), 0)
        changes = self.execute(plan).json()["changes"]
        self.assertIn("p2p-broken", [change["cause"] for change in changes])
        self.assertEqual(self.traced("nccl-gate-helper", "context 0"), 0)

    def test_no_context_on_the_one_busy_gpu_of_a_pair(self):
        for links in ("pcie", "nvl"):
            self.probe("attribute20@1=3", TEST_LINKS=links)
        self.assertGreater(self.traced("nccl-gate-helper", "context 0"), 0)
        self.assertEqual(self.traced("nccl-gate-helper", "context 1"), 0)

    def test_no_context_beside_a_process_that_the_container_hides(self):
        self.assertTrue(self.probe(TEST_BUSY=2**30)["gpus"][0]["busy"])
        self.assertEqual(self.traced("nccl-gate-helper", "cuDevicePrimaryCtxRetain"), 0)

    def test_a_trial_without_a_context_proves_nothing_but_a_definite_refusal(self):
        for fault in ("", "cuMemPoolCreate=999"):
            machine = self.probe(f"attribute20=3,{fault}")
            self.assertEqual(not_working(machine)["memory_pools"], ("unknown", None), fault)

    def test_the_helper_goes_when_the_job_is_killed(self):
        job = self.start(
            [RANKS, GATE, "ranks=1"], TEST_FAULTS="cuMemPoolCreate=hang", NCCL_GATE_DEADLINE=600
        )
        while not self.traced("nccl-gate-helper", "cuDevicePrimaryCtxRetain"):
            time.sleep(0.02)
        self.kill(job)
        give_up = time.monotonic() + 30
        while self.helpers_left() and time.monotonic() < give_up:
            time.sleep(0.02)
        self.assertEqual(self.helpers_left(), [])
        # It died holding the lock.
        self.assert_passes(self.execute([RANKS, GATE, "eager"]))

    def test_without_the_helper(self):
        shutil.copytree(BUILD / "lib", self.directory / "lib")
        run = self.ranks(self.directory / "lib/libnccl-gate.so", "eager", TEST_FAULTS="lying-pools")
        self.assertIn("cannot run the helper", self.assert_passes(run).errors)


class SharedFacts(FakeCase):
    def probes(self):
        # A probe starts the driver in two processes.
        return self.traced("nccl-gate-helper", "cuInit") / 2

    def forget_each_gpus_results(self):
        """They would spare the next probe a part of its work, and one of its processes."""
        next((self.directory / "cache").glob("*.gpus")).unlink()

    def job(self, *words, **changes):
        return self.assert_passes(self.execute([RANKS, GATE, *words], **changes))

    def test_64_ranks_cause_one_probe(self):
        run = self.job("ranks=64", TEST_FAULTS="lying-vmm", TEST_SHOW_SETTINGS=1)
        self.assertEqual(run.output.count("NCCL sees NCCL_CUMEM_ENABLE=0"), 64)
        self.assertEqual(self.probes(), 1)

    def test_a_later_job_does_not_probe(self):
        self.job()
        self.job()
        self.assertEqual(self.probes(), 1)
        self.forget_each_gpus_results()
        self.job(CUDA_VISIBLE_DEVICES=1)
        self.assertEqual(self.probes(), 2)

    def test_a_refusal_on_eight_gpus_is_confirmed_once_and_kept(self):
        for _ in range(2):
            self.job(TEST_FAULTS="cuMemCreateHost=1", TEST_GPUS=8)
            self.assertEqual(self.probes(), 2)
        states = {gpu["host_memory"]["state"] for gpu in self.report()["facts"]["machine"]["gpus"]}
        self.assertEqual(states, {"broken"})

    def test_what_the_user_has_turned_off_is_not_tried(self):
        for name, value, machine, find in (
            ("P2P_DISABLE", 1, {"TEST_DROPS": "all"}, lambda m: m["links"][0]["p2p"]),
            ("P2P_LEVEL", "PIX", {"TEST_DROPS": "far"}, lambda m: m["links"][1]["p2p"]),
            ("NVLS_ENABLE", 0, {"TEST_LINKS": "nvl"}, lambda m: m["multicast"]),
            ("CUMEM_HOST_ENABLE", 0, {}, lambda m: m["gpus"][0]["host_memory"]),
        ):
            self.env.update(
                TEST_FAULTS="cuMulticastBindMem=401,cuMemCreateHost=1",
                TEST_GPUS=3,
                # Windows would use every pair.
                NCCL_WIN_ENABLE=0,
                NCCL_GATE_CACHE_DIR=self.directory / name,
            )
            self.job(**machine, **{f"NCCL_{name}": value})
            self.assertEqual(find(self.report()["facts"]["machine"])["failure"], "skipped", name)
            self.job(**machine)
            self.assertEqual(find(self.report()["facts"]["machine"])["state"], "broken", name)

    def test_a_timeout_binds_only_while_its_job_lives(self):
        first = self.start(
            [RANKS, GATE, "alone"], TEST_FAULTS="cuMemPoolCreate=hang", NCCL_GATE_DEADLINE=2
        )
        self.assertTrue(any("no-memory-pools" in line for line in iter(first.stderr.readline, "")))
        self.job()
        self.assertIn("no-memory-pools", self.causes())
        self.kill(first)
        self.job()
        self.assertNotIn("no-memory-pools", self.causes())

    def test_a_damaged_or_foreign_record_is_replaced(self):
        self.env["TEST_FAULTS"] = "no-pools"
        self.job()
        (record,) = (self.directory / "cache").glob("*.facts")
        self.assertEqual(record.stat().st_mode & 0o777, 0o600)
        good = record.read_text()
        for count, damage in enumerate(
            (
                lambda: record.write_text(""),
                lambda: record.write_text(good[:200]),
                lambda: record.write_text(good.replace("broken", "works")),
                lambda: record.chmod(0o666),
                lambda: (record.unlink(), record.symlink_to("/dev/zero")),
            )
        ):
            damage()
            self.forget_each_gpus_results()
            self.job("eager")
            self.assertEqual(self.probes(), count + 2)

    def causes_with_nowhere_to_write(self, faults="", **changes):
        freeze = "for d in /tmp /var/tmp /dev/shm; do mount --bind -o ro $d $d || exit 77; done"
        script = freeze + '; exec "$@"'
        prepare = f"import ctypes; ctypes.CDLL({str(GATE)!r}).ncclGatePrepare()"
        if harness.SANITIZED:
            self.skipTest("Python is not built with the sanitizer")
        run = self.execute(
            ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-c", prepare],
            TEST_FAULTS=f"no-pools,cuMemCreateHost=crash,{faults}",
            **changes,
            **dict.fromkeys(["HOME", "TMPDIR", "NCCL_GATE_CACHE_DIR", "NCCL_GATE_REPORT"]),
        )
        return [line.split()[1] for line in self.assert_passes(run).gate_lines]

    def test_with_nowhere_to_write_the_ranks_agree_in_memory(self):
        causes = self.causes_with_nowhere_to_write()
        self.assertEqual(causes, ["no-memory-pools:", "cumem-host-broken:", "shm-too-small:"])

    def test_with_no_way_to_agree_only_definite_refusals_count(self):
        failing = BUILD / "tests/failing-libc/libfailing-libc.so"
        causes = self.causes_with_nowhere_to_write("socket=12", LD_PRELOAD=failing)
        self.assertEqual(causes, ["no-memory-pools:", "shm-too-small:"])

    def test_ranks_on_mixed_gpus_agree_under_run(self):
        each_rank = (
            f'for gpu in 0 1; do CUDA_VISIBLE_DEVICES=$gpu "{RANKS}" libnccl.so.2 ranks=1; done'
        )
        run = self.execute(
            [COMMAND, "run", "--", "sh", "-c", each_rank],
            TEST_FAULTS="attribute102@1=0",
            TEST_SHOW_SETTINGS=1,
        )
        self.assertEqual(run.output.count("NCCL sees NCCL_CUMEM_ENABLE=0"), 2, run)
        self.assertEqual(self.probes(), 1)
