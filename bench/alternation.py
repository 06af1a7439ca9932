"""Judges a profile of tests/programs/alternating.py by what that program says of itself."""
import collections
import dataclasses
import runpy
from collections.abc import Iterable, Mapping, Sequence

from measure import ROOT

PROGRAM = ROOT / "tests/programs/alternating.py"
FACTS = runpy.run_path(str(PROGRAM))
CALLS: dict[str, set[str]] = FACTS["CALLS"]
FUNCTIONS = set(CALLS).union(*CALLS.values())
# What stands for the frames of zlib, and for a stack whose Python frames could not be read.
ZLIB = "[zlib]"
UNREAD = "[python, not read]"


def is_possible(stack: Sequence[str]) -> bool:
    """`stack` is the program's own functions, outermost first, and then perhaps ZLIB."""
    if stack[-1] == ZLIB:
        return len(stack) > 1 and stack[-2] in FACTS["NATIVE"] and is_possible(stack[:-1])
    pairs = zip(stack, stack[1:])
    return stack[0] == "<module>" and all(b in CALLS.get(a, ()) for a, b in pairs)


@dataclasses.dataclass
class Verdict:
    """In samples. Those of the program's start are left out."""

    total: int = 0
    rejected: int = 0
    impossible: collections.Counter[tuple[str, ...]] = dataclasses.field(
        default_factory=collections.Counter
    )
    paths: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add(self, frames: Sequence[str], count: int = 1) -> None:
        stack = tuple(name for name in frames if name in FUNCTIONS or name in (ZLIB, UNREAD))
        if not set(stack) - {"<module>", "main"} or "_find_and_load" in frames:
            return
        self.total += count
        if UNREAD in stack:
            self.rejected += count
        elif not is_possible(stack):
            self.impossible[stack] += count
        elif len(stack) > 3:
            self.paths[stack[3]] += count

    def largest_error(self, shares: Mapping[str, float]) -> float:
        total = sum(self.paths.values()) or 1
        return max(abs(self.paths[path] / total - share) for path, share in shares.items())


# Gives each stack of a recording, frame by frame, with how many samples have it once the paths run.
QUERY = """SELECT stack, ending, samples, function, module
    FROM (
        SELECT stack, ending, count(*) AS samples FROM sample
        WHERE time_ns >= (SELECT min(time_ns) FROM sample, frames(stack) WHERE function = 'run')
        GROUP BY 1, 2
    ), frames(stack)
    ORDER BY stack, ending, depth DESC"""


def judge_rows(rows: Iterable[Mapping[str, str | int]], verdict: Verdict) -> Verdict:
    """Takes the rows of QUERY."""
    stacks: dict[tuple[object, object, int], list[str]] = collections.defaultdict(list)
    for row in rows:
        frames = stacks[row["stack"], row["ending"], int(row["samples"])]
        name = ZLIB if str(row["module"]).startswith("libz.") else str(row["function"])
        # Namesakes are told apart by a place in brackets.
        if name != ZLIB or ZLIB not in frames:
            frames.append(name.split(" (")[0])
    for (_, _, count), frames in stacks.items():
        verdict.add(frames, count)
    return verdict
