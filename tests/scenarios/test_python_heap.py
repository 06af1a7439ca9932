"""The heap of Python programs, against tracemalloc and against sums worked out by hand."""
import collections
import json
import os
import shutil
import signal
import subprocess

from harness import AS_ORDINARY, PROGRAMS, SHARED, build, line_of, needs_root, run
from heap_harness import AGENT, HeapScenario
from installed import versions_of

PYTHON = "/usr/bin/python3"
PROGRAM = shutil.copy(PROGRAMS / "python_heap.py", SHARED)
KEEP = line_of("python_heap.py", "# keep")
MIB = 1 << 20


def by_line(profile, column, file=PROGRAM):
    lines = collections.Counter()
    for row in profile.tables["sites"]:
        if row["file"] == file:
            lines[row["line"]] += row[column]
    return lines


def large_traced_lines(python, function):
    sizes = json.loads(run(python, "-BS", PROGRAM, "traced", function).stdout)
    return {int(line): size for line, size in sizes.items() if size > 10_000}


class PythonHeap(HeapScenario):
    def record_function(self, python, function, *options, prefix=AS_ORDINARY, **more):
        self.file.unlink(missing_ok=True)
        profile = self.record_heap(
            python, "-BS", *options, PROGRAM, function, prefix=prefix, **more
        )
        self.assertEqual(profile.quality["lost_events"], 0)
        return profile

    def kept_blocks(self, maker="keep"):
        """How many bytes(100) that function has made, by the stack of its caller."""
        query = """SELECT stack AS id, n, function FROM (SELECT stack, count(*) AS n FROM heap_alloc
            WHERE size_bytes IN (133, 149) GROUP BY stack), frames(stack) ORDER BY id, depth DESC"""
        result = self.sonde("query", "--format", "json", query, self.file)
        stacks = collections.defaultdict(list)
        for row in json.loads(result.stdout)["tables"]["result"]:
            stacks[row["id"], row["n"]].append(row["function"].split(" (")[0])
        blocks = collections.Counter()
        for (_, count), stack in stacks.items():
            if stack[-2:] == [maker, "PyObject_Calloc"]:
                blocks[tuple(stack[:-2])] += count
        return blocks

    def assert_callers(self, **wanted):
        found = collections.Counter()
        blocks = self.kept_blocks()
        for stack, count in blocks.items():
            found[stack[-1]] += count
        self.assertEqual(found, wanted)
        return blocks


class EachVersion(PythonHeap):
    def test_bytes_by_line_are_those_of_tracemalloc(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                profile = self.record_function(python, "every_kind")
                ours = by_line(profile, "leaked_bytes")
                large = large_traced_lines(python, "every_kind")
                self.assertGreater(len(large), 11)
                self.assertEqual({line for line in ours if ours[line] > 10_000}, set(large))
                for line, size in large.items():
                    self.assertAlmostEqual(ours[line], size, delta=size / 200, msg=f"line {line}")
                dropped = line_of("python_heap.py", "# dropped")
                self.assertGreater(by_line(profile, "peak_bytes")[dropped], 900_000)
                # Nothing is counted again, as a block or as a mapping.
                totals = profile.tables["totals"][0]
                self.assertLess(totals["peak_bytes"], sum(large.values()) + 8 * MIB)
                self.assertLess(totals["mapped_peak_bytes"], MIB / 4)
                self.assertEqual(profile.quality["whole_stack_ratio"], 1)
                self.assertEqual(profile.quality["notes"], [])

    def test_recycled_objects_go_to_the_lines_that_keep_them(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                # Without the temporaries, tracemalloc is right about the dicts' keys too.
                wanted = large_traced_lines(python, "leak_alone")
                self.assertGreater(sum(wanted.values()), 2 * MIB)
                profile = self.record_function(python, "leak_beside_temporaries", "-X", "dev")
                ours = by_line(profile, "leaked_bytes")
                self.assertEqual({line for line in ours if ours[line] > 10_000}, set(wanted))
                for line, size in wanted.items():
                    self.assertAlmostEqual(ours[line], size, delta=size / 100, msg=f"line {line}")

    def test_each_block_has_its_own_callers(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                profile = self.record_function(python, "callers", "-X", "dev")
                blocks = self.assert_callers(
                    left=600,
                    right=1000,
                    in_thread=21,
                    compare=11,
                    descend=13,
                    in_fork=17,
                    in_subprocess=19,
                    beside_tracemalloc=4 * 23,
                )
                stacks = {stack[-1]: stack for stack in blocks}
                self.assertEqual(stacks["left"], ("<module>", "callers", "left"))
                self.assertEqual(stacks["descend"].count("descend"), 901)
                wanted = ["in_callback", "ffi_call", "qsort_r", "compare"]
                self.assertEqual([each for each in stacks["compare"] if each in wanted], wanted)
                leaked = by_line(profile, "leaked_bytes")
                native = leaked[line_of("python_heap.py", "# without the GIL")]
                self.assertAlmostEqual(native, 3 * 7001, delta=1000)
                made = by_line(profile, "leaked_bytes", "made.py")
                self.assertEqual(
                    [line for line in sorted(made) if made[line] >= 1000], list(range(2, 42))
                )
                # 3.9's frames are placed by counting, which the outer interpreter's would upset.
                if name != "python-3.9":
                    counts = by_line(profile, "allocations", "inner.py")
                    self.assertAlmostEqual(counts[1], 900, delta=50)


class Settings(PythonHeap):
    def test_each_allocator_gives_the_same_bytes(self):
        size = int(run(PYTHON, "-c", "print(bytes(100).__sizeof__())").stdout)
        for allocator in "pymalloc", "malloc", "malloc_debug":
            with self.subTest(allocator):
                environment = {**os.environ, "PYTHONMALLOC": allocator}
                profile = self.record_function(PYTHON, "right", prefix=[], env=environment)
                # The list's array has room for 520 pointers.
                self.assertEqual(by_line(profile, "leaked_bytes")[KEEP], 500 * size + 520 * 8)

    def test_sampling_is_unbiased_for_small_and_large_objects(self):
        profile = self.record_function(PYTHON, "much", flags=["--heap=sampled"])
        sizes = {row["max_bytes"]: row for row in self.view("--focus", "keep").tables["sizes"]}
        # Each is about 1,000 samples, so the bound is five standard errors.
        self.assertAlmostEqual(sizes[256]["leaked_bytes"] / (300_000 * 133), 1, delta=0.16)
        self.assertAlmostEqual(sizes[16384]["leaked_bytes"] / (3000 * 10_033), 1, delta=0.16)
        self.assertLess(profile.tables["totals"][0]["mapped_peak_bytes"], MIB / 4)

    def test_memory_is_explained_and_what_the_interpreter_keeps_is_no_leak(self):
        profile = self.record_function(PYTHON, "much")
        memory = {row["part"]: row["last_bytes"] for row in profile.tables["memory"]}
        self.assertGreater(memory["live"], 300_000 * 133 + 3000 * 10_033)
        self.assertLess(memory["mapped"] + memory["unexplained"], 8 * MIB)
        self.assertLess(memory["untouched"], MIB)
        first, second = profile.tables["leaks"][:2]
        self.assertEqual((first["function"], first["line"]), ("keep", KEEP))
        self.assertLess(second["leaked_bytes"], 200_000)
        self.assertEqual(profile.tables["growth"][0]["line"], KEEP)
        suppressed = [row["pattern"] for row in profile.tables["suppressions"]]
        self.assertEqual(sum("Python" in pattern for pattern in suppressed), 2)

    def test_a_passing_buffer_is_not_growth(self):
        profile = self.record_function(PYTHON, "with_buffers")
        self.assertEqual(profile.tables["growth"][0]["line"], KEEP)
        self.assertGreater(profile.tables["peak"][0]["peak_bytes"], 50_000_000)

    def test_deeply_nested_containers_are_freed_on_a_small_stack(self):
        prefix = [*AS_ORDINARY, "prlimit", f"--stack={MIB}"]
        self.record_function(PYTHON, "deeply_nested", prefix=prefix)
        self.assert_callers(left=300)

    def test_threads_that_outlive_the_interpreter(self):
        self.record_function(PYTHON, "outlived")
        self.assert_callers(left=300)

    def test_live_blocks_keep_their_lines_from_epoch_to_epoch(self):
        flags = ["--keep-last", "2s"]
        script = (
            "import time\nkept = []\nfor _ in range(30):\n time.sleep(0.1)\n kept += [bytes(5000)]"
        )
        profile = self.record_heap(PYTHON, "-S", "-c", script, flags=flags)
        self.assertAlmostEqual(
            by_line(profile, "leaked_bytes", "<string>")[5], 30 * 5033, delta=500
        )
        self.assertLess(by_line(profile, "allocated_bytes", "<string>")[5], 30 * 5033)


class Embedded(PythonHeap):
    def test_libpython_in_another_program(self):
        flags = run("/usr/bin/python3-config", "--embed", "--ldflags").stdout.split()
        profile = self.record_function(build("embedding.c", *flags), "right")
        ((stack, count),) = self.kept_blocks().items()
        self.assertEqual((stack[-3:], count), (("host_function", "<module>", "right"), 500))
        # Its host may run on, so what the interpreter frees as it shuts down is freed.
        self.assertEqual(by_line(profile, "leaked_bytes")[KEEP], 0)

    def test_libpython_that_is_loaded_and_unloaded(self):
        query = "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))"
        library = run(PYTHON, "-c", query).stdout.strip()
        script = "def fill(size): return bytes(size)\nkept = list(map(fill, [100] * 5000))"
        profile = self.record_heap(build("python_loader.c"), library, script)
        ((stack, count),) = self.kept_blocks("fill").items()
        self.assertEqual((stack[-2:], count), (("run_script", "<module>"), 10_000))
        own = by_line(profile, "allocated_bytes", str(PROGRAMS / "python_loader.c"))
        self.assertEqual(own[line_of("python_loader.c", "malloc(")], 2 * 1234)
        self.assertGreater(own[line_of("python_loader.c", "Py_Initialize")], 500_000)
        self.assertLess(profile.tables["totals"][0]["mapped_peak_bytes"], MIB / 4)


class Services(PythonHeap):
    def serve(self, *prefix):
        service = self.start(*prefix, PYTHON, "-B", PROGRAM, "serve", stdin=subprocess.PIPE)
        self.assertEqual(service.stdout.readline(), "ready\n")
        return service

    def ask(self, service, *statements):
        for statement in statements:
            print(statement, file=service.stdin, flush=True)
            self.assertEqual(service.stdout.readline(), "done\n")

    def watch(self, service, *statements, prefix=AS_ORDINARY):
        recorder = self.start_recording("--heap", "-p", service.pid, prefix=prefix)
        self.ask(service, *statements)
        recorder.send_signal(signal.SIGINT)
        self.assertEqual(recorder.wait(30), 0, recorder.stderr.read())
        return self.view()

    def test_a_dormant_agent_sees_small_objects_again_and_again(self):
        service = self.serve(*AS_ORDINARY, "env", f"LD_PRELOAD={AGENT}")
        self.ask(service, "left()", "_tracemalloc.start()")
        self.watch(service, "left()", "_tracemalloc.stop()", "right()")
        self.assert_callers(left=300, right=500)
        self.ask(service, "left()")
        self.watch(service, "right()")
        self.assert_callers(right=500)

    def test_objects_are_recycled_again_after_a_recording(self):
        service = self.serve(*AS_ORDINARY, "env", f"LD_PRELOAD={AGENT}")
        for _ in range(2):
            self.ask(service, "assert recycles() == {True}")
            self.watch(service, "left()", "assert recycles() == {False}")
        self.ask(service, "assert recycles() == {True}")

    def test_free_lists_that_cannot_be_turned_off_are_noted(self):
        service = self.serve(*AS_ORDINARY, "env", f"LD_PRELOAD={AGENT}")
        library = build("python_destructor.c", "-shared", "-fPIC")
        self.ask(service, f"replace_destructor({str(library)!r})")
        profile = self.watch(service, "left()", "assert recycles() == {True}")
        self.assertRegex(profile.notes, "dicts and numbers may be charged to the wrong lines")

    @needs_root
    def test_uprobes_say_what_they_miss(self):
        profile = self.watch(self.serve(), "keep(10, 10_000)", prefix=[])
        self.assertRegex(profile.notes, "neither Python's frames nor its small objects")
        self.assertGreater(profile.tables["totals"][0]["leaked_bytes"], 100_000)
