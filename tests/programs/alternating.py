"""Alternates quickly between call paths, generators and native calls, and times each path.

    alternating.py SECONDS [IDLE_THREADS [--wait]]

It prints "ready", with --wait reads a line, and runs for that much CPU time. Then it prints JSON:
each path's share of the time, how many rounds it made, and how long they took. A path lasts some
tens of microseconds.

The first word of a function's name is its path, and no function calls one of another path. CALLS
has every call that is made, so any other pair of frames did not happen. Only NATIVE's functions
call zlib.
"""

import json
import sys
import threading
import time
import zlib

CALLS = {
    "<module>": {"main"},
    "main": {"run"},
    "run": {"plain_path", "deep_path", "generator_path", "native_path", "callback_path"},
    "plain_path": {"plain_left", "plain_right", "shared"},
    "plain_left": {"plain_left_leaf"},
    "plain_right": {"plain_right_leaf"},
    "deep_path": {"deep_step"},
    "deep_step": {"deep_step", "shared"},
    "generator_path": {"generator_outer"},
    "generator_outer": {"generator_inner"},
    "native_path": {"native_compress", "native_between"},
    "callback_path": {"callback_key"},
}
NATIVE = {"native_compress"}
DATA = bytes(range(256)) * 4


def shared(count):
    total = 0
    for number in range(count):
        total += number * number
    return total


def plain_left_leaf(value):
    return value * 3 + 1


def plain_right_leaf(value):
    return value // 2 - 1


def plain_left(value):
    return plain_left_leaf(value) + 1


def plain_right(value):
    return plain_right_leaf(value) - 1


def plain_path():
    for number in range(150):
        plain_left(number)
        plain_right(number)
    shared(100)


def deep_step(depth):
    if depth:
        return deep_step(depth - 1) + 1
    return shared(500)


def deep_path():
    deep_step(8)


def generator_inner(count):
    for number in range(count):
        yield number * 2


def generator_outer(count):
    for number in generator_inner(count):
        yield number + 1


def generator_path():
    total = 0
    for number in generator_outer(300):
        total += number


def native_compress():
    # With the default sizes, a third of the time would be the kernel's, which a user cannot sample.
    stream = zlib.compressobj(1, zlib.DEFLATED, 9, 1)
    return stream.compress(DATA) + stream.flush()


def native_between():
    total = 0
    for number in range(200):
        total += number


def native_path():
    native_compress()
    native_between()


def callback_key(value):
    return -value * 7 % 31


def callback_path():
    sorted(range(200), key=callback_key)


def run(seconds):
    paths = [plain_path, deep_path, generator_path, native_path, callback_path]
    spent = dict.fromkeys(paths, 0)
    rounds = 0
    end = time.thread_time() + seconds
    while rounds % 64 or time.thread_time() < end:
        for path in paths:
            start = time.perf_counter_ns()
            path()
            took = time.perf_counter_ns() - start
            # The thread has lost its CPU meanwhile, and this clock has run on.
            spent[path] += took if took < 500_000 else spent[path] // (rounds + 1)
        # A pause of chance length keeps the rounds from falling in step with a sampler.
        sum(range(took % 1024))
        rounds += 1
    return spent, rounds


def main():
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 0):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    print("ready", flush=True)
    if "--wait" in sys.argv:
        sys.stdin.readline()
    start_s, start_cpu_s = time.monotonic(), time.process_time()
    spent, rounds = run(float(sys.argv[1]))
    took = {"elapsed_s": time.monotonic() - start_s, "cpu_s": time.process_time() - start_cpu_s}
    shares = {path.__name__: ns / (sum(spent.values()) or 1) for path, ns in spent.items()}
    print(json.dumps({"shares": shares, "rounds": rounds, **took}), flush=True)


if __name__ == "__main__":
    main()
