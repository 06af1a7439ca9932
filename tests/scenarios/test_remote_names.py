"""Names for what was recorded elsewhere: libraries inside applications, and symfs."""
import os
import pathlib
import shutil
import unittest

from harness import Profile, build, needs_perf, needs_root, run
from remote_harness import LOCAL, Remote, facts
from timing import timing


class Applications(Remote):
    def test_later_processes_are_included_and_others_are_not(self):
        name = f"org.example.app{os.getpid()}"
        for flags, prefix in (
            ([], []),
            (["--on", self.on], []),
            (["--allow-stops"], [build("no_perf.c")]),
        ):
            with self.subTest(flags=flags, prefix=prefix):
                first = self.start(name, 100, executable=shutil.which("sleep"))
                process = self.start_recording(*flags, "--app", name, prefix=prefix)
                later = self.start(f"{name}:renderer", 60000, executable=build("shape.c"))
                other = self.start(f"{name}2", 60000, executable=build("shape.c"))
                self.wait_for_samples()
                process.terminate()
                self.assertEqual(process.wait(30), 0)
                self.assertEqual(
                    {row["pid"] for row in Profile(self.file).tables["threads"]} - {first.pid},
                    {later.pid},
                )
                for each in (first, later, other):
                    each.kill()
                    each.wait()

    def test_members_that_exit_while_it_attaches_are_no_error(self):
        name = f"brief{os.getpid()}"
        script = "while :; do for i in $(seq 12); do (sleep 0.00$i; :) & done; wait; done"
        self.start(name, "-c", script, executable="/bin/sh")
        for _ in range(30):
            self.sonde("record", "--app", name, "-d", "10ms")

    def test_nothing_matches(self):
        for flag, cause in (
            ("--app", "no running process is called"),
            ("--unit", "has no processes"),
        ):
            self.assertIn(cause, self.sonde("record", flag, "sonde-test-absent", status=125).stderr)


class Symfs(Remote):
    def test_it_names_a_recording_whose_files_are_gone(self):
        shape = build("shape.c")
        program = self.folder / "shape"
        run("strip", shape, "-o", program)
        self.assertFalse(self.record(program, 300).through("heavy"))
        program.unlink()
        self.assertIn("shape is left out", self.sonde("symfs", "-o", "partial").stderr)
        self.sonde("symfs", "--symbols", shape.parent)
        self.assertEqual(
            pathlib.Path(f"{self.folder}/symfs{program}").read_bytes(), shape.read_bytes()
        )
        with timing():
            self.assertGreater(
                Profile(self.file, "--symfs", self.folder / "symfs").share("heavy"), 0.5
            )

    @needs_perf
    @unittest.skipUnless(shutil.which("perf"), "needs perf")
    def test_perf_accepts_it(self):
        program = shutil.copy(build("shape.c"), self.folder)
        run(
            "perf",
            "record",
            "-o",
            "perf.data",
            "-N",
            "-e",
            "cpu-clock:u",
            program,
            300,
            cwd=self.folder,
        )
        self.record_there(program, 100)
        self.sonde("symfs")
        os.unlink(program)
        report = ["perf", "report", "--stdio", "-i", "perf.data"]
        self.assertNotIn("heavy", run(*report, cwd=self.folder).stdout)
        with timing():
            self.assertRegex(
                run(*report, "--symfs", "symfs", cwd=self.folder).stdout, r"[5-7]\d\.\d+% .* heavy"
            )

    @needs_root
    def test_kallsyms_of_that_boot_and_no_other(self):
        self.record_there("dd", "if=/dev/urandom", "of=/dev/null", "bs=64k", "count=1000")
        pulled = self.folder / "cache/sonde/files" / facts(self.file)["kernel.symbols_file"]
        self.sonde("symfs")
        kallsyms = self.folder / "symfs/kallsyms"
        self.assertEqual(kallsyms.read_bytes(), pulled.read_bytes())
        self.assertNotIn("not used", Profile(self.file, "--kallsyms", kallsyms).notes)
        lines = kallsyms.read_text().splitlines()
        kallsyms.write_text(
            "".join(f"{int(line[:16], 16) + 0x200000:x}{line[16:]}\n" for line in lines)
        )
        moved = Profile(self.file, "--kallsyms", kallsyms)
        self.assertIn("from another kernel or boot", moved.notes)
        with timing():
            self.assertGreater(moved.share("vfs_read"), 0.5)

    @needs_root
    def test_it_pulls_what_only_the_target_has(self):
        hidden = self.folder / "hidden"
        hidden.mkdir()
        shape = build("shape.c")
        program = shutil.copy(shape, hidden)
        self.record(program, 100)
        os.unlink(program)
        there = f"""unshare -m sh -c 'mount --bind {shape.parent} {hidden} && exec sh'"""
        self.sonde("symfs", "--on", f"{LOCAL} {there}")
        self.assertEqual(
            pathlib.Path(f"{self.folder}/symfs{program}").read_bytes(), shape.read_bytes()
        )


@needs_perf
class GeneratedCode(Remote):
    def test_its_lines_come_with_its_names(self):
        profile = self.record_there("env", "-C", self.folder, build("jit.c"), "dump")
        lines = {(row["function"], row["file"], row["line"]) for row in profile.tables["lines"]}
        with timing():
            self.assertIn(("jit_first", "made.src", 12), lines)
