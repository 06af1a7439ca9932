"""Python's samples, beside py-spy and CPython 3.15's own sampler, on a program that knows which of
its stacks are possible and what share each path has. SONDE_BENCH_SECONDS sets a run's length."""
import dataclasses
import json
import os
import pathlib
import random
import re
import shlex
import shutil
import statistics
from collections.abc import Callable
from typing import Any

import installed
import python_heap
from alternation import PROGRAM, QUERY, UNREAD, Verdict, judge_rows
from measure import ROOT, SONDE, WORKLOADS, Cost, print_table, run
from probes import AS_USER

RATE_HZ = 999
SECONDS = os.environ.get("SONDE_BENCH_SECONDS", "10")
IDLE_THREADS = 200
PAUSES = WORKLOADS / "pauses.py"
PAUSE_SECONDS = "0.7"
PEER_TRIES = 5
ALONE = "alone"
RECORD = ["bin/sonde", "record", "-o", "out/profile"]


@dataclasses.dataclass
class Tool:
    name: str
    command: Callable[[list[str]], list[str]]  # from the program's
    read: Callable[[pathlib.Path, str, Verdict], None]  # takes the folder and the output


@dataclasses.dataclass
class Tally:
    verdict: Verdict = dataclasses.field(default_factory=Verdict)
    shares: list[dict[str, float]] = dataclasses.field(default_factory=list)
    round_s: list[float] = dataclasses.field(default_factory=list)
    own_cpu_ratios: list[float] = dataclasses.field(default_factory=list)  # the tool's processes'
    paused_ratios: list[float] = dataclasses.field(default_factory=list)


def read_sonde(folder: pathlib.Path, output: str, verdict: Verdict) -> None:
    query = [SONDE, "query", "--format", "json", QUERY, "out/profile"]
    judge_rows(json.loads(run(query, folder, keep_output=True).output)["tables"]["result"], verdict)


def read_folded(folder: pathlib.Path, output: str, verdict: Verdict) -> None:
    """py-spy writes "function (file:line)", and CPython "file:function:line"."""
    for line in (folder / "out/profile").read_text().splitlines():
        path, count = line.rsplit(" ", 1)
        names = re.findall(r"([\w<>]+) \(alternating|alternating\.py:([\w<>]+)", path)
        verdict.add([first or second for first, second in names], int(count))
    if errors := re.search(r"Errors: (\d+)", output):
        verdict.add([UNREAD], int(errors[1]))
    if errors := re.search(r"Error rate: ([\d.]+)", output):
        verdict.add([UNREAD], round(float(errors[1]) / 100 * RATE_HZ * float(SECONDS)))


def attached(program: list[str]) -> list[str]:
    target = f"(sleep 0.6; echo) | {shlex.join(program)} --wait"
    return [*AS_USER, "sh", "-c", f"{target} & sleep 0.3; exec {shlex.join(RECORD)} -p $!"]


def sonde_tools() -> list[Tool]:
    prefixes = {"as a user": AS_USER, "without perf events": [*AS_USER, "./no_perf"]}
    if AS_USER:
        prefixes = {"as root": [], **prefixes}

    def launched(prefix: list[str]) -> Callable[[list[str]], list[str]]:
        return lambda program: [*prefix, *RECORD, "--", *program]

    tools = [
        Tool(f"sonde, {how}", launched(prefix), read_sonde) for how, prefix in prefixes.items()
    ]
    return [*tools, Tool("sonde, as a user, attached", attached, read_sonde)]


def py_spy(program: list[str]) -> list[str]:
    options = f"record --nonblocking --rate {RATE_HZ} --format raw --output out/profile --"
    return [str(installed.folder_of("peers") / "bin/py-spy"), *options.split(), *program]


def own_sampler(program: list[str]) -> list[str]:
    options = (
        f"-m profiling.sampling run --sampling-rate {RATE_HZ} --collapsed --output out/profile"
    )
    return [program[0], *options.split(), *program[1:]]


def run_tool(tool: Tool, program: list[str], folder: pathlib.Path) -> tuple[Cost, Any]:
    """Gives what the program said, too. py-spy at times loses a race with its child's start."""
    for tries_left in reversed(range(PEER_TRIES if tool.command is py_spy else 1)):
        (folder / "out/profile").unlink(missing_ok=True)
        try:
            cost = run(tool.command(program), folder, keep_output=True)
            break
        except RuntimeError:
            if not tries_left:
                raise
    (told,) = [json.loads(line) for line in cost.output.splitlines() if line.startswith(b"{")]
    return cost, told


def run_once(tool: Tool, program: list[str], folder: pathlib.Path, tally: Tally) -> None:
    cost, told = run_tool(tool, program, folder)
    tool.read(folder, cost.output.decode(), tally.verdict)
    tally.shares.append(told["shares"])
    tally.round_s.append(told["elapsed_s"] / told["rounds"])
    tally.own_cpu_ratios.append(0 if tool.name == ALONE else cost.own_cpu_s / told["cpu_s"])
    # A machine's speed varies by more than a tool costs, so that is measured within one run.
    _, told = run_tool(tool, [program[0], PAUSES.name, PAUSE_SECONDS, program[-1]], folder)
    tally.paused_ratios.append(told["paused_ratio"])


def compare(
    title: str, tools: list[Tool], program: list[str], folder: pathlib.Path, rounds: int
) -> None:
    """The peer is the last of the tools."""
    bare = Tool(ALONE, lambda program: program, lambda *_: None)
    tallies = {tool.name: Tally() for tool in [bare, *tools]}
    order = random.Random(2)
    for _ in range(rounds):
        for tool in order.sample([bare, *tools], len(tools) + 1):
            run_once(tool, program, folder, tallies[tool.name])
    alone = tallies.pop(bare.name)

    def paused(tally: Tally) -> float:
        return statistics.median(tally.paused_ratios) - statistics.median(alone.paused_ratios)

    def added(tally: Tally) -> float:
        return paused(tally) + statistics.median(tally.own_cpu_ratios)

    rows = []
    for name, tally in tallies.items():
        verdict, total = tally.verdict, tally.verdict.total or 1
        shares = {path: statistics.mean(s[path] for s in tally.shares) for path in tally.shares[0]}
        rows.append(
            [
                name,
                f"{verdict.total:,}",
                f"{sum(verdict.impossible.values()) / total:.2%}",
                f"{verdict.rejected / total:.2%}",
                f"{100 * verdict.largest_error(shares):.1f}",
                f"{statistics.median(tally.round_s) / statistics.median(alone.round_s):.3f}",
                f"{paused(tally):.1%}",
                f"{added(tally):.1%}",
                f"{added(tally) / added(tallies[tools[-1].name]):.2f}",
            ]
        )
    heads = ["Tool", "Samples", "Impossible", "Rejected", "Worst share, in points"]
    heads += ["Elapsed, of alone", "Paused", "All CPU added", "of the peer's"]
    print_table(f"{title} ({rounds} rounds of {SECONDS} s)", heads, rows)


def prepare(folder: pathlib.Path) -> None:
    """The checkout may be closed to other users, so what they run is copied."""
    folder.chmod(0o755)
    (folder / "out").mkdir()
    (folder / "out").chmod(0o777)
    (folder / "bin").mkdir()
    shutil.copy(SONDE, folder / "bin")
    shutil.copytree(ROOT / "build/lib/sonde", folder / "lib/sonde")
    shutil.copy(PROGRAM, folder)
    shutil.copy(PAUSES, folder)
    run(["cc", "-o", "no_perf", str(ROOT / "tests/programs/no_perf.c")], folder)


def main(folder: pathlib.Path, rounds: int) -> None:
    installed.install("peers")
    installed.install("python-3.15")
    prepare(folder)
    tools = [*sonde_tools(), Tool("py-spy --nonblocking", py_spy, read_folded)]
    program = [installed.SYSTEM["python"], PROGRAM.name, SECONDS]
    compare("Debian's Python", tools, [*program, "0"], folder, rounds)
    compare(
        f"With {IDLE_THREADS} idle threads", tools, [*program, str(IDLE_THREADS)], folder, rounds
    )
    newest = [str(installed.folder_of("python-3.15") / "bin/python"), *program[1:]]
    tools = [tools[0], Tool("profiling.sampling", own_sampler, read_folded)]
    compare("Python 3.15", tools, newest, folder, rounds)
    python_heap.compare(folder, rounds)
