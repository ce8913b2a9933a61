"""Loss-data curves: split a labelled sample, and run the probes' fits as Spark tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import SparkSession
from scipy.special import entr
from sklearn.base import is_classifier

from repeval_spark import limits
from repeval_spark.engine import Message, Slicing
from repeval_spark.errors import InputError, first_line
from repeval_spark.kernels import hashing, probes
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.probes import Job, Outcome, Problem
from repeval_spark.metrics.probe import Curve, Curves
from repeval_spark.options import estimators
from repeval_spark.options.settings import PROBES, Settings
from repeval_spark.spark import wire
from repeval_spark.spark.wire import Batches

SEEDS = 5
LEAST_ROWS = 50
_HELD_OUT = 0.2
_SIZES = 10
_REFINEMENTS = 3
_TASKS = 8


@dataclass(frozen=True, eq=False)
class Split:
    """Targets and the held-out rows of a labelled sample. Embeddings that are compared share one."""

    keys: np.ndarray
    targets: np.ndarray
    classes: int  # 0 for a continuous label
    held: np.ndarray
    half: np.ndarray
    groups: Mapping[tuple[str, int], np.ndarray]

    @staticmethod
    def of(sides: Sequence[Block], label: str, continuous: bool, slicings: Sequence[Slicing]) -> Split:
        """`sides` hold the same labelled rows, in one order, under each embedding."""
        rows, texts = sides[0], sides[0].texts("label")
        # Rows that share a vector on any side follow the first of them, so that none is both learnt and tested.
        leaders, hashes = np.arange(len(rows)), [hashing.content_hash(side.vectors) for side in sides]
        copies = [
            np.sum([hashing.draw(each, at) for at, each in enumerate(hashes)], axis=0),
            *map(_without_crowds, hashes),
        ]
        while not np.array_equal(leaders, merged := _first_of_equal(leaders, copies)):
            leaders = merged
        held = hashing.draw(rows.keys[leaders], "held out") < np.uint64(_HELD_OUT * 2**64)
        half = hashing.deal(rows.keys[leaders], 2, "calibration") == 0
        if min(np.count_nonzero(part) for part in (held & half, held & ~half)) < 2 or np.count_nonzero(~held) < 20:
            raise InputError(
                f"The {len(rows):,} labelled rows have only {len(np.unique(leaders)):,} distinct vectors, too few to "
                "hold some out for the probes. Label more rows, or leave the probe group out of metrics."
            )
        targets, classes = _numbers(texts, label, held) if continuous else _classes(texts, label)
        groups = {
            ("slice", at): np.array(each.keys, object)[each.codes(rows.columns)[held]]
            for at, each in enumerate(slicings)
        }
        return Split(
            rows.keys, targets, classes, held, half[held], groups | ({("label", 0): texts[held]} if classes else {})
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.unique(np.geomspace(10, np.count_nonzero(~self.held), _SIZES).round().astype(int))

    @property
    def blind_loss(self) -> float:
        return float(entr(np.bincount(self.targets) / len(self.targets)).sum()) if self.classes else 1.0

    def problem(self, points: np.ndarray) -> Problem:
        rows, held = probes.standardised(points), self.held
        train = rows[~held], self.targets[~held], self.keys[~held]
        return Problem(*train, rows[held], self.targets[held], self.half, self.classes)


def fit_curves(
    spark: SparkSession, split: Split, points: np.ndarray, settings: Settings, seeds: int = SEEDS, refine: bool = True
) -> Curves:
    problem, sizes, named = split.problem(points), split.sizes, _named(settings.probe or PROBES, bool(split.classes))

    def job(name: str, size: int, seed: int) -> Job:
        last = size == sizes[-1]
        # At the largest size every seed has the same rows, and the linear probe has no randomness of its own.
        return Job(name, int(size), 0 if last and name == "linear" else seed, named[name], bool(last))

    def losses(name: str, size: int) -> np.ndarray:
        return np.array([done[job(name, size, seed)].losses for seed in range(seeds)])

    done = _run(spark, problem, {job(name, size, seed) for name in named for size in sizes for seed in range(seeds)})
    found = []
    for name in named:
        final = [done[job(name, sizes[-1], seed)] for seed in range(seeds)]
        hits = np.array([each.hits for each in final], float) if split.classes else None
        macro = {key: np.array([each.macro[key] for each in final]) for key in final[0].macro}
        found.append(Curve(name, sizes, np.array([losses(name, size) for size in sizes]), hits, macro))
    curves = Curves(found, split.blind_loss, settings.epsilon, len(points), split.groups)
    extra = {curve.probe: _between(curve, curves) if refine else set() for curve in found}
    done |= _run(
        spark, problem, {job(name, size, seed) for name in named for size in extra[name] for seed in range(seeds)}
    )
    refined = [replace(each, refined={size: losses(each.probe, size) for size in extra[each.probe]}) for each in found]
    return replace(curves, probes=refined)


def _between(curve: Curve, curves: Curves) -> set[int]:
    """Sizes inside each step of the grid in which the loss first reaches an epsilon."""
    sizes: set[int] = set()
    for epsilon in curves.epsilons:
        reached = np.flatnonzero(curve.means <= curves.level(epsilon))
        if len(reached) and reached[0]:
            ends = curve.sizes[reached[0] - 1 : reached[0] + 1]
            sizes |= set(np.geomspace(ends[0], ends[1], _REFINEMENTS + 2).round().astype(int).tolist()) - set(
                ends.tolist()
            )
    return sizes


def _run(spark: SparkSession | None, problem: Problem, jobs: set[Job]) -> dict[Job, Outcome]:
    """Deal the jobs, longest first, to whichever task has least to do."""
    if not jobs or spark is None:
        return {job: probes.run(problem, job) for job in jobs}
    hands: list[list[Job]] = [[] for _ in range(min(_TASKS, len(jobs)))]
    for job in sorted(jobs, key=lambda job: (-job.cost(problem), job.probe, job.size, job.seed)):
        min(hands, key=lambda hand: sum(each.cost(problem) for each in hand)).append(job)
    frame = wire.spread(spark, [problem], partial(_fit_hand, hands), wire.SCHEMA, len(hands))
    outcomes = {hands[hand][place]: outcome for hand, place, outcome in wire.collected(frame)}
    for job, outcome in outcomes.items():
        if isinstance(outcome, str):
            raise InputError(f"The probe {job.probe} failed on {job.size:,} rows: {outcome}")
    return outcomes


def _fit_hand(hands: list[list[Job]], problem: Problem, hand: int) -> Batches:
    def outcome(job: Job) -> Outcome | str:
        try:
            return probes.run(problem, job)
        except (TypeError, ValueError) as error:
            if job.estimator is None:
                raise
            return first_line(error)

    return wire.packed(Message(hand, place, outcome(job)) for place, job in enumerate(hands[hand]))


def _named(chosen: Sequence[Any], classify: bool) -> dict[str, Any]:
    """Each probe's name in the report, with the user's estimator or None."""
    named: dict[str, Any] = {}
    for probe in chosen:
        if isinstance(probe, str):
            named[probe] = None
            continue
        name = estimators.name_of(probe)
        scores = hasattr(probe, "predict_proba") or hasattr(probe, "decision_function")
        if is_classifier(probe) != classify or (classify and not scores):
            wanted = "a classifier with predict_proba or decision_function" if classify else "a regressor"
            raise InputError(
                f"The probe {name} does not suit this label, which needs {wanted}. Change it, or set task."
            )
        named[name if name not in named else f"{name}_{len(named) + 1}"] = probe
    return named


def _without_crowds(hashes: np.ndarray) -> np.ndarray:
    """Where one side alone gives many rows one vector, it has lost them. They are not copies of one thing."""
    _, codes, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.where(sizes[codes] > max(20, len(hashes) // 100), np.arange(len(hashes), dtype=np.uint64), hashes)


def _first_of_equal(leaders: np.ndarray, hashes: Sequence[np.ndarray]) -> np.ndarray:
    for each in hashes:
        codes = np.unique(each, return_inverse=True)[1]
        first = np.full(len(leaders), len(leaders))
        np.minimum.at(first, codes, leaders)
        leaders = first[codes]
    return leaders


def _classes(texts: np.ndarray, label: str) -> tuple[np.ndarray, int]:
    names, codes = np.unique(texts, return_inverse=True)
    if len(names) < 2:
        raise InputError(f"The label {label!r} has only one class, {str(names[0])!r}, so a probe has nothing to learn.")
    if len(names) > len(texts) / 3:
        raise InputError(
            f"The label {label!r} is nearly unique per row ({len(names):,} classes in {len(texts):,} rows), so a probe "
            "cannot learn it. Use a coarser label; for a quantity, set task='regression'."
        )
    if len(names) > limits.CLASSES:
        raise InputError(
            f"The label {label!r} has {len(names):,} classes; the probes' limit is {limits.CLASSES:,}. Use a coarser "
            "label, or the external metrics, which have no limit."
        )
    return codes, len(names)


def _numbers(texts: np.ndarray, label: str, held: np.ndarray) -> tuple[np.ndarray, int]:
    try:
        values = np.array([float(text) for text in texts])
    except ValueError:
        raise InputError(
            f"task is regression, but the label {label!r} does not hold numbers. Leave task out."
        ) from None
    if not np.isfinite(values).all():
        raise InputError(f"The label {label!r} has infinite values. Filter them out with where.")
    if not np.ptp(values[held]):
        raise InputError(f"The label {label!r} has only one value, or nearly so, and a probe has nothing to learn.")
    return (values - values[held].mean()) / values[held].std(), 0
