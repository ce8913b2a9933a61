"""Group `external`: how well the clusters match the labels. Pairs are unordered; positive means "same cluster"."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps

from scipy import sparse

from repeval_spark.clustering.fitting import Platform
from repeval_spark.clustering.refining import Measured
from repeval_spark.engine import Fold, Labels, Scan, Slicing, Steps, Table, summary
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.counts import Counts, count_table
from repeval_spark.metrics.registry import Baseline, Direction, group, metric
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, exact, ratio, undefined

_NO_ROWS = "no row has both a cluster and a label"
_NO_CLUSTER_PAIRS = "no two rows share a cluster"
_NO_LABEL_PAIRS = "no two rows share a label"
_NO_PAIRS = "no two rows share a cluster or a label"
_MOST_CELLS = 4_000_000

Formula = Callable[[Counts], Result]
Scoped = dict[str | None, Counts]  # by slice key; None for all rows

group(
    "external",
    requires=("label",),
    default=lambda roles, settings: settings.task != "regression" or not roles.has("vector"),
    obstacle=lambda roles, _: None if roles.columns & {"vector", "cluster"} else "needs vectors or a cluster column.",
    by_slice="counts_by_slice",
)


@summary(doing="counts rows by cluster and label")
def scoped_counts(
    clustered_table: Table,
    measured: Measured | None,
    labels: Labels,
    labelled: int,
    slicings: Sequence[Slicing],
    platform: Platform,
    settings: Settings,
) -> Steps[Scoped]:
    """Inside the scoring pass if the table of counts is small, else in Spark SQL."""
    names = measured.fitted.clustering.names if measured else None
    singletons = settings.unassigned == "singletons"
    keys = [key for slicing in slicings for key in slicing.keys]
    if (
        not names
        or not labels.values
        or min((1 + len(keys)) * len(names) * len(labels.values), clustered_table.rows) > _MOST_CELLS
    ):
        return platform.count(clustered_table, names, slicings, singletons)
    step = len(names) + 1
    cells = yield Scan(clustered_table, Fold(partial(_cells, step, labels.values, slicings)))

    def counted(at: int, named: Sequence[str] = ()) -> Counts:
        table = cells[step * at : step * (at + 1)]
        return Counts.of(table[1:], named, table[0].toarray().ravel() if singletons else None)

    return {None: counted(0, names), **{key: counted(at) for at, key in enumerate(keys, 1)}}


@summary
def counts(scoped_counts: Scoped) -> Counts:
    return scoped_counts[None]


@summary
def counts_by_slice(scoped_counts: Scoped) -> dict[str, dict[str, Counts]]:
    return {key: {"counts": scoped_counts[key].unnamed()} for key in sorted(filter(None, scoped_counts))}


def _cells(clusters: int, labels: Sequence[str], slicings: Sequence[Slicing], block: Block) -> sparse.csr_matrix:
    """The count table of all rows, and under it that of each slice. Each begins with the rows in no cluster."""
    codes, columns = block.clusters() + 1, text_codes(block.columns["label"], labels)
    tables = [count_table(codes, columns, (clusters, len(labels)))]
    for slicing in slicings:
        shape = (clusters * len(slicing.values), len(labels))
        tables.append(count_table(slicing.codes(block.columns) * clusters + codes, columns, shape))
    return sparse.vstack(tables, format="csr")


def _external(better: Direction = "higher", baseline: Baseline = "always") -> Callable[[Formula], Formula]:
    def decorate(formula: Formula) -> Formula:
        @wraps(formula)
        def guarded(counts: Counts) -> Result:
            return formula(counts) if counts.rows else undefined(_NO_ROWS, 0)

        return metric("external", better, baseline, "classes")(guarded)

    return decorate


@metric("external", "higher", only="classes")
def purity(counts: Counts) -> Iterator[Result]:
    """The share of rows that carry their cluster's most common label. It rises with k."""
    yield ratio(counts.majority, counts.rows, counts.rows, _NO_ROWS)
    for name, size, top in counts.largest:
        yield replace(exact(top / size, size), scope="cluster", key=name)


@_external("higher", "never")
def pair_tp(counts: Counts) -> Result:
    """Pairs with the same cluster and the same label."""
    return count(counts.confusion[0], counts.rows)


@_external("lower", "never")
def pair_fp(counts: Counts) -> Result:
    """Pairs with the same cluster and different labels."""
    return count(counts.confusion[1], counts.rows)


@_external("lower", "never")
def pair_fn(counts: Counts) -> Result:
    """Pairs with different clusters and the same label."""
    return count(counts.confusion[2], counts.rows)


@_external("higher", "never")
def pair_tn(counts: Counts) -> Result:
    """Pairs with different clusters and different labels."""
    return count(counts.confusion[3], counts.rows)


@_external()
def pair_precision(counts: Counts) -> Result:
    """Of the pairs that share a cluster, the share that also share a label."""
    tp, fp, _, _ = counts.confusion
    return ratio(tp, tp + fp, counts.rows, _NO_CLUSTER_PAIRS)


@_external()
def pair_recall(counts: Counts) -> Result:
    """Of the pairs that share a label, the share that also share a cluster."""
    tp, _, fn, _ = counts.confusion
    return ratio(tp, tp + fn, counts.rows, _NO_LABEL_PAIRS)


@_external()
def pair_f1(counts: Counts) -> Result:
    """The harmonic mean of pair precision and pair recall."""
    tp, fp, fn, _ = counts.confusion
    return ratio(2 * tp, 2 * tp + fp + fn, counts.rows, _NO_PAIRS)


@_external()
def pair_jaccard(counts: Counts) -> Result:
    """Of the pairs that share a cluster or a label, the share that share both."""
    tp, fp, fn, _ = counts.confusion
    return ratio(tp, tp + fp + fn, counts.rows, _NO_PAIRS)


@_external()
def fowlkes_mallows(counts: Counts) -> Result:
    """The geometric mean of pair precision and pair recall."""
    tp, fp, fn, _ = counts.confusion
    reason = _NO_LABEL_PAIRS if tp + fp else _NO_CLUSTER_PAIRS
    return ratio(tp, math.sqrt((tp + fp) * (tp + fn)), counts.rows, reason)


@_external()
def rand(counts: Counts) -> Result:
    """The share of pairs on which clusters and labels agree. With many clusters it is near one whatever they are."""
    tp, fp, fn, tn = counts.confusion
    return exact(1.0 if counts.identical else (tp + tn) / (tp + fp + fn + tn), counts.rows)


@_external()
def adjusted_rand(counts: Counts) -> Result:
    """The Rand index corrected for chance: 0 for unrelated partitions, 1 for equal ones."""
    tp, fp, fn, tn = counts.confusion
    if counts.identical:
        return exact(1.0, counts.rows)
    return exact(2 * (tp * tn - fn * fp) / ((tp + fn) * (fn + tn) + (tp + fp) * (fp + tn)), counts.rows)


@_external()
def mutual_info(counts: Counts) -> Result:
    """What a row's cluster tells about its label, in nats."""
    return exact(counts.mutual_info, counts.rows)


@_external()
def normalized_mutual_info(counts: Counts) -> Result:
    """Mutual information over the arithmetic mean of the two entropies."""
    return _above_chance(counts, 0.0)


@_external()
def adjusted_mutual_info(counts: Counts) -> Result:
    """Normalised mutual information corrected for chance."""
    return _above_chance(counts, counts.expected_mutual_info)


@_external()
def homogeneity(counts: Counts) -> Result:
    """One if each cluster holds a single label."""
    return exact(counts.mutual_info / counts.label_entropy if counts.label_entropy else 1.0, counts.rows)


@_external()
def completeness(counts: Counts) -> Result:
    """One if each label lies in a single cluster."""
    return exact(counts.mutual_info / counts.cluster_entropy if counts.cluster_entropy else 1.0, counts.rows)


@_external()
def v_measure(counts: Counts) -> Result:
    """The harmonic mean of homogeneity and completeness."""
    return _above_chance(counts, 0.0)


def _above_chance(counts: Counts, chance: float) -> Result:
    if counts.identical:
        return exact(1.0, counts.rows)
    most = (counts.cluster_entropy + counts.label_entropy) / 2
    return exact((counts.mutual_info - chance) / (most - chance), counts.rows)
