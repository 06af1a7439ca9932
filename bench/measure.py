"""Running a command and finding out exactly what it cost."""
import ctypes
import dataclasses
import itertools
import os
import pathlib
import subprocess
import time
from collections.abc import Iterable, Sequence

ROOT = pathlib.Path(__file__).resolve().parent.parent
SONDE = str(ROOT / "build/bin/sonde")
WORKLOADS = ROOT / "bench/workloads"
LIBC = ctypes.CDLL(None)


@dataclasses.dataclass
class Cost:
    wall_s: float
    own_cpu_s: float  # the process itself, with its threads
    children_cpu_s: float  # the children that it waited for
    output: bytes

    @property
    def cpu_s(self) -> float:
        return self.own_cpu_s + self.children_cpu_s


def run(command: Sequence[str], folder: pathlib.Path, keep_output: bool = False) -> Cost:
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "LC_ALL": "C"}
    output = folder / "stdout"
    with open(output if keep_output else os.devnull, "wb") as out, open(
        folder / "stderr", "wb"
    ) as errors:
        start = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
        )
    # A zombie still has its own CPU clock, which leaves out its children.
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    wall_s = time.monotonic() - start
    clock = ctypes.c_int()
    if LIBC.clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise RuntimeError("cannot read the CPU clock of a process that has exited")
    own_s = time.clock_gettime(clock.value)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{command} failed: {(folder / 'stderr').read_text()[-500:]}")
    return Cost(
        wall_s,
        own_s,
        max(0.0, usage.ru_utime + usage.ru_stime - own_s),
        output.read_bytes() if keep_output else b"",
    )


def peak_memory_bytes(command: Sequence[str], folder: pathlib.Path) -> int:
    """Through GNU time, since a process forked from Python starts with Python's peak."""
    run(["/usr/bin/time", "-f", "%M", "-o", "peak", *command], folder)
    return 1024 * int((folder / "peak").read_text())


def print_table(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for row in itertools.chain([heads, ["---"] * len(heads)], rows):
        print("| " + " | ".join(row) + " |", flush=True)
