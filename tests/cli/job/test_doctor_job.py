"""nccl-gate doctor --job on the fakes, with hosts as network namespaces on one bridge."""

import json
import shlex

import harness
import jobs
from harness import COMMAND, SKIPPED

NETWORK = f"""
mount -t tmpfs tmpfs /run && mount -t tmpfs -o size=16g tmpfs /dev/shm || exit {SKIPPED}
ip link add switch type bridge && ip link set switch up || exit {SKIPPED}
for n in $HOSTS; do
  ip netns add h$n && ip link add port$n type veth peer name eth0 netns h$n || exit {SKIPPED}
  ip link set port$n master switch up
  ip -n h$n -batch - <<END
link set lo up
address add 10.77.0.1$n/24 dev eth0
link set eth0 up
END
done
"""


class JobCase(harness.FakeCase):
    def setUp(self):
        super().setUp()
        self.env.update(NCCL_GATE_LIBRARY=jobs.NETWORK_STAND_IN, TEST_GPUS=1)


class Hosts(JobCase):
    def doctor(self, count, own=None, prepare="", flags="--json", address="10.77.0.10"):
        """Returns what rank 0 prints, and the one status that all ranks have."""
        script = NETWORK + prepare
        for n in range(count):
            variables = f"RANK={n} NCCL_HOSTID=node-{n} {(own or {}).get(n, '')}"
            command = f"{shlex.quote(str(COMMAND))} doctor --job {flags}"
            script += f'\n(ip netns exec h{n} env {variables} {command}; echo "status $?" >&2) &'
        run = self.execute(
            ["unshare", "-rmn", "sh", "-c", script + "\nwait"],
            limit=600,
            HOSTS=" ".join(map(str, range(count))),
            WORLD_SIZE=count,
            MASTER_ADDR=address,
            MASTER_PORT=29500,
            NCCL_SOCKET_IFNAME="eth0",
        )
        statuses = run.errors.splitlines()
        self.assertEqual(statuses, [statuses[0]] * count, run)
        return run.output, int(statuses[0].split()[1])

    def blamed(self, *arguments, **options):
        output, status = self.doctor(*arguments, **options)
        findings = json.loads(output)["findings"]
        return status, [(f["cause"], f["hosts"]) for f in findings if f["cause"] != "link-slow"]

    def test_a_healthy_job(self):
        output, status = self.doctor(2, flags="")
        self.assertEqual(status, 0, output)
        self.assertRegex(output, r"node-1 +1 +1 x .* 2\.28\.9")
        self.assertRegex(output, r"all-reduce over 2 hosts +right sums")
        self.assertIn("verdict: healthy", output)

    def test_rank_0_is_found_although_its_own_name_is_on_loopback(self):
        known_as = 'unshare -m sh -c \'mount --bind "$0" /etc/hosts && exec "$@"\''
        for own_address in ("127.0.0.1", "127.0.1.1"):
            for host, address in enumerate((own_address, "10.77.0.10")):
                (self.directory / f"hosts-{host}").write_text(f"{address} node-0\n")
            own = {host: f"{known_as} {self.directory}/hosts-{host}" for host in range(2)}
            output, status = self.doctor(2, own, flags="--timeout 20", address="node-0")
            self.assertEqual(status, 0, output)

    def test_another_release(self):
        other = self.directory / "libnccl.so.2"
        other.write_bytes(jobs.NETWORK_STAND_IN.read_bytes().replace(b"2.28.9+", b"2.30.7+"))
        blamed = self.blamed(8, {5: f"NCCL_GATE_LIBRARY={other}"})
        self.assertEqual(blamed, (1, [("ranks-differ", ["node-5"])]))

    def test_an_interface_that_does_not_exist(self):
        blamed = self.blamed(8, {3: "NCCL_SOCKET_IFNAME=ib0"})
        self.assertEqual(blamed, (1, [("bad-interface", ["node-3"])]))

    def test_an_interface_that_leads_nowhere(self):
        prepare = """
        ip -n h6 link add docker0 up type bridge && ip -n h6 address add 172.17.0.1/16 dev docker0
        """
        blamed = self.blamed(8, {6: "NCCL_SOCKET_IFNAME=docker0"}, prepare)
        self.assertEqual(blamed, (1, [("bad-interface", ["node-6"])]))

    def test_a_blocked_link(self):
        prepare = """
        ip -n h2 route add unreachable 10.77.0.13 && ip -n h3 route add unreachable 10.77.0.12
        """
        blamed = self.blamed(8, prepare=prepare)
        self.assertEqual(blamed, (1, [("link-broken", ["node-2", "node-3"])]))

    def test_a_slow_host_is_a_warning(self):
        if harness.SANITIZED:
            self.skipTest("a sanitizer's own slowness would hide it")
        output, status = self.doctor(3, {1: "TEST_CALL_MS=200"})
        findings = [(f["cause"], f["hosts"]) for f in json.loads(output)["findings"]]
        self.assertEqual((status, findings[0]), (0, ("link-slow", ["node-1"])))


class Launchers(JobCase):
    def doctors(self, *ranks, flags=("--no-self-test",), **common):
        command = [COMMAND, "doctor", "--job", "--json", *flags]
        return [self.finish(p) for p in [self.start(command, **common, **own) for own in ranks]]

    def test_once_a_gpu_each_gpu_is_tested_once(self):
        ranks = [{"RANK": 0, "CUDA_VISIBLE_DEVICES": 1}, {"RANK": 1}, {"RANK": 2}]
        place = {"WORLD_SIZE": 3, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": jobs.free_port() - 1}
        first, *others = self.doctors(*ranks, flags=(), TEST_GPUS=2, **place)
        result = self.assert_passes(first).json()
        self.assertEqual([(h["ranks"], h["gpus"]) for h in result["hosts"]], [([0, 1, 2], 2)])
        self.assertTrue(result["all_reduce"]["passed"])
        self.assertEqual([(run.status, run.text) for run in others], [(0, "")] * 2)

    def test_each_launchers_variables(self):
        job = {"SLURM_JOB_ID": jobs.free_port(), "PMIX_NAMESPACE": self.directory.name}
        for rank, common in (
            ("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "127.0.0.[1-2]"}),
            ("PMI_RANK", {"PMI_SIZE": 2, "MPI_LOCALNRANKS": 2}),
            (
                "OMPI_COMM_WORLD_RANK",
                {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 2}
                | {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1},
            ),
        ):
            first, _ = self.doctors({rank: 0}, {rank: 1}, **common, **job)
            self.assertEqual(self.assert_passes(first).json()["hosts"][0]["ranks"], [0, 1])

    def test_mpirun_in_an_allocation_whose_step_has_only_the_other_hosts(self):
        job = {"SLURM_JOB_ID": jobs.free_port(), "SLURM_JOB_NODELIST": "127.0.0.[1-2]"}
        step = {"SLURM_STEP_ID": 3, "SLURM_STEP_NODELIST": "127.0.0.2"}
        for rank, common in (
            ("PMI_RANK", {"PMI_SIZE": 2, "MPI_LOCALNRANKS": 1}),
            ("OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE": 2, "PMIX_NAMESPACE": self.directory}),
        ):
            flags = ["--no-self-test", "--timeout=20"]
            first, _ = self.doctors({rank: 0}, {rank: 1} | step, flags=flags, **common, **job)
            self.assertEqual(self.assert_passes(first).json()["hosts"][0]["ranks"], [0, 1])

    def test_an_absent_rank_is_named_and_so_is_an_absent_rank_0(self):
        for rank, words in ((0, "no word from rank 1"), (1, "rank 1 cannot reach rank 0")):
            flags = ["--timeout=2", f"--address=127.0.0.1:{jobs.free_port()}"]
            self.assert_fails(*self.doctors({"RANK": rank}, flags=flags, WORLD_SIZE=2), words)

    def test_bad_input_is_named(self):
        for variables, words in (
            ({}, "needs a launcher"),
            ({"RANK": 2, "WORLD_SIZE": 2}, 'RANK is "2"'),
            ({"RANK": 0, "WORLD_SIZE": 5000}, "must be from 1 to 4096"),
            ({"RANK": 0, "WORLD_SIZE": 2}, "--address HOST"),
            ({"RANK": 0, "WORLD_SIZE": 1, "MASTER_PORT": "x"}, "MASTER_PORT"),
        ):
            (run,) = self.doctors(variables)
            self.assertEqual(run.status, 2, run)
            self.assertIn(words, run.errors)
