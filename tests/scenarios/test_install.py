"""sonde works away from the checkout."""
import pathlib
import shutil

from harness import ROOT, Profile, Scenario, build, needs_perf, run


@needs_perf
class Installed(Scenario):
    def check(self, prefix):
        run(prefix / "bin/sonde", "record", build("shape.c"), cwd=self.folder)
        self.assertIn("heavy", run(prefix / "bin/sonde", "report", cwd=self.folder).stdout)
        self.assert_shape(Profile(self.file))
        for path in ("man/man1/sonde.1", "bash-completion/completions/sonde", "doc/sonde/LICENSE"):
            self.assertGreater((prefix / "share" / path).stat().st_size, 500)

    def test_from_the_package(self):
        run(ROOT / "dev", "package")
        package = max((ROOT / "build").glob("sonde_*.deb"), key=lambda path: path.stat().st_mtime)
        self.assertIn("libdw1", run("dpkg-deb", "--field", package, "Depends").stdout)
        run("dpkg-deb", "--extract", package, self.folder / "root")
        self.check(self.folder / "root/usr")

    def test_from_a_clone_and_then_moved(self):
        if not (ROOT / ".git").exists():
            self.skipTest("needs a git checkout")
        clone = self.folder / "a clone"
        run("git", "clone", pathlib.Path(ROOT).as_uri(), clone)
        run(clone / "dev", "build", timeout=800)
        run("cmake", "--install", clone / "build", "--prefix", self.folder / "first")
        shutil.rmtree(clone)
        self.check((self.folder / "first").rename(self.folder / "second"))
