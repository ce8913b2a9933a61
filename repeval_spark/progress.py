"""Progress messages. They go to the logger `repeval_spark`, which the command shows on standard error."""

import logging
import unicodedata

from repeval_spark import limits

log = logging.getLogger("repeval_spark")


def step(what: str, rows: int | None = None) -> None:
    """With `rows`, the step is a pass, and is announced only if the table is large enough to take a while."""
    if rows is None or rows > limits.DRIVER_ROWS:
        log.info(what)


def printable(text: str) -> str:
    """Users' text with control and direction characters spelt out, so that it cannot drive a terminal."""
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in hidden else each for each in text)
