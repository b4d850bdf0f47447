"""The deployment files: checked as their tools would, with their commands run on the fakes."""

import jobs
import kubernetes_validate
import yaml
from harness import BUILD, RANKS, SOURCE, STAND_IN, FakeCase

EXAMPLES = SOURCE / "examples"
# Starts two tasks here.
SRUN = """#!/bin/bash
export SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=localhost SLURM_JOB_ID=$$
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@" && wait $!
"""


def manifests(name):
    return list(yaml.safe_load_all((EXAMPLES / "kubernetes" / name).read_text()))


class Examples(FakeCase):
    def setUp(self):
        super().setUp()
        self.env.update(
            PATH=f"{self.directory}:{BUILD}/bin:{self.env['PATH']}",
            NCCL_GATE_LIBRARY=jobs.NETWORK_STAND_IN,
        )

    def test_the_manifests_fit_the_schema(self):
        for file in (EXAMPLES / "kubernetes").iterdir():
            for manifest in manifests(file.name):
                kubernetes_validate.validate(manifest, "1.33", strict=True)

    def test_the_init_container(self):
        (container,) = manifests("pod.yaml")[0]["spec"]["initContainers"]
        self.assert_passes(self.execute(container["command"]))
        self.assert_fails(self.execute(container["command"], TEST_GPUS=1), "gpu-missing")

    def test_the_job(self):
        job = manifests("doctor-job.yaml")[1]["spec"]
        (container,) = job["template"]["spec"]["containers"]
        self.env |= {entry["name"]: entry.get("value") for entry in container["env"]}
        self.env.update(MASTER_ADDR="localhost", MASTER_PORT=jobs.free_port() - 1, TEST_GPUS=8)
        pods = [self.start(container["command"], RANK=rank) for rank in range(job["completions"])]
        first, _ = (self.assert_passes(self.finish(pod, 600)) for pod in pods)
        self.assertIn("right sums", first.output)

    def test_shellcheck_passes_the_scripts(self):
        self.assert_passes(self.execute(["shellcheck", *(EXAMPLES / "slurm").iterdir()]))

    def test_the_prolog_fails_only_for_a_bad_node(self):
        prolog = [EXAMPLES / "slurm/prolog.sh"]
        self.env["METRICS_DIR"] = self.directory
        self.assertEqual(self.assert_passes(self.execute(prolog)).output, "")
        self.assert_passes(self.execute(prolog, SLURM_JOB_GPUS="0,1", METRICS_DIR="/nonexistent"))
        self.assert_fails(self.execute(prolog, SLURM_JOB_GPUS="0,1,2"), "gpu-missing")
        unwritten = self.execute(prolog, SLURM_JOB_GPUS="0,1,2", METRICS_DIR="/nonexistent")
        self.assert_fails(unwritten, "/nonexistent")
        self.assertIn("check_success 0", (self.directory / "nccl_gate.prom").read_text())

    def test_the_batch_script(self):
        (self.directory / "srun").write_text(SRUN)
        (self.directory / "srun").chmod(0o755)
        script = [EXAMPLES / "slurm/job.sbatch", RANKS, "libnccl.so.2", "eager"]
        self.env.update(NCCL_GATE_LIBRARY=STAND_IN, TEST_FAULTS="no-pools")
        self.assertIn("eager: right sums", self.assert_passes(self.execute(script)).output)
        run = self.execute(script, TEST_FAULTS="cuInit=100")
        self.assert_fails(run, "no-driver")
        self.assertNotIn("eager", run.output)
