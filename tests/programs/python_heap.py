"""Allocates known amounts on known lines. The first argument names the function to run."""
import _tracemalloc
import ctypes
import gc
import os
import sys
import threading
import time

COUNT = 5000
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
kept = []


class Point:
    def __init__(self, x):
        self.x = x + 1000


def counting(limit):
    yield from range(limit)


def closure(value):
    return lambda: value


def every_kind():
    """tracemalloc misses the keys that a dict gets from a free list, so those are emptied."""
    gc.collect()
    gc.disable()  # without a GIL, it keeps 8 KiB, from whichever line it last ran in
    numbers = list(range(COUNT))
    kept.append(numbers)
    kept.append(["item %d" % number for number in numbers])
    kept.append([number * 1_000_003 for number in numbers])
    kept.append([number + 0.5 for number in numbers])
    kept.append([(number, None, None) for number in numbers])
    kept.append([[None] * 5 for _ in numbers])
    kept.append([{"key": None} for _ in numbers])
    kept.append([Point(number) for number in numbers])
    kept.append([counting(5) for _ in numbers])
    kept.append([closure(None) for _ in numbers])
    kept.append([bytes(size) for size in numbers])
    kept.append(set(numbers))
    kept.append(bytearray(5_000_000))
    dropped = [bytes(200) for _ in numbers]  # dropped
    del dropped


def use_temporaries(number):
    pair = (number, [number + 0.5, number * 1_000_003])
    grown = {"a": 1}
    grown.update(b=2, c=3, d=4, e=5, f=6)
    return len({"pair": pair, "method": kept.append, "other": Point(0).__init__})


def leak(beside):
    """Each kind of object that it keeps has just been freed by `beside`."""
    point, cache = Point(0), []
    kept.append(cache)
    for number in range(COUNT // 2):
        beside(number)
        cache.append({"id": number, "at": (number + 0.25, number + 0.75)})
        beside(number)
        cache.append([number * 1_000_003, point.__init__])
        if number == COUNT // 4:
            gc.collect()  # it resets the free lists


def leak_alone(beside=id):
    gc.collect()
    gc.disable()
    leak(beside)
    thread = threading.Thread(target=leak, args=[beside])
    thread.start()
    thread.join()


def leak_beside_temporaries():
    leak_alone(use_temporaries)


def deeply_nested():
    """Python must put off destroying the inner ones, or its stack overflows."""

    class Subclass(list):
        pass

    for wrap in (lambda inner: [inner]), (lambda inner: {0: inner}), (lambda x: Subclass([x])):
        nest = None
        for _ in range(100_000):
            nest = wrap(nest)
    del nest
    left()


def recycles():
    """Whether a tuple, a list, a dict and a float each keep their blocks when they are freed."""
    answers = set()
    for make in (lambda x: (x, x)), (lambda x: [x]), (lambda x: {}), (lambda x: x + 0.5):
        objects = [make(1) for _ in range(5000)]
        before = sys.getallocatedblocks()
        objects[:40] = [None] * 40
        freed = before - sys.getallocatedblocks()
        answers.add(freed < (60 if isinstance(objects[-1], list) else 20))
    return answers


def replace_destructor(library):
    """Changes the tp_dealloc of lists, as another tool might."""
    ctypes.PyDLL(library).wrap_destructor(ctypes.py_object(list))


def traced():
    import json
    import tracemalloc

    tracemalloc.start()
    globals()[sys.argv[2]]()
    rows = tracemalloc.take_snapshot().statistics("lineno")
    own = [row for row in rows if row.traceback[0].filename == __file__]
    print(json.dumps({row.traceback[0].lineno: row.size for row in own}))


def keep(count, size=100):
    """The ints of a range() would be allocations too."""
    for _ in [None] * count:
        kept.append(bytes(size))  # keep


def left():
    keep(300)


def right():
    keep(500)


def in_thread():
    keep(7)
    libc.malloc(7001)  # without the GIL


def compare(first, second):
    keep(11)
    return 0


def in_callback():
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    libc.qsort(ctypes.create_string_buffer(2), 2, 1, callback)


def descend(depth):
    return descend(depth - 1) if depth else keep(13)


def generate():
    """Each code object is freed before the next is made, with the same names and first line."""
    for line in range(2, 42):
        exec(compile("pass" + "\n" * (line - 1) + "kept.append(bytes(1000))", "made.py", "exec"))


def in_fork():
    if not os.fork():
        keep(17)
        os._exit(0)
    os.wait()


def in_subprocess():
    keep(19)


def beside_tracemalloc():
    for _ in range(2):
        _tracemalloc.start()
        keep(23)
        assert _tracemalloc.get_traced_memory()[0] > 2300
        _tracemalloc.stop()
        keep(23)


def in_subinterpreter():
    module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = module.create()
    script = "kept = [b'x' * size for size in [200] * 900]"
    module.run_string(interpreter, f"exec(compile({script!r}, 'inner.py', 'exec'))")
    module.destroy(interpreter)


def callers():
    in_fork()
    command = [sys.executable, "-BS", __file__, "in_subprocess"]
    assert not os.spawnv(os.P_WAIT, sys.executable, command)
    beside_tracemalloc()
    in_subinterpreter()
    for _ in range(2):
        left()
        right()
    for _ in range(3):
        thread = threading.Thread(target=in_thread)
        thread.start()
        thread.join()
    in_callback()
    descend(900)
    generate()


def outlived():
    """Its threads are still allocating when the interpreter shuts down."""

    def churn():
        while True:
            libc.free(ctypes.c_void_p(libc.malloc(100)))

    for _ in range(3):
        threading.Thread(target=churn, daemon=True).start()
    time.sleep(0.05)
    left()


def much():
    for _ in range(100):
        keep(3000)
        keep(30, 10_000)


def with_buffers():
    for _ in range(30):
        time.sleep(0.01)
        keep(500)
        bytes(50_000_000)


def serve():
    """Each line of its input is a statement."""
    print("ready", flush=True)
    for line in sys.stdin:
        exec(line)
        print("done", flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
