"""What the heap view says of mappings, of growth, and of blocks that are no leaks."""
import json
import shutil
import unittest

from harness import build
from heap_harness import HeapScenario, total

MIB = 1 << 20


class Memory(HeapScenario):
    def run_memory(self, mode, *flags, **options):
        return self.record_heap(build("memory.cpp", *flags, compiler="g++"), mode, **options)

    def growth(self, profile):
        return {row["function"]: row["growth_bytes"] for row in profile.tables["growth"]}

    def parts(self, profile):
        return {row["part"]: row["last_bytes"] for row in profile.tables["memory"]}

    def test_growth_through_mmap_is_what_was_touched(self):
        profile = self.run_memory("grow")
        self.assertEqual(self.growth(profile), {"grow_arena": 40 * MIB, "grow_cache": 400_000})
        self.assertEqual(profile.tables["totals"][0]["mapped_peak_bytes"], 40 * MIB)
        summary = json.loads(self.sonde("report", "--format", "json").stdout)
        self.assertRegex(" ".join(summary["quality"]["notes"]), "40.0 MiB .* from grow_arena")
        self.assertIn("--table mappings", summary["tables"]["pointers"][0]["command"])
        # Each step adds one block and one arena, and the arenas are counted a little later.
        late = self.growth(self.view("--begin", "250ms"))
        self.assertGreaterEqual(
            late.get("grow_arena", 0) / MIB, late.get("grow_cache", 0) / 1e4 - 1
        )

    def test_growth_of_a_program_that_frees_at_exit(self):
        profile = self.run_memory("tidy")
        self.assertEqual(self.growth(profile), {"grow_arena": 40 * MIB, "grow_cache": 400_000})
        self.assertEqual(total(profile, "grow_cache", "live_allocations", "growth"), 40)
        self.assertEqual(profile.tables["leaks"], [])

    def test_an_early_peak_is_no_growth(self):
        self.assertEqual(self.growth(self.run_memory("early")), {})

    def test_shared_mappings_and_zero_pages_take_nothing_from_the_blocks(self):
        profile = self.run_memory("shared")
        parts = self.parts(profile)
        self.assertEqual(profile.tables["totals"][0]["mapped_peak_bytes"], 64 * MIB)
        self.assertAlmostEqual(parts["live"], 2000 * 10_000, delta=100_000)
        self.assertEqual((parts["shared"], parts["untouched"]), (64 * MIB, 0))
        self.assertLess(parts["mapped"], 2 * MIB)

    def test_ranges_over_4_gib(self):
        profile = self.run_memory("huge", status=None)
        if self.recorded.returncode == 3:
            self.skipTest("needs 4.2 GB of memory that may be promised")
        parts = self.parts(profile)
        # Transparent huge pages round each end up.
        self.assertAlmostEqual(parts["live"], 32 * MIB, delta=4 * MIB)
        self.assertAlmostEqual(parts["mapped"], 24 * MIB, delta=4 * MIB)
        untouched = total(profile, "huge_block", "untouched_bytes")
        self.assertAlmostEqual(untouched, (4200 - 32) * MIB, delta=4 * MIB)

    def test_what_the_libraries_keep_is_no_leak(self):
        for flags in ([], ["-static-libstdc++"]):
            profile = self.run_memory("leak", *flags)
            leaks = [(row["function"], row["leaked_bytes"]) for row in profile.tables["leaks"]]
            self.assertEqual(leaks, [("leak_forty", 40)])
            self.assertIn("reserve for exceptions", str(profile.tables["suppressions"]))
            largest = profile.tables["sites"][0]
            self.assertRegex(largest["module"] + largest["function"], r"libstdc\+\+|eh_alloc")

    def test_the_buffers_of_files_that_are_never_closed_are_leaks(self):
        leaks = self.run_memory("files").tables["leaks"]
        self.assertEqual([row["live_allocations"] for row in leaks], [10, 10])

    def assert_own_heap(self, name, *command):
        profile = self.record_heap(*command)
        self.assertIn(f"{name}'s own heap", profile.notes)
        self.assertGreater(profile.tables["totals"][0]["mapped_peak_bytes"], 40 * MIB)

    @unittest.skipUnless(shutil.which("node"), "needs node")
    def test_the_heap_of_node(self):
        script = "kept = Array.from({length: 60}, () => new Array(131072).fill(0.5))"
        # Node unmaps its heap before it exits, so it must hold it for long enough to be seen.
        self.assert_own_heap("V8", "node", "-e", f"{script}; setTimeout(() => 0, 500)")

    @unittest.skipUnless(shutil.which("javac"), "needs a JDK")
    def test_the_heap_of_the_jvm(self):
        (self.folder / "Keep.java").write_text(
            "class Keep { static byte[][] kept = new byte[600][100000];"
            " public static void main(String[] words) {} }"
        )
        self.assert_own_heap("the JVM", "java", "Keep.java")
