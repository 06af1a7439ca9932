"""The harm matrix: awkward programs, under each source, at each privilege, launched and attached.
Each must print, exit and be limited exactly as it is with no sonde. Nothing here judges a time.

A test is a cell, such as Attached.test_heap_as_user. With SONDE_HABITS="daemon urandom", only those
habits run."""
import functools
import os
import shutil
import signal
import subprocess

from harm import EXIT_STATUS, SOURCES, assert_sound, assert_unharmed, build_awkward, count_events
from harness import (
    AS_ORDINARY,
    IS_ROOT,
    ORDINARY_UID,
    PROGRAMS,
    ROOT,
    SHARED,
    SONDE,
    Scenario,
    build,
    paranoia,
    run,
)
from heap_harness import AGENT

LEVELS = ("root", "user", "user_without_perf")
WITH_HEAP_AGENT = [
    "env",
    "AWKWARD_OWN_PRELOAD=1",
    f"LD_PRELOAD={AGENT}",
    "ASAN_OPTIONS=verify_asan_link_order=0",
]
PYTHON = ["/usr/bin/python3", shutil.copy(PROGRAMS / "awkward.py", SHARED)]
OTHER_BUILDS = {
    "static": ("-static", "big_writes urandom brief_waits banned_calls_and_naps"),
    "lsan": ("-fsanitize=leak", "plain leak"),
    "asan": ("-fsanitize=address", "plain leak sanitizer_options"),
}


def prefix_of(level):
    """Root sets the filter, since a user who did would have to give up set-uid programs."""
    return {"root": [], "user": AS_ORDINARY}.get(level, [build("no_perf.c"), *AS_ORDINARY])


@functools.cache
def command(with_probes):
    probes = ROOT / "build/lib/libsonde-probe.a" if with_probes else None
    program = build_awkward(probes=probes)
    if IS_ROOT:
        copy = shutil.copy(program, f"{program}-set-uid")
        os.chown(copy, ORDINARY_UID + 1, ORDINARY_UID + 1)
        os.chmod(copy, 0o4755)
    others = []
    for name, (flag, habits) in OTHER_BUILDS.items():
        other = shutil.copy(build_awkward(flag, probes=probes), program.with_name(name))
        others += [f"{other}:{habit}" for habit in habits.split()]
    if chosen := os.environ.get("SONDE_HABITS"):
        return [program, *(program.with_name(h) if ":" in h else h for h in chosen.split())]
    return [program, "+", *others]


@functools.cache
def bare_output(level):
    return run(*prefix_of(level), *command(False), status=EXIT_STATUS, cwd=SHARED).stdout


@functools.cache
def bare_python_output():
    return run(*AS_ORDINARY, *PYTHON, status=EXIT_STATUS, cwd=SHARED).stdout


class Cell(Scenario):
    def enter(self, level, source):
        """`level` is the target's."""
        if level == "root" and not IS_ROOT:
            self.skipTest("needs root")
        if source == "kernel" and not os.path.exists("/sys/kernel/btf/vmlinux"):
            self.skipTest("needs the kernel's BTF")
        self.prefix, self.bare = prefix_of(level), bare_output(level)
        self.source = source
        self.command = command(source in ("probes", "dormant_probes", "everything"))
        assert_sound(self, self.bare)

    def assert_recorded(self, source):
        self.assertGreater(count_events(self.file, SOURCES[source].evidence), 0)


class Launched(Cell):
    def launch(self, *words):
        result = run(*self.prefix, *words, *self.command, status=None, cwd=self.folder)
        assert_unharmed(self, result.stdout, self.bare, "dormant" in self.source)
        self.assertEqual(result.returncode, EXIT_STATUS, result.stderr)

    def check(self, source, level):
        self.enter(level, source)
        if source == "dormant_probes":
            self.launch()
        elif source == "dormant_heap":
            self.launch(*WITH_HEAP_AGENT)
        elif source == "timeout":
            self.launch(SONDE, "timeout", 600)
        elif source == "everything":
            names = ["cpu", "wall", "heap", "calls", "probes"]
            flags = " ".join(SOURCES[name].flags for name in names)
            # The habits leave 14 MiB of their limits for an agent, and here there are four.
            self.launch("env", "AWKWARD_MORE_ROOM=1", SONDE, "record", *flags.split(), "--")
        else:
            self.launch(SONDE, "record", *SOURCES[source].flags.split(), "--")
            self.assert_recorded(source)


class LaunchedPython(Scenario):
    """Without root, the CPU agent samples Python from inside, also where there are perf events."""

    def check(self, source, level):
        if level == "root" and not IS_ROOT:
            self.skipTest("needs root")
        prefix = prefix_of(level)
        flags = SOURCES[source].flags.split()
        result = run(*prefix, SONDE, "record", *flags, "--", *PYTHON, status=None, cwd=self.folder)
        assert_sound(self, bare_python_output())
        assert_unharmed(self, result.stdout, bare_python_output())
        self.assertEqual(result.returncode, EXIT_STATUS, result.stderr)
        self.assertGreater(count_events(self.file, SOURCES[source].evidence), 0)


class Attached(Cell):
    def read_until(self, start):
        while not (line := self.target.stdout.readline()).startswith(start):
            self.assertTrue(line, f"the target ended after {self.output}")
            self.output += line

    def check(self, source, level):
        """One stint is watched, and one more comes after sonde has left."""
        # Only sonde gets the filter: a dormant agent under one of its own is out of a user's reach.
        self.enter(level.removesuffix("_without_perf"), source)
        prefix = prefix_of(level)
        # Root needs no agent, and uses uprobes.
        wrapper = WITH_HEAP_AGENT if "heap" in source and level != "root" else []
        self.target = self.start(*self.prefix, *wrapper, *self.command, stdin=subprocess.PIPE)
        self.output = ""
        self.read_until("ready")
        pid = ["-p", self.target.pid]
        if source == "snapshot":
            self.sonde("snapshot", "--sample-time", "200ms", *pid, prefix=prefix)
        else:
            flags = SOURCES[source].flags.split()
            recorder = self.start_recording(*flags, *pid, prefix=prefix)
            self.target.stdin.write(".")
            self.target.stdin.flush()
            self.read_until("done")
            recorder.send_signal(signal.SIGINT)
            said = recorder.communicate(timeout=120)[1]
            self.assertEqual(recorder.returncode, 0, said)
        self.target.stdin.close()
        output = self.output + self.target.stdout.read()
        assert_unharmed(self, output, self.bare, bool(wrapper) or source == "probes")
        self.assertEqual(self.target.wait(), EXIT_STATUS)
        # Without perf events, no running thread's stack can be had from outside.
        has_perf = level == "root" or level == "user" and paranoia() in (-1, 0, 1, 2)
        if source != "snapshot" and (source != "cpu" or has_perf):
            self.assert_recorded(source)


def add_cells(family, sources, needing_root):
    """The other scenarios check that a user is refused those that need root."""
    for source in sources:
        for level in ("root",) if source in needing_root else LEVELS:
            name = f"test_{source}_as_{level}"
            setattr(family, name, lambda self, cell=(source, level): self.check(*cell))


add_cells(
    Launched, [*SOURCES, "everything", "timeout", "dormant_probes", "dormant_heap"], {"kernel"}
)
add_cells(LaunchedPython, ["cpu"], set())
add_cells(LaunchedPython, ["heap"], {"heap"})
add_cells(Attached, [*SOURCES, "snapshot"], {"kernel", "calls"})
