"""Group `health`: what was read and what could not be used."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from repeval_spark.clustering.refining import Measured
from repeval_spark.engine import Exchange, Fold, Scan, Slicing, Steps, Table, summary, supplied
from repeval_spark.engine.survey import tally
from repeval_spark.kernels.arrays import runs
from repeval_spark.kernels.hashing import content_hash
from repeval_spark.kernels.health import Fault, Health
from repeval_spark.metrics.registry import group, metric
from repeval_spark.results import Result, count, exact, undefined

_HASHES_PER_TASK = 8_000_000

group("health", by_slice="health_by_slice", resampled=False)
supplied("census", "superseded", "timeline")


@dataclass(frozen=True)
class Census:
    """Facts about the rows read, known before any vector is."""

    rows: int  # superseded rows aside
    superseded: int = 0
    duplicate_ids: int | None = None  # None where ids were not counted
    current_duplicates: int = 0  # the repeats among the rows that count
    null_ids: int = 0

    @property
    def read(self) -> int:
        return self.rows + self.superseded

    @property
    def unique_ids(self) -> bool:
        return self.duplicate_ids is not None and not self.current_duplicates and not self.null_ids


@dataclass(frozen=True)
class Timeline:
    """What the time column says, over all the source's rows and not only a window's."""

    rows: int
    undated: int
    future: int  # from `horizon` on
    latest: datetime | None  # before `horizon`
    now: datetime
    horizon: datetime

    @property
    def age(self) -> timedelta | None:
        return max(self.now - self.latest, timedelta(0)) if self.latest else None

    def outside(self, inside: int) -> int:
        """The rows of other times, if `inside` are in the window."""
        return max(self.rows - self.undated - self.future - inside, 0)


@summary(doing="checks the vectors")
def health_by_slice(table: Table, slicings: Sequence[Slicing]) -> Steps[dict[str, Any]]:
    found = yield Scan(table, {each: Fold(partial(tally, each), True) for each in slicings})
    return {
        key: {"health": found[each].group(code), "superseded": 0}
        for each in slicings
        for code, key in enumerate(each.keys)
    }


@summary(doing="counts distinct vectors")
def distinct(table: Table) -> Steps[int]:
    groups = -(-table.rows // _HASHES_PER_TASK) or 1
    hashes = Exchange(
        lambda block: content_hash(block.vectors), partial(_deal_hashes, groups), _count_distinct, groups, light=True
    )
    return (yield Scan(table, {0: hashes})).get(0, 0)


@summary
def noise() -> int:
    """k-means leaves no row out."""
    return 0


@summary(name="noise", when=lambda _, settings: settings.estimator is not None)
def estimators_noise(measured: Measured, usable: int) -> int:
    return usable - measured.moments.rows


@summary(name="noise", when=lambda roles, _: roles.has("cluster"), doing="counts rows with no cluster")
def null_clusters(table: Table) -> Steps[int]:
    return (yield Scan(table, Fold(lambda block: block.columns["cluster"].null_count, True)))


@metric("health", baseline="never")
def rows(health: Health, superseded: int) -> Result:
    """The rows that were read, usable or not. With a window, those in it."""
    return count(health.rows + superseded, health.rows + superseded)


@metric("health", baseline="never")
def dimension(health: Health, table: Table) -> Result:
    """The most common vector length."""
    return count(table.dimension, health.rows) if health.usable else undefined("no usable vector", 0)


@metric("health", "lower", "never")
def null_vectors(health: Health) -> Result:
    """Rows with no vector. They are missing, not corrupt, and are left out."""
    return count(health.faults[Fault.NULL], health.rows)


@metric("health", "lower", "never")
def non_finite_vectors(health: Health) -> Result:
    """Vectors with a NaN, infinite or null element, and text that is no JSON array. They are left out."""
    return count(health.faults[Fault.NON_FINITE], health.rows)


@metric("health", "lower", "never")
def wrong_length_vectors(health: Health) -> Result:
    """Vectors whose length is not the most common one. They are left out."""
    return count(health.faults[Fault.WRONG_LENGTH], health.rows)


@metric("health", "lower", "never")
def zero_vectors(health: Health) -> Result:
    """Vectors of all zeros. They have no direction, so they are left out under cosine distance."""
    return count(health.faults[Fault.ZERO] + health.kept_zeros, health.rows)


@metric("health", "lower", "never")
def duplicate_ids(census: Census) -> Result:
    """Rows that repeat another row's id and time."""
    if census.duplicate_ids is None:
        return undefined("the table has no id", census.read)
    return count(census.duplicate_ids, census.read)


@metric("health", "lower", "never")
def duplicate_vectors(health: Health, distinct: int) -> Result:
    """Usable rows that repeat another row's vector."""
    return count(health.usable - distinct, health.usable)


@metric("health", baseline="never")
def superseded_rows(census: Census) -> Result:
    """Rows left out because their id has a later row."""
    return count(census.superseded, census.read)


@metric("health", "lower", "never", "time")
def undated_rows(timeline: Timeline) -> Result:
    """Rows with no time. They lie in no window."""
    return count(timeline.undated, timeline.rows)


@metric("health", "lower", "never", "time")
def future_rows(timeline: Timeline) -> Result:
    """Rows dated more than a day after the run's start. They lie in no window."""
    return count(timeline.future, timeline.rows)


@metric("health", None, "never", "window")
def rows_outside_window(timeline: Timeline, census: Census) -> Result:
    """Rows left out because their time is before or after the window."""
    return count(timeline.outside(census.read), timeline.rows)


@metric("health", "lower", "never", "time")
def data_age_days(timeline: Timeline) -> Result:
    """The days from the table's latest time, future rows aside, to the run's start."""
    if timeline.age is None:
        return undefined("no row has a time that is not in the future", timeline.rows)
    return exact(round(timeline.age / timedelta(days=1), 2), timeline.rows)


@metric("health", "lower", "never")
def noise_rows(health: Health, noise: int) -> Result:
    """Usable rows that belong to no cluster. Only the external metrics count them, as clusters of one."""
    return count(noise, health.usable)


@metric("health", baseline="never")
def norm_mean(health: Health) -> Result:
    """The mean length of the usable vectors."""
    return exact(health.norm_mean, health.usable) if health.usable else undefined("no usable vector", 0)


@metric("health", baseline="never")
def norm_std(health: Health) -> Result:
    """The standard deviation of the lengths of the usable vectors."""
    return exact(health.norm_std, health.usable) if health.usable else undefined("no usable vector", 0)


def _sorted_distinct(pieces: list[np.ndarray]) -> np.ndarray:
    hashes = np.sort(np.concatenate(pieces))
    return hashes[np.append(True, hashes[1:] != hashes[:-1])]


def _deal_hashes(groups: int, pieces: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    hashes = _sorted_distinct(pieces)
    ranges = (hashes >> np.uint64(40)).astype(np.int64) * groups >> 24
    return ((group, hashes[part]) for group, part in runs(ranges))


def _count_distinct(pieces: list[np.ndarray]) -> int:
    return len(_sorted_distinct(pieces))
