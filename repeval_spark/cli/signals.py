"""Ctrl-C and SIGTERM: stop Spark's work, and unwind, so that temporary copies are removed."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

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
    listen(None)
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


def listen(spark: Any) -> None:
    """Again once Spark has started, which takes SIGINT for itself."""
    _install(dict.fromkeys(_SIGNALS, partial(_stop, spark)))


def _install(handlers: dict[signal.Signals, Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _stop(spark: Any, number: int, _: object) -> None:
    _install(dict.fromkeys(_SIGNALS, signal.SIG_IGN))  # a second signal must not cut the clean-up short
    logging.disable()  # Py4J logs the interruption with its trace
    # This thread's connection to Spark is in mid-call.
    cancelling = threading.Thread(target=_cancel, args=(spark,), daemon=True)
    cancelling.start()
    cancelling.join(_PATIENCE)
    raise Stopped(number)


def _cancel(spark: Any) -> None:
    with suppress(Exception):  # Spark has not started, or the signal has ended it too
        if is_connect(spark):
            spark.interruptAll()
            return
        spark.sparkContext.cancelAllJobs()
        while spark.sparkContext.statusTracker().getActiveStageIds():
            time.sleep(0.05)
        time.sleep(0.5)  # a cancelled task may still be writing
