"""Runs a shell script as init of Debian's kernel in QEMU, with no network, and brings back the
files that it leaves in /out."""
import base64
import io
import pathlib
import re
import shutil
import tarfile
import tempfile

from harness import ROOT, SHARED, SONDE, run

HERE = pathlib.Path(__file__).resolve().parent


def install(root, program):
    shutil.copy(program, root / "bin")
    for library in re.findall(r"(/\S+) \(0x", run("ldd", program, status=None).stdout):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])


def run_in_guest(script, *programs):
    work = pathlib.Path(tempfile.mkdtemp(dir=SHARED))
    root = work / "root"
    (root / "bin").mkdir(parents=True)
    for program in ("/bin/busybox", SONDE, *programs):
        install(root, program)
    shutil.copy(HERE / "init.sh", root / "init")
    (root / "init").chmod(0o755)
    shutil.copy(HERE / script, root / "script")
    run("sh", "-c", "find . | cpio -o -H newc -R 0:0 > ../initrd", cwd=root)
    console = run(
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-cpu",
        "max",
        "-smp",
        "2",
        "-m",
        "1024",
        "-nic",
        "none",
        "-display",
        "none",
        "-no-reboot",
        "-monitor",
        "none",
        "-serial",
        "stdio",
        "-serial",
        f"file:{work / 'results'}",
        "-kernel",
        ROOT / "build/guest/vmlinuz",
        "-initrd",
        work / "initrd",
        "-append",
        "console=ttyS0 quiet panic=-1",
        timeout=900,
    ).stdout
    results = base64.b64decode((work / "results").read_bytes())
    assert results, f"the guest gave nothing back:\n{console}"
    with tarfile.open(fileobj=io.BytesIO(results)) as archive:
        for member in archive:
            if member.isfile():
                (work / pathlib.Path(member.name).name).write_bytes(
                    archive.extractfile(member).read()
                )
    return work
