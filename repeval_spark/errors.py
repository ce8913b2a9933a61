"""The errors that users are meant to see."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# A password may hold slashes and at signs; digits and a slash after the colon are a port.
_PASSWORD = re.compile(r"(?<=://)[^\s/:]*:(?!\d+/)\S*?@(?![^\s/]*@)")
# Before Azure's at sign stands a container. Before any other, a user or a token.
_USER = re.compile(r"\b(?!(?:abfs|wasb)s?:)([a-z][\w+.-]*://)[^\s/]+@", re.IGNORECASE)
_QUERY = re.compile(r"(\w:/[^?\n]*?)(?:\?|%3F)[\w.-]+=[^\s'`]*")


class InputError(ValueError):
    """Bad data or bad settings. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message))


class TooFewRows(InputError):
    """The table or window is empty, or too small for what was asked."""


class CheckFailed(RuntimeError):
    """At least one check of a report did not pass."""


def without_credentials(text: str) -> str:
    """`text` with the user, password and query taken out of every URI in it."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", _PASSWORD.sub("", text)))


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    by_lower = {each.lower(): each for each in valid}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    if nearest:
        return InputError(f"There is no {what} {name!r}. Did you mean {by_lower[nearest[0]]!r}?")
    return InputError(f"There is no {what} {name!r}. Choose from: {', '.join(list(by_lower.values())[:60])}.")


def first_line(error: BaseException) -> str:
    """The message of an error from Spark or a library, without its plan or stack trace."""
    lines = without_credentials(str(getattr(error, "java_exception", error))).strip().splitlines()
    return lines[0].split("SQLSTATE")[0].strip()[:500] if lines else type(error).__name__
