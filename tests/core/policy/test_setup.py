"""The live findings on the settings and the installation, through the command and the wrapper."""

import subprocess

from harness import PRELOAD, STAND_IN, FakeCase


class Setup(FakeCase):
    def test_error_802_is_fabric_manager(self):
        for code, cause in ((802, "fabric-manager-down"), (803, "driver-mismatched")):
            run = self.gate("plan", "--json", TEST_FAULTS=f"cuInit={code}")
            self.assertEqual((run.status, self.causes(run.json())), (1, [cause]))

    def test_an_init_names_a_missing_graph_file(self):
        run = self.ranks(STAND_IN, LD_PRELOAD=PRELOAD, NCCL_GRAPH_FILE=self.directory / "absent")
        self.assertIn("warning: topology-file-unfit: the file that NCCL_GRAPH_FILE", run.errors)
        replayed = self.gate("plan", "--json", "--facts", self.report_file)
        self.assertEqual(self.causes(replayed.json()), ["topology-file-unfit"])

    def test_full_gpus(self):
        for free, causes in ((8, ["gpu-memory-full"]), (100, [])):
            run = self.gate("plan", "--json", TEST_FREE_MIB=free)
            self.assertEqual((run.status, self.causes(run.json())), (0, causes))

    def build(self, name, source, *flags):
        library = self.directory / name
        library.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, *flags]
        subprocess.run(command, input=source, text=True, check=True)

    def test_a_shadowed_library(self):
        old = 'const char banner[] = "NCCL version 2.21.5+cuda12.4"; void ncclAllReduce(void) {}'
        torch = "void ncclAlltoAll(void); void call(void) { ncclAlltoAll(); }"
        self.build("old/libnccl.so.2", old)
        self.build("packages/nvidia/nccl/lib/libnccl.so.2", old + "void ncclAlltoAll(void) {}")
        driver = self.env["LD_LIBRARY_PATH"].split(":")[0]
        self.env["PYTHONPATH"] = self.directory / "packages"
        # An RPATH comes before LD_LIBRARY_PATH, and a RUNPATH after it.
        for tags, first, causes in (
            ("enable", "none", []),
            ("enable", "old", ["library-shadowed"]),
            ("disable", "old", []),
        ):
            flags = f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib"
            self.build("packages/torch/lib/libtorch_cuda.so", torch, flags)
            run = self.gate("plan", "--json", LD_LIBRARY_PATH=f"{self.directory / first}:{driver}")
            self.assertEqual(self.causes(run.json()), causes, run)
