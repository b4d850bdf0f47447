"""What a fleet asks of the command: minimums, metrics, help, and a file that can be shared."""

import datetime
import json
import re
import socket

import jobs
from harness import BUILD, COMMAND, GATE, FakeCase
from prometheus_client.parser import text_string_to_metric_families

COMMANDS = ["probe", "plan", "doctor", "run", "explain", "tune", "library", "completion"]


class Minimums(FakeCase):
    def doctor(self, *flags, **changes):
        run = self.gate("doctor", "--json", *flags, **changes)
        return run.status, self.causes(run.json())

    def test_a_missing_gpu_fails_the_check(self):
        self.assertEqual(self.doctor("--no-self-test", "--expect-gpus=2"), (0, []))
        self.assertEqual(self.doctor("--no-self-test", "--expect-gpus=3"), (1, ["gpu-missing"]))

    def test_a_slow_or_unmeasured_link_fails_the_check(self):
        self.env.update(NCCL_GATE_LIBRARY=jobs.NETWORK_STAND_IN, TEST_CALL_MS=34)
        self.assertEqual(self.doctor("--min-bandwidth=0.001"), (0, []))
        for flags in (["--min-bandwidth=1"], ["--min-bandwidth=0.001", "--no-self-test"]):
            self.assertEqual(self.doctor(*flags), (1, ["link-slow"]))
        job = ["--job", "--min-bandwidth=1", "--expect-gpus=3", f"--address=:{jobs.free_port()}"]
        self.assertEqual(self.doctor(*job, RANK=0, WORLD_SIZE=1), (1, ["gpu-missing", "link-slow"]))

    def test_a_bad_minimum_is_refused(self):
        for flag in (
            "--min-bandwidth=nan",
            "--min-bandwidth=-1",
            "--min-bandwidth=2GB",
            "--expect-gpus=0",
        ):
            run = self.gate("doctor", flag)
            self.assertEqual((run.status, run.output), (2, ""), run)


class Files(FakeCase):
    def test_the_json_says_where_and_when(self):
        result = self.gate("doctor", "--json", "--no-self-test").json()
        self.assertEqual(result["host"], socket.gethostname())
        self.assertIn(result["gate_version"], self.gate("--version").output)
        time = datetime.datetime.strptime(result["time"], "%Y-%m-%dT%H:%M:%S%z")
        self.assertLess(
            abs(datetime.datetime.now(datetime.timezone.utc) - time).total_seconds(), 600
        )

    def test_prometheus_reads_the_metrics(self):
        file, name = self.directory / "gate.prom", 'A "GPU"\\n\n} 7'
        self.gate("doctor", "--prometheus", file, TEST_NAME=name + "\udcff", TEST_FAULTS="no-pools")
        families = {f.name: f.samples for f in text_string_to_metric_families(file.read_text())}
        model = name.replace("\n", " ") + "\ufffd"
        self.assertEqual(families["nccl_gate_gpu_info"][1].labels, {"gpu": "1", "model": model})
        (finding,) = families["nccl_gate_findings"]
        self.assertEqual(finding.labels, {"cause": "no-memory-pools", "severity": "repaired"})
        self.assertEqual(families["nccl_gate_check_success"][0].value, 1)
        self.assertGreater(families["nccl_gate_all_reduce_bytes_per_second"][0].value, 0)
        self.assertEqual(file.stat().st_mode & 0o777, 0o644)
        self.assertEqual([path.name for path in self.directory.glob("gate.*")], ["gate.prom"])

    def test_a_file_that_cannot_be_written_is_named_after_the_result(self):
        run = self.gate("doctor", "--no-self-test", "--prometheus", "/nonexistent/gate.prom")
        self.assertEqual(run.status, 2)
        self.assertIn("verdict:", run.output)
        self.assertIn("/nonexistent/gate.prom", run.errors)

    def test_the_hardware_report_is_anonymous_and_can_be_replayed(self):
        file = self.directory / "hardware.json"
        self.env.update(TEST_FAULTS="no-pools", TEST_DROPS="far", TEST_GPUS=3, NCCL_HOSTID="secret")
        self.gate("doctor", "--hardware-report", file)
        for name in (
            "secret",
            f'"{socket.gethostname()}"',
            str(BUILD),
            str(self.directory),
            "uuid",
        ):
            self.assertNotIn(name, file.read_text())
        report = json.loads(file.read_text())
        self.assertEqual([run["passed"] for run in report["self_test"].values()], [False, True])
        replayed = self.gate("plan", "--json", "--facts", file, TEST_GPUS=0).json()
        self.assertEqual(replayed["settings"], report["settings"])


class Usage(FakeCase):
    def test_each_help_has_a_usage_an_example_and_the_statuses(self):
        listed = self.gate("--help").output.split("Subcommands:")[1]
        self.assertEqual(re.findall(r"^  (\w+)", listed, re.M), COMMANDS)
        for command in COMMANDS:
            pattern = (
                rf"(?s)Usage: nccl-gate {command}.*Example:.*nccl-gate {command}.*Exit status:"
            )
            self.assertRegex(self.gate(command, "--help").output, pattern)

    def test_a_mistyped_command_gets_the_nearest(self):
        for word, meant in (("docter", "doctor"), ("Explain", "explain"), ("prboe", "probe")):
            run = self.gate(word)
            self.assertEqual(run.status, 2)
            self.assertIn(f"did you mean {meant}?", run.errors)

    def test_a_mistyped_variable_gets_the_nearest(self):
        for name, meant in (
            ("MOD", "MODE"),
            ("TIMEOUT", "INIT_TIMEOUT"),
            ("CACHEDIR", "CACHE_DIR"),
        ):
            line = f"nccl-gate: ignoring NCCL_GATE_{name}; did you mean NCCL_GATE_{meant}?"
            variable = {f"NCCL_GATE_{name}": "1"}
            self.assertEqual(self.gate("probe", **variable).gate_lines, [line])
            self.assertEqual(self.ranks(GATE, "threads", **variable).gate_lines, [line])
        self.assertEqual(self.ranks(GATE, NCCL_GATE_VERSION="1").errors, "")

    def test_completion(self):
        bash = 'COMP_WORDS=(x "$@"); COMP_CWORD=$#; _nccl_gate; echo "${COMPREPLY[@]}"'
        # These stand in for the functions that zsh has only while a user types.
        zsh = 'compadd() { print -- ${(M)@[2,-1]:#$PREFIX*} }; words=(x "$@"); CURRENT=$#words; '
        zsh += "PREFIX=$words[-1]; _nccl_gate"
        for shell, call in (("bash", bash), ("zsh", zsh)):
            script = self.execute([COMMAND, "completion", shell]).output
            start = "autoload compinit; compinit -uD\n" if shell == "zsh" else ""
            for words, wanted in ((["p"], "probe plan"), (["doctor", "--exp"], "--expect-gpus")):
                run = self.execute([shell, "-c", start + script + call, shell, *words])
                self.assertEqual(run.text, wanted + "\n")
        self.assertEqual(self.gate("completion", "fish").status, 2)
