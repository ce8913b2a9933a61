"""Tables in this process's memory (pandas, NumPy, Arrow, Polars), and Arrow's types as Spark can hold them."""

import pickle
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from repeval_spark import limits
from repeval_spark.engine.decode import list_array
from repeval_spark.errors import InputError, first_line
from repeval_spark.options.dataset import DEFAULT_EMBEDDING
from repeval_spark.spark import wire
from repeval_spark.spark.session import as_view, is_connect

Wanted = Callable[[str], bool]  # whether the run may use the column of this name

_UNREADABLE = (pa.ArrowException, TypeError, ValueError, OverflowError)
_INLINE_BYTES = limits.MB
_PLAIN = {
    "halffloat": pa.float32(),
    "uint8": pa.int16(),
    "uint16": pa.int32(),
    "uint32": pa.int64(),
    "uint64": pa.decimal128(20, 0),  # as Spark reads it from Parquet
    "date64[ms]": pa.date32(),
    **dict.fromkeys(("null", "large_string", "string_view", "extension<arrow.uuid>"), pa.string()),
    **dict.fromkeys(("large_binary", "binary_view"), pa.binary()),
}


def from_memory(spark: SparkSession, source: Any, wanted: Wanted) -> DataFrame:
    """Through Arrow, whatever the session's settings: Spark's row-wise conversion refuses NumPy vectors."""
    names, arrays, blanks = [], [], []
    for name, column in _columns(source):
        try:
            array = _arrow(column if wanted(name) else column[:20])
            kind = spark_schema(pa.schema({name: array.type}))[0].dataType
        except _UNREADABLE as error:
            if wanted(name):
                raise InputError(f"Cannot read the column {name!r}: {first_line(error)}. Give it one type.") from None
            kind = T.StringType()
        if wanted(name):
            names.append(name)
            arrays.append(array)
        else:
            blanks.append(blank(name, kind))
    if not names:
        return spark.range(len(source)).select(*blanks)
    table = pa.table(arrays, names)
    schema = spark_schema(table.schema)
    rows = max(1, table.num_rows * limits.CLOSURE_BYTES // 2 // max(table.nbytes, 1))
    parts = [table.take(np.arange(at, min(at + rows, len(table)))) for at in range(0, len(table), rows)]

    def batches(part: pa.Table, _: int) -> Iterator[pa.RecordBatch]:
        yield from part.to_batches(2_000)

    parts = [conformed(part) for part in parts or [table]]
    frame = wire.spread(spark, parts, batches, schema)
    if is_connect(spark) and table.nbytes > _INLINE_BYTES:
        # Every mention of a frame repeats its rows in the plan, whose size is limited. A view's rows are sent once.
        frame = as_view(frame, [sha256(pickle.dumps(part)).hexdigest() for part in parts])
    return frame.select("*", *blanks)


def blank(name: str, kind: T.DataType) -> Column:
    """Stands in for a column that the run does not use, so that errors can still suggest it."""
    return F.lit(None).cast(kind).alias(name)


def spark_schema(schema: pa.Schema) -> T.StructType:
    return from_arrow_schema(pa.schema([(each.name, _plain(each.type)) for each in schema]), prefer_timestamp_ntz=True)


def conformed(table: pa.Table) -> pa.Table:
    """`table` in the Arrow types that Spark expects for its `spark_schema`."""
    return pa.table([_cast(column, _plain(column.type)) for column in table.columns], table.schema.names)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    if str(column.type) == "extension<arrow.uuid>":
        raw = column.cast(pa.binary(16)).to_pylist()
        return pa.array([each and str(UUID(bytes=each)) for each in raw], kind)
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([each.dictionary_decode() for each in column.chunks], column.type.value_type)
    return column.cast(kind, safe=False)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, _plain(each.type)) for each in kind])
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_duration(kind):
        return pa.duration("us")
    if pa.types.is_time(kind):
        return pa.string()
    if str(kind) not in _PLAIN and isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    return _PLAIN.get(str(kind), kind)


def _columns(source: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(source, np.ndarray):
        matrix = np.asarray(source, np.float32 if source.dtype == np.float16 else None)
        yield from (("id", pa.array(np.arange(len(matrix)))), (DEFAULT_EMBEDDING, list_array(matrix)))
    elif isinstance(source, pd.DataFrame):
        yield from ((str(name), source.iloc[:, at]) for at, name in enumerate(source.columns))
        levels = [name for name in source.index.names if name is not None and name not in source.columns]
        yield from ((str(name), pd.Series(source.index.get_level_values(name))) for name in levels)
    else:
        table = source if isinstance(source, pa.Table | pa.RecordBatch) else source.to_arrow()
        yield from zip(table.schema.names, table.columns, strict=True)


def _arrow(column: Any) -> Any:
    if isinstance(column, pd.Series):
        column = pa.array(_plain_values(column), from_pandas=True)
    if pa.types.is_unsigned_integer(column.type) and (pc.max(column).as_py() or 0) < 2**63:
        return column.cast(pa.int64())
    return column


def _plain_values(values: pd.Series) -> pd.Series:
    """Objects that only name something (UUIDs, intervals, periods) as text; vectors in one type that Arrow casts."""
    present = values.dropna()
    first = present.iloc[0] if len(present) else None
    if isinstance(first, UUID | pd.Interval | pd.Period):
        return values.astype(object).map(str, na_action="ignore")
    if isinstance(first, np.ndarray) and first.dtype.kind in "fiu":
        kinds = {each.dtype for each in present if isinstance(each, np.ndarray)}
        if len(kinds) > 1 or first.dtype == np.float16:
            common = np.result_type(np.float32, *kinds)
            return values.map(lambda vector: np.asarray(vector, common), na_action="ignore")
    return values
