"""Python's frames in perf samples: from BPF at the instant, or read just afterwards."""
import json
import pathlib
import shutil
import unittest

from harness import (
    AS_ORDINARY,
    IS_ROOT,
    PROGRAMS,
    SHARED,
    Scenario,
    line_of,
    needs_user_only_perf,
    privileges,
)
from alternation import QUERY, Verdict, judge_rows
from installed import versions_of
from timing import timing

PYTHON = "/usr/bin/python3"
ALTERNATING, BRIEF, FAMILY = (
    shutil.copy(PROGRAMS / f"{name}.py", SHARED)
    for name in ("alternating", "python_brief", "python_family")
)
WHOLE, LATE = 0, 5  # endings, as in docs/format.md
# The program is the shell's child, so it gets no agent, and is older than the BPF program.
BY_SHELL = ["sh", "-c", '"$@"; true', "sh"]

needs_bpf = unittest.skipUnless(
    IS_ROOT and pathlib.Path("/sys/kernel/btf/vmlinux").exists(),
    "needs root, and a kernel with BTF",
)


class Samples(Scenario):
    def launch(self, *command, prefix=(), flags=()):
        self.file.unlink(missing_ok=True)
        return self.sonde("record", *flags, "-o", self.file, "--", *command, prefix=prefix).stdout

    def query(self, sql):
        return json.loads(self.sonde("query", "--format", "json", sql, self.file).stdout)["tables"][
            "result"
        ]

    def verdict(self, *endings):
        rows = [row for row in self.query(QUERY) if not endings or row["ending"] in endings]
        return judge_rows(rows, Verdict())

    def count(self, function, ending):
        (row,) = self.query(
            f"""SELECT count(*) AS n FROM sample WHERE ending = {ending}
            AND EXISTS (SELECT 1 FROM frames(stack) WHERE function = '{function}')"""
        )
        return row["n"]

    def notes(self, *options):
        return self.sonde("report", "cpu", self.file, *options).stdout

    def assert_fair(self, output, most_rejected):
        verdict = self.verdict()
        self.assertGreater(verdict.total, verdict.rejected)
        with timing():
            self.assertLess(sum(verdict.impossible.values()), 0.005 * verdict.total, verdict)
            self.assertLess(verdict.rejected, most_rejected * verdict.total)
            shares = json.loads(output.splitlines()[-1])["shares"]
            self.assertLess(verdict.largest_error(shares), 0.1, verdict)


@needs_bpf
class InstantEachVersion(Samples):
    def test_alternating_paths_give_only_stacks_that_happened(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                output = self.launch(python, ALTERNATING, 0.6)
                verdict = self.verdict(WHOLE)
                self.assertEqual((verdict.impossible, bool(verdict.paths)), ({}, True))
                self.assert_fair(output, 0.03)

    def test_code_objects_that_have_the_same_address_in_turn(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                self.launch(python, BRIEF, "reuse")
                pairs = self.query(
                    f"""SELECT DISTINCT a.function AS caller, b.file, b.function
                    FROM sample s, frames(s.stack) a, frames(s.stack) b WHERE ending = {WHOLE}
                    AND a.function GLOB 'runs_?' AND b.function GLOB 'made_?'"""
                )
                self.assertEqual(
                    {tuple(row.values()) for row in pairs},
                    {(f"runs_{x}", f"/made/{x}.py", f"made_{x}") for x in "ab"},
                )


@needs_bpf
class Instant(Samples):
    def test_a_thread_that_is_older_than_the_program_is_counted_once(self):
        self.launch(*BY_SHELL, PYTHON, ALTERNATING, 1)
        verdict = self.verdict(WHOLE)
        self.assertEqual((verdict.impossible, bool(verdict.paths)), ({}, True))
        with timing():
            self.assertAlmostEqual(self.verdict().total, 1000, delta=100)
            self.assertGreater(verdict.total, 700)

    def test_threads_forks_subprocesses_freed_code_and_deep_stacks(self):
        self.launch(PYTHON, FAMILY)
        for place in "thread fork spawn shell freed_code deep_stack".split():
            self.assertTrue(self.count(f"in_{place}", WHOLE), place)

    def test_forks_and_native_threads_that_last_a_few_milliseconds(self):
        for part, function in (("forks", "in_brief_fork"), ("native_threads", "in_native_thread")):
            self.launch(PYTHON, BRIEF, part)
            self.assertTrue(self.count(function, WHOLE), part)
            with timing():
                self.assertGreater(self.count(function, WHOLE), 120)

    def test_deep_stacks_are_explained(self):
        self.launch(PYTHON, BRIEF, "deep")
        text = self.notes("--focus", "in_python")
        self.assertIn("more Python frames than sonde reads", text)
        self.assertNotIn("start at [cut]: they reach beyond", text)
        self.assertNotIn("sudo", self.notes())
        focus = ("--focus", "through_c", "--table", "functions")
        self.assertIn("have all their Python frames", self.notes(*focus))
        self.assertNotRegex(self.notes(*focus), r"(?m)%.*  \[cut\]$")
        self.assertRegex(self.notes(*focus, "--all-frames"), r"(?m)%.*  \[cut\]$")

    def test_a_pid_namespace(self):
        enter = ["unshare", "--pid", "--fork", "--kill-child"]
        self.launch(*enter, PYTHON, ALTERNATING, 0.6)
        self.assertTrue(self.verdict(WHOLE).paths)

    def test_brief_waits(self):
        self.launch(PYTHON, BRIEF, "naps", flags=["--wall"])
        rows = self.query(
            f"""SELECT function, sum(span_ns) AS ns FROM wait, frames(stack)
            WHERE ending = {WHOLE} AND function GLOB 'nap_*' GROUP BY 1 ORDER BY 1"""
        )
        self.assertEqual([row["function"] for row in rows], ["nap_left", "nap_right"])
        with timing():
            self.assertAlmostEqual(rows[1]["ns"] / rows[0]["ns"], 2.8, delta=0.8)


@needs_user_only_perf
class LateEachVersion(Samples):
    def test_alternating_paths(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                output = self.launch(*BY_SHELL, python, ALTERNATING, 0.8, prefix=AS_ORDINARY)
                self.assertTrue(self.count("run", LATE))
                self.assertFalse(self.count("run", WHOLE))
                self.assert_fair(output, 0.08)

    def test_the_time_of_code_that_is_soon_freed_is_not_its_callers(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                self.launch(*BY_SHELL, python, BRIEF, "dropped", prefix=AS_ORDINARY)
                rows = self.query(
                    """SELECT a.function || ';' || coalesce((SELECT function FROM frames(s.stack)
                    WHERE function GLOB 'made_?' OR function = 'make'), '') AS path, count(*) AS n
                    FROM sample s, frames(s.stack) a WHERE a.function GLOB 'calls_?' GROUP BY 1"""
                )
                counts = {row["path"]: row["n"] for row in rows}
                with timing():
                    made = counts.get("calls_a;made_a", 0) + counts.get("calls_b;made_b", 0)
                    own = counts.get("calls_a;", 0) + counts.get("calls_b;", 0)
                    self.assertGreater(made, 10 * own, counts)
                    self.assertFalse({"calls_a;made_b", "calls_b;made_a"} & set(counts))

    def test_native_code_is_under_the_line_that_called_it(self):
        lines = {(f, line_of("python_brief.py", f"calls {f}")) for f in ("crc32", "adler32")}
        for name, python in versions_of("python").items():
            with self.subTest(name):
                self.launch(*BY_SHELL, python, BRIEF, "native_lines", prefix=AS_ORDINARY)
                rows = self.query(
                    """SELECT DISTINCT iif(b.function GLOB 'crc32*', 'crc32', 'adler32'), a.line
                    FROM sample s, frames(s.stack) a, frames(s.stack) b
                    WHERE a.function = 'native_lines'
                    AND (b.function GLOB 'crc32*' OR b.function GLOB 'adler32*')"""
                )
                self.assertEqual({tuple(row.values()) for row in rows}, lines)


@needs_user_only_perf
class Remedies(Samples):
    def test_a_script_is_told_to_name_python(self):
        self.launch(*BY_SHELL, PYTHON, BRIEF, "native_lines", prefix=AS_ORDINARY)
        self.assertIn("name Python itself as the command", self.notes())
        self.assertNotIn("launch", self.notes())


class Attached(Samples):
    def attach(self, prefix, *flags):
        target = self.start(*AS_ORDINARY, PYTHON, ALTERNATING, 100, 200)
        target.stdout.readline()
        self.sonde("record", *flags, "-d", "1s", "-o", self.file, "-p", target.pid, prefix=prefix)
        target.kill()

    @needs_user_only_perf
    def test_as_a_user_with_idle_threads(self):
        self.attach(AS_ORDINARY)
        self.assertIn("let sonde launch Python", self.notes())
        self.assertTrue(self.count("run", LATE))

    def test_a_stopped_thread_is_read_while_it_is_stopped(self):
        self.attach(privileges()["seccomp"], "--allow-stops")
        verdict = self.verdict(WHOLE)
        self.assertEqual((verdict.impossible, bool(verdict.paths)), ({}, True))


class EndlessLoop(Samples):
    def assert_names_the_loop(self):
        rows = self.query("SELECT function, line FROM thread_status, frames(stack)")
        line = line_of("python_brief.py", "the endless loop")
        lines = [row["line"] for row in rows if row["function"] == "endless"]
        with timing():
            self.assertIn(lines, ([line], [line - 1]), rows)

    def test_snapshot(self):
        target = self.start(*AS_ORDINARY, PYTHON, BRIEF, "endless")
        target.stdout.readline()
        for level, prefix in privileges().items():
            with self.subTest(level):
                self.file.unlink(missing_ok=True)
                flags = ["--sample-time", 0, "--allow-stops", "-o", self.file]
                self.sonde("snapshot", *flags, "-p", target.pid, prefix=prefix)
                self.assert_names_the_loop()

    @needs_user_only_perf
    def test_timeout(self):
        flags = ["--sample-time", "200ms", "-o", self.file]
        self.sonde(
            "timeout", *flags, "0.5", PYTHON, BRIEF, "endless", prefix=AS_ORDINARY, status=124
        )
        self.assert_names_the_loop()
