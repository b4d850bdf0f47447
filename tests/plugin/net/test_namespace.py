"""Peers in containers, and on what look like different machines."""

import time

from peers import MIB, REMOTE_ERROR, PeerTest, needs_namespaces

CONTAINER = [
    *("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--ipc", "--uts"),
    *("sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "sh"),
]


@needs_namespaces
class Namespaces(PeerTest):
    def machines(self, addresses=("10.0.0.%d/24",), **variables):
        """Two peers in network namespaces of their own, with a cable between them."""
        variables = {"NCCL_SOCKET_IFNAME": ""} | variables
        peers = [self.peer(prefix=["unshare", "--net"], **variables) for _ in range(2)]
        peers[0].ip(f"link add name eth0 type veth peer name eth0 netns {peers[1].process.pid}")
        for number, peer in enumerate(peers, 1):
            peer.ip("link set eth0 addrgenmode none")
            for address in addresses:
                peer.ip(f"address add {address % number} dev eth0" + " nodad" * (":" in address))
            peer.ip("link set lo up")
            peer.ip("link set eth0 up")
        for peer in peers:
            while "state UP" not in peer.ip("link show eth0"):
                time.sleep(0.05)
            self.assertEqual(peer.ask("init"), "ok eth0", peer.log())
        return peers

    def check(self, peers, description):
        self.join(*peers)
        self.transfer(*peers)
        self.assertRegex(peers[0].log(), f"sending to {description}")

    def test_shared_memory_across_pid_mount_and_ipc_namespaces(self):
        self.check([self.started(prefix=CONTAINER) for _ in range(2)], ".* over shared memory")

    def test_shared_memory_across_network_namespaces_through_a_directory(self):
        too_long_for_a_socket = self.directory() / ("long" * 30)
        too_long_for_a_socket.mkdir()
        for directory in (self.directory(), too_long_for_a_socket):
            self.check(self.machines(NCCL_GATE_NET_DIR=str(directory)), ".* over shared memory")
            self.assertEqual(list(directory.iterdir()), [])

    def test_missing_directory_leaves_tcp(self):
        peers = self.machines(NCCL_GATE_NET_DIR=str(self.directory() / "absent"))
        self.check(peers, ".* over TCP")
        self.assertIn("nccl-gate: NCCL_GATE_NET_DIR is unusable", peers[1].log())

    def test_ipv4_comes_first(self):
        self.check(self.machines(["10.0.0.%d/24", "fd00::%d/64"]), r"10\.0\.0\.2:\d+ over TCP")

    def test_ipv6_on_request(self):
        peers = self.machines(["10.0.0.%d/24", "fd00::%d/64"], NCCL_SOCKET_FAMILY="AF_INET6")
        self.check(peers, r"\[fd00::2\]:\d+ over TCP")

    def test_link_local_ipv6(self):
        self.check(self.machines(["fe80::%d/64"]), r"\[fe80::2\]:\d+ over TCP")

    def test_sixteen_streams(self):
        peers = self.machines(NCCL_GATE_NET_STREAMS="16")
        self.check(peers, ".* over TCP")
        self.assertGreater(len(list(peers[1].proc("fd").iterdir())), 18)

    def test_slow_peer_outlasts_the_timeout_but_a_pulled_cable_does_not(self):
        sender, receiver = self.machines(NCCL_GATE_NET_TIMEOUT="2")
        self.join(sender, receiver)
        sender.tell("send", 0, 48 * MIB)
        self.assertEqual(sender.answer(4), "no answer")
        self.assertEqual(receiver.ask("receive", 0, 48 * MIB), "ok 1")
        self.assertEqual(sender.answer(), "ok 1")

        receiver.ip("link set eth0 down")
        sender.tell("send", 0, 48 * MIB)
        receiver.tell("receive", 0, 48 * MIB)
        self.assertEqual(sender.answer(20), REMOTE_ERROR)
        self.assertEqual(receiver.answer(20), REMOTE_ERROR)

    def test_a_route_that_comes_back_within_the_timeout(self):
        sender, receiver = self.machines(NCCL_GATE_NET_TIMEOUT="60")
        handle = receiver.listen()
        sender.ip("route add unreachable 10.0.0.2")
        sender.tell("connect", handle.hex())
        self.assertEqual(sender.answer(4), "no answer", sender.log())
        sender.ip("route del unreachable 10.0.0.2")
        self.assertEqual([receiver.ask("accept"), sender.answer()], ["ok", "ok"], sender.log())
        self.transfer(sender, receiver)

    def test_unreachable_listener(self):
        sender, receiver = self.machines(NCCL_GATE_NET_TIMEOUT="2")
        handle = receiver.listen()
        receiver.ip("address flush dev eth0")
        self.assertEqual(sender.ask("connect", handle.hex()), REMOTE_ERROR)
        self.assertIn("cannot connect to 10.0.0.2", sender.log())
