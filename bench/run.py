"""Runs benchmarks beside their peers and prints Markdown tables. Nothing else should be running."""
import argparse
import importlib
import pathlib
import tempfile

# A benchmark is a module here with a main(folder, rounds).
BENCHMARKS = sorted(
    path.stem
    for path in pathlib.Path(__file__).parent.glob("*.py")
    if "\ndef main(folder" in path.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name in [arguments.name] if arguments.name else BENCHMARKS:
        print(f"## {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="sonde-bench-") as folder:
            importlib.import_module(name).main(pathlib.Path(folder), arguments.rounds)


main()
