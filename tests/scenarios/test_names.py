"""Hard cases 7 to 12: a name is that of the code that ran, or there is none."""
import os
import pathlib
import re
import shutil
import time

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    Profile,
    Scenario,
    build,
    line_of,
    needs_perf,
    needs_root,
    run,
    wait_for_state,
    wait_until,
)
from timing import timing


def plugin(name, *flags):
    return build("plugin.c", "-shared", "-fPIC", f"-DNAME={name}", *flags)


@needs_perf
class ChangingFiles(Scenario):
    def test_two_libraries_at_one_address(self):
        profile = self.record(build("loader.c"), plugin("first"), 600, plugin("second"), 300)
        self.assertEqual(len(set(self.recorded.stdout.split())), 1)
        with timing():
            self.assertAlmostEqual(profile.share("first"), 2 / 3, delta=0.06)
            self.assertAlmostEqual(profile.share("second"), 1 / 3, delta=0.06)

    def test_a_binary_replaced_during_the_run_and_deleted_before_the_report(self):
        for identity in ("sha1", "none"):
            for prefix in ([], AS_ORDINARY):
                with self.subTest(build_id=identity, prefix=prefix):
                    flag = f"-Wl,--build-id={identity}"
                    program = shutil.copy(build("shape.c", flag), self.folder)
                    recorder = self.start_recording("--", program, 600, prefix=prefix)
                    time.sleep(0.05)
                    os.replace(shutil.copy(build("inlined.c", flag), self.folder), program)
                    self.assertEqual(recorder.wait(30), 0)
                    self.assert_shape(Profile(self.file, "--rename"))
                    refusal = self.sonde("report", "cpu", "--table", "disassembly", status=2)
                    self.assertIn("is not the file that was recorded", refusal.stderr)
                    os.unlink(program)
                    self.assert_shape(Profile(self.file))

    def test_attaching_to_a_deleted_binary(self):
        program = shutil.copy(build("shape.c"), self.folder)
        target = self.start(*AS_ORDINARY, program, 20000)
        wait_for_state(target.pid, "shape")
        os.unlink(program)
        self.sonde("record", "-p", target.pid, "-d", "1.2s", prefix=AS_ORDINARY)
        self.assert_shape(Profile(self.file))

    def test_a_library_overwritten_in_place_never_lends_its_names(self):
        script = 'cp "$1" lib.so; "$0" ./lib.so 600; cp "$2" lib.so; "$0" ./lib.so 300'
        profile = self.record(
            "sh", "-c", script, build("loader.c"), plugin("first"), plugin("second")
        )
        with timing():
            self.assertAlmostEqual(profile.share("second"), 1 / 3, delta=0.06)
            self.assertGreater(profile.share("run") + profile.share("lib.so+?"), 0.9)
        # The first build is still missing, though the second is found.
        renamed = Profile(self.file, "--rename")
        self.assertEqual("overwritten" in renamed.notes, "overwritten" in profile.notes)

    def test_five_hundred_short_children(self):
        profile = self.record(build("family.c"), "children")
        forked, execed = profile.share("forked_work"), profile.share("execed_work")
        with timing():
            self.assertGreater(forked + execed, 0.85)
            self.assertAlmostEqual(execed / (forked + execed), 0.2, delta=0.03)
            self.assertGreaterEqual(len({row["pid"] for row in profile.tables["threads"]}), 495)
            self.assertGreater(profile.quality["whole_stack_ratio"], 0.98)
            self.assertEqual(profile.quality["lost_events"], 0)

    @needs_root
    def test_another_file_at_the_same_path_outside_a_container(self):
        (self.folder / "app").mkdir()
        shutil.copy(build("inlined.c"), self.folder / "app/program")
        script = 'mount -t tmpfs none app && cp "$0" app/program && exec app/program "$1"'
        enter = [
            "unshare",
            "--pid",
            "--mount",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            script,
            build("shape.c"),
        ]
        launched = self.record(*enter, 900)
        target = self.start(*enter, 20000)
        time.sleep(0.3)
        self.sonde("record", "-p", target.pid, "-d", "1.2s", "-o", "attached.sonde")
        for profile in (launched, Profile(self.folder / "attached.sonde")):
            self.assert_shape(profile)
            self.assertFalse(profile.through("holder"))


@needs_perf
class SeveralSources(Scenario):
    def test_a_file_is_held_open_once(self):
        program = build("shape.c")
        recorder = self.start_recording("--cpu", "--heap", "--", program, 3000)

        def holds():
            descriptors = pathlib.Path(f"/proc/{recorder.pid}/fd").iterdir()
            return [os.path.realpath(fd) for fd in descriptors].count(str(program))

        wait_until(holds, "the program to be opened")
        time.sleep(0.5)
        self.assertEqual(holds(), 1)
        recorder.terminate()
        recorder.wait()


class DebugInformation(Scenario):
    def assert_inlined(self, profile):
        with timing():
            self.assertGreater(
                profile.share_of_path("main", "holder", "outermost", "middle", "innermost"),
                0.9,
                profile.stacks,
            )
        hottest = profile.tables["lines"][0]
        self.assertEqual(
            (pathlib.Path(hottest["file"]).name, hottest["line"]),
            ("inlined.c", line_of("inlined.c", "the hot line")),
        )
        self.assertTrue(os.path.exists(hottest["file"]))

    def strip(self, *flags):
        """Leaves ./program with no names, and gives the path of a file that has them."""
        debug = self.folder / "program.debug"
        run("objcopy", "--only-keep-debug", build("inlined.c", *flags), debug)
        run("objcopy", "--strip-all", build("inlined.c", *flags), self.folder / "program")
        return debug

    def build_id(self):
        return re.search(r"Build ID: (\w+)", run("readelf", "-n", self.folder / "program").stdout)[
            1
        ]

    def test_kinds_of_dwarf(self):
        for compiler in ("gcc", "clang"):
            for flags in (
                ["-gdwarf-4"],
                ["-gdwarf-5"],
                ["-gz"],
                ["-gsplit-dwarf"],
                ["-gsplit-dwarf", "-gdwarf-4"],
                ["-Wl,--compress-debug-sections=zstd"],
                ["-flto"],
            ):
                if (compiler, flags) != ("clang", ["-flto"]):
                    with self.subTest(compiler=compiler, flags=flags):
                        self.assert_inlined(
                            self.record(build("inlined.c", *flags, compiler=compiler))
                        )

    def test_a_large_packed_section_is_unpacked_once(self):
        filler = self.folder / "filler.c"
        filler.write_text("".join(f"struct s{i} {{ int a, b, c; }} v{i};\n" for i in range(10000)))
        program = build("inlined.c", "-gz", filler)
        environment = {**os.environ, "XDG_CACHE_HOME": str(self.folder / "cache")}
        run("objcopy", "--decompress-debug-sections", program, self.folder / "plain")
        run("objcopy", "--dump-section", ".debug_info=section", "plain", cwd=self.folder)
        section = (self.folder / "section").read_bytes()

        def record_and_find():
            self.assert_inlined(self.record(program, env=environment))
            files = self.folder.glob("cache/sonde/files/*")
            (cached,) = (path for path in files if path.read_bytes() == section)
            return cached, cached.stat().st_ino

        first = record_and_find()
        self.assertEqual(record_and_find(), first)
        os.truncate(first[0], 1000)
        self.assertEqual(record_and_find()[0], first[0])

    def test_debuglink(self):
        for identity in ("sha1", "none"):
            with self.subTest(build_id=identity):
                debug = self.strip(f"-Wl,--build-id={identity}")
                run("objcopy", f"--add-gnu-debuglink={debug}", self.folder / "program")
                self.assert_inlined(self.record("./program"))

                run("objcopy", "--only-keep-debug", build("shape.c"), debug)
                profile = self.record("./program")
                self.assertIn("from another build", profile.notes)
                self.assertRegex(profile.tables["functions"][0]["function"], r"^program\+0x")

    def test_a_build_id_folder_while_recording_or_afterwards(self):
        debug, identity = self.strip(), self.build_id()
        place = self.folder / "symbols/.build-id" / identity[:2]
        place.mkdir(parents=True)
        debug.rename(place / f"{identity[2:]}.debug")
        self.assert_inlined(self.record("./program", flags=["--symbols", "symbols"]))
        self.assertFalse(self.record("./program").through("holder"))
        self.assert_inlined(Profile(self.file, "--symbols", self.folder / "symbols"))

    def test_mini_debug_info(self):
        debug = self.strip()
        run("objcopy", "--strip-debug", debug)
        run("xz", debug)
        run("objcopy", "--add-section", f".gnu_debugdata={debug}.xz", self.folder / "program")
        with timing():
            self.assertGreater(self.record("./program").share_of_path("main", "holder"), 0.9)

    def test_debuginfod_only_when_asked(self):
        served = self.folder / "served/buildid"
        debug = self.strip()
        (served / self.build_id()).mkdir(parents=True)
        debug.rename(served / self.build_id() / "debuginfo")
        environment = self.start_debuginfod()
        unasked = {name: value for name, value in environment.items() if name != "DEBUGINFOD_URLS"}
        self.assertFalse(self.record("./program", env=unasked).through("holder"))
        self.assert_inlined(self.record("./program", env=environment))

    def test_an_unnamed_function_is_one_row_at_its_own_address(self):
        run("strip", build("shape.c"), "-o", self.folder / "bare")
        symbols = run("nm", build("shape.c")).stdout
        heavy = int(re.search(r"(\w+) T heavy", symbols)[1], 16)
        profile = self.record("./bare")
        with timing():
            self.assertAlmostEqual(
                profile.function(f"bare+{heavy:#x}")["self_ratio"], 2 / 3, delta=0.08
            )
            self.assertLess(profile.quality["named_frame_ratio"], 0.6)
        self.assertIn("no name, in bare", profile.notes)

    def test_cpp_names(self):
        profile = self.record(build("names.cpp", compiler="g++"))
        for name in (
            "geometry::Shape::scale(int)",
            "geometry::Shape::scale(double)",
            "geometry::Shape::operator[]",
            "geometry::area<long>",
        ):
            with timing():
                self.assertAlmostEqual(profile.share(name), 0.25, delta=0.07, msg=profile.stacks)
        focused = Profile(self.file, "--focus", "geometry::Shape::operator[]")
        self.assertEqual(focused.share("geometry::Shape::operator[]"), 1)

    def test_static_functions_of_one_name_stay_apart(self):
        for name, milliseconds in (("a", 400), ("b", 200)):
            (self.folder / f"{name}.c").write_text(
                f'#include "work.h"\n'
                f"static SEPARATE void helper(void) {{ BURN({milliseconds}); }}\n"
                f"void {name}(void) {{ helper(); }}\n"
            )
        (self.folder / "main.c").write_text("void a(void), b(void); int main() { a(); b(); }")
        for debug in ("-g", "-g0"):
            run("gcc", "-O2", debug, "-I", PROGRAMS, "a.c", "b.c", "main.c", cwd=self.folder)
            profile = self.record("./a.out")
            with timing():
                self.assertAlmostEqual(profile.share("helper (a.c)"), 2 / 3, delta=0.07)
                self.assertAlmostEqual(profile.share("helper (b.c)"), 1 / 3, delta=0.07)

    @needs_root
    def test_kernel_frames(self):
        profile = self.record("dd", "if=/dev/urandom", "of=/dev/null", "bs=64k", "count=2000")
        with timing():
            self.assertGreater(profile.share("vfs_read"), 0.8)
        self.assertEqual(profile.function("vfs_read")["module"], "[kernel]")
        with timing():
            self.assertGreater(profile.quality["whole_stack_ratio"], 0.98)


@needs_perf
class GeneratedCode(Scenario):
    def record_jit(self, *command, **options):
        profile = self.record(*command, **options)
        (self.folder / self.recorded.stdout.strip()).unlink(missing_ok=True)
        return profile

    def test_an_address_reused_in_a_perf_map(self):
        profile = self.record_jit(build("jit.c"), "map", prefix=AS_ORDINARY)
        with timing():
            self.assertAlmostEqual(
                profile.share_of_path("main", "run_generated", "jit_first"), 2 / 3, delta=0.06
            )
            self.assertAlmostEqual(profile.share("jit_second"), 1 / 3, delta=0.06)

    def test_an_address_reused_in_a_buffered_jitdump(self):
        profile = self.record_jit(build("jit.c"), "dump")
        lines = {(row["function"], row["file"], row["line"]) for row in profile.tables["lines"]}
        with timing():
            self.assertLessEqual(
                {("jit_first", "made.src", 12), ("jit_second", "made.src", 22)}, lines
            )
            self.assertAlmostEqual(profile.share("jit_first"), 2 / 3, delta=0.07)
            self.assertAlmostEqual(profile.share("jit_second"), 1 / 3, delta=0.07)

    @needs_root
    def test_a_perf_map_inside_a_container(self):
        script = 'exec 3< "$0"; mount -t tmpfs none /tmp && exec /proc/self/fd/3 map >/dev/null'
        profile = self.record(
            "unshare",
            "--pid",
            "--mount",
            "--fork",
            "--mount-proc",
            "sh",
            "-c",
            script,
            build("jit.c"),
        )
        with timing():
            self.assertAlmostEqual(profile.share("jit_first"), 2 / 3, delta=0.08)

    def test_node(self):
        (self.folder / "hot.js").write_text(
            "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }\n"
            "for (const end = Date.now() + 1500; Date.now() < end;) fib(25);\n"
            "console.log(`/tmp/perf-${process.pid}.map`);\n"
        )
        for flag in ("--perf-basic-prof", "--perf-prof"):
            with self.subTest(flag):
                profile = self.record_jit("node", flag, "hot.js")
                with timing():
                    # The first is from the file, where sonde cannot read that version of Node.
                    self.assertRegex(
                        profile.tables["functions"][0]["function"], r"^\w+:\W*fib |^fib$"
                    )
                    self.assertGreater(profile.tables["functions"][0]["self_ratio"], 0.6)
                    self.assertGreater(profile.quality["whole_stack_ratio"], 0.9)
