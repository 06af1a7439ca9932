"""Hard cases 21 and 22, and real programs made to hang."""
import json
import pathlib
import shutil
import signal
import socket
import time
import unittest

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    SONDE,
    Profile,
    Scenario,
    build,
    line_of,
    needs_root,
    privileges,
    run,
    wait_until,
)
from timing import timing


class Diagnosed(Scenario):
    def diagnose(self, *command, prefix=AS_ORDINARY, status=124):
        """Under a shell, as test runners have it."""
        self.result = self.sonde(
            "timeout",
            "--sample-time",
            "200ms",
            "-o",
            self.file,
            "0.5",
            "sh",
            "-c",
            '"$@"; true',
            "sh",
            *command,
            prefix=prefix,
            status=status,
        )
        self.profile = Profile(self.file, view="hang")
        return self.profile.tables["findings"][0]

    def expect(self, kind, pattern, *command, threads=None, **options):
        finding = self.diagnose(*command, **options)
        # Spinning is told by a share of a CPU. A program that was held up before it could hang
        # is still busy, or in one of its own sleeps.
        with timing(
            when=kind == "spinning" or finding["kind"] in ("spinning", "child", "sleeping")
        ):
            self.assertEqual(finding["kind"], kind, self.result.stderr)
            self.assertRegex(finding["text"], pattern)
        self.assertEqual(self.result.stderr.splitlines()[1], finding["text"])
        self.assertEqual(len(finding["tids"]), threads or len(finding["tids"]))


class Verdicts(Diagnosed):
    def test_each_hang_with_each_privilege(self):
        line = line_of("hangs.c", "the deadlocked line")
        for name, prefix in privileges().items():
            for mode, kind, pattern, threads in (
                ("ring 1", "deadlock", "mutex first_lock, held by itself", 1),
                (
                    "ring 2",
                    "deadlock",
                    rf"take_two \(hangs.c:{line}\), waits for mutex first_lock",
                    2,
                ),
                ("ring 3", "deadlock", "third_lock", 3),
                ("join_holding", "deadlock", "to exit.* first_lock", 2),
                ("during_exit", "deadlock", "first_lock", 2),
                ("rwlock 0", "deadlock", "read-write lock table_lock, held by thread", 2),
                ("rwlock 1", "deadlock", "read-write lock table_lock, held by thread", 2),
                ("file_locks", "deadlock", "file lock", 2),
                ("slow_holder", "lock", "first_lock.* a timer", 1),
                ("livelock", "spinning", "in keep_trying", 1),
                ("full_pipe", "pipe", "room in the full pipe", None),
                ("daemonised", "deadlock", "held by itself", 1),
                ("stopped", "stopped", "SIGCONT", 1),
                ("lost_wake_up 3", "all-waiting", "condition variable work_ready", 4),
                ("semaphore", "all-waiting", "semaphore tickets", 1),
            ):
                with self.subTest(name, mode=mode):
                    self.expect(
                        kind,
                        pattern,
                        build("hangs.c"),
                        *mode.split(),
                        threads=threads,
                        prefix=prefix,
                    )

    def test_idle_workers_are_grouped_and_not_blamed(self):
        for flags in (["-O0"], ["-O2", "-static"], ["-fno-omit-frame-pointer"]):
            self.expect("deadlock", "take_two", build("hangs.c", *flags), "ring", 2)
            idle = {
                row["tid"]
                for row in self.profile.tables["threads"]
                if "idle_worker" in row["stack"]
            }
            self.assertEqual(len(idle), 3)
            self.assertFalse(
                any(idle & set(row["tids"]) for row in self.profile.tables["findings"])
            )
            self.assertEqual(self.result.stderr.count("idle_worker"), 1)
            self.assertEqual(self.profile.quality["whole_stack_ratio"], 1, self.result.stderr)

    def test_threads_with_one_stack_each_wait_for_their_own_lock(self):
        self.diagnose(build("hangs.c"), "two_queues")
        waits = {row["tid"]: row["waits_on"] for row in self.profile.tables["threads"]}
        locks = [row for row in self.profile.tables["findings"] if row["kind"] == "lock"]
        self.assertEqual(sorted(len(row["tids"]) for row in locks), [1, 2])
        for row in locks:
            for tid in row["tids"]:
                self.assertIn(waits[tid], row["text"])
        groups = self.profile.tables["groups"]
        (heading,) = [row["threads"] for row in groups if row["function"] == "take_one"]
        self.assertRegex(heading, "first_lock[^;]*; thread [^;]* second_lock[^;]*; so do 1 more")

    @unittest.skipUnless(shutil.which("rustc"), "needs rustc")
    def test_rust_names_both_locks_and_the_programs_function(self):
        for flags in (["-O"], ["-g"]):
            run("rustc", *flags, PROGRAMS / "deadlock.rs", cwd=self.folder)
            finding = self.diagnose(self.folder / "deadlock")
            self.assertEqual(finding["kind"], "all-waiting")
            for lock in ("CASH", "SAVINGS"):
                self.assertRegex(
                    finding["text"],
                    rf"in deadlock::transfer[^,]*, waits for mutex deadlock::{lock}",
                )

    def test_python_in_a_join(self):
        script = "import threading as t; w = t.Thread(target=t.Event().wait); w.start(); w.join()"
        self.expect("all-waiting", "nothing is left", "/usr/bin/python3", "-c", script, threads=2)

    def test_a_handler_of_a_signal_may_end_a_wait(self):
        for size, waker in (0, "nothing is left to"), (1, "handler of SIGHUP or SIGTERM could"):
            self.expect("all-waiting", f"{waker} wake one", build("hangs.c"), "awaits_signal", size)

    def test_a_pipeline_with_a_full_pipe(self):
        self.expect(
            "pipe",
            r"\(yes\).* waits for room .* read by process \d+ \(sleep\)",
            "sh",
            "-c",
            "yes | sleep 100",
        )

    def test_two_flock_commands_crossing(self):
        take = "flock {0} sh -c ': >has-{0}; until [ -e has-{1} ]; do :; done; flock {1} true'"
        script = f"{take.format('a', 'b')} & {take.format('b', 'a')}"
        self.expect("deadlock", r"file lock on \S+/[ab].*file lock on \S+/[ab]", "sh", "-c", script)

    def test_a_client_of_a_silent_server(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
            script = f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
            self.expect(
                "io", f"TCP socket .* to 127.0.0.1:{port}", "/usr/bin/python3", "-c", script
            )

    def test_a_child_that_sleeps(self):
        self.expect("child", r"\(sleep\).* waits for a timer", "sleep", 100)

    @needs_root
    def test_as_pid_1(self):
        self.expect(
            "deadlock",
            "first_lock",
            build("hangs.c"),
            "ring",
            2,
            prefix=["unshare", "--pid", "--fork", "--mount-proc"],
        )
        foreign = self.sonde(
            "timeout", "0.1", "sleep", 9, prefix=["unshare", "--pid", "--fork"], status=124
        )
        self.assertIn("another PID namespace", foreign.stderr)

    def test_protected_targets_give_the_reason_and_what_proc_tells(self):
        self.diagnose(build("hangs.c"), "undumpable")
        self.assertIn("not dumpable", self.profile.notes)
        self.assertIn(
            ("hangs", "blocked"),
            [(row["comm"], row["state"]) for row in self.profile.tables["threads"]],
        )
        for level, prefix in privileges().items():
            self.expect("spinning", "of a CPU", build("hangs.c"), "traced", prefix=prefix)
            if level == "seccomp":  # so only a stop could give the stack
                self.assertIn("already traced", self.profile.notes)


class Snapshots(Scenario):
    def snapshot(self, target, *options):
        time.sleep(0.3)
        return json.loads(
            self.sonde("snapshot", "-p", target.pid, "--format", "json", *options).stdout
        )

    def test_the_target_carries_on(self):
        target = self.start(SONDE, "snapshot", "--allow", build("shape.c"), 1800)
        report = self.snapshot(target, "--sample-time", "500ms", "-o", "at-%p.sonde")
        with timing():
            self.assertRegex(
                report["tables"]["findings"][0]["text"], "spinning.* heavy .* from work"
            )
        self.assertEqual(target.communicate()[0], "done\n")
        with timing():
            self.assertGreater(Profile(self.folder / f"at-{target.pid}.sonde").share("work"), 0.9)

    def test_waits_are_the_same_after_a_stop_and_continue(self):
        target = self.start(SONDE, "snapshot", "--allow", build("hangs.c"), "timed_waits")
        tasks = pathlib.Path(f"/proc/{target.pid}/task")

        def await_state(letter):
            wait_until(
                lambda: [(task / "stat").read_text().split()[2] for task in tasks.iterdir()]
                == [letter] * 4,
                f"four threads in state {letter}",
            )

        await_state("S")
        target.send_signal(signal.SIGSTOP)
        await_state("T")
        target.send_signal(signal.SIGCONT)
        await_state("S")
        threads = self.snapshot(target, "--sample-time", "0")["tables"]["threads"]
        waits = [row["waits_on"] for row in sorted(threads, key=lambda row: row["tid"])]
        for wait, pattern in zip(
            waits, ("a timer", "mutex first_lock, held by", "pipe", "a timer")
        ):
            self.assertIn(pattern, wait)
        self.assertEqual(len(waits), 4)

    def relay_report(self, size, sample_time):
        target = self.start(SONDE, "snapshot", "--allow", build("hangs.c"), "relay", size)
        self.assertEqual(target.stdout.readline(), "ready\n")
        options = ["-p", target.pid, "--format=json", "--sample-time", sample_time]
        tables = json.loads(self.sonde("snapshot", *options).stdout)["tables"]
        target.kill()
        return tables

    def test_a_thread_that_starts_during_the_inspection_may_wake_the_others(self):
        kinds = [row["kind"] for row in self.relay_report(0, "0")["findings"]]
        self.assertNotIn("all-waiting", kinds)

    def test_new_threads_hide_no_deadlock_and_do_not_spin_by_starting(self):
        tables = self.relay_report(2, "200ms")
        blocked = {row["tid"] for row in tables["threads"] if row["state"] == "blocked"}
        spinning = [row for row in tables["findings"] if row["kind"] == "spinning"]
        with timing():
            self.assertEqual(tables["findings"][0]["kind"], "deadlock")
            self.assertEqual([row for row in spinning if row["tids"][0] in blocked], [])

    def waits_of(self, *mode):
        """Of a program's two threads, the first first; and the id of the second."""
        target = self.start(SONDE, "snapshot", "--allow", build("hangs.c"), *mode)
        tasks = pathlib.Path(f"/proc/{target.pid}/task")
        wait_until(
            lambda: [(task / "stat").read_text().split()[1:3] for task in tasks.iterdir()]
            == [["(hangs)", "S"]] * 2,
            "two threads to wait",
        )
        report = self.sonde("snapshot", "-p", target.pid, "--format=json", "--sample-time=0")
        threads = json.loads(report.stdout)["tables"]["threads"]
        first, second = sorted(threads, key=lambda row: row["tid"] != target.pid)
        return first["waits_on"], second["waits_on"], second["tid"]

    def test_a_join_is_told_by_where_it_waits_and_not_by_the_value(self):
        for mode in ["join_holding"], ["join_by_state"], ["join_by_state", 1]:
            joiner, _, tid = self.waits_of(*mode)
            self.assertEqual(joiner, f"thread {tid} (hangs) to exit")
        self.assertEqual(self.waits_of("no_join")[0], "futex some_number")

    def test_a_reader_that_gives_way_to_a_writer_names_the_lock(self):
        self.assertEqual(
            self.waits_of("reader_gives_way")[:2],
            ("read-write lock table_lock, held for reading",) * 2,
        )

    @needs_root
    def test_inside_a_pid_namespace(self):
        target = self.start(
            "unshare", "--pid", "--fork", "--kill-child", build("hangs.c"), "ring", 2
        )
        report = self.snapshot(target, "--sample-time", "0")
        with timing():
            self.assertEqual(report["tables"]["findings"][0]["kind"], "deadlock")
