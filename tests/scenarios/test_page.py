"""The HTML report. This file makes recordings and their pages, and web/tests drives Chromium over
them, all in one browser."""
import csv
import io
import json
import os
import re
import shutil
import unittest
import xml.dom.minidom

from harness import (
    IS_ROOT,
    PROGRAMS,
    ROOT,
    SONDE,
    Scenario,
    build,
    line_of,
    needs_perf,
    run,
    wait_until,
)
from timing import timing

HOSTILE = "</script><img onerror=alert(1) src=x>"
PIPELINE = ROOT / "build/examples/pipeline"
FIXTURES = ROOT / "tests/fixtures"
# The browser's tests know these sums.
TREE = """\
main app 10
main app, parse app 20
main app, parse app, inflate libz.so, crc libz.so 30
main app, walk app, visit app, walk app, visit app, walk app 25
main app, walk app, inflate libz.so 15
"""
BENCHMARK = {
    "command": "cat cost",
    "metrics": {
        "cost": {"pattern": "cost ([0-9.]+)"},
        **{name: {"advisory": True} for name in ("wall_time", "cpu_time", "peak_memory")},
    },
}
MANY_ALLOCATIONS = """with recursive c(x) as (select 1 union all select x + 1 from c limit 150000)
select max(hex(x) || zeroblob(2000)) is null from c"""

has_page = run(SONDE, "export", "html", FIXTURES / "hang-1.sonde", status=None).returncode == 0
needs_page = unittest.skipUnless(has_page or shutil.which("npm"), "needs npm to build the page")
needs_chromium = unittest.skipUnless(shutil.which("chromium"), "needs chromium")


def perf_script(samples):
    """Of a millisecond each, from pairs of a thread's name and its frames, outermost first."""
    return "".join(
        f"{comm} 7/7 [000] {1 + number / 1000:.6f}: 1000000 cpu-clock:\n"
        + "".join(f"\t1000 {name} (/{module})\n" for name, module in reversed(frames))
        + "\n"
        for number, (comm, frames) in enumerate(samples)
    )


@needs_page
class Browser(Scenario):
    def page(self, name):
        self.sonde("export", "html", f"{name}.sonde", "--embed-source", "-o", f"{name}.html")

    def recorded(self, name, flags, *command):
        self.sonde("record", "-o", f"{name}.sonde", *flags.split(), "--", *command)
        self.page(name)

    def imported(self, name, text):
        (self.folder / f"{name}.txt").write_text(text)
        self.sonde("import", f"{name}.txt", "-o", f"{name}.sonde")
        self.page(name)

    def damage(self, name):
        """Spoils a byte of the events, so that a stretch of time is missing."""
        whole = (self.folder / f"{name}.sonde").read_bytes()
        damaged = self.folder / "damaged.sonde"
        for at in range(len(whole) - 1, 0, -100):
            damaged.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
            result = self.sonde("report", damaged, "--format", "json", status=None)
            if re.search(r"what was there is missing: [\d.]+ ms", result.stdout):
                return self.page("damaged")
        self.fail("no byte was one of the events")

    def make_recordings(self):
        self.recorded("shape", "--cpu", build("shape.c"), 240)
        self.recorded("recursive", "--cpu", build("recursive.c"))
        self.recorded("calls", "--calls work --calls heavy --calls light", build("shape.c"), 120)
        every = "--cpu --wall --heap --probes --counters page-faults"
        self.recorded("pipeline", every, PIPELINE, "--requests", 300, "--plant", "faults")
        self.recorded("woken", "--wall", build("waits.c"), "woken")
        queue = ["--requests", 100, "--plant", "queue", "--delay", 200000]
        self.recorded("queued", "--probes", PIPELINE, *queue)
        self.damage("shape")
        self.recorded("heap", "--heap", "sqlite3", ":memory:", MANY_ALLOCATIONS)
        if IS_ROOT and os.path.exists("/sys/kernel/btf/vmlinux"):
            self.recorded("kernel", "--kernel", PIPELINE, "--requests", 50)
        hang = ["-o", "hang.sonde", "--html", "hang.html", 1, build("hangs.c"), "ring", 3]
        self.sonde("timeout", *hang, status=124)

        source = self.folder / f"{HOSTILE}.c"
        source.parent.mkdir()
        source.write_text((PROGRAMS / "shape.c").read_text().replace("the heavy line", HOSTILE))
        run("gcc", "-O2", "-g", f"-I{PROGRAMS}", source, "-o", source.with_suffix(""))
        self.recorded("hostile-path", "--cpu", source.with_suffix(""), 60, HOSTILE)

    def make_imports(self):
        samples = []
        for line in TREE.splitlines():
            path, count = line.rsplit(" ", 1)
            samples += [("app", [frame.split() for frame in path.split(", ")])] * int(count)
        self.imported("tree", perf_script(samples))
        script = PROGRAMS / "packing.py"
        module, line = f"packing`<module> ({script}:1)", line_of("packing.py", "the hot line")
        self.imported(
            "python",
            f"{module};packing`pack ({script}:{line});libz.so`deflate 30\n"
            f"{module};json`dumps (/usr/lib/python3.11/json/__init__.py:9) 10\n",
        )
        self.imported("hostile", f"{HOSTILE};main;{HOSTILE} 5\n{HOSTILE};main;=1+1 3\n")
        self.imported("models", (FIXTURES / "import/perun/columnar.perf").read_text())
        self.imported("old", "app;main;parse 1000\napp;main;gone 400\napp;main;same 500\n")
        self.imported("new", "app;main;parse 3000\napp;main;came 200\napp;main;same 500\n")
        self.sonde("diff", "old.sonde", "new.sonde", "--html", "diff.html")

    def make_large_ones(self):
        """Each is past a limit of docs/page.md."""
        self.recorded("requests", "--probes", PIPELINE, "--requests", 12000, "--rate", 20000)
        call = '{"ph":"X","name":"f%d","ts":%d,"dur":2,"pid":1,"tid":1}'
        self.imported("spans", f"[{','.join(call % (i % 2, 3 * i) for i in range(530000))}]")
        deep = ";a" * 100
        self.imported("nodes", "".join(f"app;f{i}{deep} {1 + i % 3}\n" for i in range(21000)))
        for side, weight in ("fewer", 2), ("more", 3):
            stacks = (f"app;a{i // 500};b{i % 500} {weight}\n" for i in range(201000))
            (self.folder / side).write_text("".join(stacks))
        self.sonde("diff", "fewer", "more", "--html", "wide-diff.html")

        perun = json.loads((FIXTURES / "import/perun/columnar.perf").read_text())
        sizes = [2**power for power in range(6) for _ in range(4000)]
        perun["resources"]["find#0"] = {"amount": sizes, "structure-unit-size": sizes}
        self.imported("points", json.dumps(perun))

        (self.folder / "long.c").write_text(f"{'x' * 299}\n" * 30000)
        lines = range(7, 30000, 13)
        frames = [{"name": f"at{n}", "file": f"{self.folder}/long.c", "line": n} for n in lines]
        profile = {"type": "sampled", "name": "app", "unit": "none", "startValue": 0, "endValue": 0}
        profile.update(samples=[[i] for i in range(len(lines))], weights=[1] * len(lines))
        schema = "https://www.speedscope.app/file-format-schema.json"
        self.imported(
            "source",
            json.dumps({"$schema": schema, "shared": {"frames": frames}, "profiles": [profile]}),
        )

    def make_history(self):
        git = ["git", "-C", self.folder, "-c", "user.name=Test", "-c", "user.email=test@invalid"]
        run(*git, "init", "-q", "-b", "main")
        (self.folder / "sonde.yml").write_text(json.dumps({"benchmarks": {"printed": BENCHMARK}}))
        (self.folder / ".gitignore").write_text("*\n")
        costs = [100, 100, 101, 99, 100, 130, 131, 129, 130]
        for cost in costs:
            (self.folder / "cost").write_text(f"cost {cost}\n")
            run(*git, "add", "-f", "sonde.yml", "cost")
            run(*git, "commit", "-q", "--allow-empty", "-m", f"Costs {cost} {HOSTILE}")
        self.sonde("bench", f"HEAD~{len(costs) - 1}..HEAD")
        log = self.sonde("log", "--format", "json", "--html", "log.html")
        (self.folder / "log.json").write_text(log.stdout)
        options = ["--no-suspects", "--format", "json", "--html", "check.html"]
        check = self.sonde("check", "HEAD~4", *options, status=1)
        (self.folder / "check.json").write_text(check.stdout)

    @needs_chromium
    @needs_perf
    def test_every_view_in_chromium(self):
        run(ROOT / "web/install", "--tools")
        self.make_recordings()
        self.make_imports()
        self.make_large_ones()
        self.make_history()
        if kept := os.environ.get("SONDE_KEEP_PAGES"):
            shutil.copytree(self.folder, kept, dirs_exist_ok=True)
        environment = {**os.environ, "SONDE": str(SONDE), "PAGES": str(self.folder)}
        command = ["node", "--test-reporter=spec", ROOT / "web/tests/all.js"]
        result = run(*command, env=environment, status=None, timeout=800)
        # It has a line for each test that failed in a timing() of web/tests/support.js.
        mistimed = self.folder / "mistimed"
        count = mistimed.read_text().count("\n") if mistimed.exists() else None
        with timing(when=f" fail {count}\n" in result.stdout):
            self.assertEqual(result.returncode, 0, result.stdout[-8000:] + result.stderr[-2000:])


class Text(Scenario):
    def setUp(self):
        super().setUp()
        self.input = self.folder / "names.txt"
        self.input.write_text(f"{HOSTILE};main;{HOSTILE} 5\napp;=1+1 3\napp;@SUM(A1) 2\n")

    @needs_page
    def test_no_name_is_in_the_markup_of_a_page(self):
        page = self.sonde("export", "html", self.input).stdout
        self.assertTrue(page.startswith("<!doctype html>"))
        self.assertNotIn("alert(1)", page)
        self.assertIn("default-src 'none'", page)

    def test_names_are_text_in_the_svg(self):
        image = xml.dom.minidom.parseString(self.sonde("export", "svg", self.input).stdout)
        self.assertFalse(image.getElementsByTagName("img"))
        titles = [title.firstChild.data for title in image.getElementsByTagName("title")]
        self.assertEqual(sum(HOSTILE in title for title in titles), 2, titles)

    def test_names_are_no_formulas_in_csv(self):
        text = self.sonde("report", "cpu", self.input, "--format", "csv").stdout
        names = {row["function"] for row in csv.DictReader(io.StringIO(text))}
        self.assertEqual(names, {HOSTILE, "main", "'=1+1", "'@SUM(A1)"})


@needs_page
class View(Scenario):
    def setUp(self):
        super().setUp()
        shutil.copy(FIXTURES / "version-1.sonde", self.file)
        unset = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
        self.environment = {key: value for key, value in os.environ.items() if key not in unset}

    def test_the_browser_is_given_the_finished_page(self):
        browser, seen = self.folder / "browser", self.folder / "seen"
        browser.write_text(f'#!/bin/sh\ncp "$1" {seen}.part && mv {seen}.part {seen}\n')
        browser.chmod(0o755)
        self.sonde("view", env={**self.environment, "BROWSER": str(browser)})
        wait_until(seen.exists, "the browser")
        self.assertEqual(seen.read_text(), self.sonde("export", "html").stdout)

    def test_without_a_browser_it_says_where_the_page_is(self):
        for more, reason in (({}, "no display"), ({"BROWSER": "/absent"}, "/absent")):
            result = self.sonde("view", "-o", "page.html", env={**self.environment, **more})
            self.assertRegex(result.stderr, f"wrote page.html; open it in a browser .*{reason}")
            self.assertTrue((self.folder / "page.html").read_text().endswith("</html>\n"))

    def test_failures_name_their_cause_and_spare_the_recording(self):
        before = self.file.read_bytes()
        for output, cause in ((self.file, "the recording itself"), ("/dev/full", "No space left")):
            result = self.sonde("view", "-o", output, status=2, env=self.environment)
            self.assertIn(cause, result.stderr)
        self.assertEqual(self.file.read_bytes(), before)
