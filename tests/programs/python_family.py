"""Spins in each kind of place where Python's frames are hard to read, and says for how long.

Each function in_PLACE uses SECONDS of CPU time, and its process may end straight afterwards."""

import multiprocessing
import subprocess
import sys
import threading
import time

SECONDS = 0.15
MODULE = """
end = time.thread_time() + SECONDS
while time.thread_time() < end:
    sum(range(5000))
"""


def spin():
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        sum(range(5000))


def in_thread():
    spin()


def in_fork():
    spin()


def in_spawn():
    spin()


def in_shell():
    spin()


def in_freed_code():
    exec(compile(MODULE, "/made/up/frëed.py", "exec"))


def in_deep_stack(depth=300):
    return in_deep_stack(depth - 1) if depth else spin()


def main():
    workers = [
        threading.Thread(target=in_thread),
        multiprocessing.get_context("fork").Process(target=in_fork),
        multiprocessing.get_context("spawn").Process(target=in_spawn),
    ]
    for worker in workers:
        worker.start()
        worker.join()
    subprocess.run(["sh", "-c", '"$@"; true', "sh", sys.executable, __file__, "shell"], check=True)
    in_freed_code()
    in_deep_stack()


if __name__ == "__main__":
    in_shell() if "shell" in sys.argv else main()
