"""A cluster-by-label count table, reduced to the few numbers that every external metric needs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import nsmallest

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from repeval_spark import limits


@dataclass(frozen=True, eq=False)
class Counts:
    """Histograms (size: how many have it) of the table's margins and cells. They merge over disjoint parts."""

    clusters: Counter[int] = field(default_factory=Counter)
    labels: Counter[int] = field(default_factory=Counter)
    cells: Counter[int] = field(default_factory=Counter)  # cells of one row add to no metric, and may be left out
    majority: int = 0  # the sum of each cluster's largest cell
    largest: Sequence[tuple[str, int, int]] = ()  # name, size and largest cell of the largest clusters
    unassigned: int = 0  # rows in no cluster, which are counted above as a cluster of one each

    @staticmethod
    def of(table: sparse.spmatrix, names: Sequence[str] = (), unassigned: np.ndarray | None = None) -> Counts:
        """`unassigned` gives, for each label, how many rows are in no cluster."""
        table = sparse.csr_matrix(table, dtype=np.int64)
        margin = np.asarray(table.sum(axis=0)).ravel() + (0 if unassigned is None else unassigned)
        if not margin.any():
            return Counts()
        sizes, tops = np.asarray(table.sum(axis=1)).ravel(), table.max(axis=1).toarray().ravel()
        named = [(name, int(size), int(top)) for name, size, top in zip(names, sizes, tops, strict=False) if size]
        assigned = Counts(
            histogram(sizes), histogram(margin), histogram(table.data), int(tops.sum()), top_clusters(named)
        )
        return assigned + Counts.singletons(int(margin.sum() - sizes.sum()))

    @staticmethod
    def singletons(rows: int) -> Counts:
        """The clusters of so many unassigned rows. Their labels must be counted with the others'."""
        return Counts(+Counter({1: rows}), majority=rows, unassigned=rows)

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.clusters + other.clusters,
            self.labels + other.labels,
            self.cells + other.cells,
            self.majority + other.majority,
            top_clusters([*self.largest, *other.largest]),
            self.unassigned + other.unassigned,
        )

    def unnamed(self) -> Counts:
        return replace(self, largest=())

    @cached_property
    def rows(self) -> int:
        return sum(size * many for size, many in self.clusters.items())

    @cached_property
    def confusion(self) -> tuple[int, int, int, int]:
        """Unordered pairs of rows: true positive, false positive, false negative, true negative."""
        both, same_cluster, same_label = (_pairs(sizes) for sizes in (self.cells, self.clusters, self.labels))
        return both, same_cluster - both, same_label - both, math.comb(self.rows, 2) - same_cluster - same_label + both

    @property
    def identical(self) -> bool:
        """Whether clusters and labels are one partition."""
        return self.confusion[1] == self.confusion[2] == 0

    @cached_property
    def cluster_entropy(self) -> float:
        return self._entropy(self.clusters)

    @cached_property
    def label_entropy(self) -> float:
        return self._entropy(self.labels)

    @cached_property
    def mutual_info(self) -> float:
        singles = self.rows - sum(size * many for size, many in self.cells.items())
        joint = self._entropy(self.cells + Counter({1: singles}))
        shared = self.cluster_entropy + self.label_entropy - joint
        return min(max(shared, 0.0), self.cluster_entropy, self.label_entropy)

    @cached_property
    def expected_mutual_info(self) -> float:
        """Under random pairing with these margins (Vinh, Epps and Bailey, 2010)."""
        sizes, many = (np.array(list(part), float) for part in (self.labels.keys(), self.labels.values()))
        return math.fsum(
            times * many @ _expected_terms(size, sizes, self.rows) for size, times in self.clusters.items()
        )

    def _entropy(self, sizes: Counter[int]) -> float:
        return math.fsum(many * size / self.rows * math.log(self.rows / size) for size, many in sizes.items())


def count_table(clusters: np.ndarray, labels: np.ndarray, shape: tuple[int, int] | None = None) -> sparse.csr_matrix:
    """Counts of the rows whose two codes are both set (not negative)."""
    kept = (clusters >= 0) & (labels >= 0)
    shape = shape or (int(clusters.max(initial=0)) + 1, int(labels.max(initial=0)) + 1)
    return sparse.csr_matrix((np.ones(kept.sum(), np.int64), (clusters[kept], labels[kept])), shape=shape)


def histogram(sizes: np.ndarray) -> Counter[int]:
    values, many = np.unique(sizes[sizes > 0], return_counts=True)
    return Counter(dict(zip(values.tolist(), many.tolist(), strict=True)))


def top_clusters(clusters: Sequence[tuple[str, int, int]]) -> list[tuple[str, int, int]]:
    return nsmallest(limits.REPORTED_CLUSTERS, clusters, key=lambda cluster: (-cluster[1], cluster[0]))


def _pairs(sizes: Counter[int]) -> int:
    return sum(many * math.comb(size, 2) for size, many in sizes.items())


def _expected_terms(size: float, others: np.ndarray, rows: int) -> np.ndarray:
    """E[n/N ln(N n / (a b))] for a cell with margins a = `size` and each b in `others`; n is hypergeometric."""
    means = size * others / rows
    spreads = np.sqrt(means * (1 - size / rows) * (1 - others / rows))
    # For a large cell, the expansion about the mean is exact to 1e-10 of the term.
    terms = spreads**2 / (2 * means * rows)
    near = np.flatnonzero(means < 1e4)
    if len(near):
        other, mean, reach = others[near], means[near], 7 * spreads[near] + 12
        low = np.maximum(np.floor(mean - reach), np.maximum(size + other - rows, 0))
        widths = (np.minimum(np.ceil(mean + reach), np.minimum(size, other)) - low + 1).astype(int)
        starts, which = np.cumsum(widths) - widths, np.repeat(np.arange(len(near)), widths)
        n, b = low[which] + np.arange(widths.sum()) - starts[which], other[which]
        logs = -gammaln(n + 1) - gammaln(size - n + 1) - gammaln(b - n + 1) - gammaln(rows - size - b + n + 1)
        odds = np.exp(logs - np.maximum.reduceat(logs, starts)[which])
        # n ln(n/m) - (n - m) has the same expectation as n ln(n/m), and far less to cancel.
        excess = n * np.log(np.maximum(n, 1) / mean[which]) - (n - mean[which])
        terms[near] = np.add.reduceat(odds * excess, starts) / np.add.reduceat(odds, starts) / rows
    return terms
