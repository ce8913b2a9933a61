"""Ids of any type: which of them name a row, how they are hashed, and how they match across tables."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T


def is_named(column: Column, kind: T.DataType) -> Column:
    """Whether an id names a row. Null, NaN and blank text do not, nor does a compound id with no other part."""
    if isinstance(kind, T.StructType):
        return reduce(or_, (is_named(part, own) for part, own in _parts(column, kind)), F.lit(False))
    if isinstance(kind, T.FloatType | T.DoubleType):
        return column.isNotNull() & ~F.isnan(column)
    if isinstance(kind, T.StringType):
        return column.isNotNull() & column.rlike(r"(?U)\S")
    if isinstance(kind, T.BinaryType):
        return column.isNotNull() & (F.length(column) > 0)
    return column.isNotNull()


def hash_inputs(column: Column, kind: T.DataType) -> list[Column]:
    """What to give xxhash64, so that distinct ids get distinct hashes.

    Spark's hash skips nulls and runs arrays together, so (7, null) and (null, 7) would collide. Such ids get one more
    input that tells them apart. For every other id that input is null, and so is skipped too.
    """
    if isinstance(kind, T.IntegralType):
        return [column.cast("long")]
    if not isinstance(kind, T.StructType):
        return [column]
    parts = list(_parts(column, kind))
    pattern = F.concat(*(F.when(part.isNull(), "n").otherwise("v") for part, _ in parts))
    arrays = [F.to_json(part) for part, own in parts if isinstance(own, T.ArrayType)]
    return [column, F.when(pattern.contains("nv"), F.concat(F.lit("null parts "), pattern)), *arrays]


def matching_text(column: Column, kind: T.DataType) -> Column:
    """An id as text that is the same for 7, 7.0 and "7", and that differs between distinct ids of one type."""
    if not isinstance(kind, T.StructType):
        return comparable(column, kind, T.LongType()).cast("string")
    texts = []
    for part, own in _parts(column, kind):
        escaped = F.regexp_replace(readable_text(part, own), r"([\\,]|^null$)", r"\\$1")
        texts.append(F.coalesce(escaped, F.lit("null")))
    return F.when(column.isNotNull(), F.concat(F.lit("{"), F.concat_ws(", ", *texts), F.lit("}")))


def readable_text(column: Column, kind: T.DataType) -> Column:
    """An id as text that can be shown. Bytes need not be valid UTF-8, so they are written in hexadecimal."""
    return F.hex(column) if isinstance(kind, T.BinaryType) else matching_text(column, kind)


def matching_sql(name: str, kind: T.DataType) -> str:
    """SQL for one column of an id, as text that is never null and is the same for 7, 7.0 and "7"."""
    text = f"cast({name} AS string)"
    if isinstance(kind, T.FractionalType):
        text = f"if({name} % 1 = 0, cast(try_cast({name} AS decimal(38, 0)) AS string), {text})"
    return f"coalesce({text}, '')"


def comparable(left: Column, left_type: T.DataType, right_type: T.DataType) -> Column:
    """A join key that Spark will not silently round or fail to cast: text, unless the types agree in kind."""
    whole = isinstance(left_type, T.IntegralType) and isinstance(right_type, T.IntegralType)
    if whole or left_type.simpleString() == right_type.simpleString():
        return left
    if isinstance(left_type, T.StructType):
        return matching_text(left, left_type)
    if isinstance(left_type, T.FractionalType) and isinstance(right_type, T.NumericType):  # 1.0 must meet 1
        return F.when(left % 1 == 0, left.cast("decimal(38, 0)").cast("string")).otherwise(left.cast("string"))
    return left.cast("string")


def _parts(column: Column, kind: T.DataType) -> Iterator[tuple[Column, T.DataType]]:
    """The innermost fields of a compound id, in order."""
    if isinstance(kind, T.StructType):
        for field in kind:
            yield from _parts(column[field.name], field.dataType)
    else:
        yield column, kind
