"""The commands that read a recording, and the manual."""
import csv
import io
import json
import os
import pty
import random
import re
import shutil
import subprocess
import xml.etree.ElementTree

from harness import PROGRAMS, ROOT, SONDE, Profile, Scenario, build, line_of, needs_perf, run
from timing import alone, timing

FIXTURES = ROOT / "tests/fixtures"


class Fixture(Scenario):
    """On a stored recording, so these run anywhere."""

    def setUp(self):
        super().setUp()
        shutil.copy(FIXTURES / "version-1.sonde", self.file)

    def test_the_events_of_every_source_still_read(self):
        """It is of `pipeline --requests 20`, which starts four threads and sums one in four."""

        def rows(view, table):
            profile = Profile(FIXTURES / "sources-1.sonde", view=view)
            self.assertFalse(profile.quality["cut_short"])
            return profile.tables[table]

        replies = [
            row["count"] for row in rows("txn", "routes") if row["route"].endswith("replied")
        ]
        self.assertEqual(sum(replies), 20)
        self.assertEqual([row["count"] for row in rows("calls", "functions")], [5, 5])
        self.assertEqual(len(rows("wall", "threads")), 5)
        self.assertEqual(
            sum(row["count"] for row in rows("syscalls", "calls") if "clone" in row["syscall"]), 4
        )
        self.assertEqual(
            rows("heap", "totals")[0]["allocations"],
            sum(row["allocations"] for row in rows("heap", "sites")),
        )
        self.assertGreater(rows("heap", "totals")[0]["allocations"], 4)

    def test_repeated_events_still_read(self):
        """It is of `heap known`, whose churn() takes 48 bytes 5,000 times."""
        sites = Profile(FIXTURES / "repeats-1.sonde", view="heap").tables["sites"]
        (churn,) = (row for row in sites if row["function"] == "churn")
        self.assertEqual(
            [churn[name] for name in ("allocations", "allocated_bytes", "temporary_allocations")],
            [5000, 240000, 5000],
        )

    def test_every_released_version_opens_whole(self):
        recordings = sorted(FIXTURES.glob("version-*.sonde"))
        self.assertTrue(recordings)
        for recording in recordings:
            profile = Profile(recording)
            self.assert_shape(profile, whole=0.95)
            self.assertFalse(profile.quality["cut_short"])
            self.assertEqual(
                sorted(run(SONDE, "export", "folded", recording).stdout.splitlines()),
                recording.with_suffix(".folded").read_text().splitlines(),
            )

    def test_a_stored_diagnosis(self):
        hang = Profile(FIXTURES / "hang-1.sonde", view="hang")
        finding = hang.tables["findings"][0]
        self.assertEqual((finding["kind"], len(finding["tids"])), ("deadlock", 2))
        self.assertEqual(
            set(hang.tables["threads"][0]),
            {"pid", "tid", "comm", "state", "waits_on", "stack", "idle"},
        )
        self.assertEqual(hang.tables["threads"][0]["stack"][-1], "_start")
        self.assertIn("Deadlock.", run(SONDE, "report", FIXTURES / "hang-1.sonde").stdout)

    def test_the_names_that_scripts_rely_on(self):
        report = Profile(self.file).report()
        self.assertEqual(report["view"], "cpu")
        self.assertLessEqual(
            {
                "samples",
                "whole_stack_ratio",
                "named_frame_ratio",
                "notes",
                "joined_stack_ratio",
                "late_stack_ratio",
                "unread_stack_ratio",
                "cpu_coverage_ratio",
                "lost_events",
                "cut_short",
            },
            set(report["quality"]),
        )
        samples = report["quality"]["samples"]
        for table, columns, count in (
            ("functions", "function module total_samples self_ns total_ns", "self_samples"),
            ("modules", "module", "samples"),
            ("commands", "comm", "samples"),
            ("threads", "pid tid comm", "samples"),
            ("events", "event", "samples"),
        ):
            self.assertLessEqual(set(columns.split()), set(report["tables"][table][0]))
            self.assertEqual(sum(row[count] for row in report["tables"][table]), samples)
        self.assertLessEqual({"file", "line", "samples"}, set(report["tables"]["lines"][0]))
        self.assertEqual(sum(Profile(self.file).stacks.values()), samples)

    def test_csv_and_json_agree(self):
        rows = list(
            csv.DictReader(
                io.StringIO(self.sonde("report", "cpu", "--format=csv", "--limit", "3").stdout)
            )
        )
        self.assertEqual(
            [(row["function"], int(row["self_ns"])) for row in rows],
            [
                (row["function"], row["self_ns"])
                for row in Profile(self.file).table("functions", "--limit", "3")
            ],
        )
        self.assertEqual(len(rows), 3)

    def test_the_summary_fits_a_screen(self):
        text = self.sonde("report").stdout
        self.assertLessEqual(len(text.splitlines()), 32)
        self.assertRegex(text, r"samples, [\d.]+% whole stacks")
        self.assertEqual(
            json.loads(self.sonde("report", "--format", "json").stdout)["view"], "summary"
        )

    def test_colour_only_on_a_terminal_that_wants_it(self):
        def on_terminal(**variables):
            ours, theirs = pty.openpty()
            subprocess.run(
                [SONDE, "report", self.file, "--limit=1"],
                stdout=theirs,
                check=True,
                env={"TERM": "xterm", **variables},
            )
            text = os.read(ours, 65536)
            os.close(ours), os.close(theirs)
            return text

        self.assertIn(b"\033[", on_terminal())
        self.assertNotIn(b"\033[", on_terminal(NO_COLOR="1"))
        self.assertNotIn("\033[", self.sonde("report").stdout)

    def test_the_flame_graph_has_true_widths(self):
        self.sonde("export", "svg", "-o", "flame.svg")
        boxes = {
            group[0].text.split(" (")[0]: float(group[1].get("width"))
            for group in xml.etree.ElementTree.parse(self.folder / "flame.svg").iter(
                "{http://www.w3.org/2000/svg}g"
            )
        }
        self.assertAlmostEqual(boxes["heavy"] / boxes["all"], Profile(self.file).share("heavy"), 3)

    def test_mistakes_get_one_line(self):
        (self.folder / "empty").touch()
        for arguments, cause in (
            ("report absent.sonde", "No such file"),
            ("report empty", "empty"),
            ("report .", "folder"),
            ("report /dev/zero", "not a sonde recording"),
            ("report cpo", "did you mean 'cpu'"),
            ("report --formt x", "'--format'"),
            ("report --format xml", "unknown format"),
            ("report cpu --table x", "functions"),
            ("report --begin 2x", "not a duration"),
            ("report --limit", "needs a value"),
            ("report --begin 2s --end 1s", "after"),
            ("report --function x", "no sampled"),
            ("export", "format"),
            ("export svg -o recording.sonde", "recording itself"),
            ("export svg -o /dev/full", "No space"),
            ("reprot", "'report'"),
        ):
            with self.subTest(arguments):
                result = self.sonde(*arguments.split(), status=2)
                self.assertRegex(result.stderr, rf"\Asonde: .*{cause}.*\n\Z")
                self.assertEqual(result.stdout, "")

    def test_cut_and_damaged_files(self):
        whole = self.file.read_bytes()
        samples = Profile(self.file).quality["samples"]
        chance = random.Random(1)
        for _ in range(40):
            at = chance.randrange(16, len(whole))
            self.file.write_bytes(whole[:at])
            self.assertTrue(Profile(self.file).quality["cut_short"])
            self.file.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
            profile = Profile(self.file)
            self.assertTrue(profile.quality["samples"] == samples or "damaged" in profile.notes)


@needs_perf
class Listings(Scenario):
    def test_source_lines_with_a_source_map(self):
        self.record(build("inlined.c", f"-ffile-prefix-map={PROGRAMS}=/elsewhere"))
        self.assertIn("--source-map", self.sonde("report", "cpu", "--table", "source").stdout)
        profile = Profile(self.file, "--source-map", f"/elsewhere={PROGRAMS}")
        hottest = max(profile.table("source"), key=lambda row: row["self_samples"])
        self.assertIn("the hot line", hottest["text"])
        with timing():
            self.assertGreater(hottest["self_ratio"], 0.85)
        calling = max(
            profile.table("source", "--function", "holder"), key=lambda row: row["total_samples"]
        )
        self.assertEqual(
            (calling["line"], calling["self_samples"]),
            (line_of("inlined.c", "the calling line"), 0),
        )
        self.assertEqual(profile.tables["lines"][0]["file"], str(PROGRAMS / "inlined.c"))
        self.assertFalse(Profile(self.file, "--exclude-source", "/elsewhere").through("main"))

    def test_disassembly(self):
        profile = self.record(build("shape.c"))
        rows = profile.table("disassembly", "--function", "heavy")
        self.assertEqual(
            sum(row["self_samples"] for row in rows), profile.function("heavy")["self_samples"]
        )
        start = re.search(r"(\w+) T heavy", run("nm", build("shape.c")).stdout)[1]
        self.assertEqual(int(rows[0]["address"], 16), int(start, 16))
        calls = [
            row
            for row in profile.table("disassembly", "--function", "work")
            if "<heavy>" in row["instruction"]
        ]
        self.assertEqual(calls[0]["total_samples"], profile.function("heavy")["total_samples"])

    @alone
    def test_filters_by_process_and_time(self):
        profile = self.record("sh", "-c", '"$0" 600; "$1" 600', build("shape.c"), build("paths.c"))
        pid = next(row["pid"] for row in profile.tables["threads"] if row["comm"] == "shape")
        for options in (["--pid", pid], ["--tid", pid], ["--comm", "sha*"], ["--end", "540ms"]):
            self.assert_shape(Profile(self.file, *options))
        with timing():
            self.assertFalse(Profile(self.file, "--begin", "1s").through("work"))
        tops = [
            row["top_function"]
            for row in Profile(self.file, "--interval", "300ms").tables["intervals"]
        ]
        with timing():
            self.assertEqual((tops[0], tops[3]), ("heavy", "leaf"))


class Manual(Scenario):
    def test_every_flag_is_in_the_man_page_and_the_completions(self):
        (self.folder / "sonde.1").write_text(self.sonde("help", "--man").stdout)
        page = run(
            "man",
            "--warnings",
            "-l",
            self.folder / "sonde.1",
            env={**os.environ, "MANWIDTH": "200", "LC_ALL": "C"},
        )
        self.assertEqual(page.stderr, "")
        scripts = {
            shell: self.sonde("help", "--completion", shell).stdout
            for shell in ("bash", "zsh", "fish")
        }
        for shell, script in scripts.items():
            run(shell, "-n", input=script)
        for command in re.findall(r"^  (\w+)  ", self.sonde("--help").stdout, re.M):
            flags = re.findall(
                r"^  (?:-\w,|   ) --([\w-]+)", self.sonde(command, "-h").stdout, re.M
            )
            self.assertTrue(flags or command == "init", command)
            for flag in flags:
                self.assertIn(f"--{flag}", page.stdout)
                self.assertTrue(all(flag in script for script in scripts.values()))

    def test_bash_completes(self):
        def complete(*words):
            script = (
                'source <("$0" help --completion bash); COMP_WORDS=(sonde "$@"); '
                'COMP_CWORD=$#; _sonde; echo "${COMPREPLY[@]}"'
            )
            return run("bash", "-c", script, SONDE, *words, cwd=self.folder).stdout.split()

        self.assertEqual(complete("rec"), ["record"])
        self.assertEqual(complete("report", "--format", "j"), ["json"])
        self.assertEqual(complete("record", "--keep"), ["--keep-last", "--keep-slow"])
        self.assertEqual(complete("export", "sv"), ["svg"])
