"""Every way of reading a recording gives the same answer, and it is the known one. Profiles and
filters are made at random from fixed seeds, and the answers are added up here."""
import collections
import csv
import gzip
import io
import json
import random
import re
import unittest

from ctf_writer import Trace
from harness import ROOT, SONDE, Profile, Scenario, build, needs_perf, needs_root, run
from page_data import STATES, PageData, varints
from perfetto_trace import PerfettoTrace, protobuf_fields

EVERY_SOURCE = ROOT / "tests/fixtures/sources-1.sonde"
FUNCTIONS = ("parse", "walk", "visit", "inflate", "crc")
THREADS = [(7, 7, "app"), (7, 8, "worker"), (7, 9, "worker"), (20, 20, "helper")]
Sample = collections.namedtuple("Sample", "time_us pid tid comm cpu stack period")

has_page = run(SONDE, "export", "html", EVERY_SOURCE, "--pid", 1, status=None).returncode == 0


def added(pairs):
    totals = collections.Counter()
    for key, amount in pairs:
        totals[key] += amount
    return {key: total for key, total in totals.items() if total}


def overlap(first, last, begin, end):
    return max(0, min(last, end) - max(first, begin))


class Reading(Scenario):
    def output(self, *arguments):
        return self.sonde(*arguments).stdout

    def tables(self, view, path, *options):
        return json.loads(self.output("report", view, path, "--format", "json", *options))["tables"]

    def query(self, sql, path, *options):
        result = self.output("query", sql, path, "--format", "json", *options)
        return [tuple(row.values()) for row in json.loads(result)["tables"]["result"]]

    def page(self, path, *options):
        if not has_page:
            raise unittest.SkipTest("needs npm to build the page")
        return PageData(self.output("export", "html", path, *options))

    def perfetto(self, path, *options):
        self.sonde("export", "perfetto", path, "-o", "trace.pb", *options)
        return PerfettoTrace((self.folder / "trace.pb").read_bytes())

    def pprof(self, path, *options):
        self.sonde("export", "pprof", path, "-o", "profile.pb.gz", *options)
        return protobuf_fields(gzip.decompress((self.folder / "profile.pb.gz").read_bytes()))


class Samples(Reading):
    def make_samples(self, chance, periods):
        samples = []
        for number in range(300):
            stack = ("main", *chance.choices(FUNCTIONS, k=chance.randint(0, 4)))
            thread, cpu, period = (
                chance.choice(THREADS),
                chance.randrange(3),
                chance.choice(periods),
            )
            samples.append(Sample(1000 * number, *thread, cpu, stack, period))
        (self.folder / "script.txt").write_text(
            "".join(
                f"{s.comm} {s.pid}/{s.tid} [{s.cpu:03}] {1 + s.time_us / 1e6:.6f}: "
                + f"{s.period} cycles:\n"
                + "".join(f"\t1000 {name} (/app)\n" for name in reversed(s.stack))
                + "\n"
                for s in samples
            )
        )
        self.file.unlink(missing_ok=True)
        self.sonde("import", "script.txt", "-o", self.file)
        return samples

    @staticmethod
    def choose_filters(chance):
        """Each is a flag, its value, and what it keeps."""
        pid, tid, comm = chance.choice(THREADS)
        begin, end = chance.randrange(1, 100), chance.randrange(150, 300)
        cpu, (kept, dropped) = chance.randrange(3), chance.sample(FUNCTIONS, 2)
        filters = [
            ("--pid", pid, lambda s: s.pid == pid),
            ("--tid", tid, lambda s: s.tid == tid),
            ("--comm", comm[:2] + "*", lambda s: s.comm == comm),
            ("--cpus", cpu, lambda s: s.cpu == cpu),
            ("--begin", f"{begin}ms", lambda s: s.time_us >= 1000 * begin),
            ("--end", f"{end}ms", lambda s: s.time_us < 1000 * end),
            ("--focus", kept, lambda s: kept in s.stack),
            ("--exclude-function", dropped, lambda s: dropped not in s.stack),
        ]
        return chance.sample(filters, chance.randint(0, 3))

    def by_json(self, options):
        rows = self.tables("cpu", self.file, "--table", "stacks", *options)["stacks"]
        return ((tuple(reversed(row["stack"])), row["drawn_samples"]) for row in rows)

    def by_csv(self, options):
        text = self.output("report", "cpu", self.file, "--table=stacks", "--format=csv", *options)
        rows = csv.DictReader(io.StringIO(text))
        return ((tuple(row["stack"].split(";")), int(row["drawn_samples"])) for row in rows)

    def by_folded(self, options):
        return Profile(self.file, *options).stacks.items()

    def by_sql_view(self, options):
        rows = self.query("SELECT stack, drawn_samples FROM cpu_stacks", self.file, *options)
        return ((tuple(stack.split(";")), weight) for stack, weight in rows)

    def by_firefox(self, options):
        for thread in json.loads(self.output("export", "firefox", self.file, *options))["threads"]:
            paths, stacks = {None: ()}, thread["stackTable"]
            for index, (frame, prefix) in enumerate(zip(stacks["frame"], stacks["prefix"])):
                name = thread["funcTable"]["name"][thread["frameTable"]["func"][frame]]
                paths[index] = (*paths[prefix], thread["stringArray"][name])
            yield from zip(map(paths.get, thread["samples"]["stack"]), thread["samples"]["weight"])

    def by_sql_events(self, options):
        rows = self.query("SELECT stack_text(stack), weight FROM sample", self.file, *options)
        return ((tuple(stack.split(";")), weight) for stack, weight in rows)

    def by_speedscope(self, options):
        document = json.loads(self.output("export", "speedscope", self.file, *options))
        names = [frame["name"] for frame in document["shared"]["frames"]]
        for profile in document["profiles"]:
            for stack, weight in zip(profile["samples"], profile["weights"]):
                yield tuple(names[frame] for frame in stack), weight

    def by_chrome(self, options):
        document = json.loads(self.output("export", "chrome", self.file, *options))
        paths = {None: ()}
        for node, frame in document["stackFrames"].items():
            paths[node] = (*paths[frame.get("parent")], frame["name"])
        return ((paths[sample["sf"]], sample["weight"]) for sample in document["samples"])

    def by_perfetto(self, options):
        for sample in self.perfetto(self.file, *options).samples:
            yield tuple(frame.function for frame in sample.frames), sample.weight

    def by_pprof(self, options):
        # The field numbers are those of src/model/protos/pprof.proto.
        profile = self.pprof(self.file, *options)
        names = {f[1][0]: profile[6][f[2][0]].decode() for f in map(protobuf_fields, profile[5])}
        locations = {
            place[1][0]: names[protobuf_fields(place[4][0])[1][0]]
            for place in map(protobuf_fields, profile[4])
        }
        for sample in map(protobuf_fields, profile[2]):
            stack, values = (list(varints(sample[number][0])) for number in (1, 2))
            yield tuple(locations[each] for each in reversed(stack)), values[-1]

    def by_page(self, options):
        page = self.page(self.file, *options)
        paths = page.paths()
        return ((paths[row.key], row.amount) for row in page.rows("samples"))

    def check_shares(self, weights, options):
        """Those of the text and of the flame graph, which are rounded to a tenth of a percent."""
        whole = sum(weights.values())
        own = added((stack[-1], 100 * weight / whole) for stack, weight in weights.items())
        text = self.output("report", "cpu", self.file, "--table", "functions", *options)
        shown = re.findall(r"^ *[<>]?([\d.]+)% .* app +(\w+)$", text, re.M)
        self.assertLessEqual(own.keys(), {name for _, name in shown})
        for percent, name in shown:
            self.assertAlmostEqual(float(percent), own.get(name, 0), delta=0.11)
        self.assertEqual(bool(options), "(filtered by --" in text)
        image = self.output("export", "svg", self.file, *options)
        boxes = re.findall(r'data-w="([\d.]+)"><title>(\w+) ', image)
        for name in FUNCTIONS:
            known = sum(weight * stack.count(name) for stack, weight in weights.items()) / whole
            drawn = sum(float(width) for width, function in boxes if function == name)
            self.assertAlmostEqual(drawn, known, delta=0.01)

    def test_every_format_has_the_known_weights(self):
        for seed in range(24):
            chance = random.Random(seed)
            samples = self.make_samples(chance, [500] if seed % 3 == 0 else [20, 500, 9000])
            filters = self.choose_filters(chance)
            options = [word for flag, value, _ in filters for word in (flag, value)]
            kept = [s for s in samples if all(keeps(s) for _, _, keeps in filters)]
            weights = added((s.stack, s.period) for s in kept)
            is_even = len({s.period for s in kept}) == 1
            drawn = added((s.stack, 1) for s in kept) if is_even else weights
            readers = {
                **dict.fromkeys(["json", "csv", "folded", "sql_view", "firefox"], drawn),
                **dict.fromkeys(["sql_events", "speedscope", "chrome", "pprof", "page"], weights),
                "perfetto": weights,
            }
            self.assertTrue(kept)
            for name, known in readers.items():
                with self.subTest(seed=seed, options=options, reader=name):
                    self.assertEqual(added(getattr(self, f"by_{name}")(options)), known)
            with self.subTest(seed=seed, options=options, reader="text and svg"):
                self.check_shares(weights, options)


class States(Reading):
    def make_schedule(self, chance, folder):
        """Four threads on two CPUs. Gives each state as tid, name, beginning and end."""
        trace, spans, now = Trace(folder / "kernel"), [], 0
        states = {tid: ("blocked", None) for tid in range(1, 5)}
        on_cpu = [0, 0]

        def enter(tid, state):
            if tid and states[tid][1] is not None:
                spans.append((tid, *states[tid], now))
            states[tid] = (state, now)

        def switch(cpu, tid, is_preempted):
            trace.switch(now, cpu, on_cpu[cpu], tid, state=256 if is_preempted else 1)
            enter(on_cpu[cpu], "runnable" if is_preempted else "blocked")
            enter(tid, "running")
            on_cpu[cpu] = tid

        switch(0, 1, False)
        for _ in range(300):
            now += chance.randrange(10, 1000)
            cpu, tid = chance.randrange(2), chance.randrange(1, 5)
            if states[tid][0] == "blocked":
                trace.wake(now, cpu, tid)
                enter(tid, "runnable")
            elif states[tid][0] == "runnable":
                switch(cpu, tid, chance.random() < 0.5)
            else:
                switch(on_cpu.index(tid), 0, False)
        trace.close()
        return spans + [(tid, *states[tid], now) for tid in range(1, 5)]

    def test_the_schedule_is_the_same_everywhere_under_any_filter(self):
        def named(name):
            return "blocked" if name == "sleeping" else name

        for seed in range(10):
            chance, path = random.Random(seed), self.folder / f"session-{seed}"
            spans = self.make_schedule(chance, path)
            begin, end = chance.randrange(1, 60000), chance.randrange(70000, 140000)
            tids = chance.sample(range(1, 5), chance.randint(1, 4))
            options = ["--begin", f"{begin}ns", "--end", f"{end}ns"]
            options += ["--tid", ",".join(map(str, tids))]
            known = added(
                ((tid, state), overlap(first, last, begin, end))
                for tid, state, first, last in spans
                if tid in tids
            )
            with self.subTest(seed=seed, options=options):
                rows = self.query("SELECT tid, name, duration_ns FROM trace_spans", path, *options)
                self.assertEqual(added(((tid, named(name)), ns) for tid, name, ns in rows), known)
                events = json.loads(self.output("export", "chrome", path, *options))["traceEvents"]
                slices = [event for event in events if event["ph"] == "X"]
                self.assertEqual(
                    added(((e["tid"], named(e["name"])), round(1000 * e["dur"])) for e in slices),
                    known,
                )
                slices = self.perfetto(path, *options).slices
                self.assertEqual(
                    added(((s.tid, named(s.name)), s.end_ns - s.begin_ns) for s in slices), known
                )
                for row in self.tables("usage", path, *options)["threads"]:
                    running_ns = known.get((row["tid"], "running"), 0)
                    self.assertAlmostEqual(row["cpu_ns"], running_ns, delta=1)
                rows = self.page(path, *options).rows("states")
                self.assertEqual(
                    added(((row.thread["tid"], STATES[row.key]), row.amount) for row in rows), known
                )

    def wall(self, *options):
        rows = self.tables("wall", EVERY_SOURCE, "--table", "threads", *options)["threads"]
        states = ("running", "runnable", "blocked", "unknown")
        return added(((row["tid"], state), row[f"{state}_ns"]) for row in rows for state in states)

    def test_wall_time_in_any_window_is_that_of_the_switches(self):
        # A stretch's state is 1 while the thread runs.
        stretches = self.query(
            "SELECT tid, state, begin_ns, time_ns FROM thread_state", EVERY_SOURCE
        )
        whole_page, whole = self.page(EVERY_SOURCE), self.wall()
        last_ns = max(last for *_, last in stretches)
        for seed in range(10):
            chance = random.Random(seed)
            begin = chance.randrange(1, last_ns)
            end = begin + chance.randrange(1, 10 ** chance.randint(6, 9))
            options = ["--begin", f"{begin}ns", "--end", f"{end}ns"]
            with self.subTest(seed=seed, options=options):
                inside = self.wall(*options)
                self.assertEqual(
                    {tid: ns for (tid, state), ns in inside.items() if state == "running"},
                    added((t, overlap(a, b, begin, end)) for t, s, a, b in stretches if s == 1),
                )
                before, after = self.wall("--end", f"{begin}ns"), self.wall("--begin", f"{end}ns")
                self.assertEqual(added([*before.items(), *inside.items(), *after.items()]), whole)
                for page in whole_page, self.page(EVERY_SOURCE, *options):
                    selected = added(
                        (
                            (row.thread["tid"], STATES[row.key]),
                            row.amount
                            * overlap(row.end - row.span, row.end, begin, end)
                            / row.span,
                        )
                        for row in page.rows("states")
                    )
                    self.assertEqual({key: round(ns) for key, ns in selected.items()}, inside)
                folded = Profile(EVERY_SOURCE, *options, view="wall").stacks
                self.assertAlmostEqual(sum(folded.values()), sum(inside.values()), delta=1000)


class Filters(Reading):
    KEEP_NOTHING = [
        ("--pid", 99999),
        ("--tid", 99999),
        ("--comm", "nobody"),
        ("--cpus", 999),
        ("--begin", "1h"),
        ("--focus", "nothing"),
        ("--min", "1h"),
    ]

    # docs/reports.md tells of these.
    NOT_EMPTIED = {
        "--begin": {"heap_totals", "heap_memory", "heap_suppressions"},
        "--min": {"txn_totals", "trace_nodes", "trace_samples", "trace_counters"},
    }

    def views(self):
        """The tables of each, as the help lists them."""
        text = " ".join(self.output("help", "report").split("Views:")[1].split())
        listed = re.findall(r"Tables: ((?:\w+\*?, )*\w+)", text)
        names = re.findall(r"^  (\w+)  ", self.output("help", "report").split("Views:")[1], re.M)
        return {name: re.findall(r"\w+", tables) for name, tables in zip(names, listed)}

    def test_every_table_honours_each_filter_or_refuses_it(self):
        views = self.views()
        self.assertIn("wakers", views["wall"])
        del views["summary"]  # its own tables are facts of the whole file
        for view, tables in views.items():
            for table in tables:
                for option in self.KEEP_NOTHING:
                    if f"{view}_{table}" in self.NOT_EMPTIED.get(option[0], ()):
                        continue
                    with self.subTest(view=view, table=table, option=option):
                        self.check_nothing_is_kept(view, table, option)

    def check_nothing_is_kept(self, view, table, option):
        arguments = ["report", view, EVERY_SOURCE, "--table", table, "--format", "json", *option]
        result = self.sonde(*arguments, status=None)
        if result.returncode:
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            return
        report = json.loads(result.stdout)
        self.assertTrue(report["filters"].startswith(option[0]))
        rows = report["tables"][table]
        if not rows:
            self.assertIn(f"The {table} table is empty", " ".join(report["quality"]["notes"]))
        # A row of totals, or for a CPU or a time, may stay if it counts nothing.
        amounts = [
            (name, value)
            for row in rows
            for name, value in row.items()
            if name not in ("cpu", "begin_ns") and not isinstance(value, str) and value
        ]
        self.assertEqual(amounts[:5], [])

    def test_every_table_of_functions_has_their_language(self):
        checked = set()
        for view in ("cpu", "wall", "heap", "calls", "trace"):
            for table in self.views()[view]:
                arguments = ["report", view, EVERY_SOURCE, "--table", table, "--format", "csv"]
                columns = self.sonde(*arguments, status=None).stdout.partition("\n")[0].split(",")
                # A histogram's rows are bins.
                if "function" in columns and table != "histogram":
                    self.assertEqual(columns[-1], "language", (view, table))
                    checked.add(view)
        self.assertEqual(len(checked), 5)

    def test_a_refusal_names_the_filter_and_a_summary_leaves_the_view_out(self):
        refusal = "the sched view cannot be filtered by --focus"
        self.assertIn(
            refusal, self.sonde("report", "sched", EVERY_SOURCE, "--focus=main", status=2).stderr
        )
        summary = Profile(EVERY_SOURCE, "--focus=main", view="summary")
        self.assertIn(refusal, summary.notes)
        self.assertNotIn("sched_total", summary.tables)

    def test_a_view_fails_without_its_source(self):
        for view in self.views().keys() - {
            "summary",
            "cpu",
            "explain",
            "trace",
            "periods",
            "events",
        }:
            with self.subTest(view=view):
                path = ROOT / "tests/fixtures/version-1.sonde"
                result = self.sonde("report", view, path, status=2)
                self.assertRegex(result.stderr, r"the recording has no .* \(it has cpu\); \w+")

    @needs_root
    @needs_perf
    def test_wakers_keep_to_the_chosen_stacks(self):
        self.sonde("record", "--wall", "--", build("waits.c"), "quarters")

        def wakers(function):
            rows = self.tables("wall", self.file, "--focus", function)["wakers"]
            return [(row["waker_comm"] or row["waker"], row["wake_ups"]) for row in rows]

        if not self.tables("wall", self.file)["wakers"]:
            self.skipTest("needs the scheduler's events")
        self.assertEqual(wakers("on_pipe"), [("waits", 1)])
        self.assertEqual(wakers("no_such_function"), [])


class Identity(Reading):
    def test_diff_matches_an_overload_that_had_company_on_one_side_only(self):
        (self.folder / "old").write_text("app;main;_Z4worki 1000\n")
        (self.folder / "new").write_text("app;main;_Z4worki 1000\napp;main;_Z4workd 500\n")
        report = json.loads(self.output("diff", "old", "new", "--format", "json"))
        self.assertEqual(
            {row["function"]: row["verdict"] for row in report["tables"]["functions"]},
            {"work(int)": "same", "work(double)": "grew", "main": "same"},
        )

    def test_the_page_keeps_the_mains_of_two_programs_apart(self):
        programs = build("leak.c"), build("heap_names.c")
        self.sonde("record", "--heap", "--", "sh", "-c", f"{programs[0]}; {programs[1]}; true")
        functions = self.page(self.file).table("heap", "stacks")["functions"]
        modules = {module for name, module, _ in functions if name == "main"}
        self.assertLessEqual({"leak", "heap_names"}, modules)

    def test_pprof_is_told_which_measure_of_the_heap_it_gets(self):
        names = {"allocated": b"alloc_space", "leaked": b"inuse_space", "peak": b"peak_space"}
        for weight, name in names.items():
            profile = self.pprof(EVERY_SOURCE, "--view", "heap", "--weight", weight)
            kind = protobuf_fields(profile[1][-1])
            self.assertEqual((profile[6][kind[1][0]], profile[6][kind[2][0]]), (name, b"bytes"))
