"""Reporting a `perf record --call-graph dwarf` file of g++, beside `perf report`."""
import pathlib
import statistics

from measure import SONDE, WORKLOADS, peak_memory_bytes, print_table, run

# By default perf asks addr2line about inlined functions, which takes minutes on this file.
PATIENCE_S = 20


def main(folder: pathlib.Path, rounds: int) -> None:
    compile = ["g++", "-O2", "-c", str(WORKLOADS / "search.cpp"), "-o", "search.o"]
    run(["perf", "record", "--call-graph", "dwarf", *compile], folder)
    report = ["perf", "report", "--stdio"]
    commands = {
        "sonde report cpu": [SONDE, "report", "cpu", "perf.data", "--limit", "1000000"],
        "perf report --no-inline -g none": [*report, "--no-inline", "-g", "none"],
        "perf report --no-inline": [*report, "--no-inline"],
    }
    times = [[run(command, folder).wall_s for command in commands.values()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*times)]
    rows = [
        [
            name,
            f"{seconds:.2f} s",
            f"{peak_memory_bytes(command, folder) >> 20} MiB",
            f"{medians[0] / seconds:.3f}",
        ]
        for (name, command), seconds in zip(commands.items(), medians)
    ]
    script = f'timeout -k 2 {PATIENCE_S} "$@" || [ $? -ge 124 ]'
    seconds = run(["sh", "-c", script, "sh", *report], folder).wall_s
    over, under = ("over ", "under ") if seconds >= PATIENCE_S else ("", "")
    rows.append(["perf report", f"{over}{seconds:.0f} s", "", f"{under}{medians[0] / seconds:.3f}"])
    megabytes = (folder / "perf.data").stat().st_size >> 20
    print_table(
        f"Elapsed time for a file of {megabytes} MiB (medians of {rounds} rounds)",
        ["Command", "Time", "Peak memory", "sonde's share of that time"],
        rows,
    )
