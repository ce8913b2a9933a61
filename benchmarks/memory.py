"""What the JVM really holds during a default audit of 1M and of 10M rows, each in a process of its own.

Its resident size says little, since it fills whatever heap it is allowed before it collects. So the heap is made
resident from the start, and is collected every second.
"""

import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

import repeval_spark as rs
from benchmarks.measure import session
from benchmarks.tables import Blobs

_HEAP = 2_048


def _path(rows: int, folder: Path) -> str:
    return Blobs(rows, 128).path(session(), folder)


def _peaks(path: str) -> tuple[float, float]:
    options = {"spark.driver.memory": f"{_HEAP}m", "spark.driver.extraJavaOptions": f"-Xms{_HEAP}m -XX:+AlwaysPreTouch"}
    jvm: Any = rs.local_session(options)._jvm
    runtime, process = jvm.Runtime.getRuntime(), psutil.Process(jvm.ProcessHandle.current().pid())
    live = native = 0.0
    with ThreadPoolExecutor(1) as pool:
        audit = pool.submit(rs.evaluate, rs.Dataset(path, label="label"))
        while not wait([audit], 1).done:
            runtime.gc()
            live = max(live, (runtime.totalMemory() - runtime.freeMemory()) / 2**20)
            native = max(native, process.memory_info().rss / 2**20 - _HEAP)
        audit.result()
    return live, native


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parent / "data").absolute()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        for rows in (10**6, 10**7):
            live, native = processes.submit(_peaks, processes.submit(_path, rows, folder).result()).result()
            print(f"{rows:,} rows: {live:,.0f} MB of live heap, and {native:,.0f} MB outside the heap", flush=True)
