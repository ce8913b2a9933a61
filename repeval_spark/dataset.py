"""Which table to read, and what its columns mean."""

from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any

import pandas as pd

from repeval_spark import parsing
from repeval_spark.errors import InputError
from repeval_spark.parsing import option

DEFAULT_EMBEDDING = "embedding"
_COLUMNS = parsing.several(parsing.text, split=False)


def is_spark_frame(value: Any) -> bool:
    """Asked of the class: a Spark Connect DataFrame answers to any attribute, with a column."""
    return hasattr(type(value), "sparkSession") and hasattr(type(value), "columns")


def _source(value: Any) -> Any:
    if isinstance(value, str | PathLike):
        return parsing.text(value).strip()
    if not isinstance(value, pd.DataFrame) and not is_spark_frame(value):
        raise InputError(f"A source must be a table name, a path or a DataFrame, not a {type(value).__name__}.")
    return value


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table of embeddings. Nothing is read until it is evaluated. docs/settings.md describes every field."""

    source: Any = option(None, _source, "Catalog table or view, Delta path or Parquet path")
    embedding: Any = option(DEFAULT_EMBEDDING, parsing.text, "The column of vectors")
    _: KW_ONLY
    id: Any = option(None, _COLUMNS, "The column, or columns, that name the embedded thing (default: id)")
    label: Any = option(None, parsing.text, "The column of ground truth")
    cluster: Any = option(None, parsing.text, "The column of an existing clustering, to judge in place of fitting one")
    time: Any = option(None, parsing.text, "The column of timestamps, dates or ISO 8601 text")
    where: Any = option(None, parsing.text, "A SQL filter on the source")
    version: Any = option(None, parsing.whole(0), "The Delta version to read (default: the latest)")
    join: Any = option(None, _source, "A second table that supplies labels, clusters or slices")
    join_on: Any = option(None, _COLUMNS, "The column, or columns, to join on (default: the id)")

    def __post_init__(self) -> None:
        if self.source is None:
            raise InputError("No source was given. Name a table or a path.")
        parsing.parse_fields(self)
        if self.join_on and self.join is None:
            raise InputError("join_on needs join, the table to join.")

    @property
    def source_name(self) -> str:
        return source_name(self.source)


def source_name(source: Any) -> str:
    return source if isinstance(source, str) else "DataFrame"


def as_dataset(data: Any) -> Dataset:
    """A bare source stands for a `Dataset` with the default columns."""
    return data if isinstance(data, Dataset) else Dataset(data)
