"""Spends its CPU time in native code that one line calls through Python's library.
Its arguments are how many milliseconds each of two namesakes is to take."""
import gzip
import sys
import time

DATA = bytes(range(256)) * 2000


def pack(milliseconds):
    end = time.process_time() + milliseconds / 1000
    while time.process_time() < end:
        gzip.compress(DATA)  # the hot line


class Reader:
    def run(self, milliseconds):
        pack(milliseconds)
        time.sleep(milliseconds / 1000)  # the reader's wait


class Writer:
    def run(self, milliseconds):
        pack(milliseconds)
        time.sleep(milliseconds / 1000)


Reader().run(int(sys.argv[1]))
Writer().run(int(sys.argv[2]))
