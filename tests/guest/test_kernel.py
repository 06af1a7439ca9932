"""`record --kernel` on a whole machine and on a cgroup, with an older kernel."""
from harness import build
from machine import PYTHON, GuestScenario, python_files, run_in_guest


class GuestKernel(GuestScenario):
    @classmethod
    def setUpClass(cls):
        cls.results = run_in_guest("kernel.sh", build("kernel.c"), PYTHON, *python_files())

    def tables(self, step, view, *options):
        return self.profile(step, *options, view=view).tables

    def written(self, step):
        return {row["path"]: row["written_bytes"] for row in self.tables(step, "io")["files"]}

    def test_files(self):
        written = self.written("machine")
        self.assertEqual((written["/tmp/work/first"], written["Unix socket door"]), (4321, 760))

    def test_every_cpu_and_thread_is_seen(self):
        usage = self.tables("machine", "usage")
        self.assertEqual([row["cpu"] for row in usage["cpus"]], [0, 1])
        self.assertLessEqual(
            {"sonde", "kernel", "rcu_preempt"}, {row["comm"] for row in usage["threads"]}
        )
        self.assertTrue(all(0 < row["busy_ratio"] <= 1 for row in usage["cpus"]), usage["cpus"])

    def test_wakers(self):
        rows = self.tables("machine", "sched", "--table", "wakers", "--comm", "producer")["wakers"]
        self.assertEqual((rows[0]["waker"], rows[0]["wake_ups"]), ("[timer]", 10))

    def test_interrupts(self):
        irq = self.tables("machine", "irq")
        self.assertIn("local timer", [row["name"] for row in irq["hard"]])
        for table in ("soft", "raise"):
            self.assertLessEqual({"TIMER", "NET_RX"}, {row["name"] for row in irq[table]})

    def test_a_cgroup_and_those_below_it(self):
        written = self.written("cgroup")
        self.assertEqual(written["/tmp/work/inside"], len("after\n"))
        self.assertNotIn("/tmp/work/outside", written)

    def test_pythons_frames_are_read_at_the_instant(self):
        self.log("python")
        query = "SELECT DISTINCT function FROM sample, frames(stack) WHERE ending = 0"
        found = self.sonde("query", "--format", "csv", query, self.results / "python.sonde")
        self.assertLessEqual({"run", "native_compress"}, set(found.stdout.split()))
