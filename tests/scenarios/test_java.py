"""Java's frames in profiles, from JVMs that were given no flag for it."""
import json
import pathlib
import re

from harness import (
    AS_ORDINARY,
    Profile,
    Scenario,
    build,
    hold_up,
    line_of,
    needs_perf,
    privileges,
    suspendable,
)
from installed import versions_of
from java import java_command, major_version
from timing import timing

SOURCE = "java/Planted.java"
WORKER = "a worker with a long name λ"


def planted(*methods):
    return tuple(f"planted.Planted.{method}" for method in methods)


def compile_commands(action, *methods):
    commands = [f"-XX:CompileCommand={action},planted.Planted::{method}" for method in methods]
    return ["-XX:CompileCommand=quiet", "-Xbatch", *commands]


def known_through(profile, function):
    """The stacks with that function that are whole, and have no frame that was in doubt."""
    return [stack for stack in profile.through(function) if not {"[cut]", "[jit]"} & set(stack)]


class Java(Scenario):
    def profile(self, java, *arguments, flags=(), options=(), prefix=AS_ORDINARY):
        self.file.unlink(missing_ok=True)
        command = java_command(java, "Planted", *arguments, flags=flags)
        return self.record(*command, flags=options, prefix=prefix)

    def frames_of(self, function):
        query = "SELECT DISTINCT module, file, line FROM sample, frames(stack) WHERE function ="
        return self.rows_of(f"{query} '{function}'")

    def rows_of(self, query):
        result = self.sonde("query", "--format", "json", query, self.file)
        return [tuple(row.values()) for row in json.loads(result.stdout)["tables"]["result"]]

    def assert_path(self, profile, *path):
        with timing():
            self.assertTrue(profile.share_of_path(*path), profile.stacks)

    def assert_line(self, method, marker):
        frames = self.frames_of(*planted(method))
        with timing():
            self.assertIn(("planted.jar", "planted/Planted.java", line_of(SOURCE, marker)), frames)

    def assert_shares(self, profile):
        for stack in known_through(profile, *planted("heavy")):
            start = stack.index(*planted("heavy"))
            self.assertEqual(stack[start - 2 : start], planted("shares", "round"), stack)
        heavy = profile.share_of_path(*planted("shares", "round", "heavy"))
        light = profile.share_of_path(*planted("shares", "round", "light"))
        with timing():
            self.assertGreater(heavy + light, 0.3, profile.stacks)
            self.assertAlmostEqual(heavy / (heavy + light), 0.75, delta=0.1)
            self.assertGreater(profile.quality["whole_stack_ratio"], 0.9, profile.stacks)


@needs_perf
class JavaOfEachVersion(Java):
    def each(self):
        return versions_of("java").items()

    def test_shares_and_lines_in_each_kind_of_code(self):
        only_c2 = ["-XX:-TieredCompilation", "-XX:CompileThreshold=1000", "-XX:+UseG1GC"]
        kinds = {
            "interpreted": (70, ["-Xint"]),
            "C1": (700, ["-XX:TieredStopAtLevel=1"]),
            "inlined by C2": (700, only_c2 + compile_commands("inline", "heavy", "light")),
        }
        for name, java in self.each():
            for kind, (rounds, flags) in kinds.items():
                with self.subTest(name, kind=kind):
                    profile = self.profile(java, "shares", rounds, flags=flags)
                    self.assert_shares(profile)
                    self.assert_line("heavy", "in heavy")
                    self.assert_line("round", "calls heavy")
                    self.assertEqual(profile.function(*planted("heavy"))["language"], "java")
                    with timing():
                        self.assertIn(WORKER, [row["comm"] for row in profile.tables["threads"]])
                        self.assertEqual(
                            profile.function("java.lang.Thread.run")["module"], "java.base"
                        )

    def test_a_thread_has_its_whole_name_from_the_start(self):
        for name, java in self.each():
            with self.subTest(name):
                profile = self.profile(java, "shares", 20)
                names = self.rows_of(
                    """SELECT DISTINCT comm FROM sample, frames(stack)
                    WHERE function IN ('Threads::create_vm', 'planted.Planted.main')"""
                )
                with timing():
                    self.assertEqual(names, [("main",)])
                    commands = [row["comm"] for row in profile.table("commands")]
                    self.assertIn(WORKER, commands)
                    self.assertNotIn(WORKER[:15], commands)

    def test_deoptimised_frames_native_calls_and_collection(self):
        library = build("java_native.c", "-shared", "-fPIC", "-fomit-frame-pointer")
        flags = ["-XX:+UseSerialGC", *compile_commands("dontinline", "paint", "spin")]
        parts = "deoptimised,native,garbage"
        in_c = (*planted("main", "throughC"), "Java_planted_Planted_throughC")
        drawing = (*planted("deoptimised", "redraw", "paint"), "planted.Planted$Shape.draw")
        for name, java in self.each():
            with self.subTest(name):
                profile = self.profile(java, parts, 100, library, flags=flags)
                for stack in known_through(profile, *planted("calledFromC")):
                    self.assertLessEqual(set(in_c), set(stack))
                    self.assertNotIn("[stub]", stack)
                self.assert_path(profile, *in_c, "work_in_c")
                self.assert_path(profile, *planted("calledFromC", "spin(String[], long)", "heavy"))
                self.assert_path(profile, *drawing, *planted("spin(int)"))
                self.assert_line("redraw", "calls paint")
                with timing():
                    self.assertIn("VM Thread", [row["comm"] for row in profile.tables["threads"]])

    def test_no_frame_is_skipped_between_interpreted_and_compiled_code(self):
        flags = compile_commands("dontinline", "hop*")
        flags += compile_commands("exclude", "hop1", "hop3", "hop5")
        for name, java in self.each():
            with self.subTest(name):
                profile = self.profile(java, "hops", 150, flags=flags)
                for stack in known_through(profile, *planted("hops")):
                    hops = "".join(re.findall(r"Planted\.hop(\d)", " ".join(stack)))
                    self.assertIn(hops, ("", "1", "12", "123", "1234", "12345", "12346"), stack)
                self.assert_path(profile, *planted("hop1", "hop2", "hop3", "hop4", "hop5"))
                with timing():
                    self.assertGreater(profile.quality["whole_stack_ratio"], 0.9)

    def test_code_that_takes_the_place_of_other_code_has_its_own_name(self):
        flags = ["-XX:+UseSerialGC", "-Xbatch", "-XX:ReservedCodeCacheSize=4m"]
        for name, java in self.each():
            with self.subTest(name):
                command = java_command(java, "Planted", "replaced", 20, flags=flags)
                recorder = self.start_recording("--", *command, preexec_fn=suspendable)
                hold_up(recorder, after_s=0.3, for_s=0.1)
                hold_up(recorder, after_s=0.1, for_s=0.15)
                self.assertEqual(recorder.wait(), 0)
                profile = Profile(self.file)
                for own, other in (("Even", "Odds"), ("Odds", "Even")):
                    for stack in profile.through(*planted(f"use{own}")):
                        self.assertNotIn(f"planted.{other}.applyAsLong", stack)
                self.assert_path(profile, *planted("useEven", "use"), "planted.Even.applyAsLong")
                self.assert_path(profile, *planted("useOdds", "use"), "planted.Odds.applyAsLong")

    def test_a_virtual_thread_is_shown_on_its_carrier(self):
        flags = compile_commands("dontinline", "resume")
        versions = [(name, java) for name, java in self.each() if major_version(java) >= 21]
        if not versions:
            self.skipTest("needs Java 21")
        for name, java in versions:
            with self.subTest(name):
                profile = self.profile(java, "virtual", 200, flags=flags)
                for method in planted("light", "heavy"):
                    for stack in known_through(profile, method):
                        self.assertIn("java.util.concurrent.ForkJoinWorkerThread.run", stack)
                        if "[frames on the heap]" not in stack:
                            self.assertEqual(stack.count(*planted("resume")), 201, stack)
                self.assert_path(profile, "[frames on the heap]", *planted("resume"))
                with timing():
                    self.assertGreater(profile.quality["whole_stack_ratio"], 0.9)

    def test_the_heap_in_use_with_each_collector(self):
        script = """java=$1; shift
            for kind in G1 Parallel Serial; do "$java" -XX:+Use${kind}GC "$@" & done; wait"""
        for name, java in self.each():
            with self.subTest(name):
                self.file.unlink(missing_ok=True)
                command = java_command(java, "Planted", "kept", 40, flags=["-Xms256m"])
                self.record("sh", "-c", script, "sh", *command, flags=["--heap"], view="heap")
                peaks = self.rows_of("SELECT max(size_bytes) FROM collected_heap GROUP BY pid")
                with timing():
                    self.assertEqual(len(peaks), 3)
                    for (peak,) in peaks:
                        self.assertAlmostEqual(peak / 2**20, 46, delta=6)


class JavaWithEachPrivilege(Java):
    def test_launched(self):
        for name, prefix in privileges().items():
            with self.subTest(name):
                self.assert_shares(self.profile("java", "shares", 1200, prefix=prefix))

    @needs_perf
    def test_attached(self):
        target = self.start(*AS_ORDINARY, *java_command("java", "Planted", "shares", 10**6))
        self.assertEqual(target.stdout.readline(), "ready\n")
        self.sonde("record", "-d", "0.6s", "-p", target.pid, prefix=AS_ORDINARY)
        self.assert_shares(Profile(self.file))

    def test_wall_time_has_the_frames_of_blocked_threads(self):
        for name, prefix in privileges().items():
            with self.subTest(name):
                self.profile("java", "shares", 600, options=["--wall"], prefix=prefix)
                profile = Profile(self.file, view="wall")
                with timing():
                    self.assertTrue(
                        profile.share_of_path(*planted("main"), "java.lang.Thread.join()"),
                        profile.stacks,
                    )


@needs_perf
class UnknownJava(Java):
    def disguised(self, *flags):
        agent = build("java_disguise.c", "-shared", "-fPIC", "-ldl")
        return self.profile("java", "shares", 500, flags=[f"-agentpath:{agent}", *flags])

    def test_it_has_native_frames_and_a_remedy_for_java(self):
        profile = self.disguised()
        self.assertNotIn("java", {row["language"] for row in profile.tables["functions"]})
        self.assertNotRegex(profile.notes, "node|python")
        with timing():
            self.assertIn("sonde reads HotSpot 11, 17, 21 and 25", profile.notes)
            self.assertIn("-XX:+PreserveFramePointer", profile.notes)

    def test_the_remedy_works(self):
        flags = ["PreserveFramePointer", "UnlockDiagnosticVMOptions", "DumpPerfMapAtExit"]
        profile = self.disguised(*(f"-XX:+{flag}" for flag in flags))
        pathlib.Path(f"/tmp/perf-{profile.tables['threads'][0]['pid']}.map").unlink()
        with timing():
            self.assertIn("planted.Planted.", " ".join(map(str, profile.stacks)))
