"""The heap of Python programs, beside memray. It is a part of the benchmark named python."""
import json
import pathlib
import statistics

import installed
from measure import SONDE, WORKLOADS, print_table, run

PROGRAMS = {
    "JSON, there and back": ["nested.py", "60"],
    "Flask, 3,000 requests": ["shop.py", "3000"],
    "Syntax trees": ["syntax.py", "60"],
}


def beside_memray(words: list[str], folder: pathlib.Path, rounds: int) -> list[str]:
    python = [str(installed.folder_of("peers") / "bin/python"), "-B"]
    script = [str(WORKLOADS / words[0]), *words[1:]]
    memray = ["-m", "memray", "run", "-qf", "-o", "peer", "--native", "--trace-python-allocators"]
    commands = {
        mode: [SONDE, "record", f"--heap={mode}", "-q", "-o", mode, "--", *python, *script]
        for mode in ("exact", "sampled")
    }
    commands["peer"] = [*python, *memray, *script]
    # Each run is set against the runs alone on either side of it.
    alone = [run([*python, *script], folder).cpu_s]
    added: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            cpu_s = run(command, folder).cpu_s
            alone.append(run([*python, *script], folder).cpu_s)
            added[name].append(cpu_s - statistics.mean(alone[-2:]))
    exact, sampled, peer = (statistics.median(each) for each in added.values())
    report = [SONDE, "report", "heap", "exact", "--format", "json", "--table", "totals"]
    view = json.loads(run(report, folder, keep_output=True).output)
    size, their_size = ((folder / name).stat().st_size / 1e6 for name in ("exact", "peer"))
    return [
        f"{view['tables']['totals'][0]['allocations'] / 1e6:.1f} million",
        f"{statistics.median(alone):.2f} s",
        f"{exact:.2f} s / {peer:.1f} s = 1/{peer / exact:.1f}",
        f"{sampled:.2f} s",
        f"{size:.1f} MB / {their_size:.1f} MB",
        f"{view['quality']['whole_stack_ratio']:.2%}",
    ]


def compare(folder: pathlib.Path, rounds: int) -> None:
    installed.install("peers")
    print_table(
        "The heap: exact mode / memray run --native --trace-python-allocators (the aim is 1/4)",
        ["Program", "Allocations", "Alone", "CPU added", "By sampling", "File", "Whole stacks"],
        [[name, *beside_memray(words, folder, rounds)] for name, words in PROGRAMS.items()],
    )
