"""The page beside speedscope, with a million samples of 100,000 distinct stacks."""
import base64
import json
import pathlib
import random
import statistics
import subprocess

from measure import ROOT, SONDE, print_table, run

SAMPLES = 1_000_000
STACKS = 100_000
FUNCTIONS = 5_000
SPEEDSCOPE = ROOT / "web/node_modules/speedscope/dist/release/index.html"


def write_trace(path: pathlib.Path) -> None:
    """Each stack adds a few calls to a part of an earlier one. All occur, the first ones most."""
    chance = random.Random(1)
    frames: dict[tuple[int, int], int] = {(0, 0): 1}
    paths = [[1]]
    leaves: dict[int, None] = {}
    while len(leaves) < STACKS:
        earlier = chance.choice(paths)
        stack = earlier[: max(1, len(earlier) - chance.randrange(4))][:40]
        for _ in range(chance.randrange(1, 6)):
            call = (stack[-1], chance.randrange(1, FUNCTIONS))
            stack.append(frames.setdefault(call, len(frames) + 1))
        paths.append(stack)
        leaves[stack[-1]] = None
    distinct = list(leaves)
    chosen = distinct + [
        distinct[int(STACKS * chance.random() ** 3)] for _ in range(SAMPLES - STACKS)
    ]
    chance.shuffle(chosen)
    trace = {
        "traceEvents": [],
        "stackFrames": {
            number: {"name": f"function_{name}", "category": f"lib{name % 7}.so", "parent": parent}
            if parent
            else {"name": "main"}
            for (parent, name), number in frames.items()
        },
        "samples": [
            {"tid": 1, "ts": 1000 * i + chance.random(), "sf": leaf, "weight": 1}
            for i, leaf in enumerate(chosen)
        ],
    }
    path.write_text(json.dumps(trace))


def speedscope_url(path: pathlib.Path) -> str:
    """As speedscope's own command opens a file, but in its flame graph."""
    script = path.with_suffix(".js")
    data = base64.b64encode(path.read_bytes()).decode()
    script.write_text(f'speedscope.loadFileFromBase64("{path.name}", "{data}")')
    return f"{SPEEDSCOPE.as_uri()}#localProfilePath={script}&view=left-heavy"


def main(folder: pathlib.Path, rounds: int) -> None:
    subprocess.run([ROOT / "web/install", "--tools"], check=True)
    write_trace(folder / "trace.json")
    run([SONDE, "import", "trace.json"], folder)
    files = {"html": "page.html", "speedscope": "samples.json", "folded": "sums.txt"}
    costs = [run([SONDE, "export", kind, "-o", name], folder) for kind, name in files.items()]
    sums = [line.rsplit(" ", 1) for line in (folder / "sums.txt").read_text().splitlines()]
    if (len(sums), sum(int(count) for _, count in sums)) != (STACKS, SAMPLES):
        raise RuntimeError("the recording does not have the stacks that were written")

    page, *others = (folder / name for name in files.values())
    urls = [f"{page.as_uri()}#view=stacks", *map(speedscope_url, others)]
    command = ["node", str(ROOT / "web/bench.js"), str(rounds), *urls]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    firsts = [statistics.median(each["first"] for each in times) for times in results]
    names = ["sonde", "speedscope, the same samples", "speedscope, only the sum of each stack"]
    print_table(
        f"From opening the file to the first flame graph (medians of {rounds} rounds)",
        ["Viewer", "File", "Time", "sonde's ratio"],
        [
            [name, f"{path.stat().st_size / 1e6:.1f} MB", f"{ms:.0f} ms", f"{firsts[0] / ms:.2f}"]
            for name, path, ms in zip(names, [page, *others], firsts)
        ],
    )
    zoom, select = (
        statistics.median(each[key] for each in results[0]) for key in ("zoom", "select")
    )
    print_table(
        "sonde's page",
        ["Writing it", "The slowest of four zooms", "Selecting two thirds of the time"],
        [[f"{costs[0].wall_s:.2f} s", f"{zoom:.0f} ms", f"{select:.0f} ms"]],
    )
