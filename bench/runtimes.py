"""A real program of each runtime, beside that runtime's own profiler.

Each runtime_NAME.py here has a `cases(folder)` that prepares its programs. With
SONDE_BENCH_RUNTIME=NAME, only that one is run."""
import collections
import dataclasses
import importlib
import json
import os
import pathlib
import re
import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from measure import SONDE, print_table, run

RECORD = [SONDE, "record", "-o", "bench.sonde", "--"]
UNNAMED = re.compile(r"\[jit.*\]|\[unknown\]|.*\+\?")


@dataclasses.dataclass
class Case:
    name: str
    language: str  # as in the column of that name
    command: list[str]
    profiled_command: list[str]  # the same, with the runtime's own profiler on
    # What that profiler wrote in its last run: samples by function, under sonde's names.
    read_profile: Callable[[], Mapping[str, float]]
    # The function that the profiler would charge, given a stack's frames of the language,
    # outermost first. None leaves the sample out.
    charged_function: Callable[[list[str]], str | None] = lambda own: own[-1] if own else None
    # Samples in these native functions are left out too.
    uncharged: frozenset[str] = frozenset()
    samples_native_code: bool = True  # if not, samples that end in it are left out as well


@dataclasses.dataclass
class Tally:
    """The stacks of several recordings."""

    named_frames: float = 0
    unnamed_frames: float = 0
    charged: dict[str, float] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(float)
    )


def read_report(folder: pathlib.Path) -> Any:
    command = [SONDE, "report", "cpu", "bench.sonde", "--format", "json"]
    return json.loads(run(command, folder, keep_output=True).output)


def add_stacks(tally: Tally, case: Case, folder: pathlib.Path) -> None:
    rows = read_report(folder)["tables"]["functions"]
    of_language = {row["function"] for row in rows if row["language"] == case.language}
    folded = run([SONDE, "export", "folded", "bench.sonde"], folder, keep_output=True).output
    for line in folded.decode(errors="replace").splitlines():
        path, weight = line.rsplit(" ", 1)
        frames = path.split(";")[1:]
        own = [frame for frame in frames if frame in of_language]
        tally.named_frames += int(weight) * len(own)
        tally.unnamed_frames += int(weight) * sum(bool(UNNAMED.fullmatch(f)) for f in frames)
        if not case.samples_native_code and frames[-1:] != own[-1:]:
            continue
        if case.uncharged.isdisjoint(frames) and (function := case.charged_function(own)):
            tally.charged[function] += int(weight)


def largest_difference(ours: Mapping[str, float], theirs: Mapping[str, float]) -> str:
    """In self share, among the top ten functions of either."""
    our_total, their_total = sum(ours.values()) or 1, sum(theirs.values()) or 1

    def shares(name: str) -> tuple[float, float]:
        return 100 * ours.get(name, 0) / our_total, 100 * theirs.get(name, 0) / their_total

    top = [name for of in (ours, theirs) for name in sorted(of, key=lambda n: -of[n])[:10]]
    worst = max(top, key=lambda name: abs(shares(name)[0] - shares(name)[1]))
    our_share, their_share = shares(worst)
    return f"{abs(our_share - their_share):.1f} (`{worst}`: {our_share:.1f}, {their_share:.1f})"


def measure_case(case: Case, folder: pathlib.Path, rounds: int) -> list[str]:
    slowdowns, recorder_shares, whole_ratios = [], [], []
    tally = Tally()
    theirs: dict[str, float] = collections.defaultdict(float)
    for _ in range(rounds):
        # Both profilers watch one run. It also warms the caches for the two that are timed.
        run([*RECORD, *case.profiled_command], folder)
        add_stacks(tally, case, folder)
        for function, samples in case.read_profile().items():
            theirs[function] += samples
        alone = run(case.command, folder)
        recorded = run([*RECORD, *case.command], folder)
        slowdowns.append(recorded.children_cpu_s / alone.cpu_s)
        recorder_shares.append(recorded.own_cpu_s / recorded.children_cpu_s)
        whole_ratios.append(read_report(folder)["quality"]["whole_stack_ratio"])
    return [
        case.name,
        f"{min(whole_ratios):.1%}",
        f"{tally.named_frames / (tally.named_frames + tally.unnamed_frames or 1):.1%}",
        largest_difference(tally.charged, theirs),
        f"{statistics.median(slowdowns):.2f} ({min(slowdowns):.2f} to {max(slowdowns):.2f})",
        f"{statistics.median(recorder_shares):.1%}",
    ]


def all_cases(folder: pathlib.Path) -> Iterable[Case]:
    pattern = f"runtime_{os.environ.get('SONDE_BENCH_RUNTIME', '*')}.py"
    for path in sorted(pathlib.Path(__file__).parent.glob(pattern)):
        yield from importlib.import_module(path.stem).cases(folder)


def main(folder: pathlib.Path, rounds: int) -> None:
    print_table(
        f"Runtimes ({rounds} rounds)",
        [
            "Program",
            "Whole stacks (worst round)",
            "Frames named",
            "Largest difference in the top ten, in points (sonde, its own profiler)",
            "Target's CPU under sonde",
            "Recorder's CPU for each busy core",
        ],
        (measure_case(case, folder, rounds) for case in all_cases(folder)),
    )
