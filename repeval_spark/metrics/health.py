"""Group `health`: what was read and what could not be used."""

from dataclasses import dataclass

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


@metric("health", baseline="never")
def rows(health: Health, superseded: int) -> Result:
    """All the rows that were read, usable or not."""
    return count(health.rows + superseded, health.rows + superseded)


@metric("health", baseline="never")
def dimension(intake: Intake) -> Result:
    """The most common vector length."""
    return count(intake.dimension, intake.rows)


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
