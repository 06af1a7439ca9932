"""javac compiling java.util.concurrent, beside Flight Recorder."""
import collections
import functools
import json
import os
import pathlib
import re
import shutil
import sys
import zipfile
from collections.abc import Iterable

import installed
from measure import run
from runtimes import Case

PACKAGE = "java.base/java/util/concurrent/"
SETTINGS = """<configuration version="2.0"><event name="jdk.ExecutionSample">
<setting name="enabled">true</setting><setting name="period">2 ms</setting>
</event></configuration>"""


def plain_name(function: str) -> str:
    """Without parameters, and without what differs between runs in the name of a lambda's class."""
    return re.sub(r"\(.*|(?<=\$\$Lambda)[^(]*(?=\.)", "", function)


def read_profile(home: pathlib.Path, folder: pathlib.Path) -> dict[str, float]:
    command = [str(home / "bin/jfr"), "print", "--json", "--stack-depth", "1", "javac.jfr"]
    samples: dict[str, float] = collections.defaultdict(float)
    for event in json.loads(run(command, folder, keep_output=True).output)["recording"]["events"]:
        for frame in (event["values"].get("stackTrace") or {"frames": []})["frames"][:1]:
            method = frame["method"]
            samples[plain_name(f"{method['type']['name'].replace('/', '.')}.{method['name']}")] += 1
    return samples


def charged_function(own: list[str]) -> str | None:
    """Flight Recorder does not sample its own start."""
    is_compiling = own and own[0] == "com.sun.tools.javac.Main.main"
    return plain_name(own[-1]) if is_compiling else None


def cases(folder: pathlib.Path) -> Iterable[Case]:
    if "SONDE_RUNTIMES" in os.environ:
        installed.install("java-")
    (folder / "samples.jfc").write_text(SETTINGS)
    for name, program in installed.versions_of("java").items():
        home = pathlib.Path(shutil.which(program) or program).resolve().parent.parent
        if not (home / "lib/src.zip").exists():
            print(f"Skipped: {name} lacks its sources; set SONDE_RUNTIMES", file=sys.stderr)
            continue
        shutil.rmtree(folder / "java.base", ignore_errors=True)
        with zipfile.ZipFile(home / "lib/src.zip") as archive:
            sources = [path for path in archive.namelist() if re.match(PACKAGE + r".*\.java", path)]
            archive.extractall(folder, sources)
        options = ["-nowarn", "--patch-module", "java.base=java.base", "-d", "classes", *sources]
        recording = "-J-XX:StartFlightRecording=filename=javac.jfr,settings=./samples.jfc"
        yield Case(
            f"javac, {name}",
            "java",
            [str(home / "bin/javac"), *options],
            [str(home / "bin/javac"), recording, *options],
            functools.partial(read_profile, home, folder),
            charged_function,
            samples_native_code=False,
        )
