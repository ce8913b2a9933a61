"""Stratified samples of rows, and the estimates that they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from repeval_spark.kernels.arrays import rank_within
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import TOP


@dataclass(frozen=True, eq=False)
class StratifiedSample:
    """The rows with the smallest draws: `overall` of them, and at least `each` from every stratum."""

    strata: np.ndarray
    rows: Block  # in the order of their draws, with the codes of one clustering
    overall: int
    each: int

    @staticmethod
    def of(block: Block, strata: np.ndarray, overall: int, each: int) -> StratifiedSample:
        order = np.argsort(block.draw("queries"))
        kept = order[(np.arange(len(order)) < overall) | (rank_within(strata[order]) < each)]
        rows = block.bare().take(kept)
        return StratifiedSample(strata[kept], rows, overall, each)

    def fewer(self, overall: int) -> StratifiedSample:
        return StratifiedSample.of(self.rows, self.strata, min(overall, self.overall), self.each)

    def updated(self, block: Block, strata: np.ndarray) -> StratifiedSample:
        """The same as adding the block's own sample, but it copies only the few rows that get in."""
        draws, kept = self.rows.draw("queries"), len(self.rows)
        # For each stratum, the highest draw that could still get in: any, until it has its rows.
        highest = np.full(np.append(strata, self.strata).max(initial=0) + 1, TOP if self.each else 0, np.uint64)
        last = rank_within(self.strata) == self.each - 1
        highest[self.strata[last]] = draws[last]
        if self.overall:
            highest = np.maximum(highest, draws[self.overall - 1] if kept >= self.overall else np.uint64(TOP))
        chosen = block.draw("queries") <= highest[strata]
        return self + StratifiedSample(strata[chosen], block.bare().take(chosen), self.overall, self.each)

    def __add__(self, other: StratifiedSample) -> StratifiedSample:
        strata = np.concatenate([self.strata, other.strata])
        return StratifiedSample.of(Block.concat([self.rows, other.rows]), strata, self.overall, self.each)


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """The mean of a per-row score in each group, and the variance of that mean where it is estimated."""

    sizes: np.ndarray
    means: np.ndarray
    variances: np.ndarray | None = None
    freedom: np.ndarray | None = None

    @staticmethod
    def of(values: np.ndarray, codes: np.ndarray, groups: int) -> GroupMeans:
        sizes = np.bincount(codes, minlength=groups)
        return GroupMeans(sizes, np.bincount(codes, values, groups) / np.maximum(sizes, 1))

    def corrected(self, errors: np.ndarray, codes: np.ndarray) -> GroupMeans:
        """These are means of a stand-in score. Add the mean of true minus stand-in, from a sample of each group."""
        sample = GroupMeans.of(errors, codes, len(self.sizes))
        if np.any(sample.sizes < np.minimum(self.sizes, 2)):
            variances, freedom = (np.full(len(self.sizes), each) for each in (errors.var(ddof=1), len(errors) - 1))
            return _SharedCorrection(self.sizes, self.means + errors.mean(), variances, freedom, errors, codes)
        squares = np.bincount(codes, (errors - sample.means[codes]) ** 2, len(self.sizes))
        freedom = np.maximum(sample.sizes - 1, 1)
        unsampled = 1 - sample.sizes / np.maximum(self.sizes, 1)
        variances = squares / freedom / np.maximum(sample.sizes, 1) * unsampled
        return GroupMeans(self.sizes, self.means + sample.means, variances, freedom)

    def pooled(self, weights: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
        """The weighted mean over groups, its standard error, and Satterthwaite's degrees of freedom."""
        shares = np.asarray(weights) / np.sum(weights)
        mean = float(shares @ self.means)
        if self.variances is None or self.freedom is None or not (parts := shares**2 * self.variances).any():
            return mean, 0.0, np.inf
        return mean, float(np.sqrt(parts.sum())), float(1 / ((parts / parts.sum()) ** 2 / self.freedom).sum())


@dataclass(frozen=True, eq=False)
class _SharedCorrection(GroupMeans):
    """For a uniform sample that misses groups. All get the mean correction, with the error of one row."""

    errors: np.ndarray = field(default_factory=partial(np.zeros, 0))
    codes: np.ndarray = field(default_factory=partial(np.zeros, 0))

    def pooled(self, weights: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
        by_row = np.asarray(weights)[self.codes] / self.sizes[self.codes]
        by_row /= by_row.sum()
        correction = by_row @ self.errors
        mean = np.average(self.means, weights=weights) - self.errors.mean() + correction
        return float(mean), float(np.linalg.norm(by_row * (self.errors - correction))), len(self.errors) - 1
