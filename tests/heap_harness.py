"""What the tests of the heap share."""
import pathlib

from harness import SONDE, Profile, Scenario, build

AGENT = pathlib.Path(SONDE).parent.parent / "lib/sonde/libsonde-heap.so"
MEASURES = ("allocations", "allocated_bytes", "peak_bytes", "leaked_bytes", "temporary_allocations")
# Of `heap known`, worked out from its source. The peak is in hold_and_release.
KNOWN = {
    "leak": (10, 10_000, 10_000, 10_000, 0),
    "churn": (5000, 240_000, 0, 0, 5000),
    "hold_and_release": (100, 1_000_000, 1_000_000, 0, 1),
    "aligned": (6, 1 + 64 + 300 + 4096 + 5000 + 60_000, 0, 0, 1),
    "resize": (3, 301_500, 0, 300_000, 2),
}


def total(profile, function, column, table="sites"):
    return sum(row[column] for row in profile.tables[table] if row["function"] == function)


def figures(profile, function):
    return tuple(total(profile, function, column) for column in MEASURES)


class HeapScenario(Scenario):
    def record_heap(self, *command, flags=(), **options):
        return self.record(*command, flags=("--heap", *flags), view="heap", **options)

    def run_mode(self, *arguments, **options):
        return self.record_heap(build("heap.c"), *arguments, **options)

    def view(self, *options):
        return Profile(self.file, *options, view="heap")

    def assert_known(self, profile):
        self.assertEqual({name: figures(profile, name) for name in KNOWN}, KNOWN)
        self.assertEqual(profile.quality["lost_events"], 0)
