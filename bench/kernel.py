"""The kernel's views beside lttng-analyses, and `record --kernel` beside perf."""
import json
import os
import pathlib
import random
import statistics
from collections.abc import Sequence

from ctf_writer import Trace
from measure import ROOT, SONDE, peak_memory_bytes, print_table, run

CORPUS = pathlib.Path(os.environ.get("SONDE_CORPUS", ROOT.parent / "shared/corpus"))
REAL_TRACE = CORPUS / "ctf/16-cores-rt/kernel"
DD_BYTES = 1_500_000
PEER = ["lttng-schedstats", "--no-progress", "--skip-validation", "--no-intersection"]
PEER += ["--total", "--per-tid", "--per-prio"]


def make_trace(folder: pathlib.Path, events: int, cpus: int) -> pathlib.Path:
    """CPUs on which threads wake, run, allocate and sleep."""
    trace = Trace(folder)
    chance = random.Random(1)
    time_ns = 0
    for turn in range(events // 8):
        cpu, tid = turn % cpus, 100 + chance.randrange(50)
        time_ns += 100_000
        trace.wake(time_ns, cpu, tid)
        trace.switch(time_ns + chance.randrange(1000, 30_000), cpu, 0, tid)
        for step in range(5):
            address = chance.randrange(1 << 40)
            trace.add(time_ns + 40_000 + step, cpu, "kmem_kmalloc", ptr=address, bytes_req=64)
        trace.switch(time_ns + 50_000, cpu, tid, 0)
    return trace.close()


def medians(commands: Sequence[Sequence[str]], folder: pathlib.Path, rounds: int) -> list[float]:
    times = [[run(command, folder).wall_s for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times)]


def analyse(folder: pathlib.Path, rounds: int) -> None:
    trace = REAL_TRACE if REAL_TRACE.is_dir() else make_trace(folder / "made", 400_000, 4)
    run([SONDE, "import", str(trace), "-o", "imported.sonde"], folder)
    report = [SONDE, "report", "sched"]
    commands = ([*PEER, str(trace)], [*report, str(trace)], [*report, "imported.sonde"])
    times = medians(commands, folder, rounds)
    names = ("lttng-schedstats", "sonde, from CTF", "sonde, from the imported recording")
    print_table(
        f"Wake-up latency of {trace.parent.name if trace == REAL_TRACE else 'a made trace'} "
        f"(elapsed, medians of {rounds} rounds)",
        ["", "Time", "Times as fast"],
        [[name, f"{1e3 * s:.0f} ms", f"{times[0] / s:.0f}"] for name, s in zip(names, times)],
    )


def dd(count: int) -> list[str]:
    return ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={count}", "status=none"]


def capture(folder: pathlib.Path, rounds: int) -> None:
    # perf needs tracefs, which is mounted for it alone.
    mounted = 'mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; exec "$@"'
    perf = ["unshare", "-m", "sh", "-c", mounted, "sh", "perf", "record", "-e", "raw_syscalls:*"]
    sonde = [SONDE, "record", "--kernel", "-o", "dd.sonde", "--"]
    tools: list[list[str]] = [[], sonde, [*perf, "-o", "dd.data"]]
    added: list[list[float]] = [[], []]
    sizes = [0, 0]
    lost = 0
    for _ in range(rounds):
        plain, *traced = (run([*tool, *dd(DD_BYTES)], folder).cpu_s for tool in tools)
        report = [SONDE, "report", "syscalls", "dd.sonde", "--format", "json"]
        lost += json.loads(run(report, folder, True).output)["quality"]["lost_events"]
        for index, name in enumerate(("dd.sonde", "dd.data")):
            added[index].append(1e9 * (traced[index] - plain) / (2 * DD_BYTES))
            sizes[index] = (folder / name).stat().st_size
            (folder / name).unlink()
    ours, theirs = (statistics.median(column) for column in added)
    print_table(
        f"Tracing {2 * DD_BYTES:,} calls of `dd bs=1`, with each tool's start "
        f"(medians of {rounds} rounds; sonde lost {lost} events)",
        ["For each call", "sonde", "perf", "Ratio"],
        [
            ["CPU added", f"{ours:.0f} ns", f"{theirs:.0f} ns", f"{ours / theirs:.2f}"],
            [
                "Bytes",
                *(f"{size / (2 * DD_BYTES):.1f}" for size in sizes),
                f"{sizes[0] / sizes[1]:.3f}",
            ],
        ],
    )


def memory(folder: pathlib.Path, can_record: bool) -> None:
    peaks: dict[str, list[int]] = {}
    for scale in (1, 5):
        # Long enough to fill the 8 MiB of a stream that libbabeltrace2 maps.
        trace = str(make_trace(folder / f"trace{scale}", 250_000 * scale, 1))
        commands = {"report sched, from CTF (250,000 events)": [SONDE, "report", "sched", trace]}
        if can_record:
            record = [SONDE, "record", "--kernel", "--", *dd(400_000 * scale)]
            commands["record --kernel (800,000 calls)"] = record
            commands["report io of that"] = [SONDE, "report", "io"]
        for name, command in commands.items():
            peaks.setdefault(name, []).append(peak_memory_bytes(command, folder))
    print_table(
        "Peak memory",
        ["", "Once", "Five times as long"],
        [[name, *(f"{peak / 2**20:.0f} MiB" for peak in both)] for name, both in peaks.items()],
    )


def main(folder: pathlib.Path, rounds: int) -> None:
    analyse(folder, rounds)
    can_record = os.geteuid() == 0 and os.path.exists("/sys/kernel/btf/vmlinux")
    if can_record:
        capture(folder, rounds)
    else:
        print("\nRecording is left out: it needs root and BTF.")
    memory(folder, can_record)
