"""Drawn machines, faults, settings and starting orders. A failure names its seed."""

import json
import random
import time

import harness
import pytest
from jobs import UNGATED, FakeJobs

FAULTS = [
    *("no-pools", "lying-pools", "no-vmm", "lying-vmm", "no-ipc", "attribute102@1=0"),
    *("cuMemCreate=999", "cuMemCreateHost=crash", "cuMemCreateHost=1", "cuMemPoolCreate=crash"),
    *("cuMemHostRegister=801", "cuMulticastBindMem=401", "cuIpcOpenMemHandle=garble"),
    *("cuMemImportFromShareableHandle=crash", "nvmlDeviceGetP2PStatus=3", "cuMemCreate=crash"),
]
SETTINGS = {
    "NCCL_CUMEM_ENABLE": (0, 1),
    "NCCL_CUMEM_HOST_ENABLE": (0, 1),
    "NCCL_P2P_DISABLE": (0, 1),
    "NCCL_P2P_LEVEL": ("LOC", "PIX", "SYS"),
    "NCCL_NVLS_ENABLE": (0, 2),
    "NCCL_SHM_DISABLE": (0, 1),
    "NCCL_GATE_INIT_TIMEOUT": (60,),
}


class Drawn(FakeJobs):
    def check(self, seed):
        draw = random.Random(seed)
        is_healthy = draw.random() < 0.3
        self.version = draw.choice(["2.21.5", "2.23.4", "2.26.2", "2.28.9", "2.32.7"])
        gpus = draw.choice([1, 2, 3, 8])
        job = {
            "NCCL_HOSTID": "one",
            "TEST_GPUS": gpus,
            "TEST_LINKS": draw.choice(["pcie", "nvl"]),
            "TEST_USED_MIB": draw.choice([0, 0, 0, 20000]),
            "CUDA_VISIBLE_DEVICES": draw.choice([None, None, gpus - 1]),
        }
        if not is_healthy:
            job["TEST_FAULTS"] = ",".join(draw.sample(FAULTS, draw.randint(1, 3)))
            job["TEST_DROPS"] = draw.choice([None, None, "far", "all"])
        job |= {name: draw.choice(SETTINGS[name]) for name in draw.sample(list(SETTINGS), 2)}
        size, way = draw.randint(1, 4), [draw.choice(["blocking", "grouped", "non-blocking"])]
        print(seed, self.version, size, way, job)

        stock = self.run_job({}, words=way, **job, **UNGATED)[0]
        if draw.random() < 0.3:
            # An earlier job leaves its results in the cache.
            self.run_job({}, **job | {"CUDA_VISIBLE_DEVICES": draw.choice([None, 0])})
        self.launch(size=size, words=way, **job)
        ranks = {}
        for index in draw.sample(range(size), size):
            ranks[index] = self.launch_rank(index)
            time.sleep(draw.choice([0, 0, 0.05]))
        runs = [self.finish(ranks[index], 60) for index in range(size)]
        reports = [json.loads((self.directory / f"report-{i}.json").read_text()) for i in ranks]
        plans = [(report["settings"], report["repairs"]) for report in reports]

        self.assertEqual(plans, [plans[0]] * size)
        for run in runs if stock.status == 0 else []:
            self.assert_passes(run)
        if is_healthy:
            self.assertEqual((plans[0], [run.errors for run in runs]), (({}, []), [""] * size))


@pytest.mark.parametrize("seed", range(20 if harness.SANITIZED else 120))
def test_never_worse_than_stock_and_one_plan_for_a_job(seed):
    case = Drawn()
    case.setUp()
    try:
        case.check(seed)
    finally:
        case.doCleanups()
