"""Ctrl-C and SIGTERM: stop Spark's work, and unwind, so that temporary copies are removed."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from repeval_spark.spark.session import is_connect

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 10  # seconds for Spark's tasks to end


class Stopped(KeyboardInterrupt):
    """Py4J drops a connection with an answer pending only for a KeyboardInterrupt."""

    def __init__(self, number: int) -> None:
        self.number = signal.Signals(number)


@contextmanager
def stoppable() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    silenced = logging.root.manager.disable
    _listen(lambda: None)
    try:
        yield
    except Exception as error:  # a library may have turned the stop into an error of its own
        cause: BaseException | None = error
        while cause and not isinstance(cause, Stopped):
            cause = cause.__context__
        if cause:
            raise cause from None
        raise
    finally:
        logging.disable(silenced)
        _install(before)


@contextmanager
def own_jobs(spark: Any) -> Iterator[None]:
    """Tag the jobs that start inside, so that a signal cancels these and no others of a shared session."""
    tag = f"repeval-{uuid4().hex}"
    if is_connect(spark):
        spark.addTag(tag)
        remove, cancel = spark.removeTag, partial(spark.interruptTag, tag)
    else:
        context = spark.sparkContext
        context.addJobTag(tag)
        remove, cancel = (
            context.removeJobTag,
            partial(_cancel_and_wait, context, context._jvm.Thread.currentThread(), tag),
        )
    _listen(cancel)  # again, since Spark takes SIGINT for itself when it starts
    try:
        yield
    finally:
        with suppress(Exception):  # the signal may have ended Spark too
            remove(tag)


def _listen(cancel: Callable[[], None]) -> None:
    _install(dict.fromkeys(_SIGNALS, partial(_stop, cancel)))


def _install(handlers: dict[signal.Signals, Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _stop(cancel: Callable[[], None], number: int, _: object) -> None:
    _install(dict.fromkeys(_SIGNALS, signal.SIG_IGN))  # a second signal must not cut the clean-up short
    logging.disable()  # Py4J logs the interruption with its trace
    # This thread's connection to Spark is in mid-call.
    cancelling = threading.Thread(target=_attempt, args=(cancel,), daemon=True)
    cancelling.start()
    cancelling.join(_PATIENCE)
    raise Stopped(number)


def _attempt(cancel: Callable[[], None]) -> None:
    with suppress(Exception):  # the signal may have ended Spark too
        cancel()


def _cancel_and_wait(context: Any, java_thread: Any, tag: str) -> None:
    """Cancel until the run's thread in the JVM has left Spark: a write that is being planned has no job yet."""
    while True:
        in_spark = any("org.apache.spark" in frame.toString() for frame in java_thread.getStackTrace())
        context.cancelJobsWithTag(tag)
        if not in_spark:
            break
        time.sleep(0.05)
    time.sleep(0.5)  # a cancelled task may still be writing
