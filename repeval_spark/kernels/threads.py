"""Independent pieces of the driver's work, side by side. NumPy and Spark's client both let other threads run."""

import ctypes
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

A = TypeVar("A")
B = TypeVar("B")

_MOST = 4  # each holds a sample and its copies
_NAME = "repeval"


def side_by_side(work: Callable[[A], B], items: Iterable[A], safe: bool = True) -> list[B]:
    """They share BLAS's threads. Work that is not `safe`, as a user's may not be, takes turns."""
    items = list(items)
    if not safe or len(items) < 2 or threading.current_thread().name.startswith(_NAME):
        return list(map(work, items))
    blas = ThreadpoolController().select(user_api="blas")
    cores = max((each["num_threads"] for each in blas.info()), default=1)
    threads = len(items) if len(items) <= _MOST else min(max(cores, 2), _MOST)  # so that no last one runs alone
    pool = ThreadPoolExecutor(threads, _NAME, threadpool_limits, (1, "openmp"))  # OpenMP's limit is each thread's own
    busy: set[int] = set()

    def tracked(item: A) -> B:
        busy.add(threading.get_ident())
        try:
            return work(item)
        finally:
            busy.discard(threading.get_ident())

    try:
        with blas.limit(limits=max(cores // threads, 1)):
            return list(pool.map(tracked, items))
    except KeyboardInterrupt:
        # Only the main thread sees a signal, and Python waits for the others before it exits. A library's fit has no
        # way to be cancelled, so the interruption is raised in each of them too.
        pool.shutdown(wait=False, cancel_futures=True)
        for thread in list(busy):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
