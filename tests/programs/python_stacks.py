"""Threads that sleep in awkward places. Each first prints its stack as Python itself sees it."""
import asyncio
import ctypes
import gc
import json
import os
import sys
import threading
import time


def rest():
    def tell():
        frame, frames = sys._getframe(1), []
        while frame:
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            frames.append([name, code.co_filename, frame.f_lineno])
            frame = frame.f_back
        told = {"tid": threading.get_native_id(), "frames": frames}
        os.write(1, json.dumps(told).encode() + b"\n")
        return 600

    time.sleep(tell())


class Shelf:
    def __init__(self, is_last):
        if is_last:
            self.größe()

    def größe(self):
        return sum(rest() for _ in range(1))


def in_constructor():
    # Once it is warm, the interpreter calls __init__ through a frame of its own.
    for count in range(100, -1, -1):
        Shelf(not count)


def in_callback():
    def compare(left, right):
        rest()

    comparison = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, comparison)


def in_generators(depth=3):
    def nested(depth):
        yield from nested(depth - 1) if depth else [rest()]

    list(nested(depth))


def in_coroutine():
    async def inner():
        await asyncio.sleep(0)
        rest()

    async def outer():
        await inner()

    asyncio.run(outer())


def in_recursion(depth=300):
    return in_recursion(depth - 1) if depth else rest()


def in_compiled_text():
    # The line goes far ahead, and then back.
    text = "def 日本(f):\n" + "\n" * 300 + "    max(\n        f,\n" + "\n" * 200 + "key=f)\n"
    names = {}
    exec(compile(text.replace("f,", "[1],"), "<made 𝄞>", "exec"), names)
    names["日本"](lambda _: rest())


def main():
    gc.disable()
    if "fork" in sys.argv and os.fork():
        os.wait()
    for name, function in list(globals().items()):
        if name.startswith("in_"):
            threading.Thread(target=function, daemon=True).start()
    rest()


main()
