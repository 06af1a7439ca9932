"""Python code that is gone a moment after it ran. The argument names the function to run."""

import ctypes
import os
import sys
import threading
import time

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
