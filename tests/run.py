"""Runs the Python tests of one folder: run.py FOLDER [PATTERN...]. A pattern is part of the
name of a file, a class or a test. With $SONDE_TEST_TRIES, those that fail are run again."""
import os
import pathlib
import re
import subprocess
import sys
import time
import unittest

HERE = pathlib.Path(__file__).resolve().parent
SKIPPED_STATUS = 77
CALM_STOLEN_RATIO = 0.03
LONGEST_WAIT_SECONDS = 240


def stolen_seconds():
    return int(pathlib.Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def stolen_ratio(seconds):
    """What a hypervisor takes from a thread that computes and sleeps by turns."""
    before, end = stolen_seconds(), time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(300000))
        time.sleep(0.002)
    return (stolen_seconds() - before) / seconds


def wait_for_calm():
    """A busy host stays so for minutes, and a try at once would meet the same stalls."""
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while (ratio := stolen_ratio(5)) > CALM_STOLEN_RATIO and time.monotonic() < deadline:
        pass
    print(f"Trying again what failed; the host takes {ratio:.0%} of a CPU.", flush=True)


def name_of(test):
    """A subtest goes by its test, and a failed "setUpClass (NAME)" by that name."""
    return re.sub(r"^\w+ \((.*)\)$", r"\1", getattr(test, "test_case", test).id())


sys.path.insert(0, str(HERE))
loader = unittest.TestLoader()
loader.testNamePatterns = [f"*{pattern}*" for pattern in sys.argv[2:]] or None
result = unittest.TextTestRunner(sys.stdout, verbosity=2).run(
    loader.discover(str(HERE / sys.argv[1]))
)
failed = {name_of(test) for test, _ in result.failures + result.errors}
passed = max(0, result.testsRun - len(failed) - len(result.skipped))
print(f"{passed} passed, {len(failed)} failed, {len(result.skipped)} skipped")
tries = int(os.environ.get("SONDE_TEST_TRIES", 1))
if failed and tries > 1:
    wait_for_calm()
    again = subprocess.run(
        [sys.executable, __file__, sys.argv[1], *failed],
        env={**os.environ, "SONDE_TEST_TRIES": str(tries - 1)},
    )
    sys.exit(again.returncode != 0)
sys.exit(1 if failed else 0 if passed else SKIPPED_STATUS if result.skipped else 1)
