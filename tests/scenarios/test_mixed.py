"""One recording of a shell script that runs Python, Java, Go and Node."""
import shlex
import shutil

import test_go
import test_node
from harness import Scenario, needs_perf, privileges
from java import java_command
from remote_harness import LOCAL
from timing import timing

HOT_LOOP = """import time
def churn():
    while time.thread_time() < 0.4:
        sum(range(10000))
churn()
"""
HOT_FUNCTIONS = {
    "python": "churn",
    "java": "planted.Planted.heavy",
    "go": "main.heavy",
    "javascript": "heavy",
}


@needs_perf
@test_node.needs_node
class Mixed(Scenario):
    def check(self, **options):
        commands = [
            ["/usr/bin/python3", "-c", HOT_LOOP],
            java_command(shutil.which("java"), "Planted", "shares", 400),
            [test_go.gopher(), "shares", 400],
            [shutil.which("node"), test_node.SCRIPTS / "shape.js", 0.4],
        ]
        script = "\n".join(shlex.join(str(word) for word in command) for command in commands)
        self.file.unlink(missing_ok=True)
        profile = self.record("sh", "-ec", script, **options)
        for language, function in HOT_FUNCTIONS.items():
            with timing():
                self.assertEqual(profile.function(function)["language"], language)
                self.assertGreater(profile.share(function), 0.04, function)

    def test_the_hot_function_of_each_is_named(self):
        for name, prefix in privileges().items():
            with self.subTest(name):
                self.check(prefix=prefix)

    def test_on_another_machine(self):
        self.check(flags=["--on", LOCAL])
