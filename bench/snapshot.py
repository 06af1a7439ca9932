"""`sonde snapshot` beside eu-stack, on a process whose threads all wait."""
import pathlib
import statistics
import subprocess
import time

from measure import ROOT, SONDE, print_table, run


def main(folder: pathlib.Path, rounds: int) -> None:
    source = str(ROOT / "tests/programs/hangs.c")
    run(["cc", "-O2", "-g", "-D_GNU_SOURCE", "-pthread", source, "-o", "hangs"], folder)
    rows = []
    for threads in (100, 1000):
        with subprocess.Popen([folder / "hangs", "lost_wake_up", str(threads - 1)]) as target:
            time.sleep(1)
            pid = str(target.pid)
            commands = (
                [SONDE, "snapshot", "--sample-time", "0", "-p", pid],
                ["eu-stack", "-p", pid],
            )
            try:
                times = [
                    [run(command, folder).wall_s for command in commands] for _ in range(rounds)
                ]
            finally:
                target.kill()
        ours, theirs = (statistics.median(column) for column in zip(*times))
        rows.append(
            [str(threads), f"{1e3 * ours:.0f} ms", f"{1e3 * theirs:.0f} ms", f"{ours / theirs:.2f}"]
        )
    print_table(
        f"Elapsed time (medians of {rounds} rounds)",
        ["Threads", "sonde", "eu-stack", "Ratio"],
        rows,
    )
