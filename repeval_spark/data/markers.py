"""Cluster and label values that mean "none", and labels that look alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.data.rows import Rows
from repeval_spark.errors import InputError

_NAMED = 3


def without_markers(rows: Rows, noise: str | bool | None) -> Rows:
    """Null the values that mean "none". Where none was named and a -1 looks like one, stop and ask."""
    for column in filter(rows.has, ("cluster", "partner_cluster")):
        if noise is None and _holds(rows, column, _equals(rows, column, "noise", "-1")):
            raise InputError(
                "The cluster column holds -1, which DBSCAN and HDBSCAN write for rows in no cluster. Set noise=-1 to "
                "leave those rows out, or noise=false if -1 is a real cluster."
            )
        rows = _nulled(rows, column, "noise", noise)
    if not rows.has("label"):
        return rows
    if rows.dataset.unlabelled is None and _holds(rows, "label", _equals(rows, "label", "unlabelled", "-1")):
        number = F.expr("try_cast(cast(label AS string) AS double)")
        others = F.col("label").isNotNull() & ~F.coalesce(F.abs(number) == 1, F.lit(False))
        if not _holds(rows, "label", (number < 0) & (number != -1)) and _holds(rows, "label", others):
            raise InputError(
                f"The label {rows.dataset.label!r} holds -1 and no other negative value, which often marks rows with "
                "no label. Set unlabelled=-1 on the Dataset if it does, or unlabelled=false if -1 is a real label."
            )
    return _nulled(rows, "label", "unlabelled", rows.dataset.unlabelled)


def label_remarks(name: str, values: Sequence[str]) -> Iterator[str]:
    """What a reader should know about the classes before trusting a score against them."""
    if len(values) == 1:
        yield f"The label {name!r} has only one class, {values[0][:60]!r}, so scores against it say nothing."
    spellings = defaultdict(list)
    for value in values:
        spellings[" ".join(value.casefold().split())].append(repr(value[:60]))
    if alike := [" and ".join(each[:5]) for each in spellings.values() if len(each) > 1]:
        more = f"; and {len(alike) - _NAMED:,} more sets" if len(alike) > _NAMED else ""
        yield (
            f"Some labels differ only in letter case or spaces, and count as different classes: "
            f"{'; '.join(alike[:_NAMED])}{more}."
        )


def _nulled(rows: Rows, column: str, setting: str, marker: str | bool | None) -> Rows:
    if not isinstance(marker, str):
        return rows
    marked = _equals(rows, column, setting, marker)
    return rows.derived(lambda frame: frame.withColumn(column, F.when(~marked, F.col(column))))


def _equals(rows: Rows, column: str, setting: str, value: str) -> Column:
    if not isinstance(rows.type_of(column), T.NumericType):
        return F.col(column).cast("string") == value
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"{setting} is {value!r}, but that column holds numbers. Give one of them.") from None
    return F.col(column) == (int(number) if number.is_integer() else number)


def _holds(rows: Rows, column: str, condition: Column) -> bool:
    return bool(rows.frame.where(condition).select(column).take(1))
