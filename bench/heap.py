"""The heap profiler beside heaptrack."""
import json
import pathlib
import re
import shutil
import statistics
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from measure import ROOT, SONDE, WORKLOADS, Cost, peak_memory_bytes, print_table, run

AGENT = ROOT / "build/lib/sonde/libsonde-heap.so"
PYTHON_ENVIRONMENT = ["env", "PYTHONMALLOC=malloc", "PYTHONHASHSEED=0"]
PYTHON = ["/usr/bin/python3", "-B", str(WORKLOADS / "nested.py")]
PYTHON_ROUNDS = 108
LOOP_COUNT = 2_000_000
RUNS_IN_A_ROUND = 3


def record(mode: str, output: str) -> list[str]:
    return [*PYTHON_ENVIRONMENT, SONDE, "record", f"--heap={mode}", "-q", "-o", output, "--"]


def report(path: str, folder: pathlib.Path) -> Any:
    command = [SONDE, "report", "heap", path, "--format", "json"]
    return json.loads(run(command, folder, keep_output=True).output)


def median(
    costs: Sequence[Cost], figure: Callable[[Cost], float] = lambda cost: cost.cpu_s
) -> float:
    return statistics.median(map(figure, costs))


def beside_heaptrack(
    name: str, command: list[str], folder: pathlib.Path, rounds: int
) -> tuple[list[str], list[str]]:
    costs: dict[str, list[Cost]] = {key: [] for key in ("alone", "peer", "report", "print")}
    added: list[float] = []
    for _ in range(rounds):
        shutil.rmtree(folder / "peer", ignore_errors=True)
        # What sonde adds is small beside the drift of a machine's speed, so each run is set against
        # the runs alone on either side of it.
        costs["alone"].append(run([*PYTHON_ENVIRONMENT, *command], folder))
        for _ in range(RUNS_IN_A_ROUND):
            recorded = run([*record("exact", "exact"), *command], folder)
            costs["alone"].append(run([*PYTHON_ENVIRONMENT, *command], folder))
            added.append(recorded.cpu_s - median(costs["alone"][-2:]))
        costs["peer"].append(
            run([*PYTHON_ENVIRONMENT, "heaptrack", "-o", "peer/out", *command], folder)
        )
        (theirs,) = (folder / "peer").iterdir()
        costs["report"].append(run([SONDE, "report", "heap", "exact"], folder))
        costs["print"].append(run(["heaptrack_print", str(theirs)], folder, keep_output=True))
    alone = median(costs["alone"])
    low, ours, high = statistics.quantiles(added)
    peer = median(costs["peer"]) - alone
    reading, printing = (
        median(costs[key], lambda cost: cost.wall_s) for key in ("report", "print")
    )
    view = report("exact", folder)
    totals = view["tables"]["totals"][0]
    size, their_size = (folder / "exact").stat().st_size, theirs.stat().st_size
    text = costs["print"][-1].output.decode()
    calls = re.findall(r"calls to allocation functions: (\d+)", text)[-1]
    peak = re.findall(r"peak heap memory consumption: (\S+)", text)[-1]
    return [
        name,
        f"{alone:.2f} s",
        f"{ours:.2f} s ({low:.2f} to {high:.2f}) / {peer:.1f} s = 1/{peer / ours:.1f}",
        f"{reading:.2f} s / {printing:.2f} s = 1/{printing / reading:.1f}",
        f"{size / 1000:.0f} kB / {their_size / 1000:.0f} kB = {size / their_size:.2f}",
        f"{size / totals['allocations']:.3f}",
    ], [
        name,
        f"{totals['allocations']:,} / {int(calls):,}",
        f"{totals['peak_bytes'] / 1e6:.2f}M / {peak}",
        f"{view['quality']['whole_stack_ratio']:.2%}",
        str(view["quality"]["lost_events"]),
    ]


def cheap_modes(folder: pathlib.Path, rounds: int) -> None:
    """Small differences on a noisy machine: the median ratio of many short pairs."""
    python = [*PYTHON, str(PYTHON_ROUNDS)]
    sampled_mode = record("sampled", "sampled")
    prefixes = {
        "sampled": sampled_mode,
        "sampled, with no file cache": ["env", "XDG_CACHE_HOME=/dev/null", *sampled_mode],
        "dormant": [*PYTHON_ENVIRONMENT, f"LD_PRELOAD={AGENT}"],
    }
    ratios: dict[str, list[float]] = {name: [] for name in prefixes}
    alone = [run([*PYTHON_ENVIRONMENT, *python], folder)]
    for _ in range(2 * RUNS_IN_A_ROUND * rounds):
        for name, prefix in prefixes.items():
            watched = run([*prefix, *python], folder)
            alone.append(run([*PYTHON_ENVIRONMENT, *python], folder))
            ratios[name].append(watched.cpu_s / median(alone[-2:]) - 1)
    print_table(
        "CPU added to python3, recorder included",
        ["Mode", "Median", "Quartiles"],
        [
            [
                name,
                f"{statistics.median(each):+.1%}",
                " to ".join(f"{q:+.1%}" for q in statistics.quantiles(each)[::2]),
            ]
            for name, each in ratios.items()
        ],
    )
    run([*record("exact", "exact"), *python], folder)
    exact, sampled = (
        {
            (row["function"], row["line"]): row["allocated_bytes"]
            for row in report(path, folder)["tables"]["sites"]
        }
        for path in ("exact", "sampled")
    )
    print_table(
        "Sampled bytes of the top five sites",
        ["Site", "Exact", "Error"],
        [
            [site[0], f"{size / 1e6:.1f} MB", f"{sampled.get(site, 0) / size - 1:+.1%}"]
            for site, size in list(exact.items())[:5]
        ],
    )


def growth(loop: str, folder: pathlib.Path) -> None:
    rows = []
    for count in LOOP_COUNT, 10 * LOOP_COUNT:
        recording = peak_memory_bytes([*record("exact", "grown"), loop, str(count)], folder)
        reading = peak_memory_bytes([SONDE, "report", "heap", "grown"], folder)
        rows.append([f"{2 * count:,}", f"{recording / 1e6:.1f} MB", f"{reading / 1e6:.1f} MB"])
    print_table("Memory, with the same live set", ["Allocations", "To record", "To report"], rows)


def main(folder: pathlib.Path, rounds: int) -> None:
    loop = str(folder / "allocations")
    subprocess.run(
        ["gcc", "-O2", "-g", "-pthread", WORKLOADS / "allocations.c", "-o", loop], check=True
    )
    programs = {
        "sqlite3": ["sqlite3", ":memory:", f".read {WORKLOADS / 'orders.sql'}"],
        "python3": [*PYTHON, str(PYTHON_ROUNDS)],
        "two threads": [loop, str(LOOP_COUNT)],
    }
    rows = [beside_heaptrack(name, command, folder, rounds) for name, command in programs.items()]
    print_table(
        "Exact mode / heaptrack",
        ["Program", "Alone", "CPU added (quartiles)", "Report", "File", "Bytes an allocation"],
        [costs for costs, _ in rows],
    )
    print_table(
        "Answers, sonde / heaptrack",
        ["Program", "Allocations", "Peak", "Whole stacks", "Lost"],
        [answers for _, answers in rows],
    )
    cheap_modes(folder, rounds)
    growth(loop, folder)
