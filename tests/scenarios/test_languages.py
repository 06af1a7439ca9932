"""What is built on stacks, for frames of Python, Java, Go and JavaScript."""
import json
import os
import shutil
import unittest
import xml.etree.ElementTree as ElementTree

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    SHARED,
    Profile,
    Scenario,
    line_of,
    needs_perf,
    run,
)
from installed import versions_of
from timing import timing

PYTHON = "/usr/bin/python3"
HOT_LINE = line_of("packing.py", "the hot line")
SLOWED = """import zlib
def save(): zlib.compress(bytes(range(256)) * 2000)
def main():
    for _ in range(%d): save()
main()
"""


class Languages(Scenario):
    def checkout(self, name, blank_lines=0):
        """A copy of programs/packing.py that any user can read."""
        (self.folder / name).mkdir()
        script = self.folder / name / "packing.py"
        script.write_text("\n" * blank_lines + (PROGRAMS / "packing.py").read_text())
        return script

    def imported(self, text):
        (self.folder / "stacks.txt").write_text(text)
        return Profile(self.folder / "stacks.txt")

    def json_of(self, *arguments, **options):
        return json.loads(self.sonde(*arguments, **options).stdout)

    def query(self, sql, *options):
        result = self.json_of("query", sql, "--format", "json", *options)
        return [tuple(row.values()) for row in result["tables"]["result"]]


class OtherTools(Languages):
    def test_a_files_name_tells_the_language_and_a_bare_name_does_not(self):
        profile = self.imported(
            "a (a.py:1);b (b.js:2);c (C.java:3);d (d.go:4);e (e.c:5);libf.so`f;g;h_[k] 1\n"
        )
        self.assertEqual(
            {row["function"]: row["language"] for row in profile.tables["functions"]},
            dict(
                a="python",
                b="javascript",
                c="java",
                d="go",
                e="native",
                f="native",
                g=None,
                h="kernel",
            ),
        )

    def test_a_profile_of_v8_is_of_javascript_whatever_its_scripts_are_called(self):
        def node(number, name, url, children=()):
            frame = {"functionName": name, "url": url, "lineNumber": 4}
            return {"id": number, "callFrame": frame, "children": children}

        nodes = [
            node(1, "(root)", "", [2]),
            node(2, "draw", "https://example.invalid/app", [3]),
            node(3, "$blend", "wasm://wasm/1f"),
        ]
        times = {"startTime": 0, "endTime": 2000, "timeDeltas": [0, 1000]}
        profile = self.imported(json.dumps({"nodes": nodes, "samples": [3, 3], **times}))
        self.assertEqual(profile.function("draw")["language"], "javascript")
        self.assertIsNone(profile.function("$blend")["language"])
        self.assertIn(("draw", 5), [(r["function"], r["line"]) for r in profile.tables["lines"]])

    def test_javas_source_is_found_by_its_package(self):
        profile = self.imported("com.example.Cache.refresh (com/example/Cache.java:2) 1\n")

        def source(*options):
            return self.json_of(
                "report", "cpu", profile.path, "--table=source", "--format=json", *options
            )

        self.assertIn("--source-map =FOLDER", " ".join(source()["quality"]["notes"]))
        for folder, options in ("elsewhere", ["--source-map", "=elsewhere"]), ("src/main/java", []):
            (self.folder / folder / "com/example").mkdir(parents=True)
            (self.folder / folder / "com/example/Cache.java").write_text(f"first\n{folder}\n")
            rows = source(*options)["tables"]["source"]
            self.assertEqual([row["text"] for row in rows], ["first", folder])

    def test_code_that_has_no_file_is_not_said_to_have_moved(self):
        profile = self.imported("load (<frozen importlib._bootstrap>:7) 1\n")
        notes = " ".join(profile.report("--table", "source")["quality"]["notes"])
        self.assertIn("<frozen importlib._bootstrap> is no file", notes)
        self.assertNotIn("--source-map", notes)


class Python(Languages):
    def setUp(self):
        super().setUp()
        self.script = self.checkout("a b;c")
        self.profile = self.record(PYTHON, self.script, 200, 0, prefix=AS_ORDINARY)

    def test_the_summary_leads_to_the_line_that_called_native_code(self):
        pointers = self.json_of("report", "--format", "json")["tables"]["pointers"]
        with timing():
            self.assertEqual(len(pointers), 1)
            self.assertIn(f"packing.py:{HOT_LINE}, in pack, or in the", pointers[0]["finding"])
        source = self.json_of(*pointers[0]["command"].split()[1:], "--format", "json")
        hottest = max(source["tables"]["source"], key=lambda row: row["total_ratio"])
        self.assertTrue(hottest["text"].endswith("# the hot line"))
        self.assertEqual(source["tables"]["source"], self.profile.table("source"))
        line = self.profile.tables["lines"][0]
        self.assertEqual(
            (line["file"], line["line"], line["language"], line["with_libraries_samples"]),
            (str(self.script), HOT_LINE, "python", hottest["total_samples"]),
        )
        self.assertNotRegex(self.profile.notes, "frame-pointer| -g|perf map|python3")

        self.assertNotIn("newer than the recording", " ".join(source["quality"]["notes"]))
        self.script.write_text("\n" + self.script.read_text())
        changed = self.sonde("report", "cpu", "--table", "source").stdout
        self.assertIn("newer than the recording", changed)
        refusal = self.sonde("report", "cpu", "--table=disassembly", "--function=pack", status=2)
        self.assertIn("pack is Python, of which sonde has no machine code", refusal.stderr)

    def test_every_reader_has_the_frames_and_can_show_the_interpreters(self):
        own = "SELECT DISTINCT function, file, language FROM sample, frames(stack) WHERE line = %d"
        self.assertIn(("pack", str(self.script), "python"), self.query(own % HOT_LINE))
        in_pack = self.profile.function("pack")["total_samples"]
        for option in ("--focus=pack (packing)", "--focus=pack (packing.py)"):
            self.assertEqual(Profile(self.file, option).quality["samples"], in_pack)
        self.assertFalse(Profile(self.file, "--exclude-source=packing.py").through("pack"))

        sql = "SELECT stack_text(stack) FROM sample"
        readers = [
            ["export", name] for name in ("folded", "svg", "speedscope", "firefox", "chrome")
        ]
        readers += [
            ["query", sql, "--format=csv"],
            ["report", "cpu", "--format=json"],
            ["diff", self.file, self.file, "--format=json"],
        ]
        for reader in readers:
            with self.subTest(reader[:2]):
                hidden = self.sonde(*reader, "--focus=pack").stdout
                shown = self.sonde(*reader, "--focus=pack", "--all-frames").stdout
                self.assertIn("Reader.run", hidden)
                self.assertNotIn("_PyEval_EvalFrameDefault", hidden)
                self.assertIn("_PyEval_EvalFrameDefault", shown)

        picture = ElementTree.fromstring(self.sonde("export", "svg").stdout)
        titles = [title.text for title in picture.iterfind(".//{*}title")]
        self.assertTrue(any(title.startswith("<module> (packing) (") for title in titles))
        for name in ("pprof", "firefox"):
            with self.subTest(name):
                self.sonde("export", name, "-o", name)
                line = Profile(self.folder / name).tables["lines"][0]
                self.assertEqual(
                    (line["file"], line["line"], line["function"], line["language"]),
                    (str(self.script), HOT_LINE, "pack", "python"),
                )


class Waiting(Languages):
    def setUp(self):
        super().setUp()
        command = [PYTHON, self.checkout("app"), 100, 0]
        self.profile = self.record(*command, flags=["--wall"], view="wall", prefix=AS_ORDINARY)

    def test_a_wait_goes_to_its_line(self):
        line = max(self.profile.tables["lines"], key=lambda row: row["blocked_ns"])
        with timing():
            self.assertEqual(
                (line["function"], line["line"], line["is_own"]),
                ("Reader.run", line_of("packing.py", "the reader's wait"), True),
            )
            self.assertAlmostEqual(line["blocked_ns"], 100e6, delta=20e6)

    @needs_perf
    def test_explain_names_the_programs_function_and_not_a_librarys(self):
        options = ["--tid", self.profile.tables["threads"][0]["tid"], "--begin", "1ms"]
        causes = Profile(self.file, *options, view="explain").tables["causes"]
        with timing():
            self.assertLessEqual(
                {("running", "pack", "python"), ("blocked", "Reader.run", "python")},
                {(row["kind"], row["function"], row["language"]) for row in causes},
            )


class Suspects(Languages):
    def test_time_in_a_library_is_put_down_to_the_function_that_called_it(self):
        old, new = self.checkout("old"), self.checkout("new")
        for script, count in (old, 2), (new, 20):
            script.write_text(SLOWED % count)
        commands = [f"{PYTHON} -S {script}" for script in (old, new)]
        result = self.measure("compare", "--format=json", "--threshold=50", *commands, status=1)
        with timing():
            suspect = json.loads(result.stdout)["tables"]["suspects"][0]
            self.assertEqual(
                (suspect["function"], suspect["caller"], suspect["language"]),
                ("save", "main", "python"),
            )


class PythonEachVersion(Languages):
    def test_a_diff_matches_namesakes_of_two_checkouts(self):
        old, new = self.checkout("old"), self.checkout("new", blank_lines=3)
        for name, python in versions_of("python").items():
            if not name.endswith(("python", "3.9", "3.10", "3.14")):
                continue
            with self.subTest(name):
                for script, arguments in (old, (40, 40)), (new, (40, 120)):
                    options = ["--wall", "-o", f"{script.parent}.sonde", "--", python, script]
                    self.sonde("record", *options, *arguments, prefix=AS_ORDINARY)
                diff = self.json_of("diff", "old.sonde", "new.sonde", "--format", "json")
                rows = [
                    row
                    for row in diff["tables"]["functions"]
                    if row["function"].startswith(("Reader.run", "Writer.run", "run (packing"))
                ]
                self.assertEqual([row["language"] for row in rows], ["python"] * 2, rows)
                self.assertTrue(all(row["old_ns"] and row["new_ns"] for row in rows), rows)


class CollectedHeap(Languages):
    @unittest.skipUnless(shutil.which("go"), "needs go")
    def test_a_static_go_program_has_its_heaps_size_first(self):
        program = self.folder / "holding"
        environment = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(SHARED / "go-cache")}
        run("go", "build", "-o", program, PROGRAMS / "holding.go", env=environment)
        for command in [program], ["sh", "-c", f"{program}; {program}"]:
            profile = self.record(*command, flags=["--heap"], view="heap", prefix=AS_ORDINARY)
            peak = profile.tables["totals"][0]["collected_peak_bytes"] or 0
            self.assertLess(peak, 72 << 20)
            with timing():
                self.assertGreaterEqual(peak, 64 << 20)
                self.assertRegex(
                    self.sonde("report").stdout.splitlines()[2],
                    r"^warning: The collected heap of Go had up to .* does not see the objects",
                )

    def test_other_programs_have_none(self):
        profile = self.record(PYTHON, "-c", "pass", flags=["--heap"], view="heap")
        self.assertIsNone(profile.tables["totals"][0]["collected_peak_bytes"])
        self.assertNotIn("collected", profile.notes)
