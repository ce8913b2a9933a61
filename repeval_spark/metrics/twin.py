"""Group `twin`: whether the clusters of one sample come back in another.

S is the twin's own clustering. P gives each twin row the cluster of its nearest training row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from repeval_spark import limits
from repeval_spark.engine import Roles, Slicing, supplied
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.change import Changes
from repeval_spark.kernels.counts import Counts
from repeval_spark.kernels.health import examples
from repeval_spark.kernels.ranks import keyed_subsets
from repeval_spark.metrics import external
from repeval_spark.metrics.registry import METRICS, Formula, Metric, apply, group, metric, register
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, estimate, exact, listed, mean_error, percent, share, undefined, widened

REPRODUCIBLE = 0.4  # a `same_window` adjusted Rand below this is no stable clustering
WHOLE_SPACE = 0.5  # a `novel_share` above this is no change of topics
_EXAMPLES = 3
_NAMED = 8
CLUSTERED = frozenset({"agreement", "training", "join_recall", "same_window", "equal_size", "changes"})
SUMMARIES = CLUSTERED | {"shift", "novelty", "later"}


def _obstacle(roles: Roles, settings: Settings) -> str | None:
    asked = {*(settings.metrics or ["twin"]), *(rule.metric for rule in settings.checks)}
    refits = any(name == "all" or (name.startswith("twin") and name != "twin_shift_auc") for name in asked)
    if roles.has("cluster") and settings.clusterer is None and refits:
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
    successors: Sequence[np.ndarray]  # the keys of the twin rows that are nearest to each cluster's rows


@dataclass(frozen=True, eq=False)
class Later:
    """The twin's sampled rows, in the clusters that the report and `assignments()` give, where it has any."""

    rows: Block  # with one column of codes, if there are `names`
    whole: bool
    names: Sequence[str] = ()
    before: np.ndarray | None = None  # the share of the training rows in each of those clusters

    def place(self, keys: np.ndarray) -> str:
        """The clusters that hold most of these rows."""
        codes = self.rows.clusters()[np.isin(self.rows.keys, keys)] if self.names else np.zeros(0, int)
        sizes = np.bincount(codes[codes >= 0])
        held = [self.names[code] for code in np.argsort(-sizes, kind="stable")[:3] if 5 * sizes[code] >= len(codes)]
        return listed([f"cluster {name}" for name in held])

    def examples(self, places: np.ndarray) -> str | None:
        told = examples(self.rows.take(places[:_EXAMPLES]))
        return listed(told) or None


@dataclass(frozen=True, eq=False)
class Novelty:
    excess: np.ndarray  # for the first of the later rows; above 0 for a novel one
    slicings: Sequence[Slicing]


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
        yield replace(exact(best[code], received[code]), scope="training_cluster", key=training.names[code])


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


@metric("twin", "lower", "never")
def novel_share(novelty: Novelty, later: Later) -> Iterator[Result]:
    """The share of the latest rows that are unlike any training row. Above a few percent, something broke."""
    rows = later.rows.head(len(novelty.excess))
    groups = {
        ("slice", at): np.array(each.keys, object)[each.codes(rows.columns)] for at, each in enumerate(novelty.slicings)
    }
    if later.names:
        groups["cluster", 0] = np.array([*later.names, ""], object)[rows.clusters()]
    whole = later.whole and len(rows) == len(later.rows)
    for scope, key, places in [("overall", None, np.arange(len(rows))), *keyed_subsets(groups)]:
        novel = places[novelty.excess[places] > 0]
        text = later.examples(novel[np.argsort(-novelty.excess[novel], kind="stable")])
        row = (
            exact(len(novel) / len(places), len(places), text)
            if whole
            else share(len(novel), len(places), len(places), text)
        )
        yield replace(row, scope=scope, key=key)


@metric("twin", None, "never")
def cluster_growth(later: Later) -> Iterator[Result]:
    """For each cluster, its share of the latest rows less its share of the training rows."""
    if later.before is not None:
        now = np.bincount(later.rows.clusters() + 1, minlength=len(later.names) + 1)[1:]
        for code in np.argsort(-now, kind="stable")[: limits.REPORTED_CLUSTERS]:
            error = np.sqrt((now[code] + 1) * 2) / len(later.rows)
            change = now[code] / len(later.rows) - later.before[code]
            row = exact(change, now[code]) if later.whole else estimate(change, error, now[code])
            yield replace(row, scope="cluster", key=later.names[code])


@metric("twin", "higher", "never")
def twin_held(changes: Changes, training: Training, later: Later, novelty: Novelty) -> Iterator[Result]:
    """1 if no topic appeared, and no training cluster shrank, vanished, moved, merged or split; else 0."""
    rows, novel = changes.twin_rows, later.rows.keys[: len(novelty.excess)][novelty.excess > 0]

    def went(code: int) -> str:
        keys = training.successors[code]
        moved = np.intersect1d(keys, novel) if code in changes.events else keys
        place = later.place(moved if len(moved) >= 5 else keys)
        return f", and its successors are in {place}" if place else ""

    events = {code: event.describe(training.names) + went(code) for code, event in changes.events.items()}
    told = []
    for keys in changes.appeared:
        place, seen = later.place(keys), later.examples(np.flatnonzero(np.isin(later.rows.keys, keys)))
        about = ", ".join(
            filter(None, (f"{percent(len(keys), changes.pooled)} of the rows", seen and f"such as {seen}"))
        )
        told.append(f"a new topic appeared{f' in {place}' if place else ''} ({about})")
    told = [
        *told[: _NAMED // 2],
        *(f"earlier cluster {training.names[code]}{training.hints[code]} {text}" for code, text in events.items()),
    ]
    untested = training.sizes[~changes.testable]
    if len(novel) > WHOLE_SPACE * len(novelty.excess):
        yield count(0, rows, "the whole space changed")
    elif told:
        left = len(changes.appeared) + len(events) - len(told[:_NAMED])
        yield count(0, rows, "; ".join(told[:_NAMED]) + (f"; and {left} more" if left else ""))
    elif untested.sum() > training.sizes.sum() / 2:
        yield undefined("too few rows: most clusters could vanish without the test noticing", rows)
    else:
        small = np.count_nonzero(untested)
        yield count(
            1, rows, "none appeared, and no cluster changed" + (f" ({small} too small to test)" if small else "")
        )
    for code in np.flatnonzero(training.sizes).tolist():
        size = changes.received[code]
        row = count(1, size, "held" + went(code)) if changes.testable[code] else undefined("too few rows to test", size)
        row = count(0, size, events[code] + training.hints[code]) if code in events else row
        yield replace(row, scope="training_cluster", key=training.names[code])
