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
                check(node)

    def frames(self, table="sample", *options):
        """Each stack that the table has, outermost first, and how often."""
        query = f"""SELECT stack, n, function, module, file, line
            FROM (SELECT stack, count(*) AS n FROM {table} GROUP BY stack), frames(stack)
            ORDER BY stack, depth DESC"""
        result = self.sonde("query", "--format", "json", *options, query, self.file)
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
