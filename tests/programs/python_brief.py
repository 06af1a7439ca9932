"""Python code that is gone a moment after it ran. The argument names the function to run."""

import ctypes
import os
import sys
import threading
import time
import zlib

SOURCE = """
def made_{0}():
    return sum(range(3000))
made_{0}()
"""


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def runs_a():
    exec(compile(SOURCE.format("a"), "/made/a" + ".py"[:3], "exec"), {})


def runs_b():
    exec(compile(SOURCE.format("b"), "/made/b" + ".py"[:3], "exec"), {})


def reuse():
    """Each code object is likely to get the address of the one before."""
    while time.thread_time() < 0.4:
        runs_a()
        runs_b()


def make(letter):
    names = {}
    source = f"def made_{letter}():\n for _ in range(30000): pass"
    exec(compile(source, f"/made/{letter}.py", "exec"), names)
    return names.pop(f"made_{letter}")


def calls_a():
    make("a")()


def calls_b():
    make("b")()


def dropped():
    """Each function is compiled, runs for less than a millisecond and is freed."""
    while time.thread_time() < 0.25:
        calls_a()
        calls_b()


def native_lines():
    data = bytes(100_000)
    while time.thread_time() < 0.2:
        zlib.crc32(data)  # calls crc32
        zlib.adler32(data)  # calls adler32


def in_python(depth):
    return in_python(depth - 1) if depth else spin(0.1)


def through_c(depth):
    """Its samples reach beyond the copy of the stack, and are over before they could be joined."""
    return sorted([depth - 1], key=through_c) if depth else sum(range(30000))


def deep():
    sys.setrecursionlimit(9999)
    in_python(3000)
    for depth in [*range(50, 100)] * 4:
        through_c(depth)


def in_brief_fork():
    spin(0.002)
    os._exit(0)


def forks():
    spin(0.2)
    for _ in range(100):
        if not os.fork():
            in_brief_fork()
        os.wait()


def in_native_thread(argument):
    spin(0.003)


def native_threads():
    """Each has a state only while it calls Python, and 200 idle threads have theirs."""
    for _ in range(200):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(in_native_thread)
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    for _ in range(60):
        libc.pthread_create(ctypes.byref(thread), None, callback, None)
        libc.pthread_join(thread, None)


def nap_left():
    time.sleep(0.0005)


def nap_right():
    time.sleep(0.0015)


def naps():
    for _ in range(200):
        nap_left()
        nap_right()


def step(number):
    return number + 1


def endless():
    print("ready", flush=True)
    number = 0
    while True:
        number = step(number) % 1000 * step(number) % 1000  # the endless loop


globals()[sys.argv[1]]()
