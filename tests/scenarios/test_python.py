"""Python's frames in blocked threads, against what Python itself says of them."""
import collections
import json
import pathlib
import shutil

from harness import (
    AS_ORDINARY,
    PROGRAMS,
    SHARED,
    Profile,
    Scenario,
    build,
    children_of,
    needs_root,
    run,
    wait_until,
)
from installed import versions_of

PYTHON = "/usr/bin/python3"
STACKS = shutil.copy(PROGRAMS / "python_stacks.py", SHARED)
THREADS = 7
Frame = collections.namedtuple("Frame", "function module file line")


class Blocked(Scenario):
    def start_threads(self, *command):
        """Gives the process, and each thread's own account of its frames."""
        target = self.start(*command)
        told = [json.loads(target.stdout.readline()) for _ in range(THREADS)]
        return target, {thread["tid"]: thread["frames"] for thread in told}

    def snapshot(self, pid, prefix=AS_ORDINARY):
        """Frames by thread, leaf first."""
        tasks = list(pathlib.Path(f"/proc/{pid}/task").iterdir())

        def calls():
            return {(task / "syscall").read_text().split()[0] for task in tasks}

        wait_until(lambda: len(calls()) == 1 and calls() != {"running"}, "all threads to sleep")
        self.file.unlink(missing_ok=True)
        self.sonde("snapshot", "--sample-time", 0, "-o", self.file, "-p", pid, prefix=prefix)
        return self.frames()

    def frames(self, *options):
        query = """SELECT tid, function, module, file, line FROM thread_status, frames(stack)
            ORDER BY tid, depth"""
        result = self.sonde("query", "--format", "json", *options, query, self.file)
        stacks = collections.defaultdict(list)
        for row in json.loads(result.stdout)["tables"]["result"]:
            stacks[row.pop("tid")].append(Frame(**row))
        return stacks

    def assert_same(self, stacks, told):
        files = {file for frames in told for _, file, _ in frames}
        # Namesakes in one module are told apart by a place in brackets.
        found = [
            [[f.function.split(" (")[0], f.file, f.line] for f in frames if f.file in files]
            for frames in stacks.values()
        ]
        for frames in told:
            self.assertIn(frames, found)

    def check(self, *command):
        target, told = self.start_threads(*AS_ORDINARY, *command)
        stacks = self.snapshot(target.pid)
        for tid, frames in told.items():
            self.assert_same({tid: stacks[tid]}, [frames])
        target.kill()
        return stacks


def through(stacks, function):
    (found,) = [frames for frames in stacks.values() if function in [f.function for f in frames]]
    return [frame.function.split(".")[-1] for frame in reversed(found)]


class EachVersion(Blocked):
    def test_functions_files_and_lines_are_pythons_own(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                stacks = self.check(python, STACKS)
                path = through(stacks, "in_callback")
                wanted = ["in_callback", "ffi_call", "qsort_r", "compare", "rest"]
                self.assertEqual([function for function in path if function in wanted], wanted)
                self.assertEqual(through(stacks, "main")[:3], ["<module>", "main", "rest"])
                self.assertNotIn("_PyEval_EvalFrameDefault", path)
                path = through(self.frames("--all-frames"), "in_callback")
                self.assertIn("start_thread", path)
                self.assertIn("PyObject_Call", " ".join(path).replace("Vectorcall", "Call"))

    def test_a_fork(self):
        for name, python in versions_of("python").items():
            with self.subTest(name):
                target, told = self.start_threads(*AS_ORDINARY, python, STACKS, "fork")
                (child,) = children_of(target.pid)
                try:
                    self.assert_same(self.snapshot(child), told.values())
                finally:
                    run("kill", child)


class Settings(Blocked):
    def test_a_virtual_environment_and_the_names_of_modules(self):
        run(PYTHON, "-m", "venv", "--without-pip", "--copies", self.folder / "env")
        (packages,) = self.folder.glob("env/lib/*/site-packages")
        (packages / "vendor/tools").mkdir(parents=True)
        shutil.copy(STACKS, packages / "vendor/tools/stacks.py")
        (self.folder / "shop/cart").mkdir(parents=True)
        (self.folder / "shop/__init__.py").write_text("import shop.cart.items")
        (self.folder / "shop/cart/__init__.py").touch()
        (self.folder / "shop/cart/items.py").write_text("import vendor.tools.stacks")
        (self.folder / "app.py").write_text("import shop")
        stacks = self.check(self.folder / "env/bin/python", "app.py")
        modules = {frame.module for frames in stacks.values() for frame in frames}
        wanted = {"app", "shop", "shop.cart.items", "vendor.tools.stacks", "importlib._bootstrap"}
        self.assertLessEqual(wanted | {"threading", "asyncio.base_events"}, modules)

    def test_libpython_in_another_program(self):
        flags = run("/usr/bin/python3-config", "--embed", "--ldflags").stdout.split()
        stacks = self.check(build("embedding.c", *flags), STACKS)
        self.assertIn(
            "host_function;<module>;main;rest", ";".join(through(stacks, "host_function"))
        )

    @needs_root
    def test_a_container(self):
        script = 'mount -t tmpfs none /mnt && cp "$0" "$1" /mnt && exec /mnt/python3 /mnt/*.py'
        enter = ["unshare", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]
        target, told = self.start_threads(*enter, "sh", "-c", script, PYTHON, STACKS)
        self.assertIn(1, told)
        self.assert_same(self.snapshot(children_of(target.pid)[0], prefix=()), told.values())

    def test_an_unknown_version_keeps_its_native_frames(self):
        """Debian's, with another number in its Py_Version."""
        hexversion = int(run(PYTHON, "-c", "import sys; print(sys.hexversion)").stdout)
        known, future = (value.to_bytes(8, "little") for value in (hexversion, 0x036300F0))
        copy = self.folder / "python3"
        copy.write_bytes(pathlib.Path(PYTHON).read_bytes().replace(known, future))
        copy.chmod(0o755)
        target = self.start(
            *AS_ORDINARY, copy, "-c", "print(flush=True); __import__('time').sleep(99)"
        )
        target.stdout.readline()
        functions = [frame.function for frame in self.snapshot(target.pid)[target.pid]]
        self.assertIn("_PyEval_EvalFrameDefault", functions)
        self.assertNotIn("<module>", functions)
        self.assertRegex(Profile(self.file, view="hang").notes, r"Python 3\.99.* 3\.9 to 3\.15")
