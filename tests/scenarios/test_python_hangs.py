"""Python's locks, queues, pools, tasks and GIL, in a program whose waits are known."""
import json
import os
import pathlib
import shutil
import signal

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    SHARED,
    Profile,
    Scenario,
    children_of,
    line_of,
    privileges,
    wait_until,
)
from installed import versions_of
from timing import timing

PYTHON = "/usr/bin/python3"
HANGS = shutil.copy(PROGRAMS / "python_hangs.py", SHARED)
ADDRESS = "0x[0-9a-f]+"


def switches(pids):
    """How often each thread has run; None if one is not asleep."""
    tasks = [task for pid in pids for task in pathlib.Path(f"/proc/{pid}/task").iterdir()]
    if all((task / "stat").read_text().rpartition(")")[2].split()[0] == "S" for task in tasks):
        return [(task / "schedstat").read_text().split()[2] for task in tasks]
    return None


def has_gil(name):
    return not name.endswith("t")


class Hung(Scenario):
    def diagnose(self, python, *arguments, prefix=AS_ORDINARY, settles=True):
        target = self.start(*prefix, python, HANGS, *arguments)
        self.assertEqual(target.stdout.readline().strip(), "ready")
        seen = [None]

        def has_settled():
            seen.append(switches([target.pid, *children_of(target.pid)]))
            return seen[-1] and seen[-3:] == [seen[-1]] * 3

        try:
            if settles:
                wait_until(has_settled, "all threads to sleep")
            self.file.unlink(missing_ok=True)
            watch = 0 if settles else "100ms"
            options = ["--sample-time", watch, "-o", self.file, "-p", target.pid]
            self.text = self.sonde("snapshot", *options, prefix=prefix).stdout
        finally:
            target.send_signal(signal.SIGSTOP)  # or a pool would replace its workers
            for pid in [*children_of(target.pid), target.pid]:
                os.kill(int(pid), signal.SIGKILL)
        self.tables = Profile(self.file, view="hang").tables
        self.threads = {row["comm"]: row for row in self.tables["threads"]}
        self.blamed = {tid for row in self.tables["findings"] for tid in row["tids"]}
        return self.tables["findings"][0]

    def check_threads(self, python, prefix):
        self.diagnose(python, "threads", prefix=prefix)
        names = {row["tid"]: name for name, row in self.threads.items()}
        cycles = {
            frozenset(names[tid] for tid in row["tids"]): row["text"]
            for row in self.tables["findings"]
            if row["kind"] == "deadlock"
        }
        pairs = {
            name: frozenset([f"{name}-there", f"{name}-and-back-again-é"])
            for name in ("lock", "rlock", "account")
        }
        others = {frozenset(["joiner", "joined"]), frozenset(["twice"])}
        self.assertEqual(set(cycles), {*pairs.values(), *others}, self.text)
        line = line_of("python_hangs.py", "the second lock")
        self.assertIn(
            f"(lock-there), in take_both (python_hangs.py:{line}), waits for Lock savings, held by",
            cycles[pairs["lock"]],
        )

        def held(name):
            return rf"held by thread {self.threads[name]['tid']} \({name}\)"

        for name, pattern in {
            "lock-and-back-again-é": rf"Lock cash, {held('lock-there')} \(inferred\)",
            "rlock-there": rf"RLock index, {held('rlock-and-back-again-é')}",
            "account-there": rf"Lock Account.lock at {ADDRESS}, held by .* \(inferred\)",
            "patient-there": rf"Lock second at {ADDRESS}, held by .*, with a timeout",
            "joiner": rf"thread {self.threads['joined']['tid']} \(joined\) to exit",
            "twice": rf"Lock own at {ADDRESS}, held by itself \(inferred\)",
            "unknown": rf"Lock lock at {ADDRESS}, whose holder is not known",
            "released": rf"Lock lock at {ADDRESS}, whose holder is not known",
            "borrower": rf"Lock lock at {ADDRESS}, whose holder is not known",
            "left": "Event go to be set",
            "consumer": "an item from Queue jobs",
            "condition": rf"a notify\(\) on Condition condition at {ADDRESS}",
            "semaphore": f"Semaphore {ADDRESS} to be released",
            "producer": f"room in Queue {ADDRESS}",
            "pool_0": f"an item from SimpleQueue {ADDRESS}",
        }.items():
            self.assertRegex(self.threads[name]["waits_on"], f"^{pattern}$", name)
        idle = {name for name, row in self.threads.items() if row["idle"]}
        self.assertEqual(idle, {"consumer", "pool_0"})
        self.assertFalse({self.threads[name]["tid"] for name in idle} & self.blamed)

    def check_gil_holders(self, python, prefix):
        self.file.unlink(missing_ok=True)
        command = [python, HANGS, "contend", 0.4]
        self.sonde("record", "--wall", "-o", self.file, "--", *command, prefix=prefix)
        tables = Profile(self.file, view="wall").tables
        rows = tables["holders"]
        waited = {row["function"]: row["blocked_ns"] for row in tables["functions"]}
        line = line_of("python_hangs.py", "the line that holds the GIL")
        with timing():
            self.assertGreater(waited.get("[waiting for the GIL]", 0), 0.1e9)
            seen = [row for row in rows if row["line"]]
            self.assertTrue(seen, rows)
            top = seen[0]
            self.assertEqual((top["lock"], top["function"], top["line"]), ("GIL", "spin", line))
            self.assertGreater(top["caused_ns"], 0.7 * sum(row["caused_ns"] for row in seen))
            self.assertIn("hog", [row["comm"] for row in tables["threads"]])


class EachVersion(Hung):
    def each(self, check, wanted=lambda name: True):
        for name, python in versions_of("python").items():
            if wanted(name):
                with self.subTest(name):
                    check(python)

    def test_locks_joins_queues_and_the_names_of_threads(self):
        self.each(lambda python: self.check_threads(python, AS_ORDINARY))

    def test_a_thread_that_keeps_the_program_from_ending(self):
        def check(python):
            finding = self.diagnose(python, "at_exit")
            self.assertEqual(finding["kind"], "all-waiting", self.text)
            self.assertRegex(finding["text"], r"\(lingering\) to exit.*Event go to be set")

        self.each(check)

    def test_only_the_programs_own_handlers_of_signals_may_wake_it(self):
        def check(python):
            for arguments, waker in (
                (["handlers", "SIGINT", "SIGTERM"], "only its handler of SIGINT or SIGTERM could"),
                (["lost_event", "SIGTERM"], "only its handler of SIGTERM could"),
            ):
                finding = self.diagnose(python, *arguments)
                self.assertEqual(finding["kind"], "all-waiting", self.text)
                self.assertIn(f" waits, and {waker} wake one. ", finding["text"])

        self.each(check)

    def test_the_holders_of_a_condition_and_of_a_lock_that_a_task_has_released(self):
        def check(python):
            self.diagnose(python, "task_locks")
            waits = {row["name"]: row["waits_on"] for row in self.tables["tasks"]}
            for name in "late", "notified":
                self.assertRegex(waits[name], r"^Lock .*, held by task holder \(inferred\)$")
            self.assertRegex(waits["unnotified"], rf"^a notify\(\) on Condition \w+ at {ADDRESS}$")
            self.assertRegex(waits["released"], f"^Lock lock at {ADDRESS}$")

        self.each(check)

    def test_tasks_with_their_names_stacks_and_waits(self):
        def check(python):
            finding = self.diagnose(python, "tasks", 3)
            self.assertEqual(finding["kind"], "deadlock", self.text)
            line = line_of("python_hangs.py", "the task's second lock")
            for task, other in (("there", "back"), ("back", "there")):
                self.assertRegex(
                    finding["text"],
                    rf"Task {task}, in take \(python_hangs.py:{line}\), waits for Lock lock at "
                    rf"{ADDRESS}, held by task {other} \(inferred\)\.",
                )
            tasks = {row["name"]: row for row in self.tables["tasks"]}
            listeners = [row for row in tasks.values() if "listen" in row["stack"][-1]]
            self.assertEqual((len(tasks), len(listeners)), (8, 3), list(tasks))
            for row in listeners:
                self.assertRegex(row["waits_on"], f"^Event event at {ADDRESS} to be set$")
            self.assertEqual(
                [function.split(" (")[0].split(".")[-1] for function in tasks["back"]["stack"]],
                ["acquire", "__aenter__", "take", "cross_tasks"],
            )
            self.assertEqual(tasks["Task-1"]["waits_on"], "task there and 6 more to finish")
            self.assertEqual(tasks["sleeper"]["waits_on"], "a timer")
            self.assertEqual([name for name, row in tasks.items() if row["idle"]], ["worker"])

        self.each(check)

    def test_only_the_busy_worker_of_a_pool_of_processes_is_blamed(self):
        def check(python):
            self.diagnose(python, "processes")
            working = [row for row in self.tables["threads"] if not row["idle"]]
            self.assertEqual(len(self.tables["threads"]), 7)
            self.assertEqual(
                [
                    row["waits_on"].split(" of 1")[0]
                    for row in sorted(working, key=lambda row: "slow_job" in row["stack"])
                ],
                ["a result from a pool of processes", "a timer"],
            )
            self.assertEqual({row["kind"] for row in self.tables["findings"]}, {"sleeping"})
            self.assertEqual(self.blamed, {row["tid"] for row in working})

        self.each(check)

    def test_a_deadlock_of_the_gil_and_a_mutex(self):
        def check(python):
            finding = self.diagnose(python, "gil", settles=False)
            with timing():  # the waiter runs for a moment every 5 ms
                self.assertEqual(finding["kind"], "deadlock", self.text)
                row = self.threads["wants-gil"]
                self.assertRegex(row["waits_on"], f"^the GIL, held by thread {row['pid']} ")
                self.assertIn("[waiting for the GIL]", row["stack"])

        self.each(check, has_gil)

    def test_waiting_for_the_gil_is_charged_to_the_line_that_held_it(self):
        self.each(lambda python: self.check_gil_holders(python, AS_ORDINARY), has_gil)


class Verdicts(Hung):
    def test_each_privilege(self):
        for name, prefix in privileges().items():
            with self.subTest(name):
                self.check_threads(PYTHON, prefix)
                self.check_gil_holders(PYTHON, prefix)

    def test_an_idle_consumer_is_not_blamed_for_a_queue_that_is_never_done(self):
        finding = self.diagnose(PYTHON, "forgotten")
        self.assertEqual(finding["kind"], "all-waiting")
        self.assertRegex(finding["text"], "in forgotten .* all items of Queue jobs to be marked")
        self.assertEqual(self.blamed, {self.threads["consumer"]["pid"]})

    def test_a_consumer_that_is_joined_and_can_get_no_work_is_stuck(self):
        finding = self.diagnose(PYTHON, "worker_at_exit")
        self.assertEqual((finding["kind"], len(finding["tids"])), ("all-waiting", 2), self.text)
        self.assertRegex(finding["text"], r"\(consumer\) to exit.* an item from Queue jobs")

    def test_idle_threads_do_not_hide_a_deadlock_with_a_subprocess(self):
        finding = self.diagnose(PYTHON, "child")
        self.assertRegex(finding["text"], r"^Deadlock through a pipe.* in child \(python_hangs.py")

    def test_a_task_that_nothing_can_wake(self):
        finding = self.diagnose(PYTHON, "lost_event")
        self.assertEqual(finding["kind"], "all-waiting")
        self.assertRegex(finding["text"], "Task Task-1, in wait_for_nobody .* Event started at ")
        self.assertIn("none is left to wake one", finding["text"])

    def test_faulthandler_and_the_default_handler_of_sigint_wake_nothing(self):
        self.assertIn("nothing is left to wake one", self.diagnose(PYTHON, "handlers")["text"])

    def test_a_task_that_blocks_its_loop_leads_those_that_wait(self):
        finding = self.diagnose(PYTHON, "blocked_loop")
        self.assertRegex(finding["text"], r"in block \(python_hangs.py:\d+\), waits for a timer")
        self.assertEqual([row["kind"] for row in self.tables["findings"]], ["sleeping", "tasks"])

    def test_ten_thousand_tasks_take_a_screen(self):
        self.diagnose(PYTHON, "tasks", 10000)
        self.assertIn("9999 more with this stack", self.text)
        self.assertLess(len(self.text.splitlines()), 60, self.text)
        query = ["query", "--format", "json", "SELECT count(*) AS n FROM task_status", self.file]
        self.assertEqual(json.loads(self.sonde(*query).stdout)["tables"]["result"], [{"n": 10005}])

    def test_a_deep_stack_shows_both_its_ends(self):
        self.diagnose(PYTHON, "deep")
        shown = [row["function"] for row in self.tables["groups"]]
        self.assertLess(len(shown), 20)
        self.assertEqual(shown[-2:], ["deep", "<module>"])
        self.assertIn("Event.wait", shown)
