"""Choosing k from a list, by the gap between the data and random vectors (Tibshirani, Walther and Hastie, 2001)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import SparkSession

from repeval_spark import progress
from repeval_spark.kernels.block import Block
from repeval_spark.metrics import METRICS, apply
from repeval_spark.metrics.registry import named
from repeval_spark.results import Result, count, estimate, ratio, undefined
from repeval_spark.runs.baseline import DRAWS, Gaussian, averaged, baseline_rows
from repeval_spark.runs.scoring import Scored, cluster_and_score
from repeval_spark.settings import Settings

STRUCTURE = 0.05  # what both the gap and the excess of the squared silhouette must pass
ALWAYS_SCORED = ("silhouette_squared", "inertia")


@dataclass(frozen=True)
class Suggestion:
    k: int
    results: list[Result]


def suggest_k(
    spark: SparkSession, gaussian: Gaussian, usable: int, ks: Sequence[int], settings: Settings
) -> Suggestion:
    progress.step(f"Comparing {len(ks)} values of k with random vectors")
    sample = gaussian.like.head(baseline_rows(usable, ks[-1], 1_000, gaussian.like.dimension)[0])

    def scores(block: Block, repeat: int) -> tuple[np.ndarray, list[Result]]:
        scored = cluster_and_score(spark, block, ks, frozenset({"squared_silhouettes"}), settings, repeat)
        moments = [each.summaries["partition"].moments for each in scored]
        with np.errstate(divide="ignore", invalid="ignore"):
            unexplained = np.log([np.divide(each.within, each.within + each.between) for each in moments])
        rows = [apply([METRICS["silhouette_squared"]], each.summaries)[0] for each in scored]
        return unexplained, [replace(row, scope="k", key=str(k)) for k, row in zip(ks, rows, strict=True)]

    real, silhouettes = scores(sample, 0)
    draws = [scores(gaussian.draw(len(sample), draw), draw) for draw in range(DRAWS)]
    random = averaged([rows for _, rows in draws])
    with np.errstate(invalid="ignore"):
        gaps = np.array([each for each, _ in draws]) - real  # infinite where k clusters fit the data exactly
        gap, error = gaps.mean(axis=0), gaps.std(axis=0, ddof=1) * np.sqrt(1 + 1 / DRAWS)
    excess = np.array([(own.value or 0) - (other.value or 0) for own, other in zip(silhouettes, random, strict=True)])
    best = int(np.nan_to_num(gap, nan=-1).argmax())
    if not np.any((gap > STRUCTURE) & (excess > STRUCTURE)):
        text = f"no structure: no k beats random vectors by the gap rule; the scores shown are for k = {ks[best]}"
    else:
        rising = "; the gap is still rising there, so try larger values" if best == len(ks) - 1 else ""
        text = f"k = {ks[best]} has the largest gap over random vectors{rising}"
    rows = [named("suggested_k", count(ks[best], len(sample), text)), *random]
    for at, k in enumerate(ks):
        row = estimate(gap[at], error[at], len(sample))
        rows.append(named("gap", row if np.isfinite(gap[at]) else undefined("the fit is exact"), scope="k", key=str(k)))
    return Suggestion(ks[best], rows)


def sweep_results(ks: Sequence[int], scored: Sequence[Scored], metrics: Sequence[str]) -> list[Result]:
    """Each k's overall scores, and Hartigan's rule where k + 1 was scored too."""
    chosen = [
        each for each in METRICS.values() if each.name in {*metrics, *ALWAYS_SCORED} and each.group != "learnability"
    ]
    rows = [
        replace(row, scope="k", key=str(k))
        for k, each in zip(ks, scored, strict=True)
        for row in each.results(chosen)
        if row.scope == "overall"
    ]
    moments = {k: each.summaries["partition"].moments for k, each in zip(ks, scored, strict=True)}
    for k in (k for k in ks if k + 1 in moments):
        now, then, total = moments[k].within, moments[k + 1].within, moments[k].rows
        rule = ratio((now - then) * (total - k - 1), then, total, "k + 1 clusters fit the data exactly")
        rows.append(named("hartigan_rule", rule, scope="k", key=str(k)))
    return rows
