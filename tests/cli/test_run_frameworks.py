"""What `run`, `plan` and `doctor` do for a framework, with no Python package of the gate's."""

import json

import pypi
from harness import DEPS, FakeCase

PRINTS_ITSELF = '#!/bin/sh\necho "$@"\nenv\n'
SERVE = ("serve", "model", "--tensor_parallel_size=2")


class Frameworks(FakeCase):
    def setUp(self):
        super().setUp()
        self.packages = self.directory / "lib/python3.12/site-packages"
        self.packages.mkdir(parents=True)
        (self.directory / "pyvenv.cfg").touch()
        (self.directory / "bin").mkdir()
        for name in ("vllm", "sglang", "python3"):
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

    def test_a_healthy_server_is_started_as_it_was_given(self):
        self.install("vllm", "0.35.0")
        command = (*SERVE, "--enable-sleep-mode")
        self.assertEqual(self.start_under_run("vllm", *command), " ".join(command))
        self.assertEqual(self.last.gate_lines, [])

    def test_without_ipc_each_way_to_start_loses_its_custom_all_reduce(self):
        for command in (
            ("vllm", *SERVE),
            ("python3", "-m", "vllm.entrypoints.openai.api_server", "-tp", "2"),
            ("sglang", "serve", "--tp", "2"),
            ("python3", "-u", "-m", "sglang.launch_server", "--tp-size=2"),
        ):
            arguments = self.start_under_run(*command, faults="no-ipc")
            self.assertEqual(arguments, " ".join([*command[1:], "--disable-custom-all-reduce"]))
            self.assertEqual(len(self.last.gate_lines), 1, self.last)

    def test_what_needs_no_change_gets_none(self):
        for command in (
            ("vllm", "serve", "model"),
            ("vllm", *SERVE, "--disable_custom_all_reduce"),
            ("vllm", "bench", "serve", "-tp", "2"),
            ("python3", "train.py", "--note", "vllm serve -tp 2"),
        ):
            self.assertEqual(self.start_under_run(*command, faults="no-ipc"), " ".join(command[1:]))
            self.assertEqual(self.last.gate_lines, [])

    def test_a_shells_script_is_not_rewritten(self):
        self.install("vllm", "0.19.0")
        arguments = self.start_under_run("sh", "-c", "vllm serve m -tp 2", faults="no-ipc,no-vmm")
        self.assertEqual(arguments, "serve m -tp 2")
        self.assertIn("you need to add --disable-custom-all-reduce yourself", self.last.errors)
        self.assertEqual(self.variables["VLLM_ALLREDUCE_USE_SYMM_MEM"], "0")

    def test_only_the_switches_of_the_installed_release_are_used(self):
        def changes(name, version):
            self.install(name, version)
            arguments = self.start_under_run(name, *SERVE, faults="no-vmm").split()[len(SERVE) :]
            (self.packages / name).unlink()
            return arguments + sorted(name for name in self.variables if "REDUCE" in name)

        fusion, symmetric = (
            "-cc.pass_config.fuse_allreduce_rms=false",
            "VLLM_ALLREDUCE_USE_SYMM_MEM",
        )
        self.assertEqual(changes("vllm", "0.9.1"), [])
        self.assertEqual(changes("vllm", "0.19.0"), [fusion, symmetric])
        self.assertEqual(
            changes("vllm", "0.35.0"), [fusion, "VLLM_ALLREDUCE_USE_FLASHINFER", symmetric]
        )
        self.assertEqual(
            changes("sglang", "1.0.1"),
            [
                "--enforce-disable-flashinfer-allreduce-fusion",
                "SGLANG_OPT_USE_CUSTOM_ALL_REDUCE_V2",
            ],
        )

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
            self.assertNotIn("fuse", self.start_under_run("vllm", *SERVE, faults="no-vmm"))
            file.write_text(text)
            self.assertIn("fuse", self.start_under_run("vllm", *SERVE, faults="no-vmm"))
            file.write_text("")

    def test_sleep_mode_in_each_mode(self):
        command = ("vllm", "serve", "model", "--enable-sleep-mode")
        self.assertEqual(self.start_under_run(*command, faults="no-vmm"), "serve model")
        self.assertIn("warning: allocator-unsupported", self.last.errors)
        arguments = self.start_under_run(*command, faults="no-vmm", NCCL_GATE_MODE="report")
        self.assertIn("--enable-sleep-mode", arguments)
        strict = self.gate("run", "--", *command, TEST_FAULTS="no-vmm", NCCL_GATE_MODE="strict")
        self.assert_fails(strict, "you need to drop --enable-sleep-mode")
        self.assertEqual(strict.output, "")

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
