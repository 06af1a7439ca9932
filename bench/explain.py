"""Explaining one transaction of a large recording, beside a full pass over it."""
import json
import os
import pathlib
import statistics
import typing

from measure import ROOT, SONDE, WORKLOADS, print_table, run

REQUESTS = 2_500_000


def rows_of(folder: pathlib.Path, *words: str) -> list[dict[str, typing.Any]]:
    output = run([SONDE, *words, "--format", "json"], folder, keep_output=True).output
    rows: list[dict[str, typing.Any]] = next(iter(json.loads(output)["tables"].values()))
    return rows


def measure(folder: pathlib.Path, rounds: int, sources: list[str]) -> list[list[str]]:
    run([SONDE, "record", *sources, "--", "./requests", str(REQUESTS)], folder)
    events = rows_of(folder, "query", "SELECT count(*) AS n FROM events")[0]["n"]
    # Both come from the second half, where there is most to skip or to catch up with.
    half = rows_of(folder, "query", "SELECT max(time_ns) / 2 AS ns FROM sample")[0]["ns"]
    slowest = ["report", "txn", "--table", "slowest", "--limit", "1", "--begin", f"{half}ns"]
    rows = []
    choices: dict[str, list[str]] = {"an ordinary one": ["--max", "5us"], "the slowest": []}
    for name, bounds in choices.items():
        number = str(rows_of(folder, *slowest, *bounds)[0]["id"])
        explain = ["report", "explain", "--txn", number]
        cause = rows_of(folder, *explain, "--table", "causes")[0]["kind"]
        commands = ([SONDE, *explain], [SONDE, "report", "txn"])
        times = [[run(command, folder).wall_s for command in commands] for _ in range(rounds)]
        one, full = (statistics.median(column) for column in zip(*times))
        rows.append(
            [f"`{' '.join(sources)}`", f"{events:,}", f"{name} ({cause})"]
            + [f"{1e3 * one:.1f} ms", f"{1e3 * full:.0f} ms", f"{one / full:.3f}"]
        )
    return rows


def main(folder: pathlib.Path, rounds: int) -> None:
    probes = [f"-I{ROOT / 'include'}", str(ROOT / "build/lib/libsonde-probe.a")]
    run(["cc", "-O2", "-g", str(WORKLOADS / "requests.c"), *probes, "-o", "requests"], folder)
    rows = measure(folder, rounds, ["--probes", "--wall"])
    if os.geteuid() == 0:
        rows += measure(folder, rounds, ["--probes", "--wall", "--heap", "--kernel"])
    print_table(
        f"Elapsed time (medians of {rounds} rounds)",
        ["Sources", "Events", "Transaction", "`explain --txn`", "`report txn`", "Ratio"],
        rows,
    )
