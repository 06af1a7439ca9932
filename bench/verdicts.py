"""False alarms and catches of `sonde compare`, beside a 5% threshold on hyperfine's means.

Each round makes 20 comparisons of a program with itself and 4 with a copy that is 5% slower, half
of them beside a competing load. $VERDICTS_SCALE=0.1 runs a tenth of that."""
import collections
import contextlib
import json
import math
import os
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import measure

TARGET_S = 0.020
# Busy and idle by turns, as a neighbour's build is.
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.01, 0.5)
    while time.monotonic() < until:
        bytes(4 << 20).count(1)
    time.sleep(random.uniform(0, 0.2))
"""


def build(folder: pathlib.Path) -> None:
    """./old and ./same are one program, which takes 20 ms; ./new does 5% more."""
    source = str(measure.ROOT / "tests/programs/planted.c")

    def compile_as(name: str, rounds: int, percent: int) -> None:
        flags = [f"-DROUNDS={rounds}", f"-DPERCENT={percent}"]
        measure.run(["gcc", "-O2", "-g", *flags, source, "-o", name], folder)

    trial = 100_000_000
    compile_as("old", trial, 0)
    took_s = statistics.median(measure.run(["./old"], folder).cpu_s for _ in range(5))
    for name, percent in (("old", 0), ("same", 0), ("new", 5)):
        compile_as(name, round(trial * TARGET_S / took_s), percent)


@contextlib.contextmanager
def neighbours(count: int) -> Iterator[None]:
    started = [subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) for _ in range(count)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def by_sonde(folder: pathlib.Path, other: str, counts: collections.Counter[str]) -> float:
    start = time.monotonic()
    command = [measure.SONDE, "compare", "-q", "--pin", "--format", "json", "./old", other]
    result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if result.returncode not in (0, 1):
        raise RuntimeError(result.stderr.decode())
    tables = json.loads(result.stdout)["tables"]
    counts["failed"] += result.returncode
    counts["faster"] += any(row["verdict"] == "faster" for row in tables["verdicts"])
    counts["wall"] += tables["verdicts"][0]["verdict"] == "slower"
    counts["named"] += [row["function"] for row in tables["suspects"][:1]] == ["checksum"]
    return time.monotonic() - start


def by_hyperfine(folder: pathlib.Path, other: str) -> bool:
    command = ["hyperfine", "-N", "--warmup", "2", "--export-json", "times.json", "./old", other]
    measure.run(command, folder)
    old, new = (each["mean"] for each in json.loads((folder / "times.json").read_text())["results"])
    return bool(abs(new / old - 1) > 0.05 if other == "./same" else new / old > 1.05)


def run_case(folder: pathlib.Path, title: str, other: str, count: int) -> list[str]:
    counts: collections.Counter[str] = collections.Counter()
    times = []
    for done in range(1, count + 1):
        times.append(by_sonde(folder, other, counts))
        counts["hyperfine"] += by_hyperfine(folder, other)
        print(f"{title}: of {done}, {dict(counts)}; {times[-1]:.1f} s", file=sys.stderr, flush=True)
    planted = other == "./new"
    return [
        title,
        str(count),
        str(counts["failed"] + (0 if planted else counts["faster"])),
        str(counts["wall"]) if planted else "",
        str(counts["named"]) if planted else "",
        f"{statistics.median(times):.1f} s, {max(times):.1f} s",
        str(counts["hyperfine"]),
    ]


def main(folder: pathlib.Path, rounds: int) -> None:
    build(folder)
    scale = rounds * float(os.environ.get("VERDICTS_SCALE", 1))
    rows = []
    for name, other, count in (("5% slower", "./new", 2), ("itself", "./same", 10)):
        for load, busy in (("alone", 0), ("with a load", len(os.sched_getaffinity(0)))):
            with neighbours(busy):
                rows.append(run_case(folder, f"{name}, {load}", other, math.ceil(count * scale)))
    heads = ["Case", "Comparisons", "sonde: a change", "in wall time", "first suspect right"]
    measure.print_table(
        "A 20 ms command", [*heads, "time: median, most", "hyperfine: over 5%"], rows
    )
