"""The Go compiler compiling net/http, beside pprof."""
import collections
import functools
import os
import pathlib
import re
import shutil
from collections.abc import Iterable

import installed
from measure import run
from runtimes import Case

PACKAGE = "net/http"
# On a busy machine, pprof's signal often comes together with the one that preempts a goroutine. Its
# sample is then at the first instruction of this function, and belongs to the interrupted one.
PREEMPTION = "runtime.asyncPreempt"


def run_go(go: str, folder: pathlib.Path, *words: str) -> str:
    command = ["env", "CGO_ENABLED=0", "GOPROXY=off", "GOFLAGS=", go, *words]
    return run(command, folder, keep_output=True).output.decode()


def read_profile(go: str, folder: pathlib.Path) -> dict[str, float]:
    options = ["-top", "-nodefraction=0", "-sample_index=samples", "-symbolize=none"]
    table = run_go(go, folder, "tool", "pprof", *options, f"-hide=^{PREEMPTION}$", "go.pprof")
    samples: dict[str, float] = collections.defaultdict(float)
    for count, name in re.findall(r"^ *(\d+) +\S+% +\S+% +\d+ +\S+% +(.*)$", table, re.M):
        name = re.sub(r" \((partial-)?inline\)$", "", name)
        samples[re.sub(r"\[.*\]", "[...]", name)] += int(count)
    return samples


def compile_command(go: str, folder: pathlib.Path) -> list[str]:
    """The compiler by itself, as `go build` would run it."""

    def listed(template: str, *options: str) -> str:
        return run_go(go, folder, "list", *options, "-f", template, PACKAGE)

    (folder / "importcfg").write_text(
        listed("{{range $from, $to := .ImportMap}}importmap {{$from}}={{$to}}\n{{end}}")
        + listed("{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}", "-export", "-deps")
    )
    sources = listed("{{range .GoFiles}}{{$.Dir}}/{{.}}\n{{end}}").splitlines()
    compiler = run_go(go, folder, "env", "GOTOOLDIR").strip() + "/compile"
    return [compiler, "-std", "-p", PACKAGE, "-importcfg", "importcfg", "-o", "http.a", *sources]


def cases(folder: pathlib.Path) -> Iterable[Case]:
    if "SONDE_RUNTIMES" in os.environ:
        installed.install("go-")
    for name, program in installed.versions_of("go").items():
        go = shutil.which(program) or program
        command = compile_command(go, folder)
        yield Case(
            f"The Go compiler, {name}",
            "go",
            command,
            [command[0], "-cpuprofile", "go.pprof", *command[1:]],
            functools.partial(read_profile, go, folder),
        )
