"""Reads the clock ten calls deep, and adds up the gaps in which it did not run. Its arguments are
those of tests/programs/alternating.py."""
import json
import sys
import threading
import time

LEAST_GAP_NS = 2_000


def watch(depth: int, span_ns: int) -> int:
    if depth:
        return watch(depth - 1, span_ns)
    paused_ns, last_ns = 0, time.perf_counter_ns()
    end_ns = last_ns + span_ns
    while last_ns < end_ns:
        now_ns = time.perf_counter_ns()
        if now_ns - last_ns > LEAST_GAP_NS:
            paused_ns += now_ns - last_ns
        last_ns = now_ns
    return paused_ns


for _ in range(int(sys.argv[2])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if "--wait" in sys.argv:
    sys.stdin.readline()
span_ns = int(float(sys.argv[1]) * 1e9)
print(json.dumps({"paused_ratio": watch(8, span_ns) / span_ns}), flush=True)
