"""Segments stay out of a small /dev/shm where all peers can fetch them, and only there."""

import harness
from harness import GATE
from scripted import UNGATED, Scripted, barrier, in_turn, printed, together

SEGMENT = 5 << 20


class Peers(Scripted):
    def setUp(self):
        super().setUp()
        self.env.update(NCCL_GATE_SKIP=None, TEST_SEGMENT_MIB=SEGMENT >> 20)
        self.inside = self.namespace("-rm", "mount -t tmpfs -o size=64m tmpfs /dev/shm")

    def files(self, scripts, *own, **common):
        """The number of segments in /dev/shm at each step `count`, as the first process sees it."""
        size = len(scripts)
        for number in range(scripts[0].count("count")):
            steps = in_turn(
                barrier(f"made{number}", size), "segments", barrier(f"seen{number}", size)
            )
            scripts = [script.replace("count", step, 1) for script, step in zip(scripts, steps)]
        runs = self.job(scripts, *own, **{"under": self.inside} | common)
        return [int(used) // SEGMENT for (used,) in printed(runs[0], "segments")]

    def files_of_one(self, size, *own, **common):
        return self.files(in_turn(together("a", size), "count"), *own, **common)[0]

    def test_gated_ranks_leave_dev_shm_to_the_server(self):
        self.assertEqual(self.files_of_one(2, **UNGATED), 1)
        self.assertEqual(self.files_of_one(3), 0)

    def test_so_do_those_of_a_job_on_several_hosts(self):
        hosts = [{"NCCL_HOSTID": name} for name in "aabb"]
        self.assertEqual(self.files_of_one(4, *hosts, **UNGATED), 2)
        self.assertEqual(self.files_of_one(4, *hosts), 0)

    def test_so_does_every_other_kind_of_communicator(self):
        scripts = in_turn(
            together("a", 2, "non-blocking"),
            "poll a; split b a 0; poll a; all c 2",
            ["growth-id d a; grow d a 3; poll d", "grow d a 3; poll d"],
        )
        self.assertEqual(self.files(in_turn([*scripts, "join d 3 2"], "count")), [0])

    def test_a_peer_without_the_gate_gets_a_file(self):
        self.assertEqual(self.files_of_one(3, {}, {}, UNGATED), 1)
        self.assertEqual(self.files_of_one(2, {}, {"NCCL_GATE_SKIP": "shm-too-small"}), 1)

    def test_it_is_decided_for_each_communicator(self):
        first, second = together("b", 2)
        scripts = in_turn(together("a", 2), [first, "", second], "count")
        scripts = in_turn(scripts, together("c", 2), ["split d a 0"] * 2, "count")
        self.assertEqual(self.files(scripts, {}, {}, UNGATED), [1, 1])

    def test_a_peer_in_another_network_namespace_gets_a_file(self):
        near = self.namespace("-n", "ip link set lo up", self.inside)
        link = f"ip link add v1 type veth peer name v0 netns {self.holder.pid}"
        address = "ip address add 10.9.0.{0}/24 dev v{0} && ip link set v{0} up".format
        far = self.namespace("-n", f"ip link set lo up && {link} && {address(1)}", near)
        self.assert_passes(self.execute([*near, "sh", "-c", address(0).replace(".0/", ".2/")]))
        self.env["NCCL_SOCKET_IFNAME"] = "v"
        self.assertEqual(self.files_of_one(2, under=near), 0)
        self.assertEqual(self.files_of_one(2, {}, {"under": far}, under=near), 1)

    def test_the_user_can_vouch_for_peers_that_cannot_be_looked_for(self):
        plugin = {"NCCL_ENV_PLUGIN": harness.ENV_PLUGIN} | UNGATED
        self.assertEqual(self.files_of_one(2, **plugin), 1)
        self.assertEqual(self.files_of_one(2, NCCL_GATE_SPILL_ALL=1, **plugin), 0)

    def test_a_limit_on_the_size_of_files_is_an_error_and_no_signal(self):
        # The fake driver keeps its memory in files too.
        limited = ["sh", "-c", 'ulimit -f 1000000; exec "$@"', "sh", harness.RANKS]
        for shm in ("ro", "size=1m"):
            run = self.execute(
                harness.with_shm(shm, [*limited, GATE, "ranks=1"]), TEST_SEGMENT_MIB=2000
            )
            self.assert_fails(run, "`ulimit -f` allows")
            self.assertNotIn("killed by signal", run.errors)
