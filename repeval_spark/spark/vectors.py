"""The embedding, however it is stored, as a column that the decoder reads.

That is an array of floats or doubles; or, for packed vectors, a struct whose one field is named after the format.
"""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.engine.decode import BITS_A_NUMBER
from repeval_spark.errors import InputError
from repeval_spark.spark.columns import Found

_NARROW = T.FloatType | T.ByteType | T.ShortType
_NO_TEXT = r"(?i)^\s*(null)?\s*$"
# As JSON, NumPy and Postgres write them. NumPy's repr adds array(..., dtype=...) or np.float32(...).
_NUMBERS = r"(?s)^\s*(?:array\()?[\[{(]\s*(.*?)[\s,]*[\]})](?:,\s*dtype=\w+\)|\))?\s*$"


def vector_columns(frame: DataFrame) -> list[str]:
    return [each.name for each in frame.schema if _is_ml_vector(each.dataType) or _is_numbers(each.dataType)]


def from_dimensions(parts: Sequence[Found]) -> Found:
    """One numeric column for each dimension. A row with none of them has no vector."""
    for part in parts:
        if not isinstance(part.type, T.NumericType):
            raise part.refused("embedding", "In a list of columns, each must hold numbers.")
    element = T.FloatType() if all(isinstance(part.type, _NARROW) for part in parts) else T.DoubleType()
    array = F.array(*(part.column.cast(element) for part in parts))
    present = F.exists(array, lambda value: ~F.isnan(value) & value.isNotNull())
    return Found(parts[0].name, F.when(present, array), T.ArrayType(element))


def as_vector(found: Found, role: str, form: str | None) -> Column:
    """For a frame whose column `role` holds what was found. Text that is no array gives [null], which is corrupt."""
    column, kind = F.col(role), found.type
    if isinstance(kind, T.BinaryType):
        if form not in BITS_A_NUMBER:
            raise found.refused(
                "embedding",
                "Bytes do not say what numbers they hold. Set vector_format to one of "
                f"{', '.join(BITS_A_NUMBER)}, as in vector_format='float32'.",
            )
        return F.when(column.isNotNull(), F.struct(column.alias(form)))
    if _is_ml_vector(kind):
        from pyspark.ml.functions import vector_to_array

        numbers = F.when(column.isNotNull(), vector_to_array(column))
    elif isinstance(kind, T.StringType):
        numbers = F.when(~column.rlike(_NO_TEXT), _parsed(role))
    elif isinstance(kind, T.ArrayType) and _is_numbers(kind):
        numbers = column.cast("array<float>" if isinstance(kind.elementType, _NARROW) else "array<double>")
    elif isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.ArrayType):
        raise found.refused(
            "embedding",
            f"Each row must hold one vector. Choose one with embedding='{found.name}[0]', or join them with "
            f"embedding='flatten({found.name})'.",
        )
    else:
        raise found.refused(
            "embedding",
            "It must hold arrays of numbers, ML vectors, bytes, or arrays as text; or give a list of columns.",
        )
    return F.when(numbers.isNotNull(), F.struct(numbers.alias(form))) if form == "bits" else numbers


def dimension_of(frame: DataFrame, role: str) -> Column:
    """Each vector's length; null or negative where it has none."""
    kind = frame.schema[role].dataType
    if not isinstance(kind, T.StructType):
        return F.size(role)
    form, packed = kind[0].name, F.col(role)[kind[0].name]
    size = F.length(packed) if isinstance(kind[0].dataType, T.BinaryType) else F.size(packed)
    return F.when(size * 8 % BITS_A_NUMBER[form] == 0, (size * 8 / BITS_A_NUMBER[form]).cast("int"))


def check_vector_text(frame: DataFrame, found: Found, role: str) -> None:
    """Refuse a column in which no text is a vector. Spark stops reading at the first that is."""
    texts = frame.where(~F.col(role).rlike(_NO_TEXT))
    if texts.where(F.forall(_parsed(role), lambda value: value.isNotNull())).select(F.lit(1)).take(1):
        return
    for (text,) in texts.select(role).take(1):
        if re.search(r"(?s)^\s*(array\()?\[.*(\.\.\.|…)", text):
            raise InputError(
                f"The vectors in {found.name!r} were cut short when they were printed: {text[:60]!r} has '...' for "
                "the missing numbers. Export them again as arrays, or with json.dumps(vector.tolist())."
            )
        raise found.refused(
            "embedding",
            f"Its text must be arrays such as [0.1, 0.2], not {text[:60]!r}. For base64, set "
            f"embedding='unbase64({found.name})' and vector_format.",
        )


def _parsed(role: str) -> Column:
    inner = rf"regexp_extract(regexp_replace({role}, r'np\.float\d+\(([^)]*)\)', '$1'), r'{_NUMBERS}', 1)"
    printed = F.expr(rf"transform(split({inner}, r'\s*,\s*|\s+'), text -> try_cast(text AS double))")
    return F.coalesce(F.from_json(F.col(role), "array<double>"), printed)  # JSON's own parser is the quicker


def _is_ml_vector(kind: T.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"


def _is_numbers(kind: T.DataType) -> bool:
    return isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)
