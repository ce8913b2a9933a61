"""Readers of single settings. Each takes what Python, YAML or a flag gives; a ValueError says what it wants."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from datetime import date, datetime, timedelta
from numbers import Integral
from os import PathLike, fspath
from typing import Any

import pandas as pd
import pytimeparse2

from repeval_spark.errors import InputError

Parser = Callable[[Any], Any]


def option(default: Any, parse: Parser, about: str) -> Any:
    """A dataclass field from which the keyword, the YAML key and the flag are all derived."""
    return field(default=default, metadata={"parse": parse, "about": about})


def parse_fields(instance: Any) -> None:
    """Replace each field of a frozen dataclass by its parsed value."""
    for each in fields(instance):
        value = getattr(instance, each.name)
        if value is not None:
            object.__setattr__(instance, each.name, parse_as(each.name, value, each.metadata["parse"]))


def parse_as(name: str, value: Any, parse: Parser) -> Any:
    try:
        return parse(value)
    except InputError:
        raise
    except ValueError as wanted:
        raise InputError(f"{name} must be {wanted}, not {value!r}.") from None


def text(value: Any) -> str:
    if isinstance(value, PathLike):
        value = fspath(value)
    if not isinstance(value, str | Integral) or isinstance(value, bool) or not str(value).strip():
        raise ValueError("text")
    return str(value)


def number(low: float = -math.inf, high: float = math.inf, open_low: bool = False) -> Parser:
    wanted = "a number" + (f" {'above' if open_low else 'from'} {low:g}" if low > -math.inf else "")
    wanted += f" up to {high:g}" if high < math.inf else ""

    def parse(value: Any) -> float:
        parsed = _float(value)
        if not (low < parsed if open_low else low <= parsed) or parsed > high or math.isinf(parsed):
            raise ValueError(wanted)
        return parsed

    return parse


def whole(low: int, high: int = 2**53) -> Parser:
    def parse(value: Any) -> int:
        parsed = _float(value)
        if not low <= parsed <= high or parsed % 1:
            raise ValueError(f"a whole number from {low:,}" + (f" to {high:,}" if high < 2**53 else ""))
        return int(parsed)

    return parse


def flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def marker(value: Any) -> str | bool:
    """The value that stands for "none" in a column, as text; or False if no value does."""
    if value is True:
        raise ValueError("the value that means none, such as -1, or false")
    return False if str(value).lower() == "false" else str(value)


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).strip().lower() not in choices:
            raise ValueError(" or ".join(map(repr, choices)))
        return str(value).strip().lower()

    return parse


def several(parse_one: Parser, split: bool = True) -> Parser:
    """One value, a list, or (with `split`) text with commas, as a tuple without repeats."""

    def parse(value: Any) -> tuple[Any, ...]:
        single = isinstance(value, str | Mapping) or not isinstance(value, Iterable) or hasattr(value, "fit")
        items = [value] if single else list(value)
        if split:
            items = [part for item in items for part in (_split(item) if isinstance(item, str) else [item])]
        if not items:
            raise ValueError("at least one value")
        parsed = [parse_one(item) for item in items]
        return tuple(item for place, item in enumerate(parsed) if item not in parsed[:place])

    return parse


def duration(value: Any) -> timedelta:
    if isinstance(value, str) and re.search("[a-zA-Z]", value) and (seconds := pytimeparse2.parse(value)):
        value = timedelta(seconds=seconds)
    if not isinstance(value, timedelta) or value < timedelta(seconds=1):
        raise ValueError("a length of time with its unit, such as '7 days' or '12 hours'")
    return timedelta(seconds=value.total_seconds())


def instant(value: Any) -> datetime:
    """A moment in UTC. One given without a zone is taken to be in UTC."""
    try:
        stamp = pd.Timestamp(value if isinstance(value, date) else datetime.fromisoformat(str(value).strip()))
    except ValueError:
        raise ValueError("an ISO 8601 date or time, such as 2025-03-01 or 2025-03-01T12:00:00Z") from None
    return (stamp.tz_localize("UTC") if stamp.tz is None else stamp.tz_convert("UTC")).to_pydatetime()


def _float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def _split(listed: str) -> list[str]:
    return [part.strip() for part in listed.strip().removeprefix("[").removesuffix("]").split(",") if part.strip()]
