"""Group `external`: how well the clusters match the labels. Pairs are unordered; positive means "same cluster"."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps

from repeval_spark.kernels.counts import Counts
from repeval_spark.metrics.registry import Baseline, Direction, metric
from repeval_spark.results import Result, count, exact, ratio, undefined

_NO_ROWS = "no row has both a cluster and a label"
_NO_CLUSTER_PAIRS = "no two rows share a cluster"
_NO_LABEL_PAIRS = "no two rows share a label"
_NO_PAIRS = "no two rows share a cluster or a label"

Formula = Callable[[Counts], Result]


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
