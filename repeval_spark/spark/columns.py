"""Finding the columns that play each role, and checking their types before anything is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.errors import InputError, unknown
from repeval_spark.spark.locations import quoted

TIME_TYPES = (T.TimestampType, T.TimestampNTZType, T.DateType, T.StringType)


@dataclass(frozen=True, eq=False)
class Found:
    name: str
    column: Column
    type: T.DataType
    sql: str = ""  # how SQL refers to it, where it is a column of the table

    def refused(self, role: str, wanted: str) -> InputError:
        return InputError(f"The {role} column {self.name!r} has type {self.type.simpleString()}. {wanted}")


def look_up(frame: DataFrame, name: str) -> Found | None:
    """By exact name, else in any letter case, else as a path into a struct, such as `meta.label`."""
    for path in ([name], name.split(".")):
        kind: T.DataType | None = frame.schema
        parts = []
        for part in path:
            fields = kind.fields if isinstance(kind, T.StructType) else []
            alike = [each for each in fields if each.name.lower() == part.lower()]
            if len(alike) > 1:
                raise InputError(f"The table has {len(alike)} columns named {part!r}. Rename all but one.")
            kind = alike[0].dataType if alike else None
            parts += [each.name for each in alike]
        if kind is not None:
            sql = ".".join(map(quoted, parts))
            return Found(".".join(parts), F.col(sql), kind, sql)
    return None


def require(frame: DataFrame, name: str, role: str, *also: DataFrame) -> Found:
    found = look_up(frame, name)
    if found is None:
        raise unknown(f"{role} column", name, [column for each in (frame, *also) for column in each.columns])
    return found


def as_atomic(found: Found, role: str) -> Column:
    """NaN is null, and so is a blank label or cluster."""
    _refuse_variant(found, role)
    if not isinstance(found.type, T.AtomicType):
        raise found.refused(role, "It must hold single values, such as text or numbers.")
    if isinstance(found.type, T.FloatType | T.DoubleType):
        return F.when(~F.isnan(found.column), found.column)
    if isinstance(found.type, T.StringType) and role != "slice":
        return F.when(found.column.rlike(r"(?U)\S"), found.column)
    return F.hex(found.column) if isinstance(found.type, T.BinaryType) else found.column


def as_id(parts: list[Found]) -> Column:
    for part in parts:
        _refuse_variant(part, "id")
        if not isinstance(part.type, T.AtomicType | T.StructType):
            raise part.refused("id", "It must hold single values, such as text or numbers.")
    return parts[0].column if len(parts) == 1 else F.struct(*(part.column.alias(part.name) for part in parts))


def struct_of(fields: Mapping[str, T.DataType]) -> T.StructType:
    """The fields as a schema."""
    return T.StructType([T.StructField(*each) for each in fields.items()])


def is_hashable(kind: T.DataType) -> bool:
    """Whether Spark can hash values of this type."""
    return not re.search("map<|variant", kind.simpleString())


def with_plain_text(frame: DataFrame) -> DataFrame:
    """For rows that Python made. Spark Connect gives their text a named collation, which Delta would write into a
    table's schema, and which other readers then refuse."""
    return frame.select(*(F.col(quoted(each.name)).cast(_ddl(each.dataType)).alias(each.name) for each in frame.schema))


def _ddl(kind: T.DataType) -> str:
    if isinstance(kind, T.StructType):
        return f"struct<{', '.join(f'{quoted(each.name)}: {_ddl(each.dataType)}' for each in kind)}>"
    return kind.simpleString()


def as_time(found: Found) -> Column:
    if isinstance(found.type, T.NumericType):
        raise found.refused(
            "time",
            f"A number does not say its unit. Convert it in a view or DataFrame: timestamp_seconds({found.name}) for "
            f"seconds, timestamp_millis({found.name}) for milliseconds.",
        )
    if not isinstance(found.type, TIME_TYPES):
        raise found.refused("time", "It must hold timestamps, dates or ISO 8601 text.")
    return found.column


def micros(kind: T.DataType, time: Column | None = None) -> Column:
    """A time column, by default `time`, in microseconds since 1970. No zone means UTC; unreadable text is null."""
    time = F.col("time") if time is None else time
    if isinstance(kind, T.TimestampType):
        return F.unix_micros(time)
    if isinstance(kind, T.DateType):
        return F.unix_date(time).cast("long") * 86_400_000_000
    text = F.regexp_replace(F.trim(time.cast("string")), r"^(\d{4}-\d\d-\d\d)$", "$1T00:00:00")
    text = F.regexp_replace(text, r"^(.{10}[T ]\d\d:\d\d)(?!:)", "$1:00")
    zoned = F.when(text.rlike(r"(Z|UTC|[+-]\d\d(:?\d\d)?)$"), text).otherwise(F.concat(text, F.lit("Z")))
    return F.when(text.rlike(r"^\d{4}-\d\d-\d\d[T ]"), F.unix_micros(F.try_to_timestamp(zoned)))


def _refuse_variant(found: Found, role: str) -> None:
    if "variant" in re.split(r"[<>,:]", found.type.simpleString())[-2:]:
        raise found.refused(
            role, f"Spark cannot compare variants. Convert it in a view or DataFrame: cast({found.name} AS string)."
        )
