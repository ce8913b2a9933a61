"""Cluster and label values that mean "none"."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.errors import InputError
from repeval_spark.spark.frames import SourceFrame


def without_markers(rows: SourceFrame, noise: str | bool | None) -> SourceFrame:
    """Null the values that mean "none". Where none was named and a -1 looks like one, stop and ask."""
    for column in (name for name in rows.origin.columns if name.endswith("cluster")):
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


def _nulled(rows: SourceFrame, column: str, setting: str, marker: str | bool | None) -> SourceFrame:
    if not isinstance(marker, str):
        return rows
    marked = _equals(rows, column, setting, marker)
    return rows.derived(lambda frame: frame.withColumn(column, F.when(~marked, F.col(column))))


def _equals(rows: SourceFrame, column: str, setting: str, value: str) -> Column:
    if not isinstance(rows.type_of(column), T.NumericType):
        return F.col(column).cast("string") == value
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"{setting} is {value!r}, but that column holds numbers. Give one of them.") from None
    return F.col(column) == (int(number) if number.is_integer() else number)


def _holds(rows: SourceFrame, column: str, condition: Column) -> bool:
    return bool(rows.frame.where(condition).select(column).take(1))
