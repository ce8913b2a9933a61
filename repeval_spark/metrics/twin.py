"""Group `twin`: whether the clusters of one sample come back in another.

S is the twin's own clustering. P gives each twin row the cluster of its nearest training row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from repeval_spark.engine import Roles, supplied
from repeval_spark.kernels.change import Changes
from repeval_spark.kernels.counts import Counts
from repeval_spark.metrics import external
from repeval_spark.metrics.registry import METRICS, Formula, Metric, apply, group, metric, register
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, estimate, exact, mean_error, share, undefined, widened

REPRODUCIBLE = 0.4  # a `same_window` adjusted Rand below this leaves nothing to hold
_NAMED = 8
SUMMARIES = frozenset({"agreement", "training", "join_recall", "same_window", "equal_size", "shift", "changes"})


def _obstacle(roles: Roles, settings: Settings) -> str | None:
    if roles.has("cluster") and settings.clusterer is None:
        return (
            "clusters the twin sample afresh, and cannot know how the cluster column was made. Set clusterer to that "
            "method (kmeans for the built-in one), or choose metrics without twin."
        )
    return None


group(
    "twin",
    default=lambda _, settings: settings.window or settings.twin is not None,
    obstacle=_obstacle,
    resampled=False,
)
supplied(*sorted(SUMMARIES), doing="clusters the training and the twin rows afresh, and joins their neighbours")


@dataclass(frozen=True, eq=False)
class Agreement:
    """S-by-P count tables, one for each clustering seed."""

    tables: Sequence[sparse.csr_matrix]

    @cached_property
    def counts(self) -> list[Counts]:
        return [Counts.of(table) for table in self.tables]

    @property
    def adjusted_rand(self) -> Result:
        return over_seeds([external.adjusted_rand(counts) for counts in self.counts])


@dataclass(frozen=True, eq=False)
class Training:
    """The training clusters of the first seed."""

    names: Sequence[str]
    sizes: np.ndarray
    whole: bool  # the sizes count every training row, not a sample
    hints: Sequence[str]  # how a reader can recognise each cluster


def over_seeds(rows: Sequence[Result]) -> Result:
    """The mean over clustering seeds; for a count, the first seed's."""
    values = [row.value for row in rows if row.value is not None]
    if len(values) < len(rows):
        return next(row for row in rows if row.value is None)
    if len(rows) == 1 or rows[0].exact_count is not None:
        return rows[0]
    return estimate(float(np.mean(values)), widened(mean_error(values) or 0.0, len(values) - 1), rows[0].n_rows or 0)


def _twin_of(plain: Metric) -> Formula:
    def formula(agreement: Agreement) -> Result:
        return over_seeds([apply([plain], {"counts": counts})[0] for counts in agreement.counts])

    return formula


for _plain in [each for each in METRICS.values() if each.group == "external"]:
    _text = f"`{_plain.name}` of the twin's own clusters against those of its nearest training rows."
    register(f"twin_{_plain.name}", "twin", _plain.better, _plain.baseline, _text, _twin_of(_plain))


@metric("twin", "higher")
def twin_prediction_strength(agreement: Agreement) -> Result:
    """The lowest pair precision of any of the twin's clusters (Tibshirani and Walther, 2005)."""

    def lowest(table: sparse.csr_matrix) -> Result:
        sizes = np.asarray(table.sum(axis=1), float).ravel()
        squares = np.asarray(table.astype(float).power(2).sum(axis=1)).ravel()
        paired = sizes > 1
        if not paired.any():
            return undefined("no two twin rows share a cluster", table.sum())
        return exact(((squares - sizes)[paired] / (sizes * (sizes - 1))[paired]).min(), table.sum())

    return over_seeds([lowest(table) for table in agreement.tables])


@metric("twin", "higher", "never")
def twin_cluster_jaccard(agreement: Agreement, training: Training) -> Iterator[Result]:
    """Each training cluster's best overlap with one of the twin's clusters (Hennig, 2007); overall, their mean."""
    cells, filled = agreement.tables[0].tocoo(), np.flatnonzero(training.sizes).tolist()
    own, received = np.bincount(cells.row, cells.data), np.bincount(cells.col, cells.data, len(training.sizes))
    best = np.zeros(len(training.sizes))
    np.maximum.at(best, cells.col, cells.data / (own[cells.row] + received[cells.col] - cells.data))
    yield exact(best[filled].mean(), cells.sum()) if len(filled) else undefined("there is no training cluster", 0)
    for code in filled:
        yield replace(exact(best[code], received[code]), scope="cluster", key=training.names[code])


@metric("twin", "higher", "never")
def twin_coverage(agreement: Agreement, training: Training) -> Result:
    """The share of training rows whose cluster received a twin row."""
    rows = int(training.sizes.sum())
    if not rows:
        return undefined("there is no training cluster", 0)
    covered = int(training.sizes[np.asarray(agreement.tables[0].sum(axis=0)).ravel() > 0].sum())
    return exact(covered / rows, rows) if training.whole else share(covered, rows, rows)


@metric("twin", "lower", "never")
def twin_shift_auc(shift: Result) -> Result:
    """The held-out AUC of a classifier that tells the two samples apart. 0.5 means one distribution."""
    return shift


@metric("twin", "higher", "never")
def twin_join_recall(join_recall: Result) -> Result:
    """The share of sampled twin rows for which the join found a nearest training row."""
    return join_recall


@metric("twin", "higher", "never")
def twin_equal_size_rand(equal_size: Agreement) -> Result:
    """`twin_adjusted_rand` on as few rows as its `same_window` reference has, so that the two can be compared."""
    return equal_size.adjusted_rand


@metric("twin", "higher", "never")
def twin_held(changes: Changes, training: Training, same_window: Agreement) -> Iterator[Result]:
    """1 if no training cluster shrank, vanished, moved, merged or split, else 0. The text names them."""
    rows, within = changes.twin_rows, same_window.adjusted_rand.value
    if within is None or within < REPRODUCIBLE:
        agree = "nothing" if within is None else f"only {within:.2f}"
        reason = f"two halves of the training rows agree at {agree}: there is no reproducible clustering at this k"
        yield undefined(reason, rows)
        return
    events = {code: event.describe(training.names) for code, event in changes.events.items()}
    untested = training.sizes[~changes.testable]
    if events:
        told = [
            f"cluster {training.names[code]}{training.hints[code]} {text}"
            for code, text in list(events.items())[:_NAMED]
        ]
        more = f"; and {len(events) - _NAMED} more" if len(events) > _NAMED else ""
        yield count(0, rows, "; ".join(told) + more)
    elif untested.sum() > training.sizes.sum() / 2:
        yield undefined("too few rows: most clusters could vanish without the test noticing", rows)
    else:
        small = np.count_nonzero(untested)
        yield count(1, rows, "no cluster changed" + (f" ({small} too small to test)" if small else ""))
    for code in np.flatnonzero(training.sizes).tolist():
        size = changes.received[code]
        row = count(1, size, "held") if changes.testable[code] else undefined("too few rows to test", size)
        yield replace(
            count(0, size, events[code] + training.hints[code]) if code in events else row,
            scope="cluster",
            key=training.names[code],
        )
