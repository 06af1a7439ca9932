"""Where running threads' stacks come from when sonde did not launch the program, and CPU time that
no sample stands for."""
import json
import os
import pathlib
import time
import unittest

from harness import AS_ORDINARY, SONDE, Profile, Scenario, build, needs_perf, needs_root, run
from timing import timing


def without_perf():
    return [*AS_ORDINARY, build("no_perf.c")]


def times_stopped(pid):
    """A thread that only computes gives up its CPU for nothing but a stop."""
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])


class Attached(Scenario):
    def setUp(self):
        super().setUp()
        self.target = self.start(
            *AS_ORDINARY, SONDE, "snapshot", "--allow", build("shape.c"), 600000
        )
        deadline = time.monotonic() + 30
        while int(pathlib.Path(f"/proc/{self.target.pid}/schedstat").read_text().split()[0]) < 2e8:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        self.stops_before = times_stopped(self.target.pid)

    def stops(self):
        return times_stopped(self.target.pid) - self.stops_before

    def snapshot(self, *options, prefix):
        words = ["snapshot", "-p", self.target.pid, "--format", "json", *options]
        return json.loads(self.sonde(*words, prefix=prefix).stdout)

    @needs_perf
    def test_a_snapshot_takes_running_stacks_from_perf_events(self):
        for sample_time in ("0", "300ms"):
            report = self.snapshot("--sample-time", sample_time, prefix=[])
            self.assertEqual(self.stops(), 0)
            with timing():
                self.assertIn("work", report["tables"]["threads"][0]["stack"])

    def test_a_snapshot_without_perf_events_stops_nothing_unless_asked(self):
        report = self.snapshot("--sample-time", "300ms", prefix=without_perf())
        self.assertEqual(self.stops(), 0)
        self.assertEqual(report["tables"]["threads"][0]["state"], "running")
        self.assertRegex(" ".join(report["quality"]["notes"]), "no stacks.*--allow-stops")
        report = self.snapshot("--sample-time", "300ms", "--allow-stops", prefix=without_perf())
        self.assertGreater(self.stops(), 0)
        with timing():
            self.assertIn("work", report["tables"]["threads"][0]["stack"])

    def test_the_wait_of_a_busy_thread_is_not_its_hot_path(self):
        script = """import time
while True:
    end = time.thread_time() + 0.01
    while time.thread_time() < end: pass
    time.sleep(0.02)"""
        command = [SONDE, "snapshot", "--allow", "/usr/bin/python3", "-c", script]
        self.target.kill()
        self.target = self.start(*AS_ORDINARY, *command)

        def is_busy_but_blocked():
            self.report = self.snapshot("--sample-time", "200ms", prefix=without_perf())
            tables = self.report["tables"]
            seen = tables["findings"][0]["kind"], tables["threads"][0]["state"]
            return seen == ("spinning", "blocked")

        with timing():
            self.assertTrue(any(is_busy_but_blocked() for _ in range(20)))
        if self.report["tables"]["findings"][0]["kind"] == "spinning":
            self.assertRegex(self.report["tables"]["findings"][0]["text"], r"of a CPU\.$")
            self.assertRegex(" ".join(self.report["quality"]["notes"]), "no stacks.*--allow-stops")

    def test_a_recording_without_perf_events_has_cpu_time_and_blocked_stacks(self):
        sleeper = self.start(*AS_ORDINARY, SONDE, "snapshot", "--allow", "sleep", 600)
        time.sleep(0.3)
        pids = f"{self.target.pid},{sleeper.pid}"
        result = self.sonde("record", "-p", pids, "-d", "600ms", prefix=without_perf())
        self.assertEqual(self.stops(), 0)
        self.assertIn("--allow-stops", result.stderr)
        profile = Profile(self.file)
        self.assertEqual(profile.quality["samples"], 0)
        self.assertEqual(
            [row["function"] for row in profile.tables["functions"]], ["[not sampled]"]
        )
        self.assertIn("warning: Running threads were not", self.sonde("report").stdout[:400])
        with timing():
            stacks = Profile(self.file, view="wall").stacks
            self.assertTrue(any("nanosleep" in ";".join(stack) for stack in stacks), stacks)

    def test_stops_are_taken_when_asked_for_and_the_report_starts_with_their_bias(self):
        words = ["record", "-p", self.target.pid, "-d", "1s", "--allow-stops"]
        self.sonde(*words, prefix=without_perf())
        self.assertIn("warning: Shares cannot be trusted", self.sonde("report").stdout[:400])
        with timing():
            self.assertGreater(Profile(self.file).share("work"), 0.5)


@needs_root
@needs_perf
@unittest.skipUnless({0, 1} <= os.sched_getaffinity(0), "needs CPUs 0 and 1")
class UnlistedCpus(Scenario):
    def record_on_cpu_1(self, *faked):
        """sonde runs on CPU 0, and is told by the files `faked` that there is no other."""
        (self.folder / "list").write_text("0\n")
        mounts = "".join(f"mount --bind list /sys/devices/system/cpu/{name}; " for name in faked)
        script = mounts + 'exec taskset 1 "$0" record taskset 2 "$1" 600'
        run("unshare", "--mount", "sh", "-ec", script, SONDE, build("shape.c"), cwd=self.folder)
        return Profile(self.file)

    def test_a_cpu_that_is_not_listed_as_online_is_sampled(self):
        profile = self.record_on_cpu_1("online")
        with timing():
            self.assertGreater(profile.function("work")["total_ns"], 0.3e9)
        self.assert_shape(profile)

    def test_time_on_a_cpu_that_is_listed_nowhere_is_shown_as_missed(self):
        profile = self.record_on_cpu_1("online", "present")
        with timing():
            self.assertLess(profile.quality["cpu_coverage_ratio"], 0.1)
            # The program burns 600 ms by its own CPU clock.
            self.assertAlmostEqual(profile.function("[not sampled]")["self_ns"], 0.6e9, delta=0.1e9)
        self.assertIn("plugged in later", profile.notes)
