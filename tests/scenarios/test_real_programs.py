"""Debian's own programs, built with no frame pointers, give whole stacks."""
import random
import shutil
import xml.etree.ElementTree

from harness import AS_ORDINARY, IS_ROOT, WORKLOADS, Profile, Scenario, build, needs_perf, paranoia
from timing import timing


@needs_perf
class RealPrograms(Scenario):
    def check(self, *command, hot_module):
        for workload in WORKLOADS.iterdir():
            shutil.copy(workload, self.folder)
        for prefix in ([], AS_ORDINARY) if IS_ROOT and paranoia() <= 2 else ([],):
            with self.subTest(prefix=prefix):
                profile = self.record(*command, prefix=prefix)
                with timing():
                    self.assertGreater(profile.quality["samples"], 500)
                    self.assertGreaterEqual(profile.quality["whole_stack_ratio"], 0.995)
                    self.assertGreater(profile.quality["cpu_coverage_ratio"], 0.5)
                    modules = [row["module"] for row in profile.tables["modules"]]
                    self.assertRegex(
                        next(name for name in modules if name != "[kernel]"), hot_module
                    )
                    self.assertLess(self.file.stat().st_size / profile.quality["samples"], 84)
        graph = xml.etree.ElementTree.fromstring(self.sonde("export", "svg").stdout)
        self.assertGreater(len(graph), 10)
        return profile

    def test_sqlite3(self):
        profile = self.check(build("sql.c", "-lsqlite3"), "@orders.sql", hot_module="libsqlite3")
        with timing():
            self.assertGreater(profile.share_of_path("sqlite3_step", "sqlite3VdbeExec"), 0.6)

    def test_python3(self):
        profile = self.check("/usr/bin/python3", "documents.py", 200, hot_module="json")
        with timing():
            self.assertGreater(Profile(self.file, "--all-frames").share("PyEval_EvalCode"), 0.8)
            self.assertLess(profile.share("PyEval_EvalCode"), 0.01)

    def test_xz(self):
        chance = random.Random(1)
        (self.folder / "text").write_text(
            " ".join(str(chance.randrange(9999)) for _ in range(500000))
        )
        profile = self.check("sh", "-c", "xz -T1 -c text >/dev/null", hot_module="liblzma")
        with timing():
            self.assertGreater(profile.share("lzma_code"), 0.8)

    def test_gxx(self):
        profile = self.check("g++", "-O2", "-c", "search.cpp", hot_module="cc1plus")
        with timing():
            self.assertGreater(profile.share("toplev::main"), 0.7)
