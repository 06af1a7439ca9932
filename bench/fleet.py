"""A fleet's profiles in a cluster of two shards, and what recording them costs."""
import collections
import pathlib
import random
import statistics
import subprocess
import time

from cluster import Cluster
from measure import SONDE, WORKLOADS, peak_memory_bytes, print_table, run

HOSTS = 200
UPLOADS_A_HOST = 10
SAMPLES_AN_UPLOAD = 10_000  # about a minute of nine busy cores at 19 Hz
CONTINUOUS_SECONDS = 65
SERVICES = {
    "sqlite3": ["sqlite3", ":memory:", f".read {WORKLOADS / 'orders.sql'}"],
    "python3": ["/usr/bin/python3", "-B", str(WORKLOADS / "nested.py"), "200"],
    "g++": ["g++", "-O2", "-c", str(WORKLOADS / "search.cpp"), "-o", "/dev/null"],
}


def real_stacks(command: list[str], folder: pathlib.Path) -> tuple[list[str], list[int]]:
    run([SONDE, "record", "-q", "-F", "2000", "-o", "real", "--", *command], folder)
    lines = (
        run([SONDE, "export", "folded", "real"], folder, keep_output=True)
        .output.decode()
        .splitlines()
    )
    return [line.rsplit(" ", 1)[0] for line in lines], [
        int(line.rsplit(" ", 1)[1]) for line in lines
    ]


def stored_bytes(cluster: Cluster, table: str) -> int:
    for shard in 0, 1:
        cluster.ask(f"OPTIMIZE TABLE sonde.{table}_local FINAL", shard)
    query = f"SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = '{table}_local'"
    return sum(int(cluster.ask(query, shard)) for shard in (0, 1))


def measure(
    cluster: Cluster, hosts: int, pushing_s: float, folder: pathlib.Path, rounds: int
) -> list[str]:
    samples = hosts * UPLOADS_A_HOST * SAMPLES_AN_UPLOAD
    report = [SONDE, "fleet", "report", "cpu", "--store", cluster.url()]
    growing = stored_bytes(cluster, "samples") + stored_bytes(cluster, "uploads")
    stacks = stored_bytes(cluster, "stacks") + stored_bytes(cluster, "frames")
    whole, one = (
        statistics.median(run([*report, *choice], folder).wall_s for _ in range(rounds))
        for choice in (["--since", "7d"], ["--host", "host0"])
    )
    return [
        f"{hosts}",
        f"{samples:,}",
        f"{samples / pushing_s:,.0f} samples/s, {hosts * UPLOADS_A_HOST / pushing_s:.0f} uploads/s",
        f"{growing / samples:.2f} + {stacks / 1e6:.1f} MB of stacks",
        f"{whole:.2f} s",
        f"{one:.2f} s",
        f"{peak_memory_bytes(report, folder) / 1e6:.0f} MB",
    ]


def load(cluster: Cluster, folder: pathlib.Path, rounds: int) -> None:
    services = [(name, *real_stacks(command, folder)) for name, command in SERVICES.items()]
    chance = random.Random(1)
    rows, pushing_s = [], 0.0
    for host in range(HOSTS):
        name, stacks, weights = services[host % len(services)]
        for upload in range(UPLOADS_A_HOST):
            drawn = collections.Counter(chance.choices(stacks, weights, k=SAMPLES_AN_UPLOAD))
            (folder / f"upload{upload}").write_text(
                "".join(f"{stack} {count}\n" for stack, count in drawn.items())
            )
        files = [f"upload{upload}" for upload in range(UPLOADS_A_HOST)]
        labels = ["--host", f"host{host}", "--label", f"service={name}"]
        pushing_s += run(
            [SONDE, "push", "-q", "--store", cluster.url(), *labels, *files], folder
        ).wall_s
        if host + 1 in (HOSTS // 10, HOSTS):
            rows.append(measure(cluster, host + 1, pushing_s, folder, rounds))
    heads = [
        "Hosts",
        "Samples",
        "One pusher",
        "Bytes a sample",
        "Report of all",
        "Of one host",
        "Client's memory",
    ]
    print_table(f"{sum(len(each[1]) for each in services):,} distinct stacks", heads, rows)


def continuous(cluster: Cluster, folder: pathlib.Path) -> None:
    script = f"while :; do sqlite3 :memory: '.read {WORKLOADS / 'orders.sql'}' >/dev/null; done"
    with subprocess.Popen(["timeout", str(CONTINUOUS_SECONDS + 5), "sh", "-c", script]) as busy:
        time.sleep(0.5)
        command = [
            SONDE,
            "record",
            "--continuous",
            "--store",
            cluster.url("continuous"),
            "--spool",
            "spool",
        ]
        cost = run([*command, "-d", f"{CONTINUOUS_SECONDS}s", "-p", str(busy.pid)], folder)
    print_table(
        "Continuous recording of one busy core, with two pushes",
        ["Time", "CPU", "Of one core"],
        [[f"{cost.wall_s:.0f} s", f"{cost.cpu_s:.2f} s", f"{cost.cpu_s / cost.wall_s:.2%}"]],
    )


def main(folder: pathlib.Path, rounds: int) -> None:
    cluster = Cluster(folder)
    try:
        cluster.start()
        load(cluster, folder, rounds)
        continuous(cluster, folder)
    finally:
        cluster.kill()
