"""The kernel's views beside the answers of lttng-analyses on real traces. Wherever a figure may
differ, a comment gives the fault of that tool that explains it."""
import ast
import collections
import functools
import re
import statistics
import unittest

from harness import CORPUS, SHARED, SONDE, Profile, needs_corpus, run

KERNEL_TRACES = ("16-cores-rt", "arm-3.10")
NUMBER = r"([\d.]+|\?)"
STATS = rf"(\d+)\s+{NUMBER}\s+{NUMBER}\s+{NUMBER}\s+{NUMBER}"
FIGURES = ("min_ns", "mean_ns", "max_ns", "stddev_ns")
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20}


@functools.cache
def view(trace, name, *options):
    recording = SHARED / f"{trace}.sonde"
    if not recording.exists():
        run(SONDE, "import", CORPUS / "ctf" / trace, "-o", recording)
    return Profile(recording, *options, view=name)


def answer(trace, name, title=None):
    """The file, or the part of it from that title to the next empty line."""
    text = (CORPUS / "ctf" / trace / "expected" / f"{name}.txt").read_text()
    return text if title is None else (text + title).split(title)[1].split("\n\n")[0]


def by(rows, *names):
    return {row[names[0]] if len(names) == 1 else tuple(row[n] for n in names): row for row in rows}


@needs_corpus
class Reference(unittest.TestCase):
    def find(self, pattern, text):
        found = re.findall(pattern, text, re.M)
        self.assertTrue(found, f"{pattern} is not in {text}")
        return found

    def assert_stats(self, row, printed):
        self.assertEqual(row["count"], int(printed[0]), row)
        for name, microseconds in zip(FIGURES, printed[1:]):
            if microseconds == "?":
                self.assertLessEqual(row["count"], 2)
            else:
                # A half may round either way.
                self.assertAlmostEqual(
                    row[name], round(1000 * float(microseconds)), delta=1, msg=row
                )

    def test_every_event_is_read_under_its_name(self):
        for folder in sorted((CORPUS / "ctf").iterdir()):
            text = answer(folder.name, "event-count")
            counts = by(view(folder.name, "events", "--table", "counts").tables["counts"], "event")
            for count, name in self.find(r"^\s*(\d+) (\S+)$", text.split("per name")[1]):
                self.assertEqual(counts.pop(name)["count"], int(count))
            # These follow from the others.
            self.assertLessEqual(set(counts), {"descriptor", "disk_name"})

    def test_a_trace_that_babeltrace2_refuses(self):
        sched = view("scp-dest", "sched")
        self.assertIn("goes backwards", sched.notes)
        self.assertGreater(sched.tables["total"][0]["count"], 500)
        self.assertEqual(view("scp-dest", "io").tables["disks"][0]["disk"], "8:1")

    def test_wake_up_latency(self):
        for trace in KERNEL_TRACES:
            tables = view(trace, "sched").tables
            [total] = self.find(STATS, answer(trace, "schedstats", "(total)"))
            self.assert_stats(tables["total"][0], total)
            threads = self.find(rf"\((\d+)\)\s+{STATS}", answer(trace, "schedstats", "(per-TID)"))
            self.assertEqual(len(threads), len(tables["threads"]))
            for tid, *printed in threads:
                self.assert_stats(by(tables["threads"], "tid")[int(tid)], printed)
            text = answer(trace, "schedstats", "(per-prio)")
            for priority, *printed in self.find(rf"^\s*(-?\d+)\s+{STATS}", text):
                self.assert_stats(by(tables["priorities"], "priority")[int(priority)], printed)

    def test_the_slowest_wake_ups_and_the_log(self):
        line = r"\]\s+([\d.]+)\s+(-?\d+)\s+(\d+)\s+.*?\((\d+)\)\s+.*\((\d+|N/A)\)"
        for trace, name, table in (
            *((trace, "schedtop", "slowest") for trace in KERNEL_TRACES),
            ("arm-3.10", "schedlog", "log"),
        ):
            printed = self.find(line, answer(trace, name))
            rows = view(trace, "sched").table(table, "--limit", len(printed))
            # It gives no waker where that is the idle thread.
            ours = [
                (
                    f"{row['duration_ns'] / 1000:.3f}",
                    row["priority"],
                    row["cpu"],
                    row["tid"],
                    row["waker_tid"] or "N/A",
                )
                for row in rows
            ]
            self.assertEqual([tuple(map(str, row)) for row in ours], printed)

    def test_usage(self):
        for trace in (*KERNEL_TRACES, "flipping-endianness"):
            usage = view(trace, "usage")
            threads = by(usage.tables["threads"], "tid")
            text = answer(trace, "cputop", "Per-TID Usage")
            for percent, tid, migrations in self.find(r"([\d.]+) %.*\((\d+)\)\s+(\d+)", text):
                # It counts the idle thread as running before its first switch.
                if tid != "0":
                    self.assertAlmostEqual(
                        100 * threads[int(tid)]["cpu_ratio"], float(percent), delta=0.0051
                    )
                    self.assertEqual(threads[int(tid)]["migrations"], int(migrations))
            [(first, last)] = self.find(
                r"first \[(\S+)\]\slast \[(\S+)\]", answer(trace, "event-count")
            )
            span_ns = int(last.replace(".", "")) - int(first.replace(".", ""))
            for percent, cpu in self.find(r"([\d.]+) %\s+CPU (\d+)", answer(trace, "cputop")):
                # It counts a CPU as busy before its first switch, even from the idle thread.
                options = (
                    "--event",
                    "sched_switch",
                    "--cpus",
                    cpu,
                    "--limit",
                    "1",
                    "--table",
                    "log",
                )
                [switch] = view(trace, "events", *options).tables["log"]
                busy_ns = by(usage.tables["cpus"], "cpu")[int(cpu)]["busy_ns"]
                busy_ns += switch["time_ns"] if switch["tid"] == 0 else 0
                self.assertAlmostEqual(100 * busy_ns / span_ns, float(percent), delta=0.0051)

    def test_names_follow_exec(self):
        # Its names go stale.
        self.assertIn("sh (525)", answer("arm-3.10", "cputop"))
        self.assertEqual(by(view("arm-3.10", "usage").tables["threads"], "tid")[525]["comm"], "ls")

    def test_interrupts(self):
        for trace in (*KERNEL_TRACES, "flipping-endianness"):
            tables = view(trace, "irq").tables
            hard = self.find(rf"^(\d+):\s+<(.*)>\s+{STATS}", answer(trace, "irqstats", "Hard IRQ"))
            self.assertEqual(len(hard), len(tables["hard"]))
            for irq, name, *printed in hard:
                self.assert_stats(by(tables["hard"], "irq", "name")[int(irq), name], printed)
        tables = view("arm-3.10", "irq").tables
        text = answer("arm-3.10", "irqstats", "Soft IRQ")
        for vec, *printed in self.find(rf"^(\d+):\s+<.*>\s+{STATS}\s+\|\s+{STATS}", text):
            self.assert_stats(by(tables["soft"], "irq")[int(vec)], printed[:5])
            self.assert_stats(by(tables["raise"], "irq")[int(vec)], printed[5:])
        # It misses irq_softirq_*.
        self.assertNotIn("Soft IRQ", answer("16-cores-rt", "irqstats"))
        self.assertIn("10970 irq_softirq_exit", answer("16-cores-rt", "event-count"))
        self.assertEqual(
            sum(row["count"] for row in view("16-cores-rt", "irq").tables["soft"]), 10970
        )

    def test_system_calls(self):
        for trace in KERNEL_TRACES:
            tables = view(trace, "syscalls").tables
            ours = by(tables["threads"], "tid", "syscall")
            errors = collections.Counter()
            for part in answer(trace, "syscallstats").split("TID: ")[1:]:
                tid = int(part.split(")")[0])
                for name, *printed, results in re.findall(rf"- (\w+)\s+{STATS}\s+({{.*}})", part):
                    self.assert_stats(ours.pop((tid, name)), printed)
                    # Each count of a result is one too high; and it takes addresses for errors.
                    for result, count in ast.literal_eval(results).items():
                        result = (
                            result.replace("-514", "ERESTARTNOHAND") if len(result) == 4 else result
                        )
                        errors[name, result] += count - 1 if result.startswith("E") else 0
            # It misses compat_syscall_exit_unknown, which ends four signal handlers.
            missed = {(12611, "unknown"): 2, (1990, "unknown"): 2} if trace == "16-cores-rt" else {}
            self.assertEqual({key: row["count"] for key, row in ours.items()}, missed)
            errors["unknown", "EINTR"] += missed.get((1990, "unknown"), 0)
            counted = {
                key: row["count"] for key, row in by(tables["errors"], "syscall", "errno").items()
            }
            self.assertEqual(counted, +errors)

    def test_io_latency(self):
        tables = view("16-cores-rt", "io").tables
        ours = by(tables["latency"], "operation") | by(tables["disks"], "disk")
        for name, *printed in self.find(
            rf"^(\w+)\s+{STATS}", answer("16-cores-rt", "iolatencystats")
        ):
            self.assert_stats(ours[name.lower()], printed)

    def test_io_latency_with_calls_that_it_does_not_track(self):
        io = view("arm-3.10", "io")
        untracked = {"open": "fcntl64", "read": None, "write": "send", "sync": "sync_file_range2"}
        log = io.table("log")
        for name, *printed in self.find(rf"^(\w+)\s+{STATS}", answer("arm-3.10", "iolatencystats")):
            rows = [row for row in log if row["operation"] == name.lower()]
            self.assertEqual(
                by(io.tables["latency"], "operation")[name.lower()]["count"], len(rows)
            )
            times = [row["duration_ns"] for row in rows if row["call"] != untracked[name.lower()]]
            figures = (min, statistics.mean, max, statistics.stdev)
            row = {name: figure(times or [0, 0]) for name, figure in zip(FIGURES, figures)}
            self.assert_stats({"count": len(times), **row}, printed)

    def sizes(self, trace, title, name):
        pattern = rf"([\d.]+)\s+(B|KiB|MiB) +{name}"
        for number, unit, key in re.findall(pattern, answer(trace, "iousagetop", title)):
            yield key, float(number) * UNITS[unit], 0.005 * UNITS[unit]

    def test_bytes_of_files_and_interfaces(self):
        for trace in KERNEL_TRACES:
            tables = view(trace, "io").tables
            ours = by(tables["files"], "path") | by(tables["interfaces"], "interface")
            compared = 0
            for title, column in (
                ("Per-file I/O Read", "read_bytes"),
                ("Per-file I/O Write", "written_bytes"),
                ("Network Sent", "sent_bytes"),
                ("Network Received", "received_bytes"),
            ):
                for name, size, precision in self.sizes(trace, title, r"(\S+)"):
                    # Sockets and unknown files are named otherwise, and count with their process.
                    if name in ("unknown", "socket"):
                        continue
                    # It misses net_if_receive_skb.
                    if (trace, column) == ("16-cores-rt", "received_bytes"):
                        self.assertEqual((size, ours[name][column] > 0), (0, True))
                        continue
                    self.assertAlmostEqual(ours[name][column], size, delta=precision, msg=name)
                    compared += 1
            self.assertGreater(compared, 15)

    def test_bytes_of_processes(self):
        for trace in KERNEL_TRACES:
            io = view(trace, "io")
            # It does not track splice, nor send.
            untracked = collections.Counter()
            pids = {}
            for row in io.table("log"):
                pids[row["tid"]] = row["pid"] or pids.get(row["tid"])
                for column in {
                    "splice": ("read_bytes", "written_bytes"),
                    "send": ("written_bytes",),
                }.get(row["call"], ()):
                    untracked[row["tid"], column] += row["size_bytes"] or 0
            for title, column in (("I/O Read", "read_bytes"), ("I/O Write", "written_bytes")):
                sizes = list(self.sizes(trace, f"Per-process {title}", r".*?\((\d+)\)"))
                self.assertEqual(len(sizes), 10)
                for pid, size, precision in sizes:
                    if size:
                        ours = by(io.tables["processes"], "pid")[int(pid)][column]
                        ours -= sum(untracked[tid, column] for tid in pids if pids[tid] == int(pid))
                        self.assertAlmostEqual(ours, size, delta=precision, msg=(trace, pid))
        tables = view("16-cores-rt", "io").tables
        self.assertIn("23944 sectors sda1", answer("16-cores-rt", "iousagetop"))
        self.assertEqual(tables["disks"][0]["written_bytes"], 23944 * 512)

    def test_pages(self):
        for trace in KERNEL_TRACES:
            threads = by(view(trace, "pages").tables["threads"], "tid")
            for title, column in (("Allocations", "allocations"), ("Deallocations", "frees")):
                text = answer(trace, "memtop", f"Memory {title}")
                # It ignores the order, and so counts allocations and not pages.
                for count, tid in self.find(r"(\d+) pages .*\((\d+)\)", text):
                    self.assertEqual(threads[int(tid)][column], int(count), (trace, title, tid))

    def test_periods(self):
        period = answer("ust-ros2", "COMMANDS").split("--period ")[1].rsplit(" ", 1)[0]
        [row] = view("ust-ros2", "periods", "--period", period).tables["periods"]
        [(*printed, total)] = self.find(
            rf"^cb\s+{STATS}\s+{NUMBER}", answer("ust-ros2", "periodstats")
        )
        self.assert_stats(row, printed)
        self.assertEqual(f"{row['total_ns'] / 1000:.3f}", total)
