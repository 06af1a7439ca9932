"""The CPU profiler beside `perf record --call-graph dwarf` and `perf report`."""
import collections
import dataclasses
import json
import math
import pathlib
import random
import re
import statistics
from typing import Any

from measure import SONDE, WORKLOADS, Cost, peak_memory_bytes, print_table, run

RECORD: dict[str, list[str]] = {
    "alone": [],
    "perf": ["perf", "record", "-F", "999", "--call-graph", "dwarf", "-o", "perf.data", "--"],
    "sonde": [SONDE, "record", "-F", "999", "-o", "bench.sonde", "--"],
}
PERF_REPORT = ["perf", "report", "--stdio", "-i", "perf.data"]
# perf sees no Python frames.
NATIVE_LEAVES = """SELECT function, module, min(depth), samples
    FROM (SELECT stack, count(*) AS samples FROM sample GROUP BY stack), frames(stack)
    WHERE language IS NOT 'python' GROUP BY stack"""
SONDE_REPORT = [SONDE, "report", "cpu", "bench.sonde"]
PYTHON = ["/usr/bin/python3", str(WORKLOADS / "documents.py")]
PROGRAMS = {
    "sqlite3": ["sqlite3", ":memory:", f".read {WORKLOADS / 'orders.sql'}"],
    "python3": [*PYTHON, "200"],
    "xz": ["xz", "-c", "words.txt"],
    "g++": ["g++", "-O2", "-c", str(WORKLOADS / "search.cpp"), "-o", "search.o"],
}


@dataclasses.dataclass
class Results:
    figures: dict[str, list[float]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )

    def median(self, name: str) -> float:
        return statistics.median(self.figures[name])


def write_words(path: pathlib.Path) -> None:
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(20000)]
    path.write_text(" ".join(chance.choices(words, k=750000)))


def sonde_json(folder: pathlib.Path, *arguments: str) -> Any:
    command = [SONDE, "report", *arguments, "bench.sonde", "--format", "json"]
    return json.loads(run(command, folder, keep_output=True).output)


def note_sonde_run(results: Results, cost: Cost, folder: pathlib.Path) -> None:
    figures = results.figures
    figures["sonde cpu"].append(cost.own_cpu_s + run(SONDE_REPORT, folder).cpu_s)
    figures["sonde bytes"].append((folder / "bench.sonde").stat().st_size)
    report = sonde_json(folder, "summary", "--table", "info")
    facts = {row["name"]: row["value"] for row in report["tables"]["info"]}
    figures["memory"].append(int(facts["recorder.peak_memory_bytes"]))
    figures["whole"].append(report["quality"]["whole_stack_ratio"])
    figures["lost"].append(report["quality"]["lost_events"])


def measure_program(program: list[str], folder: pathlib.Path, rounds: int) -> Results:
    results = Results()
    order = random.Random(2)
    run(program, folder)
    for _ in range(rounds):
        for tool in order.sample(sorted(RECORD), len(RECORD)):
            cost = run([*RECORD[tool], *program], folder)
            results.figures[f"{tool} target"].append(
                cost.children_cpu_s if RECORD[tool] else cost.cpu_s
            )
            if tool == "sonde":
                note_sonde_run(results, cost, folder)
            elif tool == "perf":
                results.figures["perf record"].append(cost.own_cpu_s)
                results.figures["perf bytes"].append((folder / "perf.data").stat().st_size)
                results.figures["perf lean"].append(
                    run([*PERF_REPORT, "--no-inline"], folder).cpu_s
                )
    # Once only: on g++ it waits for addr2line for over a minute.
    results.figures["perf report"].append(run(PERF_REPORT, folder).cpu_s)
    return results


def perf_whole_ratio(folder: pathlib.Path) -> float:
    script = run(
        ["perf", "script", "-i", "perf.data", "--no-inline", "-F", "comm,ip,sym"],
        folder,
        keep_output=True,
    ).output.decode(errors="replace")
    stacks = [stack for stack in script.split("\n\n") if stack.strip()]
    # A stripped program's _start has no name, but what it calls has.
    root = re.compile(r" (_start|_dl_start_user|__libc_start_\S*|(__)?clone3?)$", re.M)
    return sum(bool(root.search(stack)) for stack in stacks) / len(stacks)


def share_disagreement(
    program: list[str], folder: pathlib.Path, record: list[str], event: str
) -> float:
    """Both tools sample one run. Gives the largest difference in self share among perf's ten top
    named functions and all modules, in standard errors."""
    run(
        ["perf", "record", "-e", event, "-F", "997", "-o", "flat.data", "--", *record, *program],
        folder,
    )
    script = run(
        ["perf", "script", "-i", "flat.data", "-F", "comm,ip,sym,dso"], folder, keep_output=True
    ).output.decode(errors="replace")
    theirs: collections.Counter[str] = collections.Counter()
    modules: collections.Counter[str] = collections.Counter()
    for comm, symbol, path in re.findall(r"^\s*(\S+)\s+[0-9a-f]+ (.*) \((.*)\)$", script, re.M):
        if not comm.startswith(("sonde", "perf")):
            module = "[kernel]" if "kernel" in path else pathlib.Path(path).name
            modules[module] += 1
            # Where there is DWARF, sonde gives an inlined function its own share; perf does not.
            if symbol != "[unknown]" and module not in ("libc.so.6", "[kernel]"):
                theirs[symbol] += 1
    query = [SONDE, "query", "--all-frames", "--format", "json", NATIVE_LEAVES, "bench.sonde"]
    leaves = json.loads(run(query, folder, keep_output=True).output)["tables"]["result"]
    ours: collections.Counter[str] = collections.Counter()
    for row in leaves:
        ours[row["function"].split("(")[0]] += row["samples"]
        ours[row["module"]] += row["samples"]
    n, m = sum(modules.values()), sum(row["samples"] for row in leaves)
    worst = 0.0
    for name, count in [*theirs.most_common(10), *modules.most_common(3)]:
        pooled = (count + ours[name]) / (n + m)
        error = math.sqrt(pooled * (1 - pooled) * (1 / n + 1 / m))
        worst = max(worst, abs(count / n - ours[name] / m) / error if error else 0)
    return worst


def slowdown(results: Results, tool: str) -> str:
    alone = results.figures["alone target"]
    ratios = [a / b for a, b in zip(results.figures[f"{tool} target"], alone)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare_with_perf(folder: pathlib.Path, rounds: int) -> None:
    costs, quality = [], []
    for name, program in PROGRAMS.items():
        results = measure_program(program, folder, rounds)
        median = results.median
        perf_s = median("perf record") + median("perf report")
        lean_s = median("perf record") + median("perf lean")
        costs.append(
            [
                name,
                f"{median('sonde bytes') / 1e3:.0f} kB",
                f"1/{median('perf bytes') / median('sonde bytes'):.0f}",
                f"{1e3 * median('sonde cpu'):.0f} ms",
                f"1/{perf_s / median('sonde cpu'):.1f}",
                f"1/{lean_s / median('sonde cpu'):.1f}",
                f"{max(results.figures['memory']) / 1e6:.0f} MB",
                slowdown(results, "sonde"),
                slowdown(results, "perf"),
            ]
        )
        quality.append(
            [
                name,
                f"{min(results.figures['whole']):.2%}",
                f"{perf_whole_ratio(folder):.1%}",
                f"{sum(results.figures['lost']):.0f}",
                f"{share_disagreement(program, folder, RECORD['sonde'], 'cpu-clock'):.1f}",
            ]
        )
    print_table(
        f"Cost (medians of {rounds} rounds)",
        [
            "Program",
            "File",
            "of perf's",
            "Own CPU",
            "of perf's",
            "of perf's, --no-inline",
            "Memory",
            "Target's CPU under sonde",
            "under perf",
        ],
        costs,
    )
    print_table(
        "Stacks",
        [
            "Program",
            "Whole (worst round)",
            "Whole under perf",
            "Lost",
            "Largest share difference (standard errors)",
        ],
        quality,
    )


def compare_interruptions(folder: pathlib.Path, rounds: int) -> None:
    run(["cc", "-O2", "-o", "interruptions", str(WORKLOADS / "interruptions.c")], folder)
    rows = []
    for kib in (1, 16, 56):
        pauses: dict[str, list[int]] = collections.defaultdict(list)
        for _ in range(rounds):
            for tool in ("perf", "sonde"):
                command = [*RECORD[tool], "./interruptions", str(kib)]
                pauses[tool].append(int(run(command, folder, keep_output=True).output))
        ours, theirs = (statistics.median(pauses[tool]) / 1e3 for tool in ("sonde", "perf"))
        rows.append([f"{kib} KiB", f"{ours:.1f} µs", f"{theirs:.1f} µs", f"{ours / theirs:.2f}"])
    print_table(
        "What one sample costs its thread", ["Stack in use", "sonde", "perf", "Ratio"], rows
    )


def check_busy_machine(folder: pathlib.Path) -> None:
    compile_twice = ["sh", "-c", '"$@" & "$@" && wait $!', "sh", *PROGRAMS["g++"]]
    run([*RECORD["sonde"], *compile_twice], folder)
    quality = sonde_json(folder, "cpu")["quality"]
    print_table(
        "Two compilers at once",
        ["Samples", "Lost", "Whole"],
        [
            [
                str(quality["samples"]),
                str(quality["lost_events"]),
                f"{quality['whole_stack_ratio']:.2%}",
            ]
        ],
    )


def check_scaling(folder: pathlib.Path) -> None:
    rows = []
    for repeats in (200, 2000):
        run([*RECORD["sonde"], *PYTHON, str(repeats)], folder)
        cpu_s = statistics.median(run(SONDE_REPORT, folder).cpu_s for _ in range(9))
        rows.append(
            [
                str(sonde_json(folder, "cpu")["quality"]["samples"]),
                f"{1e3 * cpu_s:.1f} ms",
                f"{peak_memory_bytes(SONDE_REPORT, folder) / 1e6:.1f} MB",
            ]
        )
    print_table("Reporting a recording ten times longer", ["Samples", "CPU", "Memory"], rows)


def main(folder: pathlib.Path, rounds: int) -> None:
    write_words(folder / "words.txt")
    compare_with_perf(folder, rounds)
    compare_interruptions(folder, rounds)
    check_busy_machine(folder)
    check_scaling(folder)
