"""Runs benchmarks beside their peers and prints Markdown tables. Nothing else should be running."""
import argparse
import pathlib
import tempfile

import cpu
import snapshot

BENCHMARKS = {"cpu": cpu.main, "snapshot": snapshot.main}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name in [arguments.name] if arguments.name else BENCHMARKS:
        print(f"## {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="sonde-bench-") as folder:
            BENCHMARKS[name](pathlib.Path(folder), arguments.rounds)


main()
