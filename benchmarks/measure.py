"""Timing one piece of work in a warm session, and watching its memory."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import psutil
from pyspark.sql import SparkSession

import repeval_spark as rs

Quality = dict[str, float]


@dataclass(frozen=True)
class Work:
    """`prepare(spark, *arguments)` does what should not be timed, and returns what should."""

    prepare: Callable[..., Callable[[], Any]]
    arguments: Sequence[Any]
    warm_up: Sequence[Any] | None = None  # the arguments of a small first run, where one run is all there is time for
    repeats: int = 1
    judge: Callable[..., Quality] | None = None  # quality from the result and the arguments, outside the timing
    memory: str = "2g"  # works with the same driver memory share a session
    code: str | None = None  # the folder of another release of repeval
    limit: int = 0  # seconds after which a slow peer is stopped; its time is then a lower bound


@dataclass(frozen=True)
class Measurement:
    seconds: float
    quality: Quality
    megabytes: Mapping[str, float] = field(default_factory=dict)  # peak resident size: driver, jvm, worker
    traffic: tuple[float, ...] = ()  # in one repeat: millions of rows read, and megabytes shuffled
    stopped: bool = False


class _OutOfTime(BaseException):
    """Not an `Exception`, which a peer might catch."""


def session(memory: str = "2g") -> SparkSession:
    # For the JVM that starts here: Spark's tasks already fill the cores, so MLlib's native BLAS should not.
    with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
        return rs.local_session({"spark.driver.memory": memory})


def measure(work: Work) -> Measurement:
    """The fastest of the repeats."""
    spark = session(work.memory)
    assert rs.__file__.startswith(work.code or os.getcwd())
    if work.warm_up is not None:
        work.prepare(spark, *work.warm_up)()
    timed, times = work.prepare(spark, *work.arguments), []
    before = _traffic(spark)
    with _peaks() as peaks:
        for _ in range(work.repeats):
            started = time.perf_counter()
            try:
                with _within(work.limit):
                    result = timed()
            except _OutOfTime:
                return Measurement(work.limit, {}, stopped=True)
            times.append(time.perf_counter() - started)
    stages = [each for stage, each in _traffic(spark).items() if stage not in before]
    traffic = tuple(sum(column) / work.repeats for column in zip(*stages, strict=True))
    spark.catalog.clearCache()
    return Measurement(min(times), work.judge(result, *work.arguments) if work.judge else result, peaks, traffic)


@contextmanager
def _within(seconds: int) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def _traffic(spark: Any) -> dict[int, tuple[float, float]]:
    """By stage, from Spark's own counters."""
    context = spark._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    no_quantiles = spark.sparkContext._gateway.new_array(spark._jvm.double, 0)
    stages = context.statusStore().stageList(None, False, False, no_quantiles, None)
    listed = spark._jvm.scala.jdk.javaapi.CollectionConverters.asJava(stages)
    return {each.stageId(): (each.inputRecords() / 1e6, each.shuffleWriteBytes() / 2**20) for each in listed}


@contextmanager
def _peaks() -> Iterator[dict[str, float]]:
    peaks, done, driver = (
        dict.fromkeys(("driver", "jvm", "worker"), 0.0),
        threading.Event(),
        psutil.Process(os.getpid()),
    )

    def watch() -> None:
        while True:
            for process in [driver, *driver.children(recursive=True)]:
                try:
                    role = "driver" if process == driver else "jvm" if process.name() == "java" else "worker"
                    if role != "worker" or process.name().startswith("python"):
                        peaks[role] = max(peaks[role], process.memory_info().rss / 2**20)
                except psutil.NoSuchProcess:
                    continue
            if done.wait(0.2):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
