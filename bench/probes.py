"""Probes beside a bare read of the cycle counter and LTTng-UST; then a flood, and its report."""
import contextlib
import json
import os
import pathlib
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence

from measure import ROOT, SONDE, WORKLOADS, peak_memory_bytes, print_table, run

RATE = 10_000_000
SECONDS = 10
TRANSACTIONS = 10_000_000
RECORD = [SONDE, "record", "--probes"]
# Under root, LTTng would use the machine's own session daemon rather than one in the folder.
AS_USER = (
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
)


def build(folder: pathlib.Path, name: str, *flags: str) -> str:
    source = str(WORKLOADS / "probe_cost.c")
    paths = [f"-I{ROOT / 'include'}", f"-I{WORKLOADS}"]
    run(["cc", "-O2", "-g", *paths, source, "-o", name, *flags], folder)
    return str(folder / name)


def costs(command: Sequence[str], folder: pathlib.Path, rounds: int) -> dict[str, float]:
    """Nanoseconds for each loop, and the median of each round's ratio of probe to counter."""
    runs = []
    for _ in range(rounds):
        lines = run(command, folder, keep_output=True).output.decode().splitlines()
        times = {name: float(value) for name, value in map(str.split, lines)}
        runs.append(times | {f"{name} ratio": times[name] / times["counter"] for name in times})
    return {name: statistics.median(each[name] for each in runs) for name in runs[0]}


@contextlib.contextmanager
def lttng_session(folder: pathlib.Path) -> Iterator[None]:
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
    daemon = [*AS_USER, "lttng-sessiond", "--no-kernel", "--quiet"]
    with subprocess.Popen(daemon, env=environment) as process:
        try:
            time.sleep(1)
            for words in (
                ["create", "bench", f"--output={folder / 'trace'}"],
                ["enable-channel", "--userspace", "--subbuf-size=1M", "--num-subbuf=4", "all"],
                ["enable-event", "--userspace", "--channel=all", "bench:*"],
                ["start"],
            ):
                run([*AS_USER, "lttng", "--no-sessiond", *words], folder)
            yield
            run([*AS_USER, "lttng", "--no-sessiond", "destroy"], folder)
        finally:
            process.terminate()


def compare_costs(folder: pathlib.Path, rounds: int, static: str) -> None:
    library = ROOT / "build/lib"
    shared = build(folder, "shared", f"-L{library}", f"-Wl,-rpath,{library}", "-lsonde-probe")
    branch = build(folder, "branch", "-DSONDE_BRANCH", str(library / "libsonde-probe.a"))
    lttng = build(folder, "lttng", "-DWITH_LTTNG", "-DSONDE_DISABLE", "-llttng-ust", "-ldl")
    on, off = costs([*RECORD, static], folder, rounds), costs([static], folder, rounds)
    armed = costs(["env", "SONDE_PROBE_FORM=branch", static], folder, rounds)
    with lttng_session(folder):
        lttng_on = costs([*AS_USER, lttng], folder, rounds)
    rows = [
        ("the cycle counter alone", on, "counter"),
        ("nothing, in the same run", on, "empty"),
        ("a probe, on", on, "probe"),
        ("the same, from the shared library", costs([*RECORD, shared], folder, rounds), "probe"),
        ("a probe with data, on", on, "data"),
        ("a scope (two hits), on", on, "scope"),
        ("an LTTng-UST tracepoint, on", lttng_on, "lttng"),
        ("nothing", off, "empty"),
        ("a probe, off", off, "probe"),
        ("a scope, off", off, "scope"),
        ("a probe, off, built with SONDE_BRANCH", costs([branch], folder, rounds), "probe"),
        ("a probe, off, with SONDE_PROBE_FORM=branch", armed, "probe"),
        ("an LTTng-UST tracepoint, off", costs([*AS_USER, lttng], folder, rounds), "lttng"),
    ]
    print_table(
        f"One pass of a loop (medians of {rounds} rounds)",
        ["The loop holds", "Time", "Ratio to the counter in that run"],
        [[what, f"{run[key]:.2f} ns", f"{run[key + ' ratio']:.2f}"] for what, run, key in rows],
    )


def flood(folder: pathlib.Path, program: str) -> None:
    hits = RATE * SECONDS
    cost = run([*RECORD, program, "steady", str(RATE), str(hits)], folder, keep_output=True)
    size = (folder / "recording.sonde").stat().st_size
    report = [SONDE, "report", "txn", "--format", "json"]
    totals = json.loads(run(report, folder, keep_output=True).output)["tables"]["totals"][0]
    rows = [
        ["hits made", f"{hits:,} in {float(cost.output):.2f} s"],
        ["hits recorded; lost", f"{totals['hits']:,}; {totals['lost_hits']:,}"],
        ["bytes a hit", f"{size / totals['hits']:.2f}"],
        ["the recorder's CPU time a hit", f"{1e9 * cost.own_cpu_s / hits:.0f} ns"],
    ]
    run([*RECORD, program, "steady", str(RATE), str(4 * TRANSACTIONS)], folder)
    cost = run(report, folder, keep_output=True)
    count = json.loads(cost.output)["tables"]["totals"][0]["finished"]
    memory = peak_memory_bytes(report, folder)
    rows.append(
        [f"a report of {count:,} transactions", f"{cost.wall_s:.1f} s, {memory / 1e6:.0f} MB"]
    )
    print_table("A flood of hits", ["What", "Result"], rows)


def main(folder: pathlib.Path, rounds: int) -> None:
    folder.chmod(0o777)
    program = build(folder, "static", str(ROOT / "build/lib/libsonde-probe.a"))
    compare_costs(folder, rounds, program)
    flood(folder, program)
