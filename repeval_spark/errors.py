"""The errors that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad data or bad settings. The message names the cause and the fix."""


class TooFewRows(InputError):
    """The table or window is empty, or too small for what was asked."""


class CheckFailed(RuntimeError):
    """At least one check of a report did not pass."""


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    by_lower = {each.lower(): each for each in valid}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    if nearest:
        return InputError(f"There is no {what} {name!r}. Did you mean {by_lower[nearest[0]]!r}?")
    return InputError(f"There is no {what} {name!r}. Choose from: {', '.join(list(by_lower.values())[:60])}.")


def first_line(error: BaseException) -> str:
    """The message of an error from Spark or a library, without its plan or stack trace."""
    lines = str(getattr(error, "java_exception", error)).strip().splitlines()
    return lines[0].split("SQLSTATE")[0].strip()[:500] if lines else type(error).__name__
