"""The one place that decides how rows are kept between passes, and that removes whatever it made."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

from pyarrow import ArrowException, fs
from pyspark.sql import DataFrame, SparkSession

from repeval_spark.data.locations import Location
from repeval_spark.errors import InputError, first_line


@dataclass(frozen=True)
class Keeper:
    scratch: str | None
    made: ExitStack

    def keep(self, frame: DataFrame, required: bool) -> DataFrame:
        """A copy of `frame`: in scratch if there is one, else cached. Unless `required`, it may be `frame` itself."""
        if self.scratch:
            return self._copied(frame, Location.of(self.scratch))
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
        spark, name = frame.sparkSession, f"repeval_{uuid4().hex}"
        if scratch.is_path:
            folder = f"{scratch.text}/{name}"
            try:
                system, inner = fs.FileSystem.from_uri(folder) if "://" in folder else (fs.LocalFileSystem(), folder)
            except ArrowException as error:
                raise InputError(
                    f"A copy in {folder} could not be removed: {error}. Set scratch to a schema."
                ) from None
            self.made.callback(_remove_folder, spark, folder, system, inner)
            frame.write.parquet(folder)
            return spark.read.schema(frame.schema).parquet(folder)
        if not spark.catalog.databaseExists(scratch.text):
            raise InputError(f"scratch is {self.scratch!r}, and there is no such schema. Name a schema or a folder.")
        table = f"{scratch.text}.{name}"
        self.made.callback(spark.sql, f"DROP TABLE IF EXISTS {table}")
        frame.write.format("delta").saveAsTable(table)
        return spark.table(table)


@contextmanager
def keeping(scratch: str | None) -> Iterator[Keeper]:
    with ExitStack() as made:
        yield Keeper(scratch, made)


def _remove_folder(spark: SparkSession, folder: str, system: fs.FileSystem, inner: str) -> None:
    # Spark drops the data, since this process may not see the cluster's file system.
    spark.range(0).write.mode("overwrite").parquet(folder)
    with suppress(OSError):
        system.delete_dir(inner)
