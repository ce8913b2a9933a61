"""What a run was: its identity, what it read, and what a report needs besides the figures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from repeval_spark.kernels.health import Health
from repeval_spark.metrics.health import Timeline
from repeval_spark.options.dataset import Dataset
from repeval_spark.options.settings import Settings, recorded, series_of
from repeval_spark.results import Result
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.locations import Location
from repeval_spark.spark.times import Window


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    version: int | None
    join_version: int | None
    pinned: bool  # by Delta versions, so that the versions say what was read
    locations: tuple[Location, ...]
    commit_times: tuple[float | None, ...]
    columns: tuple[str, ...]  # of a DataFrame, which has no name to be told apart by

    @staticmethod
    def of(dataset: Dataset, rows: SourceFrame) -> Source:
        versions = [each.version for each in rows.snapshots]
        locations = tuple(each.location for each in rows.snapshots if each.location)
        times = tuple(each.committed for each in rows.snapshots)
        columns = () if isinstance(dataset.source, str) else tuple(sorted(rows.snapshots[0].frame.columns))
        joined = versions[1] if len(versions) > 1 else None
        return Source(dataset, versions[0], joined, rows.pinned and None not in versions, locations, times, columns)

    @property
    def title(self) -> str:
        return ":".join(filter(None, (self.dataset.source_name, self.dataset.embedding_name)))


@dataclass(frozen=True, eq=False)
class Map:
    """A sample laid out so that near rows stay near."""

    points: np.ndarray  # (rows, 2), from 0 to 1
    captions: Sequence[str]
    colourings: Mapping[str, Sequence[str]]  # each row's cluster, label, slice or window


@dataclass(frozen=True, eq=False)
class Run:
    spark: SparkSession
    settings: Settings
    sources: Sequence[Source]  # one, or the old and the new
    window: Window | None
    figures: Callable[[Settings], list[Result]]  # under other settings, only `epsilon` may differ
    healths: Sequence[Health] = ()  # of each source; a report says what was left out whatever the metrics
    superseded: int = 0
    assignments: Callable[[], DataFrame] | None = None
    maps: Mapping[str, Callable[[], Map]] = field(default_factory=dict)  # by variant
    timelines: Sequence[tuple[Timeline, int]] = ()  # of each source, with the rows outside the window
    remarks: Sequence[str] = ()
    reader: str | None = None  # how the vectors were read
    contradicted: float = 0.0  # the share of sampled labels that their nearest rows contradict
    clusters: Callable[[Sequence[Result]], pd.DataFrame] | None = None
    models: Sequence[str] = ()  # of a ranking: the sources', then the compressed copies
    run_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    fresh_id: str = field(default_factory=lambda: uuid4().hex)

    @property
    def comparing(self) -> bool:
        return len(self.sources) > 1 and not self.models

    @property
    def name(self) -> str:
        titles = [source.title for source in self.sources]
        return self.settings.name or " vs ".join(sorted(titles) if self.models else titles)

    @property
    def run_id(self) -> str:
        return self.settings.run_id or self.fresh_id

    @property
    def as_of(self) -> datetime:
        return self.settings.as_of or (self.window.end if self.window else self.run_at)

    @property
    def record(self) -> dict[str, Any]:
        """The settings, with the versions and the window's end that the run settled on."""
        record = recorded(self.settings, *(source.dataset for source in self.sources), models=self.models)
        sides = record["models"].values() if self.models else (record, record.get("new", {}))
        for values, source in zip(sides, self.sources, strict=False):
            values.update(version=source.version, join_version=source.join_version)
        return record | {"until": self.window.end.isoformat() if self.window else None}

    @property
    def series(self) -> str:
        columns = [] if self.settings.name else [each.columns for each in self.sources]
        return series_of([self.name, *columns], self.record)

    def source_of(self, result: Result) -> Source:
        if model := result.options.get("model"):
            return dict(zip(self.models, self.sources, strict=False)).get(model, self.sources[0])
        return self.sources[0 if result.variant == "old" else -1]
