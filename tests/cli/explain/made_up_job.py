"""The logs of a made-up job of 64 ranks on 8 hosts, in the forms that launchers leave."""

import gzip
import json

RANKS = 64
PER_HOST = 8
TRACEBACK = "Traceback (most recent call last):"


def host_of(rank):
    return f"node-{'abcdefgh'[rank // PER_HOST]}"


def address_of(rank):
    return f"192.0.2.{10 + rank // PER_HOST}"


def pid_of(rank):
    """Containers give every host the same ones."""
    return 4100 + rank % PER_HOST


class Job:
    """Each line is (second, rank, text, whether the rank's launcher wrote it)."""

    def __init__(self, ranks=range(RANKS), release=lambda rank: "2.27.5"):
        self.lines = []
        for rank in ranks:
            self.info(0, rank, f"Bootstrap: Using eth0:{address_of(rank)}<0>")
            self.info(0, rank, f"NCCL version {release(rank)}+cuda12.9")
            self.info(0, rank, "Using network IB")
            self.init(1, rank, "START")

    def header(self, rank):
        return f"{host_of(rank)}:{pid_of(rank)}:77 [{rank % PER_HOST}]"

    def say(self, second, rank, text, by_launcher=False):
        self.lines.append((second, rank, text, by_launcher))

    def info(self, second, rank, text):
        self.say(second, rank, f"{self.header(rank)} NCCL INFO {text}")

    def init(self, second, rank, stage, group=None):
        index, size = group or (rank, RANKS)
        self.info(second, rank, f"comm 0x5a rank {index} nranks {size} cudaDev 0 - Init {stage}")

    def finish_init(self):
        for rank in range(RANKS):
            self.init(2, rank, "COMPLETE")
            self.init(3, rank, "COMPLETE", group=(rank % PER_HOST, PER_HOST))
        return self

    def warn(self, second, rank, origin, text):
        stamp = f"[2026-01-01 10:00:{second:02}]"
        self.say(second, rank, f"{stamp} {self.header(rank)} {origin} NCCL WARN {text}")

    def raises(self, second, rank, error):
        for line in (TRACEBACK, '  File "train.py", line 9, in <module>', *error.splitlines()):
            self.say(second, rank, f"[rank{rank}]: {line}")

    def others_lose(self, second, lost):
        for rank in set(range(RANKS)) - set(lost):
            peer = host_of(min(lost) if rank % 2 else (rank + PER_HOST) % RANKS)
            closed = f"socketProgress: Connection closed by remote peer {peer}<4{rank:04}>"
            self.warn(second, rank, "misc/socket.cc:49", closed)
            self.raises(second, rank, f"NCCL error: remote process exited\nLast error:\n{closed}")

    def write(self, folder, form):
        files = {}
        for second, rank, text, by_launcher in sorted(self.lines, key=lambda line: line[0]):
            name, line = form(second, rank, text, by_launcher)
            files.setdefault(folder / name, []).append(line + "\n")
        for path, lines in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            data = "".join(lines).encode()
            path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def file_for_each_rank(second, rank, text, by_launcher):
    return (f"agent-{host_of(rank)}.log" if by_launcher else f"rank{rank}.log"), text


def slurm_with_labels(second, rank, text, by_launcher):
    return "slurm-77.out", text if by_launcher else f"{rank:2}: {text}"


def slurm_with_torchrun(second, rank, text, by_launcher):
    return f"slurm-77-{host_of(rank)}.out", f"{rank // PER_HOST}: {text}"


def torchrun_log_dir(second, rank, text, by_launcher):
    stream = "stdout" if " NCCL " in text else "stderr"
    name = "agent.log" if by_launcher else f"attempt_0/{rank % PER_HOST}/{stream}.log"
    return f"{rank // PER_HOST}/{name}", text


def ray_driver(second, rank, text, by_launcher):
    label = f"\x1b[36m(Worker pid={pid_of(rank)}, ip={address_of(rank)})\x1b[0m "
    return "driver.log", text if by_launcher else label + text


def kubernetes_json(second, rank, text, by_launcher):
    line = json.dumps({"log": text + "\n", "time": f"2026-01-01T10:00:{second:02}.5Z"})
    return f"pod-{rank // PER_HOST}/0.log.gz", line.replace("<", "\\u003c").replace(">", "\\u003e")


FORMS = (
    file_for_each_rank,
    slurm_with_labels,
    slurm_with_torchrun,
    torchrun_log_dir,
    ray_driver,
    kubernetes_json,
)
