"""A Parquet file, folder or pattern as one DataFrame, with the rows that pandas would read from it.

Files that agree in their footers are read together, by Spark where it can and by PyArrow where it cannot.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.engine import Message
from repeval_spark.errors import InputError, first_line
from repeval_spark.spark import wire
from repeval_spark.spark.arrow_tables import Wanted, blank, conformed, spark_schema
from repeval_spark.spark.columns import TIME_TYPES, micros
from repeval_spark.spark.failures import BROTLI
from repeval_spark.spark.file_stamps import FileStamps
from repeval_spark.spark.locations import Location, enclosing_delta, literally, quoted
from repeval_spark.spark.wire import Batches

_LOADERS = {
    ".npy": "numpy.load(path)",
    ".npz": "numpy.load(path)[name]",
    ".csv": "pandas.read_csv(path)",
    ".tsv": "pandas.read_table(path)",
    ".json": "pandas.read_json(path)",
    ".jsonl": "pandas.read_json(path, lines=True)",
}
# What people keep beside their data. Any other file must be Parquet, so that none is passed over by mistake.
_BESIDE = {*_LOADERS, ".md", ".txt", ".rst", ".yaml", ".yml", ".toml", ".xml", ".html", ".log", ".crc", ".py", ".sh"}
_BESIDE |= {".ipynb", ".png", ".jpg", ".pdf", ".pkl", ".zip", ".gz", ".faiss", ".index", ".pt", ".safetensors"}
_SPARK_LACKS = re.compile(r"Float16|UUID|Time\(|Interval|Null|Undefined")
_FOOTER_BYTES = 2**24


@dataclass(frozen=True)
class Footer:
    """What decides how a file is read. The default leaves everything to Spark."""

    schema: pa.Schema | None = None
    nanoseconds: tuple[str, ...] = ()  # columns that Spark reads only as plain numbers
    needs_arrow: bool = False


def read_parquet(
    spark: SparkSession, root: Location, files: Sequence[Location], wanted: Wanted
) -> tuple[DataFrame, bool, FileStamps]:
    """Pinned to `files`. Also says whether it is costly to read again, and how to tell that the files have changed."""
    if folder := enclosing_delta(spark, files):
        raise InputError(
            f"These Parquet files belong to the Delta table {folder}, and may hold deleted rows. "
            "Give that table as the source, and choose rows with where."
        )
    data = [each for each in files if not _is_beside(PurePosixPath(each.text))]
    if not data:
        loaders = (_LOADERS[suffix] for each in files if (suffix := PurePosixPath(each.text).suffix) in _LOADERS)
        raise InputError(
            f"{root} is neither a Delta table nor Parquet. In Python, load it first and pass the result, as in "
            f"rs.Dataset({next(loaders, _LOADERS['.csv'])}). For the command, save that with pandas' to_parquet."
        )
    stamps = FileStamps.of(spark, data, _at_hand(data))
    groups = defaultdict(list)
    for file, footer in zip(data, _footers(spark, data, wanted), strict=True):
        groups[footer, *_partitioning(root, file)].append(file)
    frames = [_read(spark, members, footer, base, wanted) for (footer, base, _), members in groups.items()]
    return _united(frames, wanted), any(footer.needs_arrow for footer, *_ in groups), stamps


def _is_beside(path: PurePosixPath) -> bool:
    return ".parquet" not in path.suffixes and (
        path.suffix.lower() in _BESIDE or bool(re.fullmatch("[A-Z]+", path.name))
    )


def _partitioning(root: Location, file: Location) -> tuple[str | None, tuple[str, ...]]:
    """The folder above the file's key=value folders, and their keys."""
    folder, keys = file.parent, list[str]()
    while "=" in (name := folder.text.rpartition("/")[2]) and len(str(folder)) > len(str(root)) and root.holds(folder):
        folder, keys = folder.parent, [*keys, name.partition("=")[0]]
    return folder.text if keys else None, tuple(keys)


def _footers(spark: SparkSession, files: Sequence[Location], wanted: Wanted) -> list[Footer]:
    if _at_hand(files):
        tails: list[Any] = [each.local for each in files]
    else:
        paths = [literally(each.text) for each in files]
        with suppress(Exception):  # only a whole file comes through Spark, so footers are fetched as a last resort
            if spark.read.options(mergeSchema=True, recursiveFileLookup=True).parquet(*paths).schema:
                return [Footer()] * len(files)
        ends = F.substring("content", -_FOOTER_BYTES, _FOOTER_BYTES).alias("content")
        fetched = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(paths).select("path", ends)
        found = dict(each.content for each in wire.collected(fetched.mapInArrow(_tails, wire.SCHEMA)))
        by_file = {Location(re.sub("^file:/+", "file:/", path)): tail for path, tail in found.items()}
        tails = [pa.BufferReader(by_file.get(each, b"")) for each in files]
    return [_footer(file, tail, wanted) for file, tail in zip(files, tails, strict=True)]


def _tails(batches: Batches) -> Batches:
    files = (file for batch in batches for file in batch.to_pylist())
    cut = ((each["path"], each["content"][-8 - int.from_bytes(each["content"][-8:-4], "little") :]) for each in files)
    return wire.packed(Message(0, 0, each) for each in cut)


def _footer(file: Location, source: Any, wanted: Wanted) -> Footer:
    try:
        with pq.ParquetFile(source) as opened:
            metadata, schema = opened.metadata, opened.schema_arrow.remove_metadata()
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{file} is neither a Delta table nor Parquet ({first_line(error)}). Repair or move it, or choose the "
            "files with a pattern such as folder/*.parquet."
        ) from None
    names, nanoseconds, needs_arrow = list(filter(wanted, schema.names)), [], False
    for at, leaf in enumerate(metadata.schema):
        if not any(f"{leaf.path}.".startswith(f"{name}.") for name in names):
            continue
        chunks = [metadata.row_group(group).column(at) for group in range(metadata.num_row_groups)]
        if any(chunk.compression == "BROTLI" for chunk in chunks):
            raise InputError(f"{file} is compressed with Brotli. {BROTLI}")
        needs_arrow |= any("BYTE_STREAM_SPLIT" in chunk.encodings for chunk in chunks)
        needs_arrow |= bool(_SPARK_LACKS.match(str(leaf.logical_type)))
        if "nanoseconds" in str(leaf.logical_type):
            nanoseconds += [leaf.path]
            needs_arrow |= leaf.path not in names
    return Footer(schema, tuple(nanoseconds), needs_arrow)


def _at_hand(files: Sequence[Location]) -> bool:
    return bool(files[0].local) and os.path.exists(str(files[0]))


def _read(
    spark: SparkSession, files: Sequence[Location], footer: Footer, base: str | None, wanted: Wanted
) -> DataFrame:
    paths = [literally(each.text) for each in files]
    options: dict[str, Any] = {"basePath": base} if base else {"recursiveFileLookup": True}
    if footer.schema is None:
        return spark.read.options(mergeSchema=True, **options).parquet(*paths)
    if not footer.needs_arrow and not footer.nanoseconds:
        with suppress(Exception):  # a column that the run does not use may have a type that Spark lacks
            frame = spark.read.options(**options).parquet(*paths)
            return frame.toDF(*frame.columns)  # Spark Connect resolves lazily
    # A column of nothing but nulls has no type, and takes that of the other files.
    used = pa.schema([each for each in footer.schema if wanted(each.name) and not pa.types.is_null(each.type)])
    schema = spark_schema(used)
    if footer.needs_arrow:
        listing = spark.read.format("binaryFile").options(**options).load(paths).drop("modificationTime", "length")
        listing = listing.drop("content") if _at_hand(files) else listing
        keys = [each for each in listing.schema if each.name not in ("path", "content", *schema.names)]
        frame = listing.mapInArrow(partial(_rows, schema, [each.name for each in keys]), T.StructType([*schema, *keys]))
    else:
        numbers = [
            T.StructField(each.name, T.LongType()) if each.name in footer.nanoseconds else each for each in schema
        ]
        frame = spark.read.schema(T.StructType(numbers)).options(**options).parquet(*paths)
        for name in footer.nanoseconds:
            frame = frame.withColumn(name, F.expr(f"timestamp_micros({quoted(name)} div 1000)"))
    return frame.select("*", *(_blank(each) for each in footer.schema if each.name not in frame.columns))


def _blank(field: pa.Field) -> Any:
    with suppress(TypeError):
        if not pa.types.is_null(field.type):
            return blank(field.name, spark_schema(pa.schema([field]))[0].dataType)
    return blank(field.name, T.NullType())


def _rows(schema: T.StructType, keys: list[str], batches: Batches) -> Iterator[pa.RecordBatch]:
    for file in (batch.slice(at, 1) for batch in batches for at in range(batch.num_rows)):
        path = file["path"][0].as_py()
        source = pa.BufferReader(file["content"][0].as_buffer()) if "content" in file.schema.names else path[5:]
        try:
            for batch in pq.ParquetFile(source).iter_batches(2_000, columns=schema.names):
                table = conformed(pa.Table.from_batches([batch]).select(schema.names))
                for key in keys:
                    table = table.append_column(key, pa.repeat(file[key][0], len(table)))
                yield from table.to_batches()
        except (pa.ArrowException, OSError) as error:
            raise OSError(f"[UNREADABLE_FILE] {path}: {first_line(error)}") from None


def _united(frames: list[DataFrame], wanted: Wanted) -> DataFrame:
    """Every column of every frame, in a type that holds all its values."""
    if len(frames) == 1:
        return frames[0]
    kinds: dict[str, dict[str, T.DataType]] = defaultdict(dict)
    for field in (field for frame in frames for field in frame.schema):
        kinds[field.name] |= {field.dataType.simpleString(): field.dataType}
    common = {name: _common(name, list(each.values())) for name, each in kinds.items() if wanted(name)}
    unused = [blank(name, next(iter(each.values()))) for name, each in kinds.items() if not wanted(name)]

    def column(frame: DataFrame, name: str) -> Any:
        own = frame.schema[name].dataType if name in frame.columns else T.NullType()
        if isinstance(own, T.NullType):
            return blank(name, common[name] or own)
        value = F.col(quoted(name))
        if isinstance(common[name], T.TimestampType):
            return F.timestamp_micros(micros(own, value)).alias(name) if own != common[name] else value
        return value.cast(kind).alias(name) if (kind := common[name]) else value

    parts = [frame.select(*(column(frame, name) for name in common), *unused) for frame in frames]
    return reduce(partial(type(parts[0]).unionByName, allowMissingColumns=True), parts)


def _common(name: str, kinds: list[T.DataType]) -> T.DataType | None:
    """None leaves it to Spark's union, which widens integers and merges the fields of structs."""
    kinds = [each for each in kinds if not isinstance(each, T.NullType)]
    if len({each.simpleString() for each in kinds}) < 2 or all(isinstance(each, T.StructType) for each in kinds):
        return None
    if all(isinstance(each, T.ArrayType) for each in kinds):
        inner = _common(name, [each.elementType for each in kinds if isinstance(each, T.ArrayType)])
        return T.ArrayType(inner) if inner else None
    if all(isinstance(each, T.NumericType) for each in kinds):
        return T.DoubleType() if any(isinstance(each, T.FloatType | T.DoubleType) for each in kinds) else None
    if all(isinstance(each, TIME_TYPES) and not isinstance(each, T.StringType) for each in kinds):
        return T.TimestampType()
    told = " and ".join(dict.fromkeys(each.simpleString() for each in kinds))
    raise InputError(f"The Parquet files hold the column {name!r} as {told}. Write them again with one type.")
