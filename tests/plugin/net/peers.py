"""Runs net_peer processes, which play NCCL towards the real plugin."""

import os
import select
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from built import BUILD

PLUGIN = BUILD / "lib/libnccl-net-gate.so"
KIB = 1024
MIB = 1024 * KIB
INVALID_USAGE = "error 5"
REMOTE_ERROR = "error 6"
SANDBOXED = "NET_TEST_SANDBOXED" in os.environ
needs_namespaces = unittest.skipUnless(
    SANDBOXED, "needs tests/plugin/net/sandbox.sh, and so user namespaces"
)


class Peer:
    def __init__(self, environment, prefix, program):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NCCL_")}
        defaults = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_GATE_NET_THREADS": "2"}
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115 (closed in stop)
        self.process = subprocess.Popen(
            [*prefix, BUILD / "tests/bin" / program, PLUGIN],
            env=inherited | defaults | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
        )

    def tell(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def answer(self, seconds=60):
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            return "no answer"
        return self.process.stdout.readline().decode().strip()

    def ask(self, *words):
        self.tell(*words)
        return self.answer()

    def listen(self):
        status, handle = self.ask("listen").split()
        assert status == "ok", self.log()
        return bytes.fromhex(handle)

    def log(self):
        return Path(self._log.name).read_text()

    def proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}")

    def ip(self, command):
        """Runs `ip` in the peer's network namespace."""
        enter = ["nsenter", "--net", "--target", str(self.process.pid)]
        return subprocess.check_output([*enter, "ip", *command.split()], text=True)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Unless it was killed, it must leave cleanly: that is when sanitizers report."""
        killed = self.process.returncode == -9
        self.process.stdin.close()
        try:
            assert killed or self.process.wait(20) == 0, self.log()
        finally:
            self.kill()
            self.process.stdout.close()
            self._log.close()


class PeerTest(unittest.TestCase):
    environment = None

    def peer(self, prefix=(), program="net_peer", **environment):
        peer = Peer((self.environment or {}) | environment, prefix, program)
        self.addCleanup(peer.stop)
        self.assertEqual(peer.answer(), "ok", peer.log())
        return peer

    def started(self, **options):
        peer = self.peer(**options)
        self.assertEqual(peer.ask("init"), "ok lo", peer.log())
        return peer

    def directory(self):
        path = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, path)
        return path

    def join(self, sender, receiver, handle=None):
        sender.tell("connect", (handle or receiver.listen()).hex())
        self.assertEqual(receiver.ask("accept"), "ok", receiver.log())
        self.assertEqual(sender.answer(), "ok", sender.log())

    def pair(self, **options):
        sender, receiver = self.started(**options), self.started(**options)
        self.join(sender, receiver)
        return sender, receiver

    def transfer(self, sender, receiver, sizes=(5, 70 * KIB, 3 * MIB + 1), reader_pause_ms=0):
        sender.tell("send", 0, *sizes)
        expected = f"ok {min(len(sizes), 32)}"
        self.assertEqual(receiver.ask("receive", reader_pause_ms, *sizes), expected, receiver.log())
        self.assertEqual(sender.answer(), expected, sender.log())
