"""Node's JavaScript frames, in programs whose calls and shares are known."""
import collections
import functools
import json
import pathlib
import re
import shutil
import unittest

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

SCRIPTS = shutil.copytree(PROGRAMS / "node", SHARED / "node")
TIERS = {
    "interpreted": ["--no-sparkplug", "--no-maglev", "--no-opt"],
    "baseline": ["--always-sparkplug", "--no-maglev", "--no-opt"],
    "Maglev, where there is one": ["--no-turbofan"],
    "TurboFan": ["--no-maglev"],
}
Frame = collections.namedtuple("Frame", "function module file line")


@functools.cache
def major_of(node):
    return int(run(node, "-p", "process.versions.node").stdout.split(".")[0])


needs_node = unittest.skipUnless(
    all(major_of(node) in (20, 22, 24, 26) for node in versions_of("node").values()),
    "needs Node 20, 22, 24 or 26",
)


class Node(Scenario):
    def each_version(self, check):
        for name, node in versions_of("node").items():
            with self.subTest(name):
                self.file.unlink(missing_ok=True)
                check(node)

    def frames(self, table="sample"):
        """Each stack that the table has, outermost first, and how often."""
        query = f"""SELECT stack, n, function, module, file, line
            FROM (SELECT stack, count(*) AS n FROM {table} GROUP BY stack), frames(stack)
            ORDER BY stack, depth DESC"""
        result = self.sonde("query", "--format", "json", query, self.file)
        stacks = collections.defaultdict(list)
        for row in json.loads(result.stdout)["tables"]["result"]:
            # Namesakes are told apart by a place in brackets.
            row["function"] = row["function"].split(" (")[0]
            stacks[row.pop("stack"), row.pop("n")].append(Frame(**row))
        return [(frames, count) for (_, count), frames in stacks.items()]

    def start_ready(self, *command):
        target = self.start(*command)
        self.assertEqual(target.stdout.readline(), "ready\n")
        return target

    def check_shape(self):
        def at(function, marker):
            script = str(SCRIPTS / "shape.js")
            return Frame(function, "shape.js", script, line_of("node/shape.js", marker))

        paths = {
            "heavy": [at("work", "calls heavy")],
            "light": [
                at("work", "the arrow"),
                at("(anonymous)", "the arrow"),
                at("parts.inferred", "calls light"),
            ],
        }
        counts = collections.Counter()
        for frames, count in self.frames():
            own = [frame for frame in frames if frame.module == "shape.js"]
            is_named = not any(frame.function.startswith("[") for frame in frames)
            if is_named and own[-1:] == [at("step", "inside step")]:
                name = own[-2].function
                self.assertEqual(own[1:-1], [*paths[name], at(name, f"inside {name}")])
                counts[name] += count
        with timing():
            self.assertGreater(counts.total(), 30)
            self.assertAlmostEqual(counts["heavy"] / counts.total(), 3 / 4, delta=0.12)


@needs_node
@needs_perf
class EachVersionSampled(Node):
    def test_shares_lines_and_inlining(self):
        def check(node):
            profile = self.record(
                node, "--no-maglev", SCRIPTS / "shape.js", 0.5, prefix=AS_ORDINARY
            )
            self.check_shape()
            self.assertEqual(profile.function("heavy")["language"], "javascript")
            self.assertEqual(list(self.folder.iterdir()), [self.file])
            with timing():
                self.assertGreater(profile.quality["whole_stack_ratio"], 0.97)

        self.each_version(check)

    def test_each_call_is_at_its_line_in_each_tier(self):
        source = (SCRIPTS / "calls.js").read_text().splitlines()
        callees = [line.partition("// calls ")[2].split() for line in ["", *source]]

        def check(node, flags):
            self.sonde("record", "-F", 3000, "--", node, *flags, SCRIPTS / "calls.js", 0.15)
            counts = collections.Counter()
            for frames, count in self.frames():
                if any(re.fullmatch(r"\[(jit|cut)\]", f.function) for f in frames):
                    counts["unnamed"] += count
                    continue
                self.assertFalse([f for f in frames if f.function.startswith("Builtins_")])
                own = [frame for frame in frames if frame.module == "calls.js"]
                counts["own"] += count * (len(own) > 2)
                for caller, callee in zip(own, own[1:]):
                    is_right = callee.function.split()[-1] in callees[caller.line or 0]
                    counts["wrong"] += count * (not is_right)
            with timing():
                self.assertGreater(counts["own"], 100)
                # V8's own tables put a few instructions at a neighbouring line.
                self.assertLess(counts["wrong"], counts["own"] / 50)
                self.assertGreater(counts["own"], 4 * counts["unnamed"])

        for tier, flags in TIERS.items():
            with self.subTest(tier):
                self.each_version(functools.partial(check, flags=flags))

    def test_collections_give_no_impossible_stack(self):
        def check(node):
            self.record(
                node, "--expose-gc", "--compact-on-every-full-gc", SCRIPTS / "garbage.js", 0.6
            )
            named = 0
            for frames, count in self.frames():
                made = [re.fullmatch(r"(via|outer|inner)_(\d+)", f.function) for f in frames]
                made = [(found[1], int(found[2]), f) for found, f in zip(made, frames) if found]
                self.assertLessEqual(len({number % 3 for _, number, _ in made}), 1, made)
                self.assertLessEqual(len({n for kind, n, _ in made if kind != "via"}), 1, made)
                self.assertRegex("".join(kind[0] for kind, _, _ in made), "^v?o?i?$")
                for kind, number, frame in made:
                    self.assertEqual(
                        frame.module, "garbage.js" if kind == "via" else f"made_{number}.js"
                    )
                named += count * (len(made) == 3)
            with timing():
                self.assertGreater(named, 0)

        self.each_version(check)

    def test_attaching_to_a_worker(self):
        def check(node):
            target = self.start_ready(
                *AS_ORDINARY, node, "--no-maglev", SCRIPTS / "shape.js", 60, "worker"
            )
            self.sonde("record", "-p", target.pid, "-d", "0.4s", prefix=AS_ORDINARY)
            target.kill()
            self.check_shape()

        self.each_version(check)


@needs_node
class EachVersion(Node):
    def test_without_perf_events(self):
        def check(node):
            self.record(
                node, "--no-maglev", SCRIPTS / "shape.js", 0.8, prefix=privileges()["seccomp"]
            )
            self.check_shape()

        self.each_version(check)

    def snapshot(self, node, way, prefix):
        """Gives the one finding, which must be about the main thread alone."""
        target = self.start_ready(*AS_ORDINARY, node, SCRIPTS / "stuck.js", way)
        tasks = pathlib.Path(f"/proc/{target.pid}/task")

        def has_settled():
            states = {
                int(t.name): (t / "stat").read_text().split(") ")[1][0] for t in tasks.iterdir()
            }
            return states.pop(target.pid) == "RS"[way == "wait"] and set(states.values()) == {"S"}

        wait_until(has_settled, "its threads to settle")
        self.file.unlink(missing_ok=True)
        self.sonde("snapshot", "-o", self.file, "-p", target.pid, prefix=prefix)
        target.kill()
        (finding,) = Profile(self.file, view="hang").tables["findings"]
        self.assertEqual(finding["tids"], [target.pid])
        return finding

    def test_a_wait_names_its_function_and_spares_idle_threads(self):
        def check(node):
            finding = self.snapshot(node, "wait", privileges()["seccomp"])
            self.assertIn(
                f"waitForever (stuck.js:{line_of('node/stuck.js', '// waits')})", finding["text"]
            )
            ((frames, _),) = self.frames("thread_status WHERE NOT idle")
            self.assertEqual(
                [frame.function for frame in frames if frame.module == "stuck.js"],
                ["(anonymous)", "handleRequest", "waitForever"],
            )
            self.assertIn("uv_run", [frame.function for frame in frames])

        self.each_version(check)

    @needs_perf
    def test_an_endless_loop_names_its_function(self):
        def check(node):
            finding = self.snapshot(node, "spin", AS_ORDINARY)
            self.assertEqual(finding["kind"], "spinning")
            caller = line_of("node/stuck.js", "gets stuck")
            self.assertRegex(
                finding["text"], rf"in spinForever\b.*, from handleRequest \(stuck.js:{caller}\)"
            )

        self.each_version(check)

    def test_the_size_of_its_heap(self):
        script = """kept = Array.from({length: 400}, (_, i) => Array(i % 2 ? 2e4 : 1e3).fill(0.5));
            gc();
            console.log(process.memoryUsage().heapUsed);
            Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200)"""

        def check(node):
            told = int(
                self.sonde("record", "--heap", "--", node, "--expose-gc", "-e", script).stdout
            )
            query = "SELECT size_bytes FROM collected_heap"
            sizes = self.sonde("query", "--format", "csv", query, self.file).stdout.split()[1:]
            with timing():
                self.assertTrue(
                    [size for size in sizes if abs(int(size) / told - 1) < 0.1], (told, sizes)
                )

        self.each_version(check)


@needs_node
@needs_perf
class OtherCases(Node):
    def test_a_note_explains_nameless_code_at_the_end_of_deep_stacks(self):
        # The WebAssembly function counts its argument down to zero.
        script = """const code = Buffer.from(
                "0061736d0100000001050160017f000302010007050101660000" +
                "0a10010e000340200041016b22000d000b0b", "hex");
            const {f} = new WebAssembly.Instance(new WebAssembly.Module(code)).exports;
            function dive(depth) { if (depth) dive(depth - 1); else f(1e7); }
            while (process.cpuUsage().user < 4e5) dive(100)"""
        profile = self.record("node", "-e", script)
        with timing():
            self.assertRegex(profile.notes, r"\[jit\].* or it is WebAssembly")

    def test_time_spent_waiting(self):
        script = """function nap() {
                Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400);
            }
            nap()"""
        for name, prefix in privileges().items():
            with self.subTest(name):
                self.file.unlink(missing_ok=True)
                profile = self.record(
                    "node", "-e", script, flags=["--wall"], view="wall", prefix=prefix
                )
                with timing():
                    self.assertAlmostEqual(profile.function("nap")["blocked_ns"], 4e8, delta=1e8)

    def unknown_node(self):
        """A copy whose description of itself disagrees with sonde's table."""
        program = pathlib.Path(shutil.which("node")).read_bytes()
        name = b"v8dbg_type_ScopeInfo__"
        if name not in program:
            self.skipTest("needs a node with V8 in the program")
        copy = self.folder / "node"
        copy.write_bytes(program.replace(name, name.upper()))
        copy.chmod(0o755)
        self.addCleanup(copy.unlink)
        return copy

    def test_an_unknown_build_gets_a_note_and_is_named_by_its_files(self):
        node = self.unknown_node()
        profile = self.record(node, SCRIPTS / "shape.js", 0.2)
        self.assertIn("(V8 ", profile.notes)
        self.assertNotIn("javascript", {row["language"] for row in profile.tables["functions"]})
        self.assertEqual(profile.notes.count("--perf-basic-prof"), 1)

        script = str(SCRIPTS / "shape.js")
        # A map has the line where a function starts. A jitdump has that of each instruction, where
        # V8 has not damaged its record.
        markers = ["function heavy", "function work", "inside step"]
        for flag in "--perf-basic-prof", "--perf-prof":
            with self.subTest(flag):
                profile = self.record(
                    "sh", "-c", 'echo $$; exec "$@"', "sh", node, flag, script, 0.3
                )
                pathlib.Path(f"/tmp/perf-{self.recorded.stdout.split()[0]}.map").unlink(
                    missing_ok=True
                )
                top = profile.tables["lines"][0]
                with timing():
                    self.assertRegex(top["function"], r"^\w+:\W*(heavy|work) ")
                    self.assertEqual(top["file"], script)
                    self.assertIn(top["line"], [line_of("node/shape.js", m) for m in markers])
