"""Finding the columns that play each role, and checking their types before anything is read."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.data.locations import quoted
from repeval_spark.errors import InputError, unknown

_TIME_TYPES = (T.TimestampType, T.TimestampNTZType, T.DateType, T.StringType)


@dataclass(frozen=True, eq=False)
class Found:
    name: str
    column: Column
    type: T.DataType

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
            return Found(".".join(parts), F.col(".".join(map(quoted, parts))), kind)
    return None


def require(frame: DataFrame, name: str, role: str, *also: DataFrame) -> Found:
    found = look_up(frame, name)
    if found is None:
        raise unknown(f"{role} column", name, [column for each in (frame, *also) for column in each.columns])
    return found


def vector_columns(frame: DataFrame) -> list[str]:
    return [each.name for each in frame.schema if _is_ml_vector(each.dataType) or _is_numbers(each.dataType)]


def as_vector(found: Found) -> Column:
    """An array of floats or doubles. Text that is no JSON array becomes [null], which counts as corrupt."""
    column, kind = found.column, found.type
    if _is_ml_vector(kind):
        from pyspark.ml.functions import vector_to_array

        return F.when(column.isNotNull(), vector_to_array(column))
    if isinstance(kind, T.StringType):
        parsed = F.coalesce(F.from_json(column, "array<double>"), F.array(F.lit(None).cast("double")))
        return F.when(~F.trim(column).isin("", "null"), parsed)
    if not isinstance(kind, T.ArrayType) or not _is_numbers(kind):
        raise found.refused("embedding", "It must hold arrays of numbers, ML vectors, or JSON arrays as text.")
    narrow = isinstance(kind.elementType, T.FloatType | T.ByteType | T.ShortType)
    return column.cast("array<float>" if narrow else "array<double>")


def check_vector_text(frame: DataFrame, found: Found) -> None:
    """Look at the first texts, so that a column of prose or of printed arrays is refused at once."""
    texts = frame.where(~F.trim(found.column).isin("", "null")).limit(100)
    bad = F.from_json(found.column, "array<double>").isNull()
    seen = texts.select(F.substring(found.column, 1, 60), bad, found.column.rlike(r"^\s*\[.*(\.\.\.|…)")).collect()
    if seen and all(row[1] for row in seen):
        if any(row[2] for row in seen):
            raise InputError(
                f"The vectors in {found.name!r} were cut short when they were printed: {seen[0][0]!r} has '...' for "
                "the missing numbers. Export them again as arrays, or with json.dumps(vector.tolist())."
            )
        raise found.refused("embedding", f"Its text must be JSON arrays such as [0.1, 0.2], not {seen[0][0]!r}.")


def as_atomic(found: Found, role: str) -> Column:
    if not isinstance(found.type, T.AtomicType):
        raise found.refused(role, "It must hold single values, such as text or numbers.")
    if isinstance(found.type, T.FloatType | T.DoubleType):
        return F.when(~F.isnan(found.column), found.column)
    return F.hex(found.column) if isinstance(found.type, T.BinaryType) else found.column


def as_id(parts: list[Found]) -> Column:
    for part in parts:
        if not isinstance(part.type, T.AtomicType | T.StructType):
            raise part.refused("id", "It must hold single values, such as text or numbers.")
    return parts[0].column if len(parts) == 1 else F.struct(*(part.column.alias(part.name) for part in parts))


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
    if not isinstance(found.type, _TIME_TYPES):
        raise found.refused("time", "It must hold timestamps, dates or ISO 8601 text.")
    return found.column


def _is_ml_vector(kind: T.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"


def _is_numbers(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)
