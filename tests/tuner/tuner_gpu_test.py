"""Real NCCLs load the tuner and follow a profile, as their own tuning log shows. Needs one GPU."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(os.environ.get("NCCL_GATE_TEST_BUILD", "build")).resolve()
NCCLS = [path for path in os.environ.get("NCCL_GATE_TEST_NCCLS", "").split(":") if path]
SECONDS = 90

# Choices that NCCL would not make: Simple for a small size and LL for a large one.
SMALL, UNRULED, LARGE = 1024, 1 << 16, 1 << 23
WANTED = {SMALL: ("tree", "simple"), LARGE: ("ring", "ll")}
DECISION = re.compile(
    r"(\d+) Bytes -> Algo (\w+) proto (\w+)(?: channel\{Lo\.\.Hi\}=\{(\d+)\.\.(\d+)\})?"
)


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def version_of(library):
    script = (
        "import ctypes, sys; v = ctypes.c_int();"
        "ctypes.CDLL(sys.argv[1]).ncclGetVersion(ctypes.byref(v)); print(v.value)"
    )
    code = int(subprocess.check_output([sys.executable, "-c", script, library]))
    return code // 10000, code // 100 % 100, code % 100


def environment(directory, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
    return {
        **inherited,
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_GATE_CACHE_DIR": f"{directory}/cache",
        **variables,
    }


def profile_for(version):
    measured_under = {"nccl": "{}.{}.{}".format(*version), "ranks": 2, "nodes": 2}
    rules = [
        {"collective": "allreduce", "min_bytes": size, "max_bytes": size, "channels": 1}
        | {"algorithm": algorithm, "protocol": protocol}
        for size, (algorithm, protocol) in WANTED.items()
    ]
    measured_under |= {"gpus": "any", "plan": "", "links": ""}
    return json.dumps({"schema": 1, "measured_under": measured_under, "rules": rules})


def run_ranks(library, variables):
    """Runs two ranks as if on two hosts, and returns rank 0's log."""
    with tempfile.TemporaryDirectory() as directory:
        profile = Path(directory, "profile.json")
        profile.write_text(profile_for(version_of(library)))

        def run(rank):
            result = subprocess.run(
                [sys.executable, Path(__file__).with_name("gpu_rank.py"), library, str(rank)]
                + [f"{directory}/id", str(SMALL), str(UNRULED), str(LARGE)],
                env=environment(
                    directory,
                    NCCL_HOSTID=f"host{rank}",
                    NCCL_DEBUG="INFO",
                    NCCL_DEBUG_SUBSYS="INIT,ENV,TUNING",
                    NCCL_GATE_PROFILE=str(profile),
                    **variables,
                ),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=SECONDS,
                check=False,
            )
            assert result.returncode == 0, result.stdout[-4000:]
            return result.stdout

        with ThreadPoolExecutor() as pool:
            return list(pool.map(run, range(2)))[0]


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


class TunerOnGpu(unittest.TestCase):
    def check_version(self, version, stock_log, undeclared_log, declared_log):
        stock, tuned = decisions(stock_log), decisions(declared_log)
        loaded = re.search(r"TUNER/Plugin: Using (tuner plugin )?nccl-gate.*", declared_log)
        self.assertIsNotNone(loaded, declared_log[-4000:])
        print(version, loaded[0], f"\n  stock {stock}\n  tuned {tuned}", flush=True)

        self.assertEqual(set(stock), {SMALL, UNRULED, LARGE})
        self.assertEqual(decisions(undeclared_log), stock)
        self.assertIn("nccl-gate: ignoring the tuning profile", undeclared_log)
        self.assertIn("nccl-gate: following the tuning profile", declared_log)
        self.assertEqual(tuned[UNRULED], stock[UNRULED])
        for size, wanted in WANTED.items():
            self.assertNotEqual(stock[size][:2], wanted)
            if version < (2, 22):
                # It logs only the choices that it has made itself.
                self.assertNotIn(size, tuned)
            else:
                self.assertEqual(tuned[size][:2], wanted)
                self.assertIn(tuned[size][2], (1, None))

    def test_each_nccl_follows_a_profile_only_when_it_is_declared_for_all_hosts(self):
        by_path = {"NCCL_TUNER_PLUGIN": str(BUILD / "lib/libnccl-tuner-gate.so")}
        by_name = {
            "NCCL_TUNER_PLUGIN": "gate",
            "LD_LIBRARY_PATH": f"{BUILD}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "NCCL_GATE_PROFILE_ALL_HOSTS": "1",
        }
        with ThreadPoolExecutor(max_workers=max(1, os.cpu_count() // 2)) as pool:
            logs = {
                library: [pool.submit(run_ranks, library, way) for way in ({}, by_path, by_name)]
                for library in NCCLS
            }
        for library, runs in logs.items():
            with self.subTest(library):
                self.check_version(version_of(library), *(run.result() for run in runs))

    def test_tune_gets_right_results_from_every_choice(self):
        libraries = [library for library in NCCLS if version_of(library) >= (2, 30, 3)]
        if not libraries:
            self.skipTest("two ranks on one GPU need NCCL 2.30.3")
        with tempfile.TemporaryDirectory() as directory:
            profile = Path(directory, "profile.json")
            result = subprocess.run(
                [BUILD / "bin/nccl-gate", "tune", "--devices=0,0", "--runs=2", "-o", profile]
                + ["--min-size=512K", "--max-size=1M", "--timeout=20"]
                + ["--collectives=allreduce,allgather,reducescatter,broadcast,reduce"],
                env=environment(directory, NCCL_GATE_LIBRARY=libraries[-1]),
                capture_output=True,
                text=True,
                timeout=SECONDS,
                check=False,
            )
            print(result.stdout, flush=True)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertNotIn("failed", result.stderr)
            self.assertEqual(json.loads(profile.read_text())["measured_under"]["ranks"], 2)


if __name__ == "__main__":
    if not NCCLS or not has_gpu():
        print("skipped: needs a GPU, and NCCL_GATE_TEST_NCCLS")
        sys.exit(77)
    unittest.main()
