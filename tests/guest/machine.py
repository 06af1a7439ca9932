"""Runs a shell script as init of Debian's kernel in QEMU, with no network, and brings back the
files that it leaves in /out."""
import base64
import io
import pathlib
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import zipfile

from harness import PROGRAMS, ROOT, SHARED, SONDE, Profile, Scenario, run
from timing import timing

HERE = pathlib.Path(__file__).resolve().parent
# With a thread for each CPU, QEMU 7.2 can hang a kernel that changes its own code, as it does
# whenever a tracepoint or a perf event is turned on.
COMMON = """-accel tcg,thread=single -smp 2 -m 1024 -nic none -display none -no-reboot
    -monitor none""".split()
ARM_GUEST = ROOT / "build/guest/aarch64"
ARM_BUILD = ROOT / "build/aarch64"
ARM_LIBRARIES = [
    pathlib.Path("/usr/aarch64-linux-gnu/lib"),
    ARM_BUILD / "sysroot/usr/lib/aarch64-linux-gnu",
    ARM_BUILD / "sysroot/lib/aarch64-linux-gnu",
    ARM_GUEST,
]
PYTHON = "/usr/bin/python3"


def python_files():
    """alternating.py, and the modules that it needs. They are compiled, since emulation is slow."""
    script = """import json, sys, threading, encodings.ascii
print(*[getattr(module, "__cached__", "") for module in sys.modules.values()])"""
    cache = SHARED / "compiled"
    listed = run(PYTHON, "-ES", "-X", f"pycache_prefix={cache}", "-c", script).stdout
    with zipfile.ZipFile(SHARED / "modules.zip", "w") as archive:
        for path in set(listed.split()):
            name = pathlib.Path(path).relative_to(cache).parts[3:]
            archive.write(path, re.sub(r"\.cpython-\d+", "", "/".join(name)))
    return [archive.filename, PROGRAMS / "alternating.py"]


def install(root, program):
    shutil.copy(program, root / "bin")
    for library in re.findall(r"(/\S+) \(0x", run("ldd", program, status=None).stdout):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])


def install_arm(root, program, folder="bin"):
    shutil.copy(program, root / folder)
    for name in re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", program, status=None).stdout):
        if not (root / "lib" / name).exists():
            install_arm(root, next(p / name for p in ARM_LIBRARIES if (p / name).exists()), "lib")


def make_root(script):
    work = pathlib.Path(tempfile.mkdtemp(dir=SHARED))
    root = work / "root"
    (root / "bin").mkdir(parents=True)
    (root / "lib/sonde").mkdir(parents=True)
    shutil.copy(HERE / "init.sh", root / "init")
    (root / "init").chmod(0o755)
    shutil.copy(HERE / script, root / "script")
    return work, root


def pack(root):
    run("sh", "-c", "find . | cpio -o -H newc -R 0:0 > ../initrd", cwd=root)
    return root.parent / "initrd"


def unpack_results(work, console):
    results = base64.b64decode((work / "results").read_bytes())
    assert results, f"the guest gave nothing back:\n{console}"
    with tarfile.open(fileobj=io.BytesIO(results)) as archive:
        for member in archive:
            if member.isfile():
                (work / pathlib.Path(member.name).name).write_bytes(
                    archive.extractfile(member).read()
                )
    return work


def run_in_guest(script, *programs):
    work, root = make_root(script)
    for program in ("/bin/busybox", SONDE, *programs):
        install(root, program)
    for agent in (SHARED / "lib/sonde").glob("*.so"):
        shutil.copy(agent, root / "lib/sonde")
    machine = f"-cpu max -serial stdio -serial file:{work}/results".split()
    boot = ["-kernel", ROOT / "build/guest/vmlinuz", "-initrd", pack(root)]
    line = "console=ttyS0 quiet panic=-1"
    try:
        qemu = run("qemu-system-x86_64", *COMMON, *machine, *boot, "-append", line, timeout=900)
    except subprocess.TimeoutExpired as hang:
        raise AssertionError(f"the guest hung, and its console had: {hang.stdout}") from None
    return unpack_results(work, qemu.stdout)


def run_in_arm_guest(script, programs, remote_arguments):
    """After the script, the guest gives a shell on QEMU's standard streams, and this machine's
    sonde records in it, as the step "remote". The guest's clock counts instructions, so that a
    busy host changes profiles less."""
    work, root = make_root(script)
    for program in (ARM_GUEST / "busybox", ARM_BUILD / "bin/sonde", *programs):
        install_arm(root, program)
    for agent in (ARM_BUILD / "lib/sonde").glob("*.so"):
        install_arm(root, agent, "lib/sonde")
    for module in ARM_GUEST.glob("*.ko"):
        shutil.copy(module, root)
    machine = f"""-M virt -icount shift=3 -cpu max,pauth-impdef=on,sve=off
        -serial file:{work}/console -device virtio-serial-device
        -chardev file,id=results,path={work}/results -device virtserialport,nr=1,chardev=results
        -chardev stdio,id=shell,signal=off -device virtserialport,nr=2,chardev=shell""".split()
    boot = ["-kernel", ARM_GUEST / "vmlinuz", "-initrd", pack(root), "-append", "quiet panic=-1"]
    qemu = shlex.join(str(word) for word in ("qemu-system-aarch64", *COMMON, *machine, *boot))
    (work / "boot").write_text(f"exec {qemu}\n")
    target = f"exec:exec timeout -s KILL 800 sh {work}/boot"
    flags = ["--on", target, "-o", "remote.sonde"]
    remote = run(SONDE, "record", *flags, *remote_arguments, cwd=work, status=None, timeout=900)
    (work / "remote.log").write_text(remote.stdout + remote.stderr)
    (work / "remote.status").write_text(str(remote.returncode))
    return unpack_results(work, remote.stderr + (work / "console").read_text(errors="replace"))


class GuestScenario(Scenario):
    """Reads the steps in `results`, which a subclass sets."""

    def log(self, step, status=0):
        log = (self.results / f"{step}.log").read_text()
        self.assertEqual(int((self.results / f"{step}.status").read_text()), status, log)
        return log

    def profile(self, step, *options, view="cpu"):
        self.log(step)
        return Profile(self.results / f"{step}.sonde", *options, view=view)

    def assert_roughly_shape(self, profile):
        # An emulator's clock leaps when its host is busy, which moves time between the two.
        shares = [profile.share_of_path("main", "work", leaf) for leaf in ("heavy", "light")]
        with timing():
            self.assertGreater(sum(shares), 0.65, profile.stacks)
            self.assertTrue(shares[0] > 0.35 and shares[1] > 0.1, profile.stacks)
            self.assertGreater(profile.quality["whole_stack_ratio"], 0.95, profile.stacks)
