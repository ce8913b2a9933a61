"""Progress messages. They go to the logger `repeval_spark`, which the command shows on standard error."""

import logging

from repeval_spark import limits

log = logging.getLogger("repeval_spark")


def step(what: str, rows: int | None = None) -> None:
    """With `rows`, the step is a pass, and is announced only if the table is large enough to take a while."""
    if rows is None or rows > limits.DRIVER_ROWS:
        log.info(what)
