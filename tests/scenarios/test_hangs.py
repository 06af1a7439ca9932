"""Hard cases 21 and 22, and real programs made to hang."""
import json
import socket
import time

from harness import AS_ORDINARY, SONDE, Profile, Scenario, build, line_of, needs_root, privileges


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

    def test_python_in_a_join(self):
        script = "import threading as t; w = t.Thread(target=t.Event().wait); w.start(); w.join()"
        self.expect("all-waiting", "nothing is left", "/usr/bin/python3", "-c", script, threads=2)

    def test_a_pipeline_with_a_full_pipe(self):
        self.expect(
            "pipe",
            r"\(yes\).* waits for room .* read by process \d+ \(sleep\)",
            "sh",
            "-c",
            "yes | sleep 100",
        )

    def test_two_flock_commands_crossing(self):
        script = (
            "flock a sh -c 'sleep 0.15; flock b true' & flock b sh -c 'sleep 0.15; flock a true'"
        )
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
        for prefix in privileges().values():
            self.expect("spinning", "of a CPU", build("hangs.c"), "traced", prefix=prefix)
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
        self.assertRegex(report["tables"]["findings"][0]["text"], "spinning.* heavy .* from work")
        self.assertEqual(target.communicate()[0], "done\n")
        self.assertGreater(Profile(self.folder / f"at-{target.pid}.sonde").share("work"), 0.9)

    @needs_root
    def test_inside_a_pid_namespace(self):
        target = self.start(
            "unshare", "--pid", "--fork", "--kill-child", build("hangs.c"), "ring", 2
        )
        report = self.snapshot(target, "--sample-time", "0")
        self.assertEqual(report["tables"]["findings"][0]["kind"], "deadlock")
