"""A built release, installed outside the checkout, on a GPU with memory pools withheld.

NCCL_GATE_TEST_RELEASE names the directory with the wheel and the tarball. The fault layer comes
from NCCL_GATE_TEST_BUILD. Without a GPU, the rest still runs.
"""

import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from staging import BUILD, HERE, REAL_NCCL, SOURCE

RELEASE = os.environ.get("NCCL_GATE_TEST_RELEASE")
pytestmark = pytest.mark.skipif(not RELEASE, reason="NCCL_GATE_TEST_RELEASE names no release")
# Every mount but the kernel's own becomes read-only, in a namespace of this command's own.
LOCK_DOWN = """
for point in $(cut -d ' ' -f 5 /proc/self/mountinfo | grep -Ev '^/(dev|proc|sys)(/|$)'); do
  mount -o remount,bind,ro "$point" 2>/dev/null
done
exec setpriv --reuid 54321 --regid 54321 --clear-groups env -u HOME "$@"
"""


def locked_down(*command):
    """As a user with no account and no home, on a read-only root."""
    return ["unshare", "--mount", "sh", "-c", LOCK_DOWN, "sh", *command]


def execute(command, stdin="", **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    # `timeout` ends the whole process group, ranks included.
    return subprocess.run(
        ["timeout", "--kill-after=2", "45", *command],
        cwd=work,
        env=environment,
        input=stdin,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def require(*command):
    result = execute(command)
    assert result.returncode == 0, result.stdout


def install_wheel():
    wheel = next(Path(RELEASE).resolve().glob(f"*_{platform.machine()}.whl"))
    require(sys.executable, "-m", "venv", "--without-pip", venv)
    require(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    require(command, "--version")
    if torch := importlib.util.find_spec("torch"):
        site = next(venv.glob("lib/python*/site-packages"))
        (site / "torch.pth").write_text(str(Path(torch.origin).parents[1]))


def build_server():
    tarball = next(Path(RELEASE).resolve().glob(f"*-{platform.machine()}.tar.gz"))
    require("tar", "-xf", tarball)
    next(work.glob("nccl-gate-*")).rename(tree)
    shutil.copytree(SOURCE / "examples/server", work / "server")
    wheels = [Path(entry, "nvidia/nccl") for entry in sys.path]
    nccl = next((path for path in wheels if path.is_dir()), REAL_NCCL.parents[1])
    options = [f"-DCMAKE_PREFIX_PATH={tree}", f"-DNCCL_ROOT={nccl}"]
    if nvcc := shutil.which("nvcc"):
        options.append(f"-DCUDAToolkit_ROOT={Path(nvcc).resolve().parents[1]}")
    require("cmake", "-S", "server", "-B", "server/build", *options)
    require("cmake", "--build", "server/build")


def setUpModule():
    global work, venv, python, command, tree
    directory = tempfile.TemporaryDirectory(prefix="release test ")
    unittest.addModuleCleanup(directory.cleanup)
    os.umask(0o022)
    work = Path(directory.name)
    work.chmod(0o755)
    venv, tree = work / "venv", work / "moved tree"
    python, command = venv / "bin/python", venv / "bin/nccl-gate"
    with ThreadPoolExecutor() as pool:
        for step in [pool.submit(install_wheel), pool.submit(build_server)]:
            step.result()


class Command(unittest.TestCase):
    def test_run_keeps_preload_status_and_signals(self):
        for gate in (command, tree / "bin/nccl-gate"):
            job = [gate, "run", "--", "sh", "-c"]
            maps = execute([*job, "cat /proc/$$/maps; exit 7"], LD_PRELOAD="libresolv.so.2")
            self.assertEqual(maps.returncode, 7, maps.stdout)
            self.assertIn("libresolv", maps.stdout)
            self.assertIn("libnccl-gate-preload.so", maps.stdout)
            killed = execute([*job, "kill -USR1 $$"]).returncode
            self.assertIn(killed, (-signal.SIGUSR1, 128 + signal.SIGUSR1))

    @unittest.skipUnless(REAL_NCCL.exists(), "no NCCL has been fetched")
    def test_an_inactive_environments_nccl_is_found_through_a_path_file(self):
        library = work / "other packages/nvidia/nccl/lib/libnccl.so.2"
        library.parent.mkdir(parents=True)
        library.symlink_to(REAL_NCCL)
        path_file = next(venv.glob("lib/python*/site-packages")) / "other.pth"
        path_file.write_text(str(library.parents[3]))
        self.addCleanup(path_file.unlink)
        self.assertIn(str(library), execute([command, "doctor", "--no-self-test"]).stdout)

    @unittest.skipUnless(os.geteuid() == 0, "only root can become another user")
    def test_works_locked_down(self):
        (work / "open").mkdir()
        (work / "open").chmod(0o777)
        self.assertIn("Read-only", execute(locked_down("touch", "open/file")).stdout)
        result = execute(locked_down(tree / "bin/nccl-gate", "run", "--", "id", "-u"))
        self.assertEqual((result.returncode, result.stdout.split()[-1]), (0, "54321"))
        result = execute(locked_down(tree / "bin/nccl-gate", "probe"))
        self.assertIn('"probed_in_process": false', result.stdout)


class WithoutPools(unittest.TestCase):
    def setUp(self):
        layer = work / "layer"
        install = [SOURCE / "tests/fault_layer/install.sh", BUILD, layer]
        if not shutil.which("nvidia-smi") or execute(install).returncode != 0:
            self.skipTest("there is no GPU")
        shutil.copytree(SOURCE / "tests/clients", work / "clients")
        shutil.copy(HERE / "enabled_ranks.py", work / "clients")
        search = filter(None, [str(layer), os.environ.get("LD_LIBRARY_PATH")])
        self.variables = {
            "LD_LIBRARY_PATH": ":".join(search),
            "TEST_FAULTS": "no-pools",
            "NCCL_DEBUG": "WARN",
            "NCCL_SOCKET_IFNAME": "lo",
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        }

    def test_jobs_fail_without_the_release_and_pass_with_it(self):
        script, server = [python, "clients/torch_ranks.py"], "server/build/example_server"
        enabled = [python, "clients/enabled_ranks.py"]
        refused = (False, "operation not supported")
        summed, served = (True, "right sums"), (True, "2.5\n")
        # All start at once, because importing PyTorch is most of the time.
        jobs = {
            "stock PyTorch": (script, refused),
            "run": ([command, "run", "--", *script], summed),
            "enable() before the import": ([*enabled, "before"], summed),
            "enable() after the import": ([*enabled, "after"], summed),
            "server with the gate off": (["env", "NCCL_GATE_MODE=off", server], refused),
            "server": ([server], served),
        }
        if os.geteuid() == 0:
            # PyTorch itself wants a temporary directory, and a name for the user.
            guest = locked_down("env", "TMPDIR=/dev/shm", "USER=guest")
            jobs["run, locked down"] = ([*guest, command, "run", "--", *script], summed)
            jobs["enable(), locked down"] = ([*guest, *enabled, "after"], summed)
            jobs["server, locked down"] = (locked_down(server), served)
        with ThreadPoolExecutor(len(jobs)) as pool:
            results = pool.map(
                lambda job: execute(job[0], "2.5\n", **self.variables), jobs.values()
            )
        for (name, (_, (passes, text))), result in zip(jobs.items(), results):
            with self.subTest(name):
                print(f"{name}: status {result.returncode}")
                self.assertEqual(result.returncode == 0, passes, result.stdout[-3000:])
                self.assertIn(text, result.stdout)
