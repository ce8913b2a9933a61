"""Where a table lives: under a catalog name, or at a path."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from repeval_spark.errors import InputError

_PART = r"`(?:[^`]|``)+`|[\w-]+"
_NAME = re.compile(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}")
_DELTA_PATH = re.compile(r"(?i:delta)\.`(.+)`")
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+:/")


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@contextmanager
def expecting_errors() -> Iterator[None]:
    """Spark 4 logs analysis errors, stack trace and all, before it raises them. These ones are handled."""
    loggers = []
    if find_spec("pyspark.logger"):
        from pyspark.logger import PySparkLogger  # a plain logger of the same name would break Spark's own calls

        loggers = [PySparkLogger.getLogger(name) for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger")]

    def drop(_: logging.LogRecord) -> bool:
        return False

    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)


@dataclass(frozen=True)
class Location:
    text: str  # an absolute path or URL, or a name with every part quoted
    is_path: bool

    @staticmethod
    def of(given: str | os.PathLike[str]) -> Location:
        """Text with a slash, a leading dot or tilde, or the ending .parquet is a path. Anything else is a name."""
        text = os.fspath(given).strip()
        if wrapped := _DELTA_PATH.fullmatch(text):
            return Location.at(wrapped[1].replace("``", "`"))
        if not isinstance(given, str) or "/" in text or text.startswith((".", "~")) or text.endswith(".parquet"):
            return Location.at(text)
        if not _NAME.fullmatch(text):
            raise InputError(f"{text!r} is neither a table name nor a path. Write a folder as ./{text}")
        return Location(".".join(part if part[0] == "`" else quoted(part) for part in re.findall(_PART, text)), False)

    @staticmethod
    def at(path: str) -> Location:
        return Location(path.rstrip("/") if _SCHEME.match(path) else os.path.abspath(os.path.expanduser(path)), True)

    @property
    def sql(self) -> str:
        return f"delta.{quoted(self.text)}" if self.is_path else self.text

    @property
    def parent(self) -> str:
        """The schema part of a name, if it has one."""
        return ".".join(re.findall(_PART, self.text)[:-1])

    def read_delta(self, spark: SparkSession, version: int | None = None) -> DataFrame:
        reader = spark.read.format("delta")
        if version is not None:
            reader = reader.option("versionAsOf", version)
        return reader.load(self.text) if self.is_path else reader.table(self.text)

    def commits(self, spark: SparkSession, limit: int, needed: bool = False) -> list[Any]:
        """The latest commits, newest first. None at all if this is not a Delta table.

        A session without Delta is an error if this is one, or if one is `needed` here.
        """
        try:
            with expecting_errors():
                return spark.sql(f"DESCRIBE HISTORY {self.sql} LIMIT {limit}").collect()
        except AnalysisException as error:
            if "PARSE_SYNTAX_ERROR" in str(error) and (
                needed or (self.is_path and files_under(spark, f"{self.text}/_delta_log"))
            ):
                raise no_delta() from None
            return []

    def version(self, spark: SparkSession) -> int | None:
        return next((commit["version"] for commit in self.commits(spark, 1)), None)

    def is_forgotten(self, spark: SparkSession) -> bool:
        """Whether this is a name in a catalog that lives only as long as the session."""
        if self.is_path:
            return False
        parts = re.findall(_PART, self.text)
        catalog = parts[0].strip("`") if len(parts) == 3 else spark.catalog.currentCatalog()
        if catalog != "spark_catalog":
            return False
        with suppress(Exception):  # a session that hides its settings is a platform's, with a real catalog
            return spark.conf.get("spark.sql.catalogImplementation") == "in-memory"
        return False

    def exists(self, spark: SparkSession) -> bool:
        return bool(files_under(spark, self.text)) if self.is_path else spark.catalog.tableExists(self.text)


def files_under(spark: SparkSession, path: str) -> list[str] | None:
    """None if there is no such path. Asked through Spark, whose credentials and file systems this process may lack."""
    try:
        return spark.read.format("binaryFile").option("recursiveFileLookup", True).load(path).inputFiles()
    except AnalysisException:
        return None


def enclosing_delta(spark: SparkSession, paths: list[str], depth: int = 0) -> str | None:
    """The Delta table whose folder holds one of `paths`, looking no higher than `depth` parts from the root."""
    folders = set()
    for parts in (path.split("/") for path in paths):
        folders |= {"/".join(parts[:end]) for end in range(max(depth, 3 if parts[0] else 2), len(parts))}
    for folder in sorted(folders):
        with suppress(Exception):  # a parent folder that this user may not list
            if files_under(spark, f"{folder}/_delta_log"):
                return folder
    return None


def no_delta() -> InputError:
    return InputError(
        "This Spark session has no Delta Lake. Start it with Delta's package and with "
        "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension and "
        "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog, or use rs.local_session()."
    )
