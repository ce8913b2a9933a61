"""Noticing that a Parquet file was written again during a run. Unlike Delta's, such files have no versions to pin."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from repeval_spark.errors import InputError
from repeval_spark.spark.failures import FILES_CHANGED
from repeval_spark.spark.locations import Location, literally


@dataclass(frozen=True)
class FileStamps:
    """The size and the time of each file when the source was opened."""

    files: Sequence[Location]
    stamps: dict[str, tuple[int, int]]
    host: str | None  # the machine whose disk holds the files; None where only Spark can list them

    @staticmethod
    def of(spark: SparkSession, files: Sequence[Location], at_hand: bool) -> FileStamps:
        """`at_hand` says whether this process can see the files on its own disk."""
        if at_hand:
            return FileStamps(files, _on_disk(files), socket.gethostname())
        return FileStamps(files, _listed(spark, files), None)

    def require_unchanged(self, spark: SparkSession) -> None:
        """Raise `InputError` if a file has changed. This runs on the driver."""
        now = _on_disk(self.files) if self.host else _listed(spark, self.files)
        if path := self._first_changed(now):
            raise InputError(f"The source changed while it was being read: {path} was written again. {FILES_CHANGED}")

    def require_unchanged_in_task(self) -> None:
        """The same check for a result that is read after its run. Only tasks on the driver's machine can make it."""
        if self.host == socket.gethostname() and (path := self._first_changed(_on_disk(self.files))):
            raise OSError(f"[SOURCE_CHANGED] The source changed while it was being read: {path} was written again")

    def _first_changed(self, now: dict[str, tuple[int, int]]) -> str | None:
        return next((path for path, stamp in self.stamps.items() if now.get(path) != stamp), None)


def _on_disk(files: Sequence[Location]) -> dict[str, tuple[int, int]]:
    found = {path: os.stat(path) for path in map(str, files) if os.path.exists(path)}
    return {path: (each.st_size, each.st_mtime_ns) for path, each in found.items()}


def _listed(spark: SparkSession, files: Sequence[Location]) -> dict[str, tuple[int, int]]:
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", True)
    listing = reader.load([literally(each.text) for each in files])
    rows = listing.select("path", "length", F.unix_micros("modificationTime")).collect()
    return {path: (size, time) for path, size, time in rows}
