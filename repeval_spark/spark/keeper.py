"""The one place that decides how rows are kept between passes, and that removes whatever it made."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from uuid import uuid4

from pyarrow import ArrowException, fs
from pyspark.sql import DataFrame, SparkSession

from repeval_spark.errors import InputError, first_line
from repeval_spark.spark.locations import Location, literally
from repeval_spark.spark.snapshot import Snapshot


@dataclass(frozen=True)
class Keeper:
    scratch: str | None
    made: ExitStack

    def keep(self, frame: DataFrame, required: bool) -> DataFrame:
        """A copy of `frame`: in scratch if there is one, else cached. Unless `required`, it may be `frame` itself."""
        if self.scratch:
            return self._copied(frame, Location.of(frame.sparkSession, self.scratch))
        cached = frame.select("*")
        try:
            cached.persist()
        except Exception as refusal:  # serverless compute; the error's class differs between releases
            if not required:
                return frame
            raise InputError(
                "This source cannot be pinned to a version and this session refuses to cache it "
                f"({first_line(refusal)}), so passes could see different rows. Set scratch to a folder or a schema "
                "for a temporary copy, or give the Delta table's name as the source."
            ) from None
        self.made.callback(cached.unpersist)
        return cached

    def _copied(self, frame: DataFrame, scratch: Location) -> DataFrame:
        spark, copy = frame.sparkSession, scratch.child(f"repeval_{uuid4().hex}")
        if scratch.is_path:
            try:
                system, inner = (fs.LocalFileSystem(), copy.local) if copy.local else fs.FileSystem.from_uri(copy.text)
            except ArrowException as error:
                raise InputError(f"A copy in {copy} could not be removed: {error}. Set scratch to a schema.") from None
            self.made.callback(_remove_folder, spark, copy.text, system, inner)
            frame.write.parquet(copy.text)
            return spark.read.schema(frame.schema).parquet(literally(copy.text))
        if not spark.catalog.databaseExists(scratch.text):
            raise InputError(f"scratch is {self.scratch!r}, and there is no such schema. Name a schema or a folder.")
        self.made.callback(spark.sql, f"DROP TABLE IF EXISTS {copy.text}")
        frame.write.format("delta").saveAsTable(copy.text)
        return spark.table(copy.text)


def require_scratch_outside(spark: SparkSession, scratch: str | None, snapshots: Iterable[Snapshot]) -> None:
    """Refuse a scratch folder whose copies would be read as rows of a source, by this run or another."""
    if not scratch:
        return
    copy = Location.of(spark, scratch).child("repeval_copy")
    for source in (each.location for each in snapshots if each.location and each.location.is_path):
        if source.holds(copy) or fnmatch(copy.text, source.text) or fnmatch(copy.text, f"{source.text}/*"):
            raise InputError(
                f"scratch lies inside the source {source}, so a copy there would be read as part of it. "
                "Set scratch to a folder outside the source."
            )


@contextmanager
def keeping(scratch: str | None) -> Iterator[Keeper]:
    with ExitStack() as made:
        yield Keeper(scratch, made)


def _remove_folder(spark: SparkSession, folder: str, system: fs.FileSystem, inner: str) -> None:
    try:
        system.delete_dir(inner)
    except OSError:  # this process may not see the cluster's file system, so Spark drops the data
        with suppress(Exception):  # a run that failed or was stopped may have taken Spark with it
            spark.range(0).write.mode("overwrite").parquet(folder)
            system.delete_dir(inner)
