#!/usr/bin/python3
"""A stand-in for Intel VTune's command line, after its user guide. It refuses options that the
guide does not give to an action, and logs each call to $VTUNE_LOG as a line of JSON."""
import argparse
import json
import os
import pathlib
import subprocess
import sys
import time

REPORT = [
    ["Function Stack", "CPU Time:Self", "Module"],
    ["Total", "0.0", "[Unknown]"],
    [" main", "0.0", "shape"],
    ["  heavy", "0.2", "shape"],
    ["  light", "0.1", "shape"],
]
TAKES = {
    "-collect": ["-target-system", "-target-pid", "-target-process", "-duration", "-search-dir"],
    "-report": ["-format", "-csv-delimiter", "-column", "-report-output"],
    "-command": [],
    "-finalize": ["-search-dir"],
}

with open(os.environ["VTUNE_LOG"], "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
action = next(word for word in sys.argv if word in TAKES)
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument(action, dest="what", action="store_true" if action == "-finalize" else "store")
parser.add_argument("-result-dir", type=pathlib.Path, required=True)
parser.add_argument("-quiet", action="store_true")
for option in TAKES[action]:
    parser.add_argument(option)
if action == "-collect":
    parser.add_argument("-no-summary", action="store_true")
    parser.add_argument("-return-app-exitcode", action="store_true")
    parser.add_argument("application", nargs="*")
given = parser.parse_args()
folder = given.result_dir

if action == "-collect":
    folder.mkdir()
    (folder / f"{folder.name}.vtune").touch()
    if given.application:
        sys.exit(subprocess.run(given.application).returncode * given.return_app_exitcode)
    deadline = time.monotonic() + float(given.duration or 60)
    while not (folder / "stop").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
elif action == "-command":
    (folder / given.what).touch()
elif (folder / "damaged").exists():
    sys.exit("vtune: Error: The result is corrupted.")
elif action == "-finalize":
    (folder / "finalized").touch()
else:
    assert (folder / "finalized").exists() and (given.what, given.format) == ("top-down", "csv")
    separator = {"tab": "\t", "comma": ",", "semicolon": ";"}[given.csv_delimiter or "tab"]
    pathlib.Path(given.report_output).write_text("".join(separator.join(r) + "\n" for r in REPORT))
