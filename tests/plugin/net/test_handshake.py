"""What a listener and a connection make of callers that are not a healthy plugin."""

import fcntl
import mmap
import os
import random
import socket
import struct

from peers import INVALID_USAGE, REMOTE_ERROR, PeerTest

RING_BYTES = 256 + 256 * 1024
TCP = {"NCCL_GATE_NET_SHM": "0"}


def hello(handle, lanes=0, role=0, attempt=0):
    return handle[112:] + bytes([attempt, lanes, role, 0])


def with_wrong_token(handle):
    return handle[:-1] + bytes([handle[-1] ^ 1])


class Handshake(PeerTest):
    def call_tcp(self, handle, data=b""):
        (port,) = struct.unpack_from("<H", handle, 32)
        caller = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.addCleanup(caller.close)
        caller.sendall(data)
        return caller

    def call_locally(self, handle, data=b"", descriptors=()):
        caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.addCleanup(caller.close)
        caller.connect(b"\0nccl-gate-net-%016x" % struct.unpack_from("<Q", handle, 8))
        if data:
            socket.send_fds(caller, [data], descriptors)
        return caller

    def memory(self, size=RING_BYTES, seals=fcntl.F_SEAL_SHRINK):
        memory = os.memfd_create("test", os.MFD_ALLOW_SEALING)
        self.addCleanup(os.close, memory)
        os.ftruncate(memory, size)
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, seals)
        return memory

    def test_every_listener_has_its_own_token(self):
        first, second = self.started().listen(), self.started().listen()
        self.assertNotEqual(first[112:], second[112:])

    def test_wrong_token_is_refused_and_the_right_one_still_gets_in(self):
        for variables in ({}, TCP):
            receiver, stranger, sender = (self.started(**variables) for _ in range(3))
            handle = receiver.listen()
            receiver.tell("accept")
            self.assertEqual(stranger.ask("connect", with_wrong_token(handle).hex()), REMOTE_ERROR)
            self.assertIn("cannot connect to 127.0.0.1", stranger.log())
            self.assertEqual(receiver.answer(0), "no answer")
            self.assertEqual(sender.ask("connect", handle.hex()), "ok")
            self.assertEqual(receiver.answer(), "ok")
            self.transfer(sender, receiver)

    def test_garbage_and_silence_do_not_stop_the_peer(self):
        noise = random.Random(1).randbytes(3000)
        for variables in ({}, TCP):
            sender, receiver = self.started(**variables), self.started()
            handle = receiver.listen()
            for call in (self.call_tcp, self.call_locally):
                call(handle).close()
                for data in (noise, noise[:3], noise[:20], hello(handle, lanes=17)):
                    call(handle, data)
                call(handle, hello(handle, lanes=1, role=3))
                for _ in range(100):
                    call(handle)
            self.call_locally(handle, hello(with_wrong_token(handle)), [self.memory()])
            self.join(sender, receiver, handle)
            self.transfer(sender, receiver)

    def test_silent_callers_tie_up_few_descriptors(self):
        receiver = self.started()
        handle = receiver.listen()
        callers = [self.call_tcp(handle) for _ in range(300)]
        receiver.tell("accept")
        self.assertEqual(callers[170].recv(1), b"")
        self.assertLess(len(list(receiver.proc("fd").iterdir())), 150)
        receiver.kill()

    def test_greeting_may_arrive_in_parts_and_be_repeated(self):
        receiver = self.started()
        handle = receiver.listen()
        receiver.tell("accept")
        self.call_tcp(handle, hello(handle, lanes=3)).close()
        self.call_tcp(handle, hello(handle, role=1, attempt=1))
        lifeline = self.call_tcp(handle, hello(handle, attempt=1)[:7])
        self.assertEqual(receiver.answer(0.2), "no answer")
        lifeline.sendall(hello(handle, attempt=1)[7:])
        self.assertEqual(receiver.answer(), "ok")
        self.assertEqual(lifeline.recv(1), b"G")

    def test_peer_that_dies_half_way(self):
        receiver = self.started(NCCL_GATE_NET_TIMEOUT="2")
        handle = receiver.listen()
        self.call_tcp(handle, hello(handle)).close()
        self.assertEqual(receiver.ask("accept"), REMOTE_ERROR)

    def test_listener_that_dies_before_accepting(self):
        sender, receiver = self.started(), self.started()
        sender.tell("connect", receiver.listen().hex())
        self.assertEqual(sender.answer(0.2), "no answer")
        receiver.kill()
        self.assertEqual(sender.answer(), REMOTE_ERROR)

    def test_handle_of_nccl_socket_transport(self):
        handle = struct.pack("<H", socket.AF_INET) + b"\x00\x00\x7f\x00\x00\x01"
        handle = handle.ljust(32, b"\0") + struct.pack("<Q", 0x564AB9F2FC4B9D6C)
        sender = self.started()
        self.assertEqual(sender.ask("connect", handle.ljust(128, b"\0").hex()), INVALID_USAGE)
        self.assertIn("Set NCCL_NET_PLUGIN=gate for every rank", sender.log())

    def test_nccl_own_transports_would_reject_the_handle_safely(self):
        handle = self.started().listen()
        self.assertNotIn(struct.unpack_from("<H", handle)[0], (socket.AF_INET, socket.AF_INET6))
        self.assertEqual(handle[40:112], bytes(72))

    def test_unusable_memory(self):
        for descriptors in ([], [self.memory(seals=0)], [self.memory(size=4096)]):
            receiver = self.started()
            handle = receiver.listen()
            self.call_locally(handle, hello(handle), descriptors)
            self.assertEqual(receiver.ask("accept"), REMOTE_ERROR)
            self.assertIn("unsealed or has the wrong size", receiver.log())

    def test_impossible_ring_position(self):
        receiver, memory = self.started(), self.memory()
        handle = receiver.listen()
        self.call_locally(handle, hello(handle), [memory])
        self.assertEqual(receiver.ask("accept"), "ok")
        with mmap.mmap(memory, RING_BYTES) as ring:
            struct.pack_into("<Q", ring, 0, 2**40)
        self.assertEqual(receiver.ask("receive", 0, 100), REMOTE_ERROR)
        self.assertIn("impossible position", receiver.log())

    def test_impossible_message_headers(self):
        for header, result in [
            ((8, 2, 0), REMOTE_ERROR),
            ((8, 1, 1), REMOTE_ERROR),
            ((2**32 - 1, 0, 0), INVALID_USAGE),
        ]:
            receiver = self.started()
            handle = receiver.listen()
            sockets = [self.call_tcp(handle, hello(handle, 1, role)) for role in range(3)]
            self.assertEqual(receiver.ask("accept"), "ok")
            sockets[1].sendall(struct.pack("<IHH", *header))
            self.assertEqual(receiver.ask("receive", 0, 100), result)
