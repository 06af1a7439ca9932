"""Hang reports of JVMs, against what jstack finds."""
import pathlib
import re
import shutil

from harness import AS_ORDINARY, Profile, Scenario, privileges, run, wait_until
from installed import versions_of
from java import java_command, major_version

CYCLES = {
    "transfer from savings": "transfer from current",
    "transfer from current": "transfer from savings",
    "has the plain lock": "has the write lock",
    "has the write lock": "has the ledger",
    "has the ledger": "has the plain lock",
}


class Stuck(Scenario):
    def start_stuck(self, java, *arguments, flags=(), program="Stuck"):
        command = java_command(java, program, *arguments, flags=["-Xmx256m", *flags])
        target = self.start(*AS_ORDINARY, *command)
        self.assertEqual(target.stdout.readline(), "ready\n")
        return target

    def snapshot(self, target, prefix=AS_ORDINARY):
        self.file.unlink(missing_ok=True)
        self.sonde("snapshot", "--sample-time", 0, "-o", self.file, "-p", target.pid, prefix=prefix)
        report = Profile(self.file, "--limit", 1000, view="hang")
        self.threads = {row["comm"]: row for row in report.tables["threads"]}
        return report.tables["findings"]

    def assert_deadlocks(self, findings):
        waits = {name: row["waits_on"] or "" for name, row in self.threads.items()}
        held = {name: re.search(r"held by thread \d+ \((.*)\)", waits[name]) for name in waits}
        self.assertEqual({name: held[name][1] for name in held if held[name]}, CYCLES, waits)
        self.assertEqual([row["kind"] for row in findings[:2]], ["deadlock"] * 2, findings)
        self.assertEqual(sorted(len(row["tids"]) for row in findings[:2]), [2, 3])
        self.assertRegex(waits["transfer from savings"], r"^monitor .*a planted.Stuck\$Account")
        self.assertRegex(waits["has the ledger"], r"^lock .*a java.util.*\.ReentrantLock\)")


class StuckJavaOfEachVersion(Stuck):
    def test_deadlocks_are_those_that_jstack_finds(self):
        for name, java in versions_of("java").items():
            with self.subTest(name):
                target = self.start_stuck(java)
                findings = self.snapshot(target)
                self.assert_deadlocks(findings)

                jstack = pathlib.Path(shutil.which(java)).resolve().with_name("jstack")
                dump = run(*AS_ORDINARY, jstack, "-J-XX:-UsePerfData", target.pid).stdout
                told = re.findall(r'^"(.*)":\n +waiting .*\n +which is held by "(.*)"', dump, re.M)
                self.assertEqual(dict(told), CYCLES, dump)
                place = re.search(r"at planted.Stuck.transfer\((.*)\)", dump)[1]
                self.assertIn(
                    f"(transfer from savings), in planted.Stuck.transfer ({place}), waits",
                    findings[0]["text"] + findings[1]["text"],
                )
                target.terminate()
                target.wait()

    def test_each_layout_of_objects_and_locks(self):
        for name, java in versions_of("java").items():
            layouts = [
                ["-XX:+UseSerialGC", "-XX:-UseCompressedOops"],
                ["-XX:+UseParallelGC", "-XX:ObjectAlignmentInBytes=16", "-Xshare:off"],
                ["-XX:+UseZGC"] if major_version(java) > 11 else ["-XX:+UseConcMarkSweepGC"],
                *{
                    21: [["-XX:+UseZGC", "-XX:+ZGenerational", "-XX:LockingMode=2"]],
                    25: [["-XX:+UseCompactObjectHeaders"]],
                }.get(major_version(java), []),
            ]
            for flags in layouts:
                with self.subTest(name, flags=flags):
                    target = self.start_stuck(
                        java, flags=["-XX:+UnlockExperimentalVMOptions", *flags]
                    )
                    self.assert_deadlocks(self.snapshot(target))
                    target.kill()

    def test_idle_pools_and_the_jvms_own_threads_are_not_blamed(self):
        for name, java in versions_of("java").items():
            with self.subTest(name):
                target = self.start_stuck(java, "idle")
                wait_until(lambda: self.snapshot(target)[0]["kind"] == "idle", "main() to end")
                self.assertTrue(self.threads["pool-1-thread-1"]["idle"])
                self.assertTrue(self.threads["VM Thread"]["idle"])
                target.kill()


class WaitingJavaOfEachVersion(Stuck):
    def settled(self, java, way, *patterns):
        """The findings, once the text of the report has all of the patterns."""
        target = self.start_stuck(java, way, program="Waiting")

        def has_settled():
            self.findings = self.snapshot(target)
            waits = [f"{name}: {row['waits_on']}" for name, row in self.threads.items()]
            text = "\n".join([row["text"] for row in self.findings] + waits)
            return all(re.search(pattern, text, re.M) for pattern in patterns)

        wait_until(has_settled, f"a report with {patterns}")
        target.kill()
        return self.findings

    def test_an_idle_thread_that_can_get_work_from_outside_may_wake_others(self):
        wakers = {
            "child": r"\(process reaper.*its child",
            "connection": "TCP socket",
            "schedule": r"\(pool-1-thread-1\).*with a timeout",
            "timer": r"\(Timer-0\).*with a timeout",
            "delay": "elayScheduler.*with a timeout",
            "virtual sleep": "(unparker|delayScheduler).*with a timeout",
        }
        for name, java in versions_of("java").items():
            for way, waker in wakers.items():
                if way.startswith("virtual") and major_version(java) < 21:
                    continue
                with self.subTest(name, way=way):
                    # Before Java 25, the thread that polls is not one of the JVM's own.
                    lead = "" if way == "connection" else "Others could still end the wait.*"
                    findings = self.settled(java, way, "^main: a (wake-up|notify)", lead + waker)
                    self.assertNotIn("all-waiting", [row["kind"] for row in findings])

    def test_a_pool_that_waits_for_itself_has_nothing_left(self):
        for name, java in versions_of("java").items():
            with self.subTest(name):
                self.settled(java, "own pool", r"^Every thread .* nothing is left.*\(pool-2-thread")

    def test_holders_and_why_none_is_named(self):
        for name, java in versions_of("java").items():
            with self.subTest(name):
                findings = self.settled(
                    java,
                    "holders",
                    r"^Deadlock.*\(hen\).*lock of class planted.Waiting\$Egg, held by .*\(egg\)",
                    r"^egg: the initialisation lock of class planted.Waiting\$Hen, .*\(hen\)",
                    r"^heir: lock .*, held by a thread that has exited \(leaver\)",
                    r"^class wanter: monitor \w+ \(the class planted.Waiting\), .*\(class holder\)",
                    r"^main: lock .*\(stubborn\), with a timeout",
                    r"^stubborn: lock .*\(main\)",
                )
                cycles = [row for row in findings if "(stubborn)" in row["text"]]
                self.assertEqual([len(row["tids"]) for row in cycles], [2], findings)
                if major_version(java) >= 25:
                    self.settled(java, "virtual holder", "^main: monitor .*a virtual thread that")


class StuckJava(Stuck):
    def test_each_privilege(self):
        target = self.start_stuck("java")
        for name, prefix in privileges().items():
            with self.subTest(name):
                self.assert_deadlocks(self.snapshot(target, prefix))
                self.assertRegex(
                    self.threads["main"]["waits_on"], "transfer from savings.* to exit"
                )
