"""Runs the Python tests of one folder: run.py FOLDER [PATTERN...]. A pattern is part of the
name of a file, a class or a test."""
import pathlib
import sys
import unittest

HERE = pathlib.Path(__file__).resolve().parent
SKIPPED_STATUS = 77

sys.path.insert(0, str(HERE))
loader = unittest.TestLoader()
loader.testNamePatterns = [f"*{pattern}*" for pattern in sys.argv[2:]] or None
result = unittest.TextTestRunner(sys.stdout, verbosity=2).run(
    loader.discover(str(HERE / sys.argv[1]))
)
failed = len({getattr(test, "test_case", test).id() for test, _ in result.failures + result.errors})
passed = max(0, result.testsRun - failed - len(result.skipped))
print(f"{passed} passed, {failed} failed, {len(result.skipped)} skipped")
sys.exit(1 if failed else 0 if passed else SKIPPED_STATUS if result.skipped else 1)
