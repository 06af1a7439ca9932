"""The versions of runtimes that Debian lacks, and Python's peers. They come from conda-forge,
each in a folder of its own under $SONDE_RUNTIMES. As a program, this installs those that are
named by a prefix, or all."""
import os
import pathlib
import subprocess
import sys

PACKAGES = {
    **{f"python-3.{minor}": [f"python=3.{minor}"] for minor in range(9, 16)},
    **{f"python-3.{minor}t": [f"python-freethreading=3.{minor}"] for minor in (13, 14)},
    **{f"java-{major}": [f"openjdk={major}"] for major in (11, 17, 21, 25)},
    **{f"node-{major}": [f"nodejs={major}"] for major in (20, 22, 24, 26)},
    **{f"go-1.{minor}": [f"go-nocgo=1.{minor}"] for minor in (18, 20, 22, 26)},
    "peers": ["python=3.12", "py-spy", "memray", "numpy", "pytest", "flask"],
}
SYSTEM = {"python": "/usr/bin/python3", "java": "java", "node": "node", "go": "go"}


def folder_of(name: str) -> pathlib.Path:
    return pathlib.Path(os.environ["SONDE_RUNTIMES"], name)


def versions_of(program: str) -> dict[str, str]:
    """Commands by name: with $SONDE_RUNTIMES all those from conda-forge, or else the system's."""
    if "SONDE_RUNTIMES" not in os.environ:
        return {f"the system's {program}": SYSTEM[program]}
    names = [name for name in PACKAGES if name.startswith(f"{program}-")]
    return {name: str(folder_of(name) / "bin" / program) for name in names}


def install(prefix: str) -> None:
    for name, packages in PACKAGES.items():
        if name.startswith(prefix) and not (folder_of(name) / "bin").is_dir():
            print(f"Installing {name}", file=sys.stderr, flush=True)
            options = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
            subprocess.run(
                ["micromamba", "create", *options, "--prefix", folder_of(name), *packages],
                check=True,
                stdout=subprocess.DEVNULL,
            )


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [""]:
        install(wanted)
