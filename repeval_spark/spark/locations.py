"""Where a table lives: under a catalog name, or at a bare path, a `file:` URI or another URI."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from repeval_spark.errors import InputError, without_credentials

_PART = r"`(?:[^`]|``)+`|[\w-]+"
_NAME = re.compile(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}")
_DELTA_PATH = re.compile(r"(?i:delta)\.`(.+)`")
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+:/")
_FILE = re.compile(r"(?i:file):(?://[^/]*(?=/))?")
_REMOTE_FOLDERS_CHECKED = 20


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literally(path: str) -> str:
    """For Spark's file readers, which take a path for a pattern."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", path)


@dataclass(frozen=True, repr=False)
class Location:
    text: str  # for Spark alone, since it may hold credentials: a URI, or a name with every part quoted
    is_path: bool = True

    def __repr__(self) -> str:
        return self.local or without_credentials(self.text if self.is_path else self.text.replace("`", ""))

    @staticmethod
    def of(spark: SparkSession, given: str | os.PathLike[str]) -> Location:
        """Text with a slash, a leading dot or tilde, or the ending .parquet is a path. Anything else is a name."""
        text = os.fspath(given).strip()
        if wrapped := _DELTA_PATH.fullmatch(text):
            return Location.at(spark, wrapped[1].replace("``", "`"))
        if not isinstance(given, str) or "/" in text or text.startswith((".", "~")) or text.endswith(".parquet"):
            return Location.at(spark, text)
        if not _NAME.fullmatch(text):
            raise InputError(f"{text!r} is neither a table name nor a path. Write a folder as ./{text}")
        return Location(".".join(part if part[0] == "`" else quoted(part) for part in re.findall(_PART, text)), False)

    @staticmethod
    def at(spark: SparkSession, path: str) -> Location:
        """A bare path lies on Spark's default file system."""
        if scheme := _FILE.match(path):
            return Location(f"file:{os.path.abspath(unquote(path[scheme.end() :]))}")
        if _SCHEME.match(path):
            return Location(path.rstrip("/"))
        root, absolute = default_file_system(spark), os.path.abspath(os.path.expanduser(path))
        if root != "file:" and not path.startswith("/"):
            raise InputError(
                f"{path} is a relative path, and Spark's default file system is {root or 'not this machine'}. Give "
                f"the full path there, or file:{absolute} for this machine's disk."
            )
        return Location(root + absolute)

    @staticmethod
    def listed(uri: str) -> Location:
        """From a URI as Spark lists it."""
        return Location(_FILE.sub("file:", unquote(uri), 1) if _FILE.match(uri) else unquote(uri))

    @property
    def local(self) -> str | None:
        return self.text.removeprefix("file:") if self.text.startswith("file:") else None

    @property
    def sql(self) -> str:
        return f"delta.{quoted(self.text)}" if self.is_path else self.text

    @property
    def parent(self) -> Location:
        """The folder above a path, or the schema part of a name, which may be empty."""
        if self.is_path:
            return Location(self.text.rpartition("/")[0])
        return Location(".".join(re.findall(_PART, self.text)[:-1]), False)

    def child(self, name: str) -> Location:
        return Location(f"{self.text}{'/' if self.is_path else '.'}{name}", self.is_path)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this place or lies in it, however either was written."""
        outer, inner = (os.path.realpath(each.local) if each.local else str(each) for each in (self, other))
        return self.is_path == other.is_path and f"{inner}/".startswith(f"{outer}/")

    def read_delta(self, spark: SparkSession, version: int | None = None) -> DataFrame:
        reader = spark.read.format("delta")
        if version is not None:
            reader = reader.option("versionAsOf", version)
        return reader.load(self.text) if self.is_path else reader.table(self.text)

    def history(self, spark: SparkSession, limit: int | None = None) -> DataFrame:
        return spark.sql(f"DESCRIBE HISTORY {self.sql}" + (f" LIMIT {limit}" if limit else ""))

    def commits(self, spark: SparkSession, limit: int, needed: bool = False) -> list[Any]:
        """The latest commits, newest first. None at all if this is not a Delta table, or a name that shows none.

        A session without Delta is an error if this is one, or if one is `needed` here.
        """
        try:
            return self.history(spark, limit).collect()
        except Exception as error:  # each catalog refuses in its own way, as under a row filter
            if "PARSE_SYNTAX_ERROR" in str(error) and (needed or (self.is_path and self.has_log(spark))):
                raise no_delta() from None
            if self.is_path and not isinstance(error, AnalysisException):
                raise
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
        return bool(self.files(spark)) if self.is_path else spark.catalog.tableExists(self.text)

    def files(self, spark: SparkSession, pattern: bool = False) -> list[Location] | None:
        """None if there is no such path. Asked through Spark, whose credentials this process may lack."""
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", True)
        try:
            found = reader.load(self.text if pattern else literally(self.text)).inputFiles()
        except AnalysisException:
            return None
        return [Location.listed(uri) for uri in sorted(found)]

    def has_log(self, spark: SparkSession) -> bool:
        if self.local and os.path.isdir(self.local):
            return os.path.isdir(f"{self.local}/_delta_log")
        return self.child("_delta_log").files(spark) is not None

    def folder(self, spark: SparkSession) -> Location | None:
        """The folder that holds this table's own, whether or not the table exists yet."""
        if self.is_path:
            return self.parent
        with suppress(PySparkException):
            return Location.listed(spark.sql(f"DESCRIBE DETAIL {self.sql}").collect()[0]["location"]).parent
        schema = spark.catalog.getDatabase(self.parent.text or quoted(spark.catalog.currentDatabase()))
        return Location.listed(schema.locationUri) if schema.locationUri else None


def default_file_system(spark: SparkSession) -> str:
    """As a prefix for absolute paths. Empty where the platform does not say."""
    with suppress(Exception):
        root = spark.sql("SET fs.defaultFS").collect()[0][1]
        return root.rstrip("/") if _SCHEME.match(root) else ""
    return ""


def enclosing_delta(spark: SparkSession, places: Iterable[Location]) -> Location | None:
    """The Delta table whose folder holds one of `places`. Of many remote folders, a spread is looked at."""
    folders = set()
    for place in places:
        while (place := place.parent) not in folders and re.search(r"(?<![:/])/[^/]|:/+[^/]+$|^/[^/]", place.text):
            folders.add(place)
    ordered = sorted(folders, key=lambda each: (each.text.count("/"), each.text))
    if ordered and not ordered[0].local:
        ordered = ordered[:_REMOTE_FOLDERS_CHECKED] + ordered[:: -(-len(ordered) // _REMOTE_FOLDERS_CHECKED)]
    for folder in dict.fromkeys(ordered):
        with suppress(Exception):  # a parent folder that this user may not list
            if folder.has_log(spark):
                return folder
    return None


def no_delta() -> InputError:
    return InputError(
        "This Spark session has no Delta Lake. Start it with Delta's package and with "
        "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension and "
        "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog, or use rs.local_session()."
    )
