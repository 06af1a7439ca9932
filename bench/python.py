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

import installed
import python_heap
from alternation import PROGRAM, QUERY, UNREAD, Verdict, judge_rows
from measure import ROOT, SONDE, print_table, run
from probes import AS_USER

RATE_HZ = 999
SECONDS = os.environ.get("SONDE_BENCH_SECONDS", "10")
IDLE_THREADS = 200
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
    round_cpu_s: list[float] = dataclasses.field(default_factory=list)  # with the tool's own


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


def run_once(tool: Tool, program: list[str], folder: pathlib.Path, tally: Tally) -> None:
    (folder / "out/profile").unlink(missing_ok=True)
    command = tool.command(program)
    cost = run(command, folder, keep_output=True)
    output = cost.output.decode()
    (told,) = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    tool.read(folder, output, tally.verdict)
    tally.shares.append(told["shares"])
    tally.round_s.append(told["elapsed_s"] / told["rounds"])
    own_cpu_s = 0 if command == program else cost.own_cpu_s
    tally.round_cpu_s.append((told["cpu_s"] + own_cpu_s) / told["rounds"])


def compare(
    title: str, tools: list[Tool], program: list[str], folder: pathlib.Path, rounds: int
) -> None:
    """The peer is the last of the tools."""
    bare = Tool("alone", lambda program: program, lambda *_: None)
    tallies = {tool.name: Tally() for tool in [bare, *tools]}
    order = random.Random(2)
    for _ in range(rounds):
        for tool in order.sample([bare, *tools], len(tools) + 1):
            run_once(tool, program, folder, tallies[tool.name])
    alone = tallies.pop(bare.name)

    def added(tally: Tally) -> float:
        return statistics.median(tally.round_cpu_s) / statistics.median(alone.round_cpu_s) - 1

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
                f"{added(tally):.1%}",
                f"{added(tally) / added(tallies[tools[-1].name]):.2f}",
            ]
        )
    heads = ["Tool", "Samples", "Impossible", "Rejected", "Worst share, in points"]
    heads += ["Elapsed, of alone", "All CPU added", "of the peer's"]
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
