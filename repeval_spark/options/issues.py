"""The settings of `find_issues`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from repeval_spark.errors import unknown
from repeval_spark.options import parsing
from repeval_spark.options.parsing import option
from repeval_spark.options.settings import Settings

_KINDS = ("suspect_label", "label_conflict", "near_duplicate", "repeated_id", "outlier", "unusable")
SHARED = ("distance", "recall", "seed", "task", "reader")  # with an audit


@dataclass(frozen=True)
class IssueSettings:
    KINDS: ClassVar[tuple[str, ...]] = _KINDS

    kinds: tuple[str, ...] | None = option(
        None, parsing.several(parsing.one_of(*_KINDS)), f"Among {', '.join(_KINDS)} (default: all)"
    )
    duplicate_distance: float | None = option(
        None, parsing.number(0), "How near a duplicate is (default: from the data)"
    )
    every_row: bool = option(False, parsing.flag, "Also give the label and outlier scores of rows that are not flagged")

    def __post_init__(self) -> None:
        parsing.parse_fields(self)

    @staticmethod
    def split(given: Mapping[str, Any]) -> tuple[IssueSettings, Settings]:
        own = [each.name for each in fields(IssueSettings)]
        shared = Settings.of({key: value for key, value in given.items() if key in SHARED})
        for key in given.keys() - {*own, *SHARED}:
            raise unknown("setting of find_issues called", key, [*own, *SHARED])
        return IssueSettings(**{key: given[key] for key in own if given.get(key) is not None}), shared
