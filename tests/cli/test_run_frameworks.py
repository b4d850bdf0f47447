"""What `run`, `plan` and `doctor` do for a framework, apart from its plugin."""

import json

import pypi
from harness import BUILD, DEPS, FakeCase

PRINTS_ITSELF = '#!/bin/sh\necho "$@"\nenv\n'
SERVE = ("serve", "model", "--tensor_parallel_size=2")


class Frameworks(FakeCase):
    def setUp(self):
        super().setUp()
        self.packages = self.directory / "lib/python3.12/site-packages"
        self.packages.mkdir(parents=True)
        (self.directory / "pyvenv.cfg").touch()
        (self.directory / "bin").mkdir()
        for name in ("vllm", "python3"):
            program = self.directory / "bin" / name
            program.write_text(PRINTS_ITSELF)
            program.chmod(0o755)
        self.env["PATH"] = f"{self.directory / 'bin'}:{self.env['PATH']}"

    def install(self, name, version):
        source = pypi.fetch(
            name,
            version,
            lambda file: file.endswith(".py"),
            into=DEPS / "frameworks",
            pip_options=pypi.ANY_X86_WHEEL,
        )
        (self.packages / name).symlink_to(source / name)

    def start_under_run(self, *command, faults="", **changes):
        """The program's arguments, as one string."""
        self.last = self.gate(
            "run",
            "--",
            *command,
            TEST_FAULTS=faults,
            NCCL_GATE_CACHE_DIR=self.directory / f"cache-{faults}",
            **changes,
        )
        arguments, *variables = self.assert_passes(self.last).output.splitlines()
        self.variables = dict(line.partition("=")[::2] for line in variables)
        return arguments

    def planned(self, name):
        plans = self.gate("plan", "--json", TEST_FAULTS="no-vmm").json().get("frameworks", {})
        return [change["switch"]["name"] for change in plans.get(name, {}).get("changes", [])]

    def test_a_command_is_started_as_it_was_given_with_the_plugins_ahead_of_its_path(self):
        arguments = self.start_under_run("vllm", *SERVE, faults="no-ipc", PYTHONPATH="/own")
        self.assertEqual(arguments, " ".join(SERVE))
        self.assertEqual(self.variables["PYTHONPATH"], f"{BUILD}/share/nccl-gate/python:/own")
        self.assertNotIn("VLLM_PLUGINS", self.variables)
        self.start_under_run("vllm", PYTHONPATH=None, VLLM_PLUGINS="", SGLANG_PLUGINS="")
        self.assertEqual(self.variables["PYTHONPATH"], f"{BUILD}/share/nccl-gate/python")
        self.assertEqual(self.variables["VLLM_PLUGINS"], ",nccl_gate")
        self.assertEqual(self.variables["SGLANG_PLUGINS"], "")

    def test_only_the_switches_of_the_installed_release_are_shown(self):
        def changes(name, version):
            self.install(name, version)
            switches = self.planned(name)
            (self.packages / name).unlink()
            return switches

        fusion, symmetric = "fuse_allreduce_rms", "VLLM_ALLREDUCE_USE_SYMM_MEM"
        self.assertEqual(changes("vllm", "0.9.1"), [])
        self.assertEqual(changes("vllm", "0.19.0"), [symmetric, fusion])
        self.assertEqual(
            changes("vllm", "0.36.0"), [symmetric, "VLLM_ALLREDUCE_USE_FLASHINFER", fusion]
        )
        self.assertEqual(
            changes("sglang", "1.0.1"),
            ["SGLANG_OPT_USE_CUSTOM_ALL_REDUCE_V2", "enforce_disable_flashinfer_allreduce_fusion"],
        )
        self.env[symmetric] = "0"
        self.assertEqual(changes("vllm", "0.19.0"), [fusion])

    def test_a_framework_outside_the_environment_is_found(self):
        own, base = self.packages, self.directory / "base"
        self.packages = base / "lib/python3.12/site-packages"
        self.packages.mkdir(parents=True)
        self.install("vllm", "0.19.0")
        for file, text in (
            (own / "base.pth", f"{self.packages}\n"),
            (
                self.directory / "pyvenv.cfg",
                f"home = {base}/bin\ninclude-system-site-packages = true\n",
            ),
        ):
            self.assertEqual(self.planned("vllm"), [])
            file.write_text(text)
            self.assertIn("fuse_allreduce_rms", self.planned("vllm"))
            file.write_text("")

    def test_any_program_loses_the_allocators_option(self):
        self.env["PYTORCH_ALLOC_CONF"] = "backend:cudaMallocAsync,expandable_segments:True"
        self.start_under_run("python3", faults="no-pools")
        self.assertEqual(self.variables["PYTORCH_ALLOC_CONF"], "expandable_segments:True")
        self.assertEqual(len(self.last.gate_lines), 1, self.last)

    def test_jax_gets_its_flag_only_if_it_has_one(self):
        plugin = self.packages / "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
        plugin.parent.mkdir(parents=True)
        plugin.write_bytes(b"VMM is required")
        self.start_under_run("python3", faults="no-vmm", XLA_FLAGS="--a")
        self.assertEqual(self.variables["XLA_FLAGS"], "--a")
        self.assertIn("has no switch", self.last.errors)
        # Across the end of the first piece that is read.
        plugin.write_bytes(bytes((4 << 20) - 9) + b"xla_gpu_experimental_vmm_disabled")
        self.start_under_run("python3", faults="no-vmm", XLA_FLAGS="--a")
        self.assertEqual(
            self.variables["XLA_FLAGS"], "--a --xla_gpu_experimental_vmm_disabled=true"
        )

    def test_plan_and_doctor_show_what_would_be_done(self):
        self.install("vllm", "0.19.0")
        self.env["TEST_FAULTS"] = "no-ipc"
        for command in (["plan"], ["doctor", "--no-self-test"]):
            self.assertIn("for vLLM:\n  ipc-broken: ", self.gate(*command).output)
            plans = self.gate(*command, "--json").json()["frameworks"]
            self.assertEqual(list(plans), ["vllm"])
            switches = [change["switch"]["name"] for change in plans["vllm"]["changes"]]
            self.assertEqual(switches, ["disable_custom_all_reduce"])

    def test_a_bad_request_is_named(self):
        for request, words in (
            ([], "expected a JSON object"),
            ({"framework": 7}, '"framework" must be'),
            ({"gpus": [-1]}, '"gpus" must be'),
            ({"spans_hosts": 1}, "true or false"),
            ({"colour": True}, "not a known member"),
        ):
            run = self.gate("plan", "--program", json.dumps(request))
            self.assertEqual(run.status, 2, run)
            self.assertIn(words, run.errors)
