"""Hangs in the way that its first argument names, and says "ready" just before."""
import asyncio
import concurrent.futures
import contextlib
import ctypes
import faulthandler
import multiprocessing
import queue
import signal
import subprocess
import sys
import threading
import time

cash = threading.Lock()
savings = threading.Lock()
table = threading.RLock()
index = threading.RLock()
jobs = queue.Queue()
go = threading.Event()


class Account:
    def __init__(self):
        self.balance = 31337
        self.lock = threading.Lock()

    @contextlib.contextmanager
    def locked(self):
        with self.lock:
            yield


def ready():
    print("ready", flush=True)


def start(name, function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def take_both(first, second, meeting):
    with first:
        meeting.wait()
        with second:  # the second lock
            pass


def transfer(source, target, meeting):
    with source.locked():
        meeting.wait()
        target.lock.acquire()


def cross(name, function, first, second):
    meeting = threading.Barrier(2)
    start(f"{name}-there", function, first, second, meeting)
    start(f"{name}-and-back-again-é", function, second, first, meeting)


def hold_while_joining():
    with table:
        start("joined", table.acquire).join()


def take_twice():
    own = threading.Lock()
    with own:
        own.acquire()


def left_earlier(lock):
    with lock:
        pass
    lock.acquire()
    start("unknown", lambda: lock.acquire())
    go.wait()


def take_back(lock):
    """Another thread has the lock by then."""
    with lock:
        lock.release()
        start("taker", lock.acquire).join()
        lock.acquire()


@contextlib.contextmanager
def unlocked(lock):
    lock.release()
    yield
    lock.acquire()


def lend(lock):
    with lock, unlocked(lock):
        lock.acquire()
        start("borrower", lambda: lock.acquire()).join()


def consume():
    while True:
        jobs.get()


def cross_with_timeout(first, second, meeting):
    with first:
        meeting.wait()
        second.acquire(timeout=1000)


def wait_for_notice(condition):
    with condition:
        condition.wait()


def threads():
    """Every kind of wait at once, each in threads of its own."""
    cross("lock", take_both, cash, savings)
    cross("rlock", take_both, threading.RLock(), index)
    cross("account", transfer, Account(), Account())
    cross("patient", cross_with_timeout, threading.Lock(), threading.Lock())
    start("joiner", hold_while_joining)
    start("twice", take_twice)
    start("left", left_earlier, threading.Lock())
    start("released", take_back, threading.Lock())
    start("lender", lend, threading.Lock())
    start("consumer", consume)
    start("condition", wait_for_notice, threading.Condition(threading.Lock()))
    start("semaphore", threading.Semaphore(0).acquire)
    full = queue.Queue(1)
    full.put(0)
    # An instance that has been given a real dict.
    vars(start("producer", full.put, 1))
    pool = concurrent.futures.ThreadPoolExecutor(1, "pool")
    pool.submit(int).result()
    ready()
    time.sleep(1000)


def forgotten():
    start("consumer", consume)
    jobs.put(1)
    ready()
    jobs.join()


def at_exit():
    threading.Thread(target=lambda: go.wait(), name="lingering").start()
    ready()


def worker_at_exit():
    threading.Thread(target=consume, name="consumer").start()
    ready()


def handlers(*names):
    """Of these handlers, only those of the named signals can set the event."""
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    for name in names:
        signal.signal(signal.Signals[name], lambda *_: go.set())
    ready()
    go.wait()


def child():
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(int).result()
    start("poller", lambda: jobs.get(timeout=1000))
    process = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    ready()
    process.wait()


def slow_job():
    ready()
    time.sleep(1000)


def processes():
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.apply(slow_job)


def gil():
    """A mutex and the GIL, each wanted by the other's holder. PyDLL's calls keep the GIL."""
    mutex = ctypes.create_string_buffer(64)
    keeping, releasing = ctypes.PyDLL(None), ctypes.CDLL(None)
    lock = keeping.pthread_mutex_lock
    taken = threading.Event()

    def hold():
        releasing.pthread_mutex_lock(mutex)
        taken.set()
        while True:
            time.sleep(0.001)

    start("wants-gil", hold)
    taken.wait()
    ready()
    lock(mutex)


async def cross_tasks(first, second):
    async with first:
        await asyncio.sleep(0)
        await take(second)


async def take(lock):
    async with lock:  # the task's second lock
        pass


async def run_tasks(count):
    left, right, items, event = asyncio.Lock(), asyncio.Lock(), asyncio.Queue(), asyncio.Event()

    async def listen():
        await event.wait()

    async def work():
        await items.get()

    finished = asyncio.create_task(asyncio.sleep(0), name="finished")
    kept = [
        asyncio.create_task(cross_tasks(left, right), name="there"),
        asyncio.create_task(cross_tasks(right, left), name="back"),
        asyncio.create_task(work(), name="worker"),
        asyncio.create_task(asyncio.sleep(1000), name="sleeper"),
        *(asyncio.create_task(listen()) for _ in range(count)),
    ]
    await finished
    asyncio.get_running_loop().call_later(0.01, ready)
    await asyncio.gather(*kept)


def tasks(count):
    asyncio.run(run_tasks(int(count)))


async def wait_for_nobody(*signals):
    started = asyncio.Event()
    for name in signals:
        asyncio.get_running_loop().add_signal_handler(signal.Signals[name], started.set)
    asyncio.get_running_loop().call_soon(ready)
    await started.wait()


def lost_event(*signals):
    asyncio.run(wait_for_nobody(*signals))


async def share_locks():
    condition, lock = asyncio.Condition(), asyncio.Lock()

    async def notified():
        async with condition:
            await condition.wait()

    async def holder():
        async with condition:
            condition.notify()
            await asyncio.sleep(1000)

    async def unnotified():
        async with condition:
            await condition.wait()

    async def late():
        async with condition:
            pass

    async def released():
        async with lock:
            lock.release()
            await asyncio.create_task(lock.acquire())
            await lock.acquire()

    steps = notified, unnotified, holder, late, released
    asyncio.get_running_loop().call_later(0.01, ready)
    await asyncio.gather(*(asyncio.create_task(step(), name=step.__name__) for step in steps))


def task_locks():
    asyncio.run(share_locks())


async def block():
    ready()
    time.sleep(1000)


async def wait_beside_blocker():
    await asyncio.gather(asyncio.Event().wait(), block())


def blocked_loop():
    asyncio.run(wait_beside_blocker())


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20000))  # the line that holds the GIL


def spin_without_gil(stop):
    memset, block = ctypes.CDLL(None).memset, ctypes.create_string_buffer(32 << 20)
    while not stop.is_set():
        memset(block, 1, len(block))


def starve(stop):
    while not stop.is_set():
        time.sleep(0.001)


def contend(seconds):
    """Ends by itself."""
    stop = threading.Event()
    others = [start("starved", starve, stop), start("native", spin_without_gil, stop)]
    start("hog", spin, float(seconds)).join()
    stop.set()
    for thread in others:
        thread.join()


def descend(depth):
    return descend(depth - 1) if depth else (ready(), go.wait())


def deep():
    descend(300)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
