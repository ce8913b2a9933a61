"""Group `health`: what was read and what could not be used."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from repeval_spark.kernels.health import Fault, Health
from repeval_spark.metrics.registry import metric
from repeval_spark.results import Result, count, exact, undefined


@dataclass(frozen=True)
class Intake:
    """Facts about the rows read, known before any vector is."""

    rows: int  # superseded rows included
    duplicate_ids: int | None  # None without an id
    superseded: int
    dimension: int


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


@metric("health", baseline="never")
def rows(health: Health, superseded: int) -> Result:
    """The rows that were read, usable or not. With a window, those in it."""
    return count(health.rows + superseded, health.rows + superseded)


@metric("health", baseline="never")
def dimension(health: Health, intake: Intake) -> Result:
    """The most common vector length."""
    return count(intake.dimension, intake.rows) if health.usable else undefined("no usable vector", 0)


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
def duplicate_ids(intake: Intake) -> Result:
    """Rows that repeat another row's id and time."""
    if intake.duplicate_ids is None:
        return undefined("the table has no id", intake.rows)
    return count(intake.duplicate_ids, intake.rows)


@metric("health", "lower", "never")
def duplicate_vectors(health: Health, distinct: int) -> Result:
    """Usable rows that repeat another row's vector."""
    return count(health.usable - distinct, health.usable)


@metric("health", baseline="never")
def superseded_rows(intake: Intake) -> Result:
    """Rows left out because their id has a later row."""
    return count(intake.superseded, intake.rows)


@metric("health", "lower", "never", "time")
def undated_rows(timeline: Timeline) -> Result:
    """Rows with no time. They lie in no window."""
    return count(timeline.undated, timeline.rows)


@metric("health", "lower", "never", "time")
def future_rows(timeline: Timeline) -> Result:
    """Rows dated more than a day after the run's start. They lie in no window."""
    return count(timeline.future, timeline.rows)


@metric("health", None, "never", "window")
def rows_outside_window(timeline: Timeline, outside: int) -> Result:
    """Rows left out because their time is before or after the window."""
    return count(outside, timeline.rows)


@metric("health", "lower", "never", "time")
def data_age_days(timeline: Timeline) -> Result:
    """The days from the table's latest time, future rows aside, to the run's start."""
    if timeline.age is None:
        return undefined("no row has a time that is not in the future", timeline.rows)
    return exact(round(timeline.age / timedelta(days=1), 2), timeline.rows)


@metric("health", "lower", "never")
def noise_rows(health: Health, noise: int) -> Result:
    """Usable rows that belong to no cluster. They take no part in cluster metrics."""
    return count(noise, health.usable)


@metric("health", baseline="never")
def norm_mean(health: Health) -> Result:
    """The mean length of the usable vectors."""
    return exact(health.norm_mean, health.usable) if health.usable else undefined("no usable vector", 0)


@metric("health", baseline="never")
def norm_std(health: Health) -> Result:
    """The standard deviation of the lengths of the usable vectors."""
    return exact(health.norm_std, health.usable) if health.usable else undefined("no usable vector", 0)
