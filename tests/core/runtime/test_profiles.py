"""Which communicators of a job get a profile, on the fake driver and the host-memory NCCL."""

import re
import shutil
import signal

import harness
from jobs import read_until

NCCL = harness.BUILD / "tests/tuner/host-memory/libnccl.so.2"
PROGRAM = harness.BUILD / "tests/bin/communicators"
RULE = dict(collective="allreduce", max_bytes=4 << 20, algorithm="tree", protocol="simple")
CHANNELS = {"NCCL_MIN_NCHANNELS": "8"}
BUFFERS = CHANNELS | {"NCCL_BUFFSIZE": "1048576", "NCCL_NTHREADS": "256"}
LEVEL = {"NCCL_P2P_LEVEL": "SYS"}
# GPUs 1 and 2 hang on different switches, where NCCL by itself uses no P2P.
FAR_PAIR = {"TEST_LINKS": "host-bridge", "TEST_GPUS": 4, "CUDA_VISIBLE_DEVICES": "1,2"}


def stock(ranks=2, settings=""):
    return f"{ranks} ranks: 2 channels{settings}; 1 MiB by ring/ll; 1 GiB by ring/ll"


def tuned(settings=""):
    """A call without a rule keeps to NCCL's two channels."""
    return f"2 ranks: 8 channels{settings}; 1 MiB by tree/simple; 1 GiB by ring/ll, 2 channels"


WITH_BUFFERS = tuned(" NCCL_BUFFSIZE=1048576 NCCL_NTHREADS=256")


class ProfileCase(harness.FakeCase):
    def setUp(self):
        super().setUp()
        self.store = self.directory / ".config/nccl-gate/profiles"
        self.calls = self.directory / "calls"
        self.env.pop("XDG_CONFIG_HOME", None)
        self.env.update(NCCL_GATE_LIBRARY=NCCL, TEST_CALLS=self.calls, NCCL_MNNVL_ENABLE=0)

    def tuning(self, **changes):
        return self.gate("doctor", "--json", "--no-self-test", **changes).json()["tuning"]

    def install(self, settings, name="profile", memory=0, **differences):
        members = {"settings": settings, "rules": [RULE], "memory_bytes": memory}
        members |= {"usual_channels": 2} if "NCCL_MIN_NCHANNELS" in settings else {}
        path = self.store / f"{name}.json"
        return harness.write_profile(path, self.tuning()["here"], members, **differences)

    def job(self, *steps, shm=None, **changes):
        """The communicators that NCCL has made, and the gate's distinct lines on profiles."""
        self.calls.unlink(missing_ok=True)
        command = self.on_shm([PROGRAM, NCCL, *steps], shm)
        self.last = self.assert_passes(
            self.execute(command, **{"LD_PRELOAD": harness.PRELOAD} | changes)
        )
        lines = [line for line in self.last.gate_lines if "profile" in line]
        self.assertLessEqual(max(map(lines.count, lines), default=0), 2, "once in each process")
        return self.calls.read_text().splitlines(), sorted(set(lines))

    def assert_ignored(self, reason, *steps, **changes):
        made, lines = self.job(*steps or ["pair"], **changes)
        self.assertEqual(set(made), {stock()})
        self.assertEqual(len(lines), 1, lines)
        self.assertRegex(lines[0], f"ignoring the tuning profile .*{reason}")


class OneCommunicator(ProfileCase):
    def test_with_no_profile_nothing_changes(self):
        self.assertEqual(self.job("pair"), ([stock()] * 2, []))

    def test_an_installed_profile_needs_no_variable(self):
        path = self.install(BUFFERS)
        made, lines = self.job("pair", "configured", "group", "all")
        self.assertEqual(made, [WITH_BUFFERS] * 12)
        self.assertEqual(len(lines), 1)
        self.assertIn(f"following the tuning profile {path} for 2 ranks (1 rule on NCCL_", lines[0])
        self.assertEqual(self.report()["verdict"], "healthy")

    def test_run_hands_it_down_and_a_named_one_serves_too(self):
        path = self.install(BUFFERS)
        self.assert_passes(self.gate("run", "--", PROGRAM, NCCL, "pair"))
        self.assertEqual(self.calls.read_text().splitlines(), [WITH_BUFFERS] * 2)
        named = path.rename(self.directory / "named.json")
        self.assertEqual(self.job("pair", NCCL_GATE_PROFILE=named)[0], [WITH_BUFFERS] * 2)

    def test_other_communicators_keep_nccls_settings_before_and_after(self):
        self.install(BUFFERS)
        made, lines = self.job("four", "pair", "remote-peer", "four", "pair")
        expected = [stock(4), WITH_BUFFERS, stock(), stock(4), WITH_BUFFERS]
        self.assertEqual(made, [line for line in expected for _ in range(2)])
        self.assertRegex("\n".join(lines), "it is not for 4 ranks\n.*not every rank")

    def test_a_rank_that_cannot_take_it_keeps_it_from_the_others(self):
        self.install(CHANNELS)
        made, lines = self.job("one-rank-capped")
        self.assertEqual(made, [stock()] * 2)
        self.assertRegex("\n".join(lines), "not every rank.*\n.*own choice of channels")

    def test_inits_that_cannot_take_it_do_without(self):
        self.install(BUFFERS)
        made, lines = self.job("pair", "non-blocking")
        self.assertEqual(made, [WITH_BUFFERS] * 2 + [stock()] * 2)
        self.assertIn("a non-blocking init cannot wait", lines[1])
        self.assert_ignored("shares its buffers", "sharing")
        self.assert_ignored("at the same time", "mixed-group")
        self.assert_ignored("every later communicator", NCCL_NO_CACHE="NCCL_DEBUG")

    def test_an_older_nccl_gets_channels_from_the_configuration_and_no_child_inherits_them(self):
        self.env.update(TEST_NCCL_VERSION=22907)
        self.install(CHANNELS, nccl="2.29.7")
        made, _ = self.job("configured", "pair", "grow", "four")
        self.assertEqual(made, [tuned()] * 4 + [stock(3)] * 2 + [stock(4)] * 2)
        self.assert_ignored("outside a group", "group")

    def test_each_size_gets_its_own_profile(self):
        self.install(CHANNELS)
        self.install({}, name="four", ranks=4)
        self.install(BUFFERS, name="other-host", driver="1.2.3")
        made, lines = self.job("pair")
        self.assertEqual(made, [tuned()] * 2)
        self.assertEqual(len(lines), 1, lines)

    def test_the_modes_report_and_off_and_the_word_none_change_nothing(self):
        self.install(BUFFERS)
        for changes in ({"NCCL_GATE_MODE": "report"}, {"NCCL_GATE_MODE": "off"}):
            self.assertEqual(self.job("pair", **changes), ([stock()] * 2, []))
        self.assertEqual(self.job("pair", NCCL_GATE_PROFILE="none"), ([stock()] * 2, []))

    def test_the_tuner_alone_does_not_follow_rules_without_their_settings(self):
        tuner = harness.BUILD / "lib/libnccl-tuner-gate.so"
        path = self.install(CHANNELS)
        self.assert_ignored(
            "wrapper", LD_PRELOAD=None, NCCL_TUNER_PLUGIN=tuner, NCCL_GATE_PROFILE=path
        )

    def test_its_buffers_count_towards_a_full_dev_shm(self):
        self.install(CHANNELS)
        self.job("pair", shm="size=2g")
        self.assertEqual(self.report()["repairs"], [])
        self.install(CHANNELS, memory=1 << 30)
        self.job("pair", shm="size=2g")
        self.assertEqual(self.report()["repairs"], ["shared-memory"])


class Fit(ProfileCase):
    def test_it_is_ignored_where_anything_differs(self):
        for key, name in (
            ("nccl", "NCCL"),
            ("gpus", "GPUs"),
            ("driver", "driver"),
            ("topology", "topology"),
            ("plan", "plan"),
        ):
            self.install(BUFFERS, **{key: "another"})
            self.assert_ignored(f'measured with {name} "another"')

    def test_the_net_plugin_and_the_users_own_settings_count(self):
        self.install(BUFFERS)
        self.assert_ignored(r'net plugin none \(here "gate"\)', NCCL_NET_PLUGIN="gate")
        self.assert_ignored("your own setting stands", NCCL_MAX_NCHANNELS=4)
        self.assert_ignored("NCCL_PROTO=Simple", NCCL_PROTO="Simple")

    def test_a_damaged_file_costs_one_line(self):
        self.install({"NCCL_SOCKET_IFNAME": "eth0"})
        self.assert_ignored('cannot set "NCCL_SOCKET_IFNAME"')

    def test_doctor_says_whether_it_applies_and_when_tuning_may_pay(self):
        def text(**changes):
            return self.gate("doctor", "--no-self-test", **changes).output

        self.assertNotIn("tuning:", text(TEST_LINKS="nvl", NCCL_GATE_CACHE_DIR=self.store))
        self.assertIn("likely to pay, because the GPUs are linked by PCIe", text())
        self.assertIn("through host memory, over few", text(NCCL_P2P_DISABLE=1))
        path = self.install(CHANNELS, memory=55 << 20)
        self.assertIn(
            f"{path} applies to 2 ranks: 1 rule on NCCL_MIN_NCHANNELS=8, for 55 M", text()
        )
        self.assertNotIn("likely to pay", text())
        (status,) = self.tuning(NCCL_P2P_DISABLE=1)["profiles"]
        self.assertFalse(status["applies"])
        self.assertIn("NCCL_P2P_DISABLE=1", status["reason"])


class P2pLevel(ProfileCase):
    def setUp(self):
        super().setUp()
        self.env.update(FAR_PAIR)
        self.install(LEVEL | CHANNELS)

    def test_it_is_raised_for_a_pair_that_works_and_ignored_once_that_breaks(self):
        # Without windows, only the profile makes the probe try this pair.
        self.env.update(NCCL_WIN_ENABLE=0)
        made, lines = self.job("pair")
        self.assertEqual(made, [tuned(" NCCL_P2P_LEVEL=SYS")] * 2)
        self.assertIn("setting NCCL_P2P_LEVEL=SYS, from the tuning profile", lines[1])

        shutil.rmtree(self.directory / "cache")
        self.assert_ignored("P2P between GPUs 0 and 1 is broken", TEST_DROPS="far")
        # With an AMD CPU, NCCL would use this pair by itself, so the gate also repairs it.
        is_repaired = self.report()["facts"]["machine"]["amd_cpu"]
        self.assertEqual(len(set(self.last.gate_lines)), 2 if is_repaired else 1, self.last)

    def test_a_pair_that_was_not_tried_is_not_enough(self):
        self.assert_ignored("is not proven", NCCL_GATE_SKIP="p2p-broken")

    def test_all_communicators_of_the_host_get_it_so_that_none_is_split(self):
        made, _ = self.job("remote-peer", "four")
        level = " NCCL_P2P_LEVEL=SYS"
        self.assertEqual(made, [stock(2, level)] * 2 + [stock(4, level)] * 2)

    def test_it_is_not_raised_for_gpus_that_it_was_not_measured_on(self):
        self.env.update(TEST_GPUS=6, CUDA_VISIBLE_DEVICES="0,2,4")
        self.install(LEVEL)
        self.assert_ignored("only 2 of the 3 visible GPUs")


class Installing(ProfileCase):
    SMALL = ("--hidden-size=512", "--batch=1-2", "--runs=2", "--settings=none", "--devices=0,1")

    def setUp(self):
        super().setUp()
        self.env.update(LD_LIBRARY_PATH=f"{NCCL.parent}:{harness.FAKE_DRIVER}")

    def test_a_model_gives_the_sizes_and_doctor_finds_the_profile(self):
        run = self.assert_passes(self.gate("tune", "--install", *self.SMALL))
        self.assertEqual(re.findall(r"^ +(\d+ KiB) ", run.output, re.M), ["1 KiB", "2 KiB"])
        self.assertNotIn("allgather", run.output)
        (path,) = self.store.iterdir()
        (status,) = self.tuning(CUDA_VISIBLE_DEVICES="0,1")["profiles"]
        self.assertEqual((status["path"], status["reason"]), (str(path), ""))

    def test_an_interrupted_run_leaves_the_old_profile_whole(self):
        self.assert_passes(self.gate("tune", "--install", *self.SMALL))
        (path,) = self.store.iterdir()
        path.write_text("the old one")
        # A suite that runs in a script's background would pass on its ignored SIGINT.
        command = ["env", "--default-signal=INT", harness.COMMAND, "tune", "--install", *self.SMALL]
        tune = self.start(command, TREE_FAULT="hang")
        read_until(tune, "%")
        tune.send_signal(signal.SIGINT)
        self.assertEqual(self.finish(tune).status, -signal.SIGINT)
        self.assertEqual([file.read_text() for file in self.store.iterdir()], ["the old one"])

    def test_bad_options_are_named(self):
        for words, error in (
            (["--hidden-size=8", "--batch=9-3"], "is not a range of tokens"),
            (["--types=int8"], 'unknown word "int8"'),
            (["--settings=none,buffer"], "none goes with no other word"),
        ):
            run = self.gate("tune", "--install", *words)
            self.assertEqual(run.status, 2, run)
            self.assertIn(error, run.errors)
