"""When the plugin offers devices, and what it asks of the core."""

import resource
import shutil
import subprocess

from peers import BUILD, INVALID_USAGE, PLUGIN, PeerTest, needs_namespaces


class Startup(PeerTest):
    def devices(self, **options):
        peer = self.peer(**options)
        answer = peer.ask("init")
        self.assertIn("core entered", peer.log())
        return answer, peer.log()

    def test_healthy_start_warns_of_nothing(self):
        answer, log = self.devices(NCCL_NET_PLUGIN="gate")
        self.assertEqual(answer, "ok lo")
        self.assertNotIn("nccl-gate:", log)

    def test_no_device_when_the_gate_may_change_nothing(self):
        self.assertEqual(self.devices(SCRIPTED_CORE="passive")[0], "ok")

    def test_no_device_when_nccl_may_encrypt(self):
        answer, log = self.devices(SCRIPTED_CORE="encrypts")
        self.assertEqual(answer, "ok")
        self.assertIn("encrypt", log)

    @needs_namespaces
    def test_a_failure_to_bind_is_not_blamed_on_the_peer(self):
        script = 'ip link set lo up && exec "$@"'
        peer = self.started(
            prefix=["unshare", "-rn", "sh", "-c", script, "sh"], NCCL_GATE_NET_SHM="0"
        )
        inside = ["nsenter", "-t", str(peer.process.pid), "-U", "-n", "--preserve-credentials"]
        subprocess.run([*inside, "ip", "address", "flush", "dev", "lo"], check=True)
        self.assertEqual(peer.ask("listen"), "error 2", peer.log())

    def test_modes_of_the_real_core(self):
        cache = str(self.directory())
        for mode, answer in [("fix", "ok lo"), ("report", "ok"), ("off", "ok")]:
            peer = self.peer(
                program="net_peer_with_real_core", NCCL_GATE_MODE=mode, NCCL_GATE_CACHE_DIR=cache
            )
            self.assertEqual(peer.ask("init"), answer, peer.log())

    def test_raises_the_descriptor_limit_only_if_it_takes_over(self):
        for core, soft in (("passive", 256), ("", 512)):
            peer = self.peer(prefix=["prlimit", "--nofile=256:512"], SCRIPTED_CORE=core)
            peer.ask("init")
            self.assertRegex(peer.proc("limits").read_text(), rf"open files +{soft} +512")

    def test_having_no_descriptor_left_is_not_blamed_on_the_peer(self):
        handle = self.started().listen()
        sender = self.started(NCCL_GATE_NET_SHM="0")
        limit = resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE, (6, limit[1]))
        self.assertEqual(sender.ask("connect", handle.hex()), "error 2", sender.log())
        resource.prlimit(sender.process.pid, resource.RLIMIT_NOFILE, limit)

    def test_refusal_fails_every_communicator(self):
        peer = self.peer(SCRIPTED_CORE="refuses")
        self.assertEqual([peer.ask("init"), peer.ask("init")], [INVALID_USAGE] * 2)

    def test_no_device_without_a_matching_interface(self):
        self.assertEqual(self.devices(NCCL_SOCKET_IFNAME="absent")[0], "ok")

    def test_leaves_the_network_to_a_plugin_listed_after_it(self):
        self.assertEqual(self.devices(NCCL_NET_PLUGIN="gate,ofi")[0], "ok")
        self.assertEqual(self.devices(NCCL_NET_PLUGIN="ofi,gate")[0], "ok lo")

    def test_warns_of_a_hidden_vendor_plugin(self):
        vendor = self.directory() / "libnccl-net.so"
        vendor.touch()
        search = {"LD_LIBRARY_PATH": str(vendor.parent)}
        warning = f"nccl-gate: NCCL_NET_PLUGIN hides the network plugin {vendor}"
        self.assertIn(warning, self.devices(NCCL_NET_PLUGIN=str(PLUGIN), **search)[1])
        self.assertNotIn("hides", self.devices(NCCL_NET_PLUGIN=f"gate,{vendor}", **search)[1])
        vendor.unlink()
        vendor.symlink_to(PLUGIN)
        self.assertNotIn("hides", self.devices(NCCL_NET_PLUGIN="gate", **search)[1])

    def test_bad_setting_is_named_and_ignored(self):
        answer, log = self.devices(NCCL_GATE_NET_STREAMS="many")
        self.assertEqual(answer, "ok lo")
        self.assertIn("ignoring NCCL_GATE_NET_STREAMS=many", log)

    @needs_namespaces
    def test_stands_aside_for_rdma(self):
        libraries = self.directory()
        any_library = BUILD / "tests/net/libscripted-core.so"
        shutil.copy(any_library, libraries / "libibverbs.so.1")
        script = """
            mount -t tmpfs none /sys/class && mount -t tmpfs none /dev && cd /sys/class &&
            mkdir -p infiniband/mlx5_0/ports/1 infiniband_verbs/uverbs0 /dev/infiniband &&
            echo mlx5_0 > infiniband_verbs/uverbs0/ibdev && touch /dev/infiniband/uverbs0 &&
            echo '4: ACTIVE' > infiniband/mlx5_0/ports/1/state &&
            echo InfiniBand > infiniband/mlx5_0/ports/1/link_layer && exec "$@"
        """
        machine = {
            "prefix": ["unshare", "--mount", "sh", "-c", script, "sh"],
            "LD_LIBRARY_PATH": str(libraries),
        }
        answer, log = self.devices(**machine)
        self.assertEqual(answer, "ok")
        self.assertIn("the RDMA port mlx5_0:1 is usable", log)
        self.assertEqual(self.devices(NCCL_IB_DISABLE="1", **machine)[0], "ok lo")
        self.assertEqual(self.devices(NCCL_NET="gate", **machine)[0], "ok lo")
