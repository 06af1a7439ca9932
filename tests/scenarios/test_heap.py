"""The heap of programs that sonde launches, and the view of it."""
import itertools
import os
import re
import shutil
import subprocess
import unittest

from harness import AS_ORDINARY, PROGRAMS, build, line_of, needs_root, run, wait_for_state
from heap_harness import AGENT, KNOWN, MEASURES, HeapScenario, figures, total
from timing import timing

MIB = 1 << 20


class Totals(HeapScenario):
    def test_every_total_is_exact(self):
        for prefix in ([], AS_ORDINARY):
            self.file.unlink(missing_ok=True)
            profile = self.run_mode("known", prefix=prefix)
            self.assert_known(profile)
            totals = profile.tables["totals"][0]
            self.assertEqual(
                [totals[name] for name in MEASURES], [sum(each) for each in zip(*KNOWN.values())]
            )
            self.assertEqual(profile.quality["whole_stack_ratio"], 1)
            self.assertEqual(profile.quality["notes"], [])
        site = profile.tables["leaks"][1]
        self.assertEqual(
            (site["function"], os.path.basename(site["file"]), site["line"]),
            ("leak", "heap.c", line_of("heap.c", "// the leak")),
        )
        sizes = {row["max_bytes"]: row["allocations"] for row in profile.tables["sizes"]}
        self.assertEqual((sizes[1], sizes[64], sizes[1024], sizes[16384]), (1, 5001, 11, 100))

    def test_without_debug_information_and_with_other_compilers(self):
        for compiler, flags in ("gcc", ["-g0", "-no-pie"]), ("gcc", ["-O0"]), ("clang", []):
            with self.subTest(compiler=compiler, flags=flags):
                profile = self.record_heap(build("heap.c", *flags, compiler=compiler), "known")
                self.assert_known(profile)
                self.assertEqual(profile.quality["whole_stack_ratio"], 1)

    def test_a_musl_program_runs_with_the_agent(self):
        profile = self.record_heap(
            build("heap.c", "-Dpvalloc=valloc", compiler="musl-gcc"), "killed", status=137
        )
        self.assertEqual(figures(profile, "leak")[:2], (1, 4321))

    def test_alike_stacks_are_told_apart(self):
        self.run_mode("stacks")
        profile = self.view("--weight", "allocations")

        def count(*functions):
            return sum(n for stack, n in profile.stacks.items() if set(functions) <= set(stack))

        self.assertEqual(count("_start", "main", "from_left", "leak"), 2000)
        self.assertEqual(count("_start", "main", "from_right", "leak"), 1000)
        self.assertEqual(count("_start", "with_moving_frame", "leak"), 100)
        self.assertEqual(count("_start", "main", "on_signal", "leak"), 1)
        self.assertEqual((count("in_fibre", "leak"), count("in_fibre", "main")), (1, 0))
        deep = {stack[0]: stack.count("through") for stack in profile.stacks if len(stack) > 99}
        self.assertEqual(deep["_start"], 2001)
        self.assertGreater(deep["[cut]"], 3900)

    def test_each_of_many_stacks_of_one_depth_has_its_own_blocks(self):
        for flags in ([], ["-fno-omit-frame-pointer"]):
            with self.subTest(flags=flags):
                self.record(build("heap.c", *flags), "paths", flags=["--heap"], view="heap")
                found = {}
                for row in self.view("--table", "stacks").tables["stacks"]:
                    turns = [name == "turn_right" for name in row["stack"] if "turn_" in name]
                    path = sum(is_right << bit for bit, is_right in enumerate(reversed(turns)))
                    found[path] = (len(turns), row["allocations"], row["allocated_bytes"])
                self.assertEqual(found, {path: (13, 4, 4 * path + 4) for path in range(8192)})

    def test_sampling_is_unbiased(self):
        profile = self.run_mode("mixed", flags=["--heap=sampled"])
        # Each is about 3,000 samples, so the bound is over five standard errors.
        for site, count in ("small_blocks", 2_000_000), ("middling_blocks", 4000):
            self.assertAlmostEqual(total(profile, site, "allocated_bytes") / 1e8, 1, delta=0.1)
            self.assertAlmostEqual(total(profile, site, "allocations") / count, 1, delta=0.1)
        self.assertEqual(figures(profile, "leak")[:2], (1, 50 * MIB))
        self.assertEqual(total(profile, "small_blocks", "leaked_bytes"), 0)
        self.assertAlmostEqual(
            total(profile, "small_blocks", "temporary_allocations") / 2e6, 1, delta=0.1
        )
        self.assertAlmostEqual(
            total(profile, "middling_blocks", "leaked_bytes") / 1e8, 1, delta=0.1
        )
        self.assertLess(profile.quality["samples"], 10_000)
        self.assertIn("estimates", profile.notes)

    @unittest.skipUnless(shutil.which("heaptrack"), "needs heaptrack")
    def test_real_programs_agree_with_heaptrack(self):
        query = "with recursive n(i) as (select 1 union all select i+1 from n where i<40000) "
        query += "select count(distinct printf('%0200d', i)) from n"
        # Of strings, since heaptrack does not see the containers that Python recycles.
        script = "import json; json.loads(json.dumps(['%9d' % i for i in range(300000)]))"
        environment = {**os.environ, "PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0"}
        for command in ["sqlite3", ":memory:", query], ["/usr/bin/python3", "-B", "-c", script]:
            with self.subTest(command[0]):
                profile = self.record_heap(*command, env=environment)
                folder = self.folder / os.path.basename(command[0])
                run("heaptrack", "-o", folder / "out", *command, env=environment)
                theirs = run("heaptrack_print", *folder.iterdir()).stdout
                calls = int(re.search(r"calls to allocation functions: (\d+)", theirs)[1])
                peak = float(re.search(r"peak heap memory consumption: ([\d.]+)M", theirs)[1])
                totals = profile.tables["totals"][0]
                self.assertAlmostEqual(totals["allocations"] / calls, 1, delta=0.01)
                # heaptrack brings libstdc++, whose reserve for exceptions it counts.
                self.assertAlmostEqual((totals["peak_bytes"] + 72704) / 1e6 / peak, 1, delta=0.01)
                self.assertGreaterEqual(profile.quality["whole_stack_ratio"], 0.995)


class Allocators(HeapScenario):
    def assert_forms(self, profile, extra_bytes=0):
        self.assertEqual(figures(profile, "every_form"), (12, 12 * 64 + 6 * extra_bytes, 0, 0, 12))
        self.assertEqual(total(profile, "leak_vector", "leaked_bytes"), 100_024 + 2 * extra_bytes)

    def test_every_form_of_new_under_each_allocator(self):
        program = build("heap_new.cpp", "-std=c++17", compiler="g++")
        without_pvalloc = build("heap.c", "-Dpvalloc=valloc")
        for library in "", "libjemalloc.so.2", "libmimalloc.so.2":
            with self.subTest(library):
                environment = {**os.environ, "LD_PRELOAD": library}
                arguments = ["no exception"] * ("mimalloc" in library)
                self.assert_forms(self.record_heap(program, *arguments, env=environment))
                profile = self.record_heap(without_pvalloc, "known", env=environment)
                self.assertEqual(figures(profile, "leak")[:2], (10, 10_000))
                self.assertEqual(figures(profile, "resize")[:2], (3, 301_500))
                self.assertEqual(profile.tables["mappings"], [])

    def test_stacks_of_a_librarys_constructor_are_whole(self):
        # The C++ library sets memory aside for exceptions as it starts.
        profile = self.record_heap(build("heap_new.cpp", "-std=c++17", compiler="g++"))
        self.assertIn("ld-linux", " ".join(row["module"] for row in profile.table("functions")))
        self.assertEqual(profile.quality["whole_stack_ratio"], 1)

    def test_the_sized_forms_of_free(self):
        library = build("heap_names.c", "-DALLOCATOR", "-shared", "-fPIC")
        environment = {**os.environ, "LD_PRELOAD": str(library)}
        profile = self.record_heap(build("heap_names.c"), "standard", env=environment)
        self.assertEqual(figures(profile, "by_standard_names"), (100, 100_000, 1000, 0, 100))

    def test_calls_of_an_allocators_own_functions_are_named(self):
        program = build("heap_names.c")
        jemalloc = {**os.environ, "LD_PRELOAD": "libjemalloc.so.2"}
        self.assertIn(
            "heap_names uses libjemalloc.so.2's own functions, such as sdallocx",
            self.record_heap(program, env=jemalloc).notes,
        )
        alone = self.record_heap(program)
        self.assertEqual(figures(alone, "by_jemallocs_name"), (100, 100_000, 1000, 0, 100))
        self.assertNotIn("own functions", alone.notes)
        self.assertNotIn("own functions", self.record_heap(build("leak.c"), env=jemalloc).notes)

    def with_own_copies(self):
        library = build("heap_copies.c", "-DALLOCATOR", "-shared", "-fPIC", "-fno-builtin")
        return ["env", f"LD_PRELOAD={library}"]

    def test_strings_that_the_allocator_copies_itself(self):
        program = build("heap_copies.c", "-fno-builtin")
        libraries = "", "libjemalloc.so.2", "libmimalloc.so.2", "libmimalloc.so.3"
        for prefix in [self.with_own_copies()] + [["env", f"LD_PRELOAD={x}"] for x in libraries]:
            with self.subTest(prefix):
                profile = self.record_heap(*prefix, program)
                size = 11 + 5 + 11 + 12
                self.assertEqual(figures(profile, "copy")[:2], (4, size))
                self.assertEqual(total(profile, "copy", "leaked_bytes"), size)
                self.assertNotIn("own functions", profile.notes)

    def test_any_other_function_of_an_allocator_is_named(self):
        program = build("heap_copies.c", "-fno-builtin", "-DUNKNOWN")
        notes = self.record_heap(*self.with_own_copies(), program).notes
        self.assertIn("own functions, such as arena_grab, which are not seen", notes)

    @needs_root
    def test_uprobes_say_that_they_miss_such_functions(self):
        program = build("heap_copies.c", "-fno-builtin")
        for prefix, is_missed in (self.with_own_copies(), True), ([], False):
            target = self.start(*prefix, program, stdin=subprocess.PIPE)
            wait_for_state(target.pid, "heap_copies", "S")
            self.sonde("record", "--heap", "-p", target.pid, "-d", "10ms")
            notes = self.view().notes
            self.assertEqual(bool(re.search(r"own functions, such as \w+dup", notes)), is_missed)

    def test_a_library_that_binds_past_the_agent_is_told_of(self):
        library = build("heap_plugin.c", "-shared", "-fPIC")
        # It is found only by the run path of the program that calls the loader.
        program = build("heap_binding.c", f"-Wl,--enable-new-dtags,-rpath,{library.parent}")
        plain = self.record_heap(program, library.name, "plain")
        self.assertEqual(total(plain, "plugin", "leaked_bytes"), 1)
        self.assertNotIn("RTLD_DEEPBIND", plain.notes)
        for way in "deep", "apart":
            notes = self.record_heap(program, library.name, way).notes
            self.assertIn("heap_binding loads libraries with RTLD_DEEPBIND or dlmopen", notes)

    def test_a_programs_own_operators_stay_in_use(self):
        self.assert_forms(
            self.record_heap(build("heap_new.cpp", "-std=c++17", "-DREPLACE", compiler="g++")), 48
        )

    def test_a_cxx_library_that_a_c_program_loads(self):
        library = build("heap_new.cpp", "-std=c++17", "-shared", "-fPIC", compiler="g++")
        script = f"import ctypes, sys; sys.exit(ctypes.CDLL('{library}').enter())"
        self.assert_forms(self.record_heap("/usr/bin/python3", "-c", script))

    def test_rust(self):
        run("rustc", "-O", "-g", PROGRAMS / "heap.rs", "-o", self.folder / "heap")
        self.assertEqual(
            total(self.record_heap("./heap"), "heap::forget_some", "leaked_bytes"), 700_000
        )

    def linked_in(self):
        return build("heap.c", "-l:libjemalloc_pic.a", "-lm", "-lstdc++")

    def test_a_linked_in_allocator_without_privilege_is_named(self):
        profile = self.record_heap(self.linked_in(), "big", prefix=AS_ORDINARY)
        self.assertIn("allocator linked into it", profile.notes)
        parts = {row["part"]: row["last_bytes"] for row in profile.tables["memory"]}
        self.assertGreater(parts["mapped"] + parts["unexplained"], 50_000_000)

    def test_a_static_program_without_privilege_is_named(self):
        profile = self.record_heap(build("heap.c", "-static"), "big", prefix=AS_ORDINARY)
        self.assertIn("is static", profile.notes)
        self.assertEqual(profile.tables["sites"], [])

    @needs_root
    def test_uprobes_see_what_no_agent_can(self):
        profile = self.record_heap(build("heap.c", "-static"), "known")
        if "uprobes cannot be used" in profile.notes:
            self.skipTest("needs uprobes")
        self.assert_known(profile)
        self.assertEqual(profile.quality["whole_stack_ratio"], 1)
        profile = self.record_heap(self.linked_in(), "big")
        self.assertEqual(figures(profile, "big_leak"), (500, *[50_000_000] * 3, 0))

    def test_other_sanitizers(self):
        # The leak sanitizer would fail the program for what it is meant to do.
        environment = {**os.environ, "LSAN_OPTIONS": "detect_leaks=0"}
        for compiler, sanitizer in itertools.product(("gcc", "clang"), ("thread", "leak")):
            with self.subTest(compiler=compiler, sanitizer=sanitizer):
                program = build("leak.c", f"-fsanitize={sanitizer}", compiler=compiler)
                if run(program, status=None, env=environment).returncode:
                    self.skipTest("needs a kernel whose address layout the sanitizer knows")
                profile = self.record_heap(program, env=environment)
                self.assertEqual(total(profile, "lose", "leaked_bytes"), 101_000)

    def test_scudo_whose_hooks_are_never_called(self):
        program = build("leak.c", "-fsanitize=scudo", compiler="clang")
        profile = self.record_heap(program, prefix=AS_ORDINARY)
        self.assertIn("allocator linked into it", profile.notes)

    def test_a_program_that_is_started_through_the_loader(self):
        program = build("leak.c")
        loader = re.search(r"interpreter: (.*)]", run("readelf", "-l", program).stdout)[1]
        profile = self.record_heap(loader, program)
        self.assertEqual(total(profile, "lose", "leaked_bytes"), 101_000)
        self.assertNotIn("static", profile.notes)

    def test_nested_unwind_states_and_a_small_stack(self):
        profile = self.record_heap(build("nested_states.c", "-Wl,-z,now"))
        self.assertEqual(total(profile, "nested", "leaked_bytes"), 1000)
        self.assertEqual(total(profile, "cramped", "leaked_bytes"), 10)
        self.assertEqual(profile.quality["whole_stack_ratio"], 1)

    def test_address_sanitizer_keeps_its_report(self):
        def report(result):
            lines = re.findall(r"#\d+ 0x\w+ in (\S+)|(SUMMARY: .*)", result.stderr)
            return result.returncode, lines

        for compiler in "gcc", "clang":
            program = build("heap.c", "-fsanitize=address", compiler=compiler)
            for index, finding in (0, "leaked"), (8, "heap-buffer-overflow"):
                alone = run(program, "overflow", index, status=None)
                self.assertIn(finding, alone.stderr)
                for mode in "--heap=exact", "--heap=sampled", "--cpu", "--wall":
                    with self.subTest(compiler=compiler, finding=finding, mode=mode):
                        recorded = self.sonde(
                            "record",
                            mode,
                            "--",
                            program,
                            "overflow",
                            index,
                            status=None,
                        )
                        self.assertEqual(report(recorded), report(alone))
                        if mode == "--heap=exact":
                            self.assertEqual(total(self.view(), "leak", "leaked_bytes"), 64)


class View(HeapScenario):
    def test_each_kind_of_memory_is_shown_as_what_it_is(self):
        (self.folder / "data").write_bytes(b"x" * 16 * MIB)
        profile = self.run_mode("memory", "data")
        slack = 5 * MIB  # huge pages
        self.assertAlmostEqual(
            total(profile, "never_touched", "untouched_bytes"), 1024 * MIB, delta=slack
        )
        self.assertEqual(total(profile, "touched", "untouched_bytes"), 0)
        parts = {row["part"]: row["last_bytes"] for row in profile.tables["memory"]}
        expected = {
            "untouched": 1024 * MIB,
            "live": 100 * MIB + 20_000_000,
            "gaps": 21_600_000,
            "mapped": 8 * MIB,
            "unexplained": 2 * MIB,
        }
        for part, size in expected.items():
            with timing():
                self.assertAlmostEqual(parts[part], size, delta=slack, msg=part)
        mappings = {
            kind: [row for row in profile.tables["mappings"] if row["kind"] == kind]
            for kind in ("file", "anonymous")
        }
        self.assertEqual(
            [(row["function"], row["live_bytes"]) for row in mappings["file"]],
            [("map_file", 16 * MIB)],
        )
        self.assertEqual([row["live_bytes"] for row in mappings["anonymous"]], [16 * MIB, 4 * MIB])
        self.assertEqual(profile.tables["totals"][0]["leaked_bytes"], 1124 * MIB + 20_000_000)

    def test_growth_and_ages_between_two_times(self):
        profile = self.run_mode("phases", 6)
        ages = {row["function"]: row["mean_age_ns"] for row in profile.tables["growth"]}
        self.assertGreaterEqual(ages["grow_late"], 199e6)
        self.assertGreaterEqual(ages["leak"] - ages["grow_late"], 599e6)
        timeline = self.view("--interval", "50ms").tables["timeline"]
        # An interval may end while churn() holds its 48 bytes.
        self.assertEqual({row["live_bytes"] for row in timeline} - {0, 5048}, {5000, 8000})
        self.assertEqual(sum(row["allocations"] for row in timeline), 6002)
        with timing():
            self.assertTrue(any((row["resident_bytes"] or 0) > 100_000 for row in timeline))
        begin_ns = next(row["begin_ns"] for row in timeline if row["live_bytes"]) + 100_000_000
        late = self.view("--begin", f"{begin_ns}ns")
        self.assertEqual(
            [(row["function"], row["growth_bytes"]) for row in late.tables["growth"]],
            [("grow_late", 3000)],
        )
        self.assertEqual(late.tables["totals"][0]["peak_bytes"], 8000)
        self.assertEqual(total(late, "leak", "allocations"), 0)

    def test_a_bounded_recording_still_knows_old_blocks(self):
        profile = self.run_mode("phases", 15, flags=["--keep-last", "600ms"])
        with timing():
            self.assertLess(total(profile, "churn", "allocations"), 15_000)
        self.assertEqual(figures(profile, "leak"), (0, 0, 5000, 5000, 0))
        self.assertGreater(total(profile, "leak", "mean_age_ns", "leaks"), 1.69e9)
        self.assertEqual(profile.tables["totals"][0]["leaked_bytes"], 8000)

    def test_epochs_pass_though_no_agent_ever_comes(self):
        program = build("shape.c", "-static")
        self.record_heap(program, 200, flags=["--keep-last", "120ms"], prefix=AS_ORDINARY)
        self.assertEqual(self.recorded.stdout, "done\n")

    def test_epochs_count_nothing_twice(self):
        profile = self.run_mode("phases", 12, flags=["--keep-last", "3s"])
        self.assertEqual(figures(profile, "leak"), (1, 5000, 5000, 5000, 0))
        self.assertEqual(figures(profile, "churn")[:2], (12_000, 48 * 12_000))
        self.assertEqual(profile.tables["totals"][0]["peak_bytes"], 8000)

    def test_frames_filters_and_flame_graphs(self):
        profile = self.run_mode("known")
        self.assertEqual({stack[-1] for stack in profile.stacks}, set(KNOWN))
        self.assertEqual(sum(profile.through("churn").values()), 240_000)
        self.assertEqual(
            {stack[-1] for stack in self.view("--all-frames").through("resize")},
            {"malloc", "realloc"},
        )
        for index, weight in enumerate(["allocations", "allocated", "peak", "leaked", "temporary"]):
            drawn = {stack[-1]: n for stack, n in self.view("--weight", weight).stacks.items()}
            self.assertEqual(drawn, {name: row[index] for name, row in KNOWN.items() if row[index]})
        self.assertIn(
            "hold_and_release",
            self.sonde("export", "svg", "--view", "heap", "--weight", "peak").stdout,
        )
        totals = self.view("--exclude-function", "hold_*").tables["totals"][0]
        self.assertEqual((totals["allocations"], totals["peak_bytes"]), (5019, 310_000))
        self.assertEqual(self.view("--exclude-source", "heap.c").tables["sites"], [])
        main = next(row for row in profile.table("functions") if row["function"] == "main")
        self.assertEqual(main["allocations"], 5119)
        self.assertIn("hold_and_release", self.sonde("report").stdout)

    def test_suppressions(self):
        self.run_mode("known")
        rules = self.folder / "rules"
        for text, leaked in (
            ("# known\r\n\r\nleak:^res*ze$\r\n", 10_000),
            ("\ufeffleak:programs/heap.c", 0),
            ("leak:^esize\n", 310_000),
        ):
            rules.write_text(text)
            totals = self.view("--suppressions", rules).tables["totals"][0]
            self.assertEqual(
                (totals["leaked_bytes"], totals["suppressed_bytes"]), (leaked, 310_000 - leaked)
            )
        rules.write_bytes(b"# known\rleak:resize\r")
        self.assertIn(
            "lone CR", self.sonde("report", "heap", "--suppressions", rules, status=2).stderr
        )
        rules.write_text("leak:a\nrace:b\n")
        self.assertIn(
            "line 2: expected leak:",
            self.sonde("report", "heap", "--suppressions", rules, status=2).stderr,
        )

    def test_beside_cpu_samples(self):
        flags = ["--cpu"]
        counting = "with n(i) as (select 1 union all select i + 1 from n where i < 500000)"
        sql = build("sql.c", "-lsqlite3")
        profile = self.record_heap(sql, f"{counting} select count(*) from n", flags=flags)
        self.assertGreater(profile.tables["totals"][0]["allocations"], 100)
        self.assertIn("sqlite3VdbeExec", self.sonde("report", "cpu").stdout)

    def test_mistakes_in_flags(self):
        for flags, message in (
            (["--heap=sample"], "did you mean 'sampled'"),
            (["--heap", "--heap-interval", "1K"], "is for --heap=sampled"),
        ):
            self.assertIn(message, self.sonde("record", *flags, "--", "true", status=125).stderr)


class Agent(HeapScenario):
    def test_it_needs_only_what_is_safe_in_a_target(self):
        allowed = """
            __cxa_finalize __environ __errno_location abort access clock_gettime dl_iterate_phdr
            dladdr dlerror dlopen dlsym environ getauxval getpagesize getpid memchr
            memcpy memmove memset stpcpy strchr strlen strncmp strncpy strrchr strstr
            pthread_getcpuclockid pthread_self strcpy strcspn strspn mempcpy strnlen wcslen
            bcmp memcmp strcmp program_invocation_short_name __progname
        """.split()
        needed = re.findall(r" U (\w+)", run("nm", "-D", AGENT).stdout)
        self.assertIn("dlsym", needed)
        self.assertEqual(set(needed) - set(allowed), set())
        self.assertEqual(
            re.findall(r"NEEDED +(\S+)", run("objdump", "-p", AGENT).stdout), ["libc.so.6"]
        )
