"""Progress messages. They go to the logger `repeval_spark`, which the command shows on standard error."""

import logging
import unicodedata

from repeval_spark import limits

log = logging.getLogger("repeval_spark")


def step(what: str, rows: int | None = None, place: tuple[int, int] | None = None) -> None:
    """With `rows`, the step is a pass, and is announced only if the table is large enough to take a while.

    `place` is the pass's number, and the most passes that there can be.
    """
    if rows is None or rows > limits.DRIVER_ROWS:
        log.info(what, extra={"place": place})


def finished() -> None:
    """Nothing more will be announced, so a progress bar can make way for the output."""
    for handler in log.handlers:
        getattr(handler, "finish", lambda: None)()


def printable(text: str) -> str:
    """Users' text with control and direction characters spelt out, so that it cannot drive a terminal."""
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in hidden else each for each in text)
