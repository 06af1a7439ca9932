"""Python's frames as the CPU agent reads them from inside a launched program, without root."""
import collections
import json
import runpy
import shutil

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    SHARED,
    SONDE,
    Scenario,
    build,
    needs_user_only_perf,
    paranoia,
    privileges,
    run,
)
from installed import versions_of
from timing import timing

PYTHON = "/usr/bin/python3"
ALTERNATING = shutil.copy(PROGRAMS / "alternating.py", SHARED / "alternating_inside.py")
FAMILY = shutil.copy(PROGRAMS / "python_family.py", SHARED)
CALLS = runpy.run_path(ALTERNATING)["CALLS"]
WHOLE, UNREAD = 0, 6  # endings, as in docs/format.md
SPIN = "import time\ndef spin():\n while time.thread_time() < 0.3: sum(range(5000))\nspin()"


def without_root():
    levels = {"timers": privileges()["seccomp"]}
    return {"clocks": AS_ORDINARY, **levels} if paranoia() == 2 else levels


class Inside(Scenario):
    def launch(self, prefix, *command, flags=()):
        """Gives what it printed, and its samples as (ending, weight, frames from the root)."""
        self.file.unlink(missing_ok=True)
        result = self.sonde("record", *flags, "-o", self.file, "--", *command, prefix=prefix)
        samples = self.query("SELECT stack, ending, weight FROM sample")
        frames = collections.defaultdict(list)
        for row in self.query(
            """SELECT s.stack, function, file, line
            FROM (SELECT DISTINCT stack FROM sample) s, frames(s.stack) ORDER BY 1, depth DESC"""
        ):
            frames[row["stack"]].append(row)
        return result.stdout, [(s["ending"], s["weight"], frames[s["stack"]]) for s in samples]

    def query(self, sql):
        answer = self.sonde("query", "--format", "json", sql, self.file)
        return json.loads(answer.stdout)["tables"]["result"]

    def seconds_in(self, samples, function):
        """Only what was read at the instant."""
        return 1e-9 * sum(
            weight
            for ending, weight, frames in samples
            if ending == WHOLE and any(frame["function"] == function for frame in frames)
        )


class InsideEachVersion(Inside):
    def test_alternating_paths_give_only_stacks_that_happened(self):
        for name, python in versions_of("python").items():
            for mode, prefix in without_root().items():
                with self.subTest(name, mode=mode):
                    self.check(self.launch(prefix, python, ALTERNATING, 0.6)[1])

    def check(self, samples):
        seen = set()
        for ending, _, frames in samples:
            names = [f["function"] for f in frames if f["file"] == str(ALTERNATING)]
            if ending != WHOLE or "run" not in names:
                continue
            self.assertEqual(names[0], "<module>")
            for caller, callee in zip(names, names[1:]):
                self.assertIn(callee, CALLS.get(caller, ()), names)
            if any(frame["function"] == "deflate" for frame in frames):
                self.assertEqual(names[-1], "native_compress")
            seen.update(names)
        self.assertIn("run", seen)
        with timing():
            self.assertLessEqual(CALLS["run"], seen)
            unread = sum(ending == UNREAD for ending, _, _ in samples)
            self.assertLess(unread, 0.05 * len(samples))


class Places(Inside):
    def test_threads_forks_subprocesses_freed_code_and_deep_stacks(self):
        places = "thread fork spawn shell freed_code deep_stack".split()
        for mode, prefix in without_root().items():
            with self.subTest(mode):
                samples = self.launch(prefix, PYTHON, FAMILY)[1]
                seconds = {place: self.seconds_in(samples, f"in_{place}") for place in places}
                stacks = [frames for _, _, frames in samples]
                lines = {f["line"] for s in stacks for f in s if f["file"] == "/made/up/frëed.py"}
                self.assertIn(4, lines)
                depths = {sum(f["function"] == "in_deep_stack" for f in s) for s in stacks}
                self.assertEqual(max(depths), 301)
                # Timers give each place under 40 samples, whose number is much a matter of chance.
                with timing():
                    self.assertTrue(all(seconds.values()), seconds)
                    for place in places if mode == "clocks" else ():
                        self.assertAlmostEqual(seconds[place], 0.14, delta=0.04, msg=place)

    def test_libpython_linked_or_loaded_later(self):
        flags = run("/usr/bin/python3-config", "--embed", "--ldflags").stdout.split()
        library = next(flag[2:] for flag in flags if flag.startswith("-lpython"))
        linked = [build("embedding.c", *flags)]
        loaded = [build("loads_python.c"), f"lib{library}.so.1.0"]
        runs = [(prefix, linked) for prefix in without_root().values()]
        for prefix, command in [*runs, (without_root()["timers"], loaded)]:
            with self.subTest(prefix=prefix, command=command):
                samples = self.launch(prefix, *command, "-c", SPIN)[1]
                self.assertGreater(self.seconds_in(samples, "spin"), 0)


@needs_user_only_perf
class Clocks(Inside):
    def test_each_period_is_counted_once(self):
        for flags in ((), ("--wall",)):
            samples = self.launch(AS_ORDINARY, PYTHON, "-c", SPIN, flags=flags)[1]
            used_ns = self.query("SELECT sum(cpu_ns) AS ns FROM cpu_time")[0]["ns"]
            self.assertGreater(self.seconds_in(samples, "spin"), 0)
            with timing():
                sampled_ns = sum(weight for _, weight, _ in samples)
                self.assertAlmostEqual(sampled_ns / used_ns, 0.95, delta=0.06)

    def test_stacks_that_are_slow_to_read_get_fewer_and_heavier_samples(self):
        chain = "".join(f"def f{number}(): f{number + 1}()\n" for number in range(900))
        program = chain + SPIN.replace("\nspin()", "\nf900 = spin\nf0()")
        samples = self.launch(AS_ORDINARY, PYTHON, "-c", program)[1]
        weights = [weight for _, weight, frames in samples if len(frames) > 900]
        self.assertTrue(weights)
        with timing():
            self.assertGreater(max(weights), 2 * min(weights))
            self.assertAlmostEqual(sum(weights) / 0.3e9, 0.75, delta=0.25)

    def test_only_python_gets_the_agent(self):
        count = ["grep", "-c", "libsonde", "/proc/self/maps"]
        tell = "print('libsonde' in open('/proc/self/maps').read(), flush=True)"
        script = self.folder / "script"
        script.write_text(
            f"#!/usr/bin/env {PYTHON}\nimport subprocess\n{tell}\nsubprocess.run({count})"
        )
        script.chmod(0o755)
        self.assertEqual(self.launch(AS_ORDINARY, script)[0], "True\n0\n")
        self.assertEqual(self.launch(AS_ORDINARY, "nice", script)[0], "False\n0\n")

    def test_the_program_outlives_a_killed_recorder(self):
        program = "print(flush=True)\n" + SPIN + "\nprint('alive')"
        command = [*AS_ORDINARY, SONDE, "record", "-o", self.file, "--", PYTHON, "-c"]
        spin = "import time\nwhile time.thread_time() < 0.05: pass\n"
        recorder = self.start(*command, spin + program)
        recorder.stdout.readline()
        recorder.kill()
        self.assertEqual(recorder.stdout.read(), "alive\n")
