"""`sonde record --calls` beside uftrace: CPU added per call, file size and report time."""
import json
import pathlib
import re
import shutil
import statistics
from collections.abc import Sequence

from measure import SONDE, WORKLOADS, print_table, run

QUERY = (
    "create table t(a integer primary key, b text);"
    "insert into t select value, hex(value * 2654435761 % 1000003) from generate_series(1, 100000);"
    "create index i on t(b);"
    "select count(*), sum(length(x.b)) from t x join t y on x.b = y.b;"
)
UFTRACE = ["uftrace", "record", "--no-libcall", "--no-event", "-d", "uftrace.data"]


def count_ours(folder: pathlib.Path) -> int:
    report = json.loads(run([SONDE, "report", "calls", "--format", "json"], folder, True).output)
    if report["quality"]["lost_events"]:
        raise RuntimeError("sonde lost events")
    return sum(row["count"] for row in report["tables"]["functions"])


def count_theirs(folder: pathlib.Path) -> int:
    report = run(["uftrace", "report", "-f", "call"], folder, True).output.decode()
    return sum(int(count) for count in re.findall(r"^ +(\d+) ", report, re.M))


def compare(
    folder: pathlib.Path, rounds: int, command: Sequence[str], ours: str, theirs: str
) -> list[list[str]]:
    costs = []
    for _ in range(rounds):
        shutil.rmtree(folder / "uftrace.data", ignore_errors=True)
        plain = run(command, folder, True)
        sonde = run([SONDE, "record", "--calls", ours, "--", *command], folder, True)
        uftrace = run([*UFTRACE, "-P", theirs, *command], folder)
        if sonde.output != plain.output:
            raise RuntimeError("tracing changed the output")
        costs.append(
            (
                sonde.cpu_s - plain.cpu_s,
                uftrace.cpu_s - plain.cpu_s,
                sonde.children_cpu_s - plain.cpu_s,
                run([SONDE, "report", "calls"], folder).wall_s,
                run(["uftrace", "report"], folder).wall_s,
            )
        )
    cpu, peer_cpu, in_target, report, peer_report = (
        float(statistics.median(column)) for column in zip(*costs)
    )
    calls, peer_calls = count_ours(folder), count_theirs(folder)
    size = (folder / "recording.sonde").stat().st_size
    peer_size = sum(path.stat().st_size for path in folder.glob("uftrace.data/*.dat"))

    def row(name: str, own: float, peer: float) -> list[str]:
        own, peer = own / calls, peer / peer_calls
        return [name, f"{own:.3g}", f"{peer:.3g}", f"{own / peer:.3f}"]

    return [
        ["Calls", f"{calls:,}", f"{peer_calls:,}", ""],
        row("CPU added, ns a call", 1e9 * cpu, 1e9 * peer_cpu),
        ["of which in the target", f"{1e9 * in_target / calls:.3g}", "", ""],
        row("File, bytes a call", size, peer_size),
        row("Report, ns a call", 1e9 * report, 1e9 * peer_report),
    ]


def main(folder: pathlib.Path, rounds: int) -> None:
    run(["cc", "-O2", str(WORKLOADS / "calls.c"), "-o", "calls"], folder)
    for title, command, ours, theirs in (
        ("Ten million calls", ["./calls"], "auto", "."),
        ("sqlite3", ["/usr/bin/sqlite3", ":memory:", QUERY], "libsqlite3*:*", ".@libsqlite3"),
    ):
        print_table(
            f"{title} (medians of {rounds} rounds)",
            ["", "sonde", "uftrace", "Ratio"],
            compare(folder, rounds, command, ours, theirs),
        )
