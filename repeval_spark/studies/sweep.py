"""Choosing k from a list, against random vectors. The gap is that of Tibshirani, Walther and Hastie (2001)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from repeval_spark import progress
from repeval_spark.clustering.choosing import set_k
from repeval_spark.engine import MemoryTable, Roles, Steps, Subject, Table, measure, summary
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.metrics import METRICS, Metric, apply, needs_of
from repeval_spark.metrics.registry import named
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, estimate, ratio, undefined
from repeval_spark.studies.baseline import DRAWS, Gaussian, averaged, baseline_rows, in_memory

STRUCTURE = 0.05  # what both the gap and the excess of the squared silhouette must pass
ALWAYS_SCORED = ("silhouette_squared", "inertia")


@dataclass(frozen=True)
class Suggestion:
    k: int
    results: list[Result]


@summary
def suggestion(subject: Subject, sample: Block, usable: int, roles: Roles, settings: Settings) -> Suggestion:
    ks = settings.k or ()
    set_k(usable, roles, settings)
    progress.step(f"Comparing {len(ks)} values of k with random vectors")
    gaussian = Gaussian(sample, settings.seed)
    sample = sample.head(baseline_rows(usable, ks[-1], 1_000, sample.dimension)[0])

    def scores(block: Block, repeat: int) -> tuple[np.ndarray, list[Result]]:
        names = ["partition", "squared_silhouettes"]
        measure(
            [base := in_memory(subject, names, table=MemoryTable(block.bare()), repeat=repeat)], ["usable", "sample"]
        )
        measure(scored := [base.fork(k=k) for k in ks])
        moments = [each["partition"].moments for each in scored]
        with np.errstate(divide="ignore", invalid="ignore"):
            unexplained = np.log([np.divide(each.within, each.within + each.between) for each in moments])
        rows = [apply([METRICS["silhouette_squared"]], each.known)[0] for each in scored]
        return unexplained, [replace(row, scope="k", key=str(k)) for k, row in zip(ks, rows, strict=True)]

    def scored(draw: int | None) -> tuple[np.ndarray, list[Result]]:
        return scores(sample, 0) if draw is None else scores(gaussian.draw(len(sample), draw), draw)

    (real, silhouettes), *draws = side_by_side(
        scored, [None, *range(DRAWS)], settings.fits_side_by_side(sample.dimension)
    )
    random = averaged([rows for _, rows in draws])
    with np.errstate(invalid="ignore"):
        gaps = np.array([each for each, _ in draws]) - real  # infinite where k clusters fit the data exactly
        gap, error = gaps.mean(axis=0), gaps.std(axis=0, ddof=1) * np.sqrt(1 + 1 / DRAWS)
    excess = np.array([(own.value or 0) - (other.value or 0) for own, other in zip(silhouettes, random, strict=True)])
    best = int(excess.argmax())
    if not np.any((gap > STRUCTURE) & (excess > STRUCTURE)):
        text = f"no structure: no k clearly beats random vectors; the scores shown are for k = {ks[best]}"
    else:
        rising = "; it is still rising there, so try larger values" if best == len(ks) - 1 else ""
        text = f"k = {ks[best]} has the silhouette that most exceeds that of random vectors{rising}"
    rows = [named("suggested_k", count(ks[best], len(sample), text)), *random]
    for at, k in enumerate(ks):
        row = estimate(gap[at], error[at], len(sample))
        rows.append(named("gap", row if np.isfinite(gap[at]) else undefined("the fit is exact"), scope="k", key=str(k)))
    return Suggestion(ks[best], rows)


@summary(name="k", when=lambda _, settings: len(settings.k or ()) > 1)
def suggested_k(suggestion: Suggestion) -> int:
    return suggestion.k


@summary(passes=0)
def swept(
    subject: Subject, k: int, suggestion: Suggestion, checked_table: Table, settings: Settings
) -> Steps[dict[int, Subject]]:
    """The subject at each k. They share its sample, and each pass."""
    forks = {each: subject if each == k else subject.fork(k=each) for each in settings.k or ()}
    if settings.fits_side_by_side(checked_table.dimension) and not subject["roles"].has("cluster"):
        yield [(fork, name) for fork in forks.values() for name in fork.declared("fitted").needs]
        side_by_side(lambda fork: measure([fork], ["fitted"]), [each for each in forks.values() if each is not subject])
    names = needs_of(each for each in METRICS.values() if _is_swept(each) and set(each.needs) <= subject["needs"])
    yield [(fork, name) for fork in forks.values() for name in names]
    return forks


def _is_swept(metric: Metric) -> bool:
    return metric.rests_on_clusters and metric.group not in ("health", "learnability", "twin")


def results(subject: Subject, metrics: Sequence[Metric]) -> list[Result]:
    """The suggestion, each k's overall scores, and Hartigan's rule where k + 1 was scored too."""
    if not (forks := subject.get("swept")):
        return []
    chosen = [each for each in METRICS.values() if (each in metrics or each.name in ALWAYS_SCORED) and _is_swept(each)]
    rows = subject["suggestion"].results + [
        replace(row, scope="k", key=str(k))
        for k, fork in forks.items()
        for row in apply(chosen, fork.known)
        if row.scope == "overall"
    ]
    moments = {k: fork["partition"].moments for k, fork in forks.items()}
    for k in (k for k in moments if k + 1 in moments):
        now, then, total = moments[k].within, moments[k + 1].within, moments[k].rows
        rule = ratio((now - then) * (total - k - 1), then, total, "k + 1 clusters fit the data exactly")
        rows.append(named("hartigan_rule", rule, scope="k", key=str(k)))
    return rows
