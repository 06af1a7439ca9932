"""Git repositories for the tests of history."""
import json
import os

from harness import Scenario, run

os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_SYSTEM=os.devnull)
for variable in (
    "SONDE_MACHINE",
    "SONDE_STORE",
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
):
    os.environ.pop(variable, None)


class InRepository(Scenario):
    def setUp(self):
        super().setUp()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        return run("git", *who, *arguments, cwd=self.folder).stdout.strip()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def commit(self, subject, files=()):
        for name, text in dict(files).items():
            self.write(name, text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def configure(self, **benchmark):
        """JSON is YAML too."""
        settings = {"warmup": 0, "runs": 3, **benchmark}
        self.write("sonde.yml", json.dumps({"benchmarks": {"main": settings}}))

    def tables(self, *arguments, **options):
        report = json.loads(self.sonde(*arguments, "--format", "json", **options).stdout)
        self.notes = " ".join(report["quality"]["notes"])
        return report["tables"]
