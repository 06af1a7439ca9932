"""The TypeScript compiler compiling the page's sources, beside --cpu-prof."""
import collections
import functools
import json
import os
import pathlib
import re
import shutil
import subprocess
from collections.abc import Iterable

import installed
from measure import ROOT
from runtimes import Case

# The last that is written in JavaScript; the one that checks web/ is a Go program.
COMPILER = "typescript@5.9.3"


def read_profile(folder: pathlib.Path) -> dict[str, float]:
    """A builtin's samples go to the function that called it, as in sonde."""
    profile = json.loads((folder / "node.cpuprofile").read_text())
    nodes = {node["id"]: node for node in profile["nodes"]}
    parents = {child: node for node in nodes.values() for child in node.get("children", ())}
    samples: dict[str, float] = collections.defaultdict(float)
    for number in profile["samples"]:
        node = nodes[number]
        while node and not node["callFrame"]["url"]:
            node = parents.get(node["id"])
        if node:
            samples[node["callFrame"]["functionName"] or "(anonymous)"] += 1
    return samples


def charged_function(own: list[str]) -> str | None:
    """Without what tells apart functions of one name."""
    return re.sub(r" \(.*\)$", "", own[-1]) if own else None


def cases(folder: pathlib.Path) -> Iterable[Case]:
    if "SONDE_RUNTIMES" in os.environ:
        installed.install("node-")
    npm = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", "tsc"]
    subprocess.run([*npm, COMPILER], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    compile_page = [
        "tsc/node_modules/typescript/lib/tsc.js",
        *("--project", str(ROOT / "web"), "--noEmit", "false", "--outDir", "page"),
    ]
    for name, program in installed.versions_of("node").items():
        node = shutil.which(program) or program
        yield Case(
            f"The TypeScript compiler, {name}",
            "javascript",
            [node, *compile_page],
            [node, "--cpu-prof", "--cpu-prof-name=node.cpuprofile", *compile_page],
            functools.partial(read_profile, folder),
            charged_function,
            # V8's profiler gives a collection no stack, and does not see itself write its file.
            uncharged=frozenset(
                {"v8::internal::Heap::CollectGarbage", "node::Environment::RunAtExitCallbacks"}
            ),
        )
