"""Python's part of the harm matrix (tests/harm.py). Each habit has a process of its own, and says
what it sees. This one then ends with threads still running, and exits with 7."""

import ctypes
import faulthandler
import fcntl
import os
import platform
import resource
import signal
import struct
import subprocess
import sys
import threading
import time

LIBC = ctypes.CDLL("libc.so.6", use_errno=True)
BUSY_NATIVE_PROGRAM = ["/usr/bin/seq", "1000000"]


def work(seconds=0.04, each=lambda: None):
    """The default is long enough for a thread to have been given its clock."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(number * number for number in range(300))
        each()


def descriptors():
    work()
    yield sorted(os.listdir("/proc/self/fd"))
    os.closerange(3, 4096)
    work()


def signals_reset_and_blocked():
    numbers = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    yield [number for number in numbers if signal.getsignal(number) is None]
    for number in numbers:
        signal.signal(number, signal.SIG_DFL)
    work()
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    work()
    yield signal.sigpending()


def no_queued_signals():
    work()
    resource.setrlimit(resource.RLIMIT_SIGPENDING, (0, 0))
    work()
    yield "alive"


def killed_by_sigio():
    if not (child := os.fork()):
        work()
        reader, writer = os.pipe()
        fcntl.fcntl(reader, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
        os.write(writer, b".")
        os._exit(0)
    yield os.waitpid(child, 0)[1]


def naps_and_long_reads():
    """Python would repeat a call that was interrupted, so these are the C library's."""
    source, room, faults = os.open("/dev/urandom", os.O_RDONLY), ctypes.c_buffer(20000), []

    def call():
        if LIBC.usleep(1) or LIBC.read(source, room, len(room)) != len(room):
            faults.append(ctypes.get_errno())

    work(0.15, call)
    yield faults


def exec_at_any_moment():
    for milliseconds in (0, 1, 3, 6, 10, 20):
        if not (child := os.fork()):
            work(milliseconds / 1000)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.execv(BUSY_NATIVE_PROGRAM[0], BUSY_NATIVE_PROGRAM)
        yield os.waitpid(child, 0)[1]


def subprocesses():
    work()
    yield len(subprocess.check_output(BUSY_NATIVE_PROGRAM))
    yield subprocess.check_output([sys.executable, "-c", "print(sum(range(10**6)))"], env={})


def stack_chunks_and_brief_code():
    def descend(depth):
        return depth and descend(depth - 1) + 1

    work(0.15, lambda: (descend(900), exec("def f(): yield 1\nlist(f())", {})))
    yield "alive"


def brief_threads():
    for number in range(20):
        threads = [threading.Thread(target=work, args=(number / 10000,)) for _ in range(4)]
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                action(thread)
    yield threading.active_count()


def own_crash_handler():
    reader, writer = os.pipe()
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable(writer)
        work()
        ctypes.string_at(1)
    yield os.WTERMSIG(os.waitpid(child, 0)[1])
    yield b"Segmentation fault" in os.read(reader, 100)


def filter_through_ctypes():
    """It kills for the calls that read memory."""
    first = {"x86_64": 310, "aarch64": 270}[platform.machine()]
    load_number, if_equal, give, kill, allow = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
    rules = [(load_number, 0, 0, 0), (if_equal, 1, 0, first), (if_equal, 0, 1, first + 1)]
    rules += [(give, 0, 0, kill), (give, 0, 0, allow)]
    code = ctypes.c_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    set_no_new_privs, set_seccomp, filter_mode = 38, 22, 2
    work()
    yield LIBC.prctl(set_no_new_privs, *map(ctypes.c_long, (1, 0, 0, 0)))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    yield LIBC.prctl(set_seccomp, ctypes.c_long(filter_mode), program)
    work()


HABITS = [
    descriptors,
    signals_reset_and_blocked,
    no_queued_signals,
    killed_by_sigio,
    naps_and_long_reads,
    exec_at_any_moment,
    subprocesses,
    stack_chunks_and_brief_code,
    brief_threads,
    own_crash_handler,
    filter_through_ctypes,
]


def main():
    for habit in HABITS:
        if not (child := os.fork()):
            for seen in habit():
                print(f"{habit.__name__}: {seen}", flush=True)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(f"{habit.__name__}: status {status}", flush=True)
    for _ in range(3):
        threading.Thread(target=work, args=(60,), daemon=True).start()
    work(0.02)
    sys.exit(7)


if __name__ == "__main__":
    main()
