"""sonde on Arm, and this machine's sonde recording there. aarch64.sh does it all in one boot."""
import json
import shutil

from harness import PROGRAMS, ROOT, SHARED, Profile, build, parts_printed, run
from machine import ARM_BUILD, ARM_GUEST, HERE, GuestScenario, python_files, run_in_arm_guest
from alternation import QUERY, Verdict, judge_rows
from timing import timing


def build_for_arm(source, *flags, name=None):
    program = build(
        source, "-mbranch-protection=standard", *flags, compiler="aarch64-linux-gnu-gcc"
    )
    return shutil.copy(program, program.with_name(name)) if name else program


def build_go_for_arm():
    settings = ["GOARCH=arm64", "CGO_ENABLED=0", f"GOCACHE={SHARED}/go-cache", f"HOME={SHARED}"]
    words = ["-ldflags=-s -w", "-o", SHARED / "gopher", PROGRAMS / "gopher.go"]
    run("env", *settings, "go", "build", *words, cwd=SHARED)
    return SHARED / "gopher"


class Arm(GuestScenario):
    @classmethod
    def setUpClass(cls):
        shape = build_for_arm("shape.c")
        stripped = shape.parent.parent / "stripped/shape-on-target"
        stripped.parent.mkdir()
        run("aarch64-linux-gnu-strip", shape, "-o", stripped)
        shutil.copy(shape, shape.with_name("shape-on-target"))
        no_tables = (
            "-g0",
            "-fno-asynchronous-unwind-tables",
            "-fno-unwind-tables",
            "-fomit-frame-pointer",
        )
        programs = [shape, stripped, build_for_arm("shape.c", *no_tables, name="bare")]
        programs += [build_for_arm(source) for source in ("stacks.c", "waits.c", "hangs.c")]
        core = [
            "-I",
            ROOT / "src",
            "-I",
            ARM_BUILD / "sysroot/usr/include",
            ARM_BUILD / "lib/libsonde-core.a",
        ]
        programs.append(SHARED / "stopped_wait")
        run(
            "aarch64-linux-gnu-gcc",
            "-D_GNU_SOURCE",
            HERE / "stopped_wait.c",
            *core,
            "-o",
            programs[-1],
        )
        programs.append(build_for_arm("leak.c"))
        probes = ["-I", ROOT / "include", ARM_BUILD / "lib/libsonde-probe.a"]
        programs.append(SHARED / "pipeline")
        run(
            "aarch64-linux-gnu-gcc",
            "-O2",
            ROOT / "examples/pipeline.c",
            *probes,
            "-o",
            programs[-1],
        )
        programs += [build_go_for_arm(), ARM_GUEST / "python3", *python_files()]
        remote = ["-F", "299", "--symbols", shape.parent, "--", "shape-on-target", "900"]
        cls.results = run_in_arm_guest("aarch64.sh", programs, remote)

    def assert_whole(self, profile, *path, share=0.5):
        self.assertLessEqual({stack[0] for stack in profile.through(path[-1])}, {"_start"})
        with timing():
            self.assertGreater(profile.share_of_path(*path), share, profile.stacks)

    def test_signed_return_addresses(self):
        self.assertIn("paca", (self.results / "features").read_text())
        self.assert_roughly_shape(self.profile("shape"))

    def test_the_cycle_counter(self):
        profile = self.profile("cycles", "--comm", "shape")
        self.assertEqual([row["event"] for row in profile.table("events")], ["cycles"])
        self.assertNotIn("no hardware counter", profile.notes)
        self.assert_roughly_shape(profile)

    def test_code_without_unwind_tables_or_frame_pointers(self):
        self.assert_roughly_shape(self.profile("bare"))

    def test_signal_handlers(self):
        profile = self.profile("signalled")
        self.assert_whole(profile, "inner_handler", "leaf")
        for stack in profile.through("leaf"):
            wanted = ["main", "signalled", "outer_handler", "inner_handler"]
            self.assertEqual([name for name in stack if name in wanted], wanted)
        self.assert_whole(self.profile("first_instruction"), "main", "first_instruction", "faults")

    def test_a_frame_of_varying_size(self):
        self.assert_whole(self.profile("aligned"), "main", "aligned", "leaf")

    def test_the_plt_and_the_vdso(self):
        path = ("main", "through_plt", "gnu_get_libc_version@plt")
        self.assert_whole(self.profile("through_plt"), *path, share=0.02)
        profile = self.profile("through_vdso")
        with timing():
            self.assertIn("[vdso]", [row["module"] for row in profile.tables["modules"]])
        self.assert_whole(profile, "main", "through_vdso", "clock_gettime", share=0.4)

    def test_pythons_samples(self):
        for step in ("python_root", "python_user"):
            self.log(step)
            found = self.sonde("query", "--format", "json", QUERY, self.results / f"{step}.sonde")
            verdict = judge_rows(json.loads(found.stdout)["tables"]["result"], Verdict())
            self.assertFalse(verdict.impossible, step)
            with timing():
                self.assertGreater(sum(verdict.paths.values()), 0.8 * verdict.total, verdict)

    def test_pythons_heap_and_locks(self):
        sites = self.profile("python_heap", view="heap").tables["sites"]
        self.assertIn(("twice", 4), [(row["function"], row["line"]) for row in sites])
        with timing():
            self.assertRegex(self.log("python_lock"), r"in twice \(lock.py:5\), waits for Lock")

    def test_stripped_go(self):
        profile = self.profile("go")
        with timing():
            path = ("main.main.func1", "main.heavy", "main.(*cache).refresh", "main.spin")
            self.assertGreater(profile.share_of_path("main.main", *path), 0.3, profile.stacks)
            self.assertRegex(self.log("goroutines"), r"in main.lockBoth .* waits for mutex")
            self.assertIn("100.0% whole stacks", self.log("goroutines"))

    def test_lazy_binding(self):
        profile = self.profile("binding")
        with timing():
            self.assertEqual(profile.tables["modules"][0]["module"], "ld-linux-aarch64.so.1")
            self.assertGreater(profile.share_of_path("__libc_start_main"), 0.9, profile.stacks)

    def test_a_deep_stack_is_joined(self):
        profile = self.profile("nested")
        with timing():
            self.assertGreater(profile.share_of_path("main", "nested", *["nest"] * 20, "leaf"), 0.2)

    def test_the_heap(self):
        profile = self.profile("heap", view="heap")
        self.assertEqual(profile.quality["whole_stack_ratio"], 1)
        for caller, count in (("once", 1), ("often", 100)):
            stacks = profile.through(caller)
            self.assertEqual([stack[-3:] for stack in stacks], [("main", caller, "lose")])
            self.assertEqual(sum(stacks.values()), 1000 * count)

    def test_calls(self):
        rows = self.profile("calls", view="calls").tables["functions"]
        counts = {row["function"]: row["count"] for row in rows}
        self.assertEqual(counts, {"lose": 101, "once": 1, "often": 1})

    def test_kernel_events(self):
        calls = self.profile("kernel", view="syscalls").tables["calls"]
        self.assertGreaterEqual({row["syscall"]: row["count"] for row in calls}["write"], 77)
        files = self.profile("kernel", view="io").tables["files"]
        self.assertEqual({row["path"]: row["written_bytes"] for row in files}["/tmp/zeros"], 77000)

    def test_probes(self):
        routes = self.profile("probes", view="txn").tables["routes"]
        self.assertEqual(
            sum(row["count"] for row in routes if row["route"].endswith("replied")), 50
        )

    def test_sampling_by_timers(self):
        self.assertIn("timers inside the program", self.log("timed"))
        self.assert_whole(self.profile("timed"), "main", "work", "heavy", share=0.25)

    def test_sampling_by_stops(self):
        self.assertIn("ptrace", self.log("stopped"))
        # Emulation leaves too few stops to tell the shares.
        self.assert_whole(self.profile("stopped"), "main", "work", "heavy", share=0.25)

    def test_unsampled_time_is_drawn_to_scale_when_stops_are_slow(self):
        profile, gap = self.profile("stopped"), "[not sampled]"
        with timing():
            self.assertAlmostEqual(profile.share_of_path(gap), profile.share(gap), delta=0.02)

    def test_no_wait_returns_early(self):
        self.assertIn("0", self.log("early").splitlines())
        self.assertEqual((self.log("restarted"), self.log("interrupted")), ("0\n", "-1\n"))

    def test_four_quarters(self):
        profile = self.profile("quarters", view="wall")
        parts = parts_printed(self.log("quarters"))
        # Under emulation the recorder can be held up for half a second.
        unwatched_ns = sum(
            ns for stack, ns in profile.stacks.items() if "not watched" in str(stack)
        )
        for name in ("sleeping", "on_mutex", "on_pipe"):
            missing_ns = parts[name].elapsed_ns - profile.function(name)["blocked_ns"]
            with timing():
                self.assertTrue(-2e8 < missing_ns < 3e8 + min(unwatched_ns, 4e8), profile.stacks)

    def test_a_deadlock(self):
        with timing():
            self.assertRegex(self.log("deadlock", 124), "Deadlock.*take_two.*first_lock")
        threads = Profile(self.results / "deadlock.sonde", view="hang").tables["threads"]
        self.assertEqual([row["stack"] for row in threads if "[cut]" in row["stack"]], [])
        self.assertEqual(sum("take_two" in row["stack"] for row in threads), 2)

    def test_a_snapshot(self):
        with timing():
            self.assertIn("condition variable work_ready", self.log("snapshot"))

    def test_recording_from_another_cpu_with_the_hosts_symbols(self):
        profile = self.profile("remote")
        self.assert_roughly_shape(profile)
        with timing():
            self.assertGreater(profile.share("__libc_start_main"), 0.6)
        self.assertIn("aarch64", str(self.profile("remote", view="summary").table("info")))
