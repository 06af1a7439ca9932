"""Go's names, stacks and goroutines, in programs/gopher.go, whose profile and waits are known."""
import functools
import json
import os
import pathlib
import re
import shutil
import tempfile

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    SHARED,
    Profile,
    Scenario,
    line_of,
    needs_perf,
    privileges,
    run,
    wait_until,
)
from installed import versions_of
from timing import timing

STRIPPED = "-ldflags=-s -w"
MAIN = ("runtime.goexit", "runtime.main", "main.main")
HEAVY = ("main.heavy", "main.(*cache).refresh", "main.spin")
LIGHT = ("main.light", "main.lookup[...]", "main.spin")


@functools.cache
def gopher(*flags, go="go", with_c=False, source="gopher.go"):
    path = pathlib.Path(tempfile.mkdtemp(dir=SHARED))
    path.chmod(0o755)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(SHARED),
        "GOCACHE": str(SHARED / "go-cache"),
        "GOPROXY": "off",
        "CGO_ENABLED": "1",
        "CC": "gcc",
    }
    sources = [PROGRAMS / source, *([PROGRAMS / "gopher_cgo.go"] if with_c else [])]
    run(go, "build", *flags, "-o", path / "gopher", *sources, env=environment, cwd=path)
    return path / "gopher"


def whole(profile, function):
    """The stacks through it. Any sample may be cut, and the shares tell if many are."""
    return [stack for stack in profile.through(function) if stack[0] != "[cut]"]


def has_path(stack, *path):
    return any(stack[at : at + len(path)] == path for at in range(len(stack)))


class Gopher(Scenario):
    def query(self, text):
        result = self.sonde("query", "--format", "json", text, self.file)
        return json.loads(result.stdout)["tables"]["result"]

    def start_ready(self, *command):
        target = self.start(*AS_ORDINARY, *command)
        self.assertEqual(target.stdout.readline(), "ready\n")
        return target

    def assert_three_to_one(self, profile, heavy, light, delta):
        for function in (heavy, light):
            self.assertEqual({stack[:3] for stack in whole(profile, function)}, {MAIN})
        both = profile.share(heavy) + profile.share(light)
        with timing():
            self.assertGreater(both, 0.7, profile.stacks)
            self.assertAlmostEqual(profile.share(heavy) / both, 0.75, delta=delta)

    def assert_shares(self, profile, delta=0.1):
        self.assertLessEqual({s[4:7] for s in whole(profile, "main.spin")}, {HEAVY, LIGHT})
        self.assert_three_to_one(profile, "main.heavy", "main.light", delta)
        self.assertEqual(profile.function("main.(*cache).refresh")["language"], "go")
        places = self.query(
            """SELECT DISTINCT function, file, line FROM sample, frames(stack)
            WHERE depth > 0 AND function IN ('main.heavy', 'main.(*cache).refresh')"""
        )
        for function, marker in zip(HEAVY, ("in heavy", "in refresh")):
            line = line_of("gopher.go", marker)
            self.assertIn(
                {"function": function, "file": str(PROGRAMS / "gopher.go"), "line": line}, places
            )

    def hang_of(self, program, way, prefix=AS_ORDINARY):
        target = self.start_ready(program, way, 10000)

        def report():
            self.file.unlink(missing_ok=True)
            options = ["--sample-time", 0, "-o", self.file, "-p", target.pid]
            self.text = self.sonde("snapshot", *options, prefix=prefix).stdout
            return Profile(self.file, view="hang")

        def is_settled():
            self.hang = report()
            self.tasks = self.hang.table("tasks")
            own = [task for task in self.tasks if re.match(r"main\.", task["started_at"] or "")]
            is_idle = all(thread["idle"] for thread in self.hang.table("threads"))
            return is_idle and len(own) == {"deadlock": 10, "idle": 3}[way]

        wait_until(is_settled, "every goroutine and thread to wait")
        return self.text.splitlines()[0]

    def assert_deadlock(self, verdict):
        locking = rf"in main.lockBoth \(gopher.go:{line_of('gopher.go', 'in lockBoth')}\)"
        self.assertRegex(verdict, rf"^Goroutine \d+, {locking}, waits for mutex")
        self.assertEqual(len(set(re.findall(r"waits for mutex (\S+)", verdict))), 2, verdict)
        self.assertRegex(verdict, r"Goroutine 1, in main.deadlock .*waits for a wait group")
        self.assertRegex(verdict, r"in main.send .*a receiver on channel \w+\. So do 4 more")
        self.assertNotRegex(verdict, r"pipe|timer|runtime|none is left")
        start = f"main.deadlock (gopher.go:{line_of('gopher.go', 'starts send')})"
        self.assertEqual([task["started_at"] for task in self.tasks].count(start), 5)
        for task in self.tasks:
            if not re.match(r"main\.|$", task["started_at"] or ""):
                self.assertTrue(task["idle"], task)


class EachVersion(Gopher):
    def each(self, *flags, **options):
        for name, go in versions_of("go").items():
            yield name, gopher(*flags, go=go, **options)

    @needs_perf
    def test_a_stripped_program_has_names_lines_and_inlined_calls(self):
        for name, program in self.each(STRIPPED):
            with self.subTest(name):
                self.assert_shares(self.record(program, "shares", 400, prefix=AS_ORDINARY))

    @needs_perf
    def test_the_clock_is_read_on_another_stack_and_keeps_its_callers(self):
        for name, program in self.each(STRIPPED):
            with self.subTest(name):
                profile = self.record(program, "clock", 400, prefix=AS_ORDINARY)
                self.assert_three_to_one(profile, "main.heavyClock", "main.lightClock", 0.1)

    @needs_perf
    def test_the_allocator_and_the_collector_keep_their_goroutines(self):
        for name, program in self.each(STRIPPED):
            with self.subTest(name):
                profile = self.record(program, "allocate", 400, prefix=AS_ORDINARY)
                for stack in whole(profile, "runtime.gcBgMarkWorker.func2"):
                    self.assertEqual(
                        stack[:3],
                        ("runtime.goexit", "runtime.gcBgMarkWorker", "runtime.systemstack"),
                    )
                with timing():
                    self.assertTrue(
                        any("runtime.systemstack" in s for s in profile.through("main.allocate"))
                    )
                    self.assertGreater(profile.quality["whole_stack_ratio"], 0.95, profile.stacks)

    @needs_perf
    def test_a_fault_is_on_the_line_that_made_it(self):
        for name, program in self.each(STRIPPED):
            with self.subTest(name):
                profile = self.record(program, "fault", 150, prefix=AS_ORDINARY)
                for stack in whole(profile, "main.spin"):
                    self.assertEqual(stack[:5], (*MAIN, "main.fault", "runtime.sigpanic"))
                lines = self.query(
                    """SELECT DISTINCT line FROM sample, frames(stack)
                    WHERE function = 'main.fault' AND stack IN
                    (SELECT stack FROM sample, frames(stack) WHERE function = 'main.spin')"""
                )
                self.assertEqual(lines, [{"line": line_of("gopher.go", "in fault")}])

    @needs_perf
    def test_calls_to_c_and_back(self):
        for name, program in self.each("-ldflags=-w -linkmode=external", with_c=True):
            with self.subTest(name):
                profile = self.record(program, "callback", 100, prefix=AS_ORDINARY)
                for stack in whole(profile, "main.spin"):
                    self.assertEqual(stack[:4], (*MAIN, "main.throughC"))
                    self.assertTrue(has_path(stack, "[C code]", "runtime.cgocallback"), stack)
                self.assertTrue(profile.through("main.spin"))

                profile = self.record(program, "long-c", 100, prefix=AS_ORDINARY)
                self.assertEqual(profile.function("churn")["language"], "native")
                with timing():
                    self.assertGreater(profile.share("main.longInC"), 0.5, profile.stacks)

    def test_a_thread_that_is_blocked_in_c_has_its_goroutine(self):
        for name, program in self.each("-ldflags=-w -linkmode=external", with_c=True):
            with self.subTest(name):
                options = {"flags": ["--wall"], "view": "wall", "prefix": AS_ORDINARY}
                stacks = whole(self.record(program, "nap-c", 0, **options), "usleep")
                self.assertEqual({stack[:4] for stack in stacks}, {(*MAIN, "main.napInC")})

    def test_a_deadlock_leads_the_verdict(self):
        for name, program in self.each(STRIPPED):
            with self.subTest(name):
                self.assert_deadlock(self.hang_of(program, "deadlock"))

    def test_the_verdict_says_who_could_end_a_wait(self):
        others = r"Others could still end the wait\. "
        endings = {
            "nothing": r"Nothing was seen that could end the wait\.",
            "sleeper": r"Nothing waits for input.* Goroutine \d+, in main.doze .* a timer\.",
            "input": others + r"Goroutine \d+, in main.listen .* a socket or pipe\.",
            "signal": others + r"Goroutine \d+, .* one of them for signals\.",
            "deadline": others
            + r"Timer \d+, in context.WithDeadline\S* \S+ waits for its deadline\.",
        }
        for name, program in self.each(STRIPPED):
            for way, ending in endings.items():
                with self.subTest(name, way=way):
                    target = self.start_ready(program, f"await-{way}", 0)
                    verdict = rf"Goroutine 1, .* from channel \w+\. {ending}\n"
                    wait_until(functools.partial(self.has_verdict, target, verdict), verdict)
                    target.kill()

    def has_verdict(self, target, pattern):
        return re.match(
            pattern, self.sonde("snapshot", "--sample-time", 0, "-p", target.pid).stdout
        )

    def test_the_heap_has_the_size_that_the_runtime_gives(self):
        for name, program in self.each(STRIPPED):
            with self.subTest(name):
                words = ["--heap", "--", program, "hoard", 0]
                recorder = self.start_recording(*words, prefix=AS_ORDINARY)
                self.addCleanup(recorder.wait)
                self.addCleanup(recorder.terminate)
                recorder.stdout.readline()
                wait_until(
                    functools.partial(self.has_heap_of, int(recorder.stdout.readline())),
                    "the heap's size",
                )

    def has_heap_of(self, size):
        sizes = self.sonde("query", "SELECT size_bytes FROM collected_heap", self.file, status=None)
        return any(abs(int(n) / size - 1) < 0.01 for n in re.findall(r"\d+", sizes.stdout))


@needs_perf
class Builds(Gopher):
    def test_symbols_change_no_name_and_name_a_mutex(self):
        self.assert_shares(self.record(gopher(), "shares", 400))
        verdict = self.hang_of(gopher(), "deadlock", prefix=())
        self.assert_deadlock(verdict)
        self.assertIn("mutex main.first ", verdict)

    def test_a_position_independent_program_from_the_external_linker(self):
        program = gopher("-buildmode=pie", "-ldflags=-s -w -linkmode=external", with_c=True)
        self.assert_shares(self.record(program, "shares", 400))
        self.assert_deadlock(self.hang_of(program, "deadlock"))

    def test_a_position_independent_program_without_perf_events(self):
        program = gopher("-buildmode=pie", STRIPPED)
        self.assert_shares(
            self.record(program, "shares", 800, prefix=privileges()["seccomp"]), 0.15
        )

    def of_unknown_version(self, *flags):
        program = pathlib.Path(shutil.copy(gopher(*flags), self.folder))
        program.write_bytes(re.sub(rb"go1\.\d\d", b"go1.99", program.read_bytes()))
        return program

    def test_a_variable_keeps_the_part_of_its_name_after_the_package(self):
        target = self.start_ready(self.of_unknown_version(), "own-futex", 0)

        def is_named():
            return (
                "main.word" in self.sonde("snapshot", "--sample-time", 0, "-p", target.pid).stdout
            )

        wait_until(is_named, "the futex's name")

    def test_an_unknown_version_is_native_code_and_says_so(self):
        profile = self.record(self.of_unknown_version(STRIPPED), "shares", 100)
        self.assertNotIn("go", {row["language"] for row in profile.tables["functions"]})
        self.assertRegex(profile.notes, "The Go in gopher is 1.99, newer than .* without -ldflags")


class Ways(Gopher):
    def test_each_privilege(self):
        for name, prefix in privileges().items():
            with self.subTest(name):
                profile = self.record(gopher(STRIPPED), "clock", 800, prefix=prefix)
                self.assert_three_to_one(profile, "main.heavyClock", "main.lightClock", 0.15)
                self.assertEqual(self.recorded.stdout, "ready\n")

    def test_a_script_without_perf_events(self):
        script = f"{gopher(STRIPPED)} shares 1200; true"
        profile = self.record("sh", "-c", script, prefix=privileges()["seccomp"])
        self.assert_shares(profile, 0.15)
        self.assertNotRegex(profile.notes, "static")

    def test_stops_change_no_result(self):
        program = gopher(source="gopher_busy.go")
        bare = run(*AS_ORDINARY, program, status=3)
        self.assertEqual(bare.stdout.count("2097152 <nil> 2097152 <nil> true\n"), 60)
        prefix = privileges()["seccomp"]
        sampled = self.sonde("record", "-o", self.file, "--", program, prefix=prefix, status=3)
        self.assertEqual(sampled.stdout, bare.stdout)
        profile = Profile(self.file)
        self.assertIn("ptrace", profile.notes)
        with timing():
            self.assertTrue(profile.through("main.work"))
            # The kernel's copying is not sampled, and is too much for a mere note.
            self.assertRegex(self.sonde("report", self.file).stdout[:400], "warning: .* no samples")

    def test_timers_follow_frame_pointers_to_the_goroutine(self):
        program = gopher("-ldflags=-w -linkmode=external", with_c=True)
        profile = self.record(program, "clock", 800, prefix=privileges()["seccomp"])
        self.assertIn("Sampling by timers", profile.notes)
        self.assert_three_to_one(profile, "main.heavyClock", "main.lightClock", 0.15)

    @needs_perf
    def test_attached(self):
        target = self.start_ready(gopher(STRIPPED), "shares", 20000)
        self.sonde("record", "-d", "0.7s", "-p", target.pid, prefix=AS_ORDINARY)
        self.assert_shares(Profile(self.file), 0.15)

    @needs_perf
    def test_brief_calls_to_c_are_never_given_to_the_wrong_caller(self):
        program = gopher("-ldflags=-w -linkmode=external", with_c=True)
        profile = self.record(program, "brief-c", 400, prefix=AS_ORDINARY)
        self.assertFalse(set(profile.through("main.heavyInC")) & set(profile.through("stir")))
        self.assertFalse(set(profile.through("main.lightInC")) & set(profile.through("churn")))
        self.assertTrue(profile.through("stir"))

    def test_wall(self):
        for name, prefix in privileges().items():
            with self.subTest(name):
                options = {"flags": ["--wall"], "view": "wall", "prefix": prefix}
                profile = self.record(gopher(STRIPPED), "nap", 15, **options)
                stacks = whole(profile, "syscall.Nanosleep")
                self.assertEqual({stack[:4] for stack in stacks}, {(*MAIN, "main.nap")})

    def test_an_idle_program_has_nothing_stuck(self):
        verdict = self.hang_of(gopher(STRIPPED), "idle", prefix=privileges()["seccomp"])
        self.assertRegex(verdict, r"^Goroutine \d+, in main.listen .* waits for data from")
