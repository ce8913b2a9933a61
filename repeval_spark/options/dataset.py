"""Which table to read, and what its columns mean."""

import re
from dataclasses import KW_ONLY, dataclass, fields
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from repeval_spark.errors import InputError, without_credentials
from repeval_spark.options import parsing
from repeval_spark.options.parsing import option

DEFAULT_EMBEDDING = "embedding"
ORIGINAL = "original"  # the model that compressed copies are made of
VECTOR_FORMAT = parsing.one_of("float32", "float64", "float16", "int8", "bits", "numbers")
_COLUMNS = parsing.several(parsing.text, split=False)


def is_spark_frame(value: Any) -> bool:
    """Asked of the class: a Spark Connect DataFrame answers to any attribute, with a column."""
    return hasattr(type(value), "sparkSession") and hasattr(type(value), "columns")


def checked_source(value: Any) -> Any:
    if isinstance(value, str | PathLike):
        return parsing.text(value).strip()
    if isinstance(value, np.ndarray):
        if value.ndim != 2 or value.dtype.kind not in "fiu":
            raise InputError(
                f"A NumPy source must be a matrix of numbers with a row for each vector, not {value.dtype} of shape "
                f"{value.shape}. Make one with numpy.stack or reshape."
            )
    elif not isinstance(value, pd.DataFrame | pa.Table | pa.RecordBatch) and not (
        is_spark_frame(value) or (hasattr(type(value), "to_arrow") and hasattr(type(value), "columns"))
    ):
        raise InputError(
            "A source must be a table name, a path, a Spark, pandas or Polars DataFrame, an Arrow table or a NumPy "
            f"matrix, not a {type(value).__name__}."
        )
    return value


def embedding(value: Any) -> str | tuple[str, ...]:
    return parsing.text(value) if isinstance(value, str | int) else _COLUMNS(value)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table of embeddings. Nothing is read until it is evaluated. docs/settings.md describes every field."""

    source: Any = option(None, checked_source, "Catalog table or view, Delta path or Parquet path")
    embedding: Any = option(
        DEFAULT_EMBEDDING, embedding, "The column of vectors, a SQL expression, or a list of columns"
    )
    _: KW_ONLY
    vector_format: Any = option(None, VECTOR_FORMAT, "How to read bytes: float32, float64, float16, int8 or bits")
    id: Any = option(None, _COLUMNS, "The column, or columns, that name the embedded thing (default: id)")
    label: Any = option(None, parsing.text, "The column of ground truth")
    unlabelled: Any = option(None, parsing.marker, "The label that means none, such as -1; false: there is none")
    cluster: Any = option(None, parsing.text, "The column of an existing clustering, to judge in place of fitting one")
    show: Any = option(None, _COLUMNS, "Columns to show beside example ids; without it, no text of a row is shown")
    time: Any = option(None, parsing.text, "The column of timestamps, dates or ISO 8601 text")
    where: Any = option(None, parsing.text, "A SQL filter on the source")
    version: Any = option(None, parsing.whole(0), "The Delta version to read (default: the latest)")
    join: Any = option(None, checked_source, "A second table that supplies labels, clusters or slices")
    join_on: Any = option(None, _COLUMNS, "The column, or columns, to join on (default: the id)")
    join_version: Any = option(None, parsing.whole(0), "The joined table's Delta version (default: the latest)")

    def __post_init__(self) -> None:
        if self.source is None:
            raise InputError("No source was given. Name a table or a path.")
        parsing.parse_fields(self)
        if self.join_on and self.join is None:
            raise InputError("join_on needs join, the table to join.")

    def __repr__(self) -> str:
        given = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        given |= {"join": None if self.join is None else source_name(self.join)}
        told = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
        return f"Dataset({self.source_name!r}{told})"

    @property
    def source_name(self) -> str:
        return source_name(self.source)

    @property
    def embedding_name(self) -> str:
        if not isinstance(self.embedding, tuple):
            return self.embedding or ""
        return ",".join(self.embedding if len(self.embedding) < 4 else (self.embedding[0], "...", self.embedding[-1]))

    @property
    def column_texts(self) -> list[str]:
        """Everything that can name a column."""
        given = (
            self.embedding,
            self.id or "id",
            self.label,
            self.cluster,
            self.time,
            self.where,
            self.join_on,
            self.show,
        )
        return [text for each in given if each for text in ([each] if isinstance(each, str) else each)]


def mentions(texts: str, column: str) -> bool:
    """Whether SQL or column names, joined in `texts`, could refer to `column`. It errs towards yes."""
    texts, name = (each.lower().replace("`", "") for each in (texts, column))
    return bool(re.search(r"\*\s*\)", texts) or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", texts))


def source_name(source: Any) -> str:
    """What may be shown and stored."""
    return without_credentials(source) if isinstance(source, str) else "DataFrame"


def as_dataset(data: Any) -> Dataset:
    """A bare source stands for a `Dataset` with the default columns."""
    return data if isinstance(data, Dataset) else Dataset(data)
