"""Means and sums of squares that merge without cancellation (Chan, Golub and LeVeque's update)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repeval_spark.kernels.arrays import group_sums, squared_distances, squared_norms

_ROUNDING = 2e-14  # lengths below this share of the data's magnitude are rounding


@dataclass(frozen=True, eq=False)
class GroupMoments:
    """Size, mean and sum of squared distances to the mean, for each group."""

    sizes: np.ndarray  # (groups,)
    means: np.ndarray  # (groups, dimension)
    squares: np.ndarray  # (groups,)

    @staticmethod
    def of(points: np.ndarray, codes: np.ndarray, groups: int) -> GroupMoments:
        sizes = np.bincount(codes, minlength=groups)
        means = group_sums(points, codes, groups) / np.maximum(sizes, 1)[:, None]
        squares = np.bincount(codes, squared_distances(points, means, codes), groups).astype(np.float64)
        # A long sum drifts. Where the drift could pass for the group's whole spread, measure it and take it out.
        if np.any((sizes > 1) & (squares <= 1e-16 * sizes * squared_norms(means))):
            means += group_sums(points - means[codes], codes, groups) / np.maximum(sizes, 1)[:, None]
            squares = np.bincount(codes, squared_distances(points, means, codes), groups).astype(np.float64)
        return GroupMoments(sizes, means, squares)

    def __add__(self, other: GroupMoments) -> GroupMoments:
        sizes = self.sizes + other.sizes
        weight = other.sizes / np.maximum(sizes, 1)
        step = other.means - self.means
        squares = self.squares + other.squares + squared_norms(step) * self.sizes * weight
        return GroupMoments(sizes, self.means + step * weight[:, None], squares)

    @property
    def rows(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def filled(self) -> np.ndarray:
        """The codes of the groups that have rows."""
        return np.flatnonzero(self.sizes)

    @cached_property
    def centre(self) -> np.ndarray:
        first = self.means[self.sizes.argmax()]
        return first + self.sizes @ (self.means - first) / max(self.rows, 1)

    @cached_property
    def negligible(self) -> np.ndarray:
        """Near each group, squared distances up to here are zero within rounding."""
        return _ROUNDING**2 * squared_norms(self.means)

    @cached_property
    def variances(self) -> np.ndarray:
        """Each group's mean squared distance to its mean."""
        return self.cleaned(self.squares / np.maximum(self.sizes, 1))

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each group's squared distance from the centre of all rows."""
        offsets = self.cleaned(squared_norms(self.means - self.centre))
        return np.where(offsets > _ROUNDING**2 * self.variances, offsets, 0.0)

    @property
    def within(self) -> float:
        return float(self.sizes @ self.variances)

    @property
    def between(self) -> float:
        return float(self.sizes @ self.offsets)

    def cleaned(self, squared: np.ndarray, codes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Squared distances measured from the groups `codes`, with rounding taken for zero."""
        return np.where(squared > self.negligible[codes], squared, 0.0)


@dataclass(frozen=True, eq=False)
class Comoments:
    """The centred cross products of two sets of columns; of one set with itself, its scatter matrix."""

    rows: int
    left_mean: np.ndarray
    right_mean: np.ndarray
    products: np.ndarray  # (left columns, right columns)

    @staticmethod
    def of(left: np.ndarray, right: np.ndarray | None = None) -> Comoments:
        left_mean, centred = _centred(left)
        right_mean, other = (left_mean, centred) if right is None else _centred(right)
        return Comoments(len(left), left_mean, right_mean, centred.T @ other)

    def updated(self, rows: np.ndarray) -> Comoments:
        """Adds rows to a scatter matrix, in place: a wide one takes as long to copy as to compute."""
        mean, centred = _centred(rows, spare=1)
        step, weight = mean - self.left_mean, len(rows) / (self.rows + len(rows))
        centred[-1] = step * np.sqrt(self.rows * weight)
        np.add(self.products, centred.T @ centred, out=self.products)
        mean = self.left_mean + step * weight
        return Comoments(self.rows + len(rows), mean, mean, self.products)

    def __add__(self, other: Comoments) -> Comoments:
        rows = self.rows + other.rows
        weight = other.rows / max(rows, 1)
        left_step, right_step = other.left_mean - self.left_mean, other.right_mean - self.right_mean
        products = np.outer(left_step * (self.rows * weight), right_step)
        products += self.products
        products += other.products
        return Comoments(rows, self.left_mean + left_step * weight, self.right_mean + right_step * weight, products)

    @cached_property
    def singular_values(self) -> np.ndarray:
        """Those of the uncentred rows, descending. Only for a scatter matrix."""
        uncentred = self.products + self.rows * np.outer(self.left_mean, self.left_mean)
        if np.trace(uncentred) < 1e4 * np.trace(self.products):
            return np.sqrt(_above_rounding(np.linalg.eigvalsh(uncentred)))[::-1]
        # A far-off mean would drown the small values in a squared matrix, so factor the two parts.
        values, axes = np.linalg.eigh(self.products)
        factor = np.vstack([(axes * np.sqrt(_above_rounding(values))).T, np.sqrt(self.rows) * self.left_mean])
        return np.linalg.svd(factor, compute_uv=False)


def _centred(rows: np.ndarray, spare: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the centred rows, with room for `spare` more."""
    if not len(rows):
        return np.zeros(rows.shape[1]), rows.astype(np.float64)
    centred = np.empty((len(rows) + spare, rows.shape[1]))
    own = np.subtract(rows, rows[0], out=centred[: len(rows)], dtype=np.float64)  # equal rows then give exact zeros
    own -= (shift := own.mean(axis=0))
    return rows[0] + shift, centred


def _above_rounding(eigenvalues: np.ndarray) -> np.ndarray:
    return np.where(eigenvalues > 1e-15 * np.sqrt(len(eigenvalues)) * eigenvalues.max(), eigenvalues, 0.0)
