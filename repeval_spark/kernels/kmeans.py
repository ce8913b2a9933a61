"""Lloyd's iterations on an in-memory sample, and the repair that gets them out of a poor optimum."""

from dataclasses import dataclass

import numpy as np

from repeval_spark.kernels.arrays import (
    fits_float32,
    frame_of,
    group_sums,
    lifted,
    members,
    mirrored,
    spans,
    squared_distances,
    squared_norms,
    unit_rows,
)
from repeval_spark.kernels.search import search

_TOLERANCE = 2e-4  # a step that gains less than this share of the cost is the last
_MOST_REPAIRS = 10
_LARGE_WORK = 2e10  # rows x dimensions x k, past which a repair takes many seconds


@dataclass(frozen=True)
class _Fit:
    centres: np.ndarray
    codes: np.ndarray
    cost: float


class KMeansSolver:
    """Points prepared once for many assignments. `spherical` keeps the centres at unit length."""

    def __init__(self, points: np.ndarray, spherical: bool = False) -> None:
        self.spherical = spherical
        self.origin, self.scale = frame_of(points)
        self.rows = lifted(points, self.origin, self.scale, np.float32)
        if not fits_float32(self.rows):
            self.scale = 1 / float(np.abs(points - self.origin).max())
            self.rows = lifted(points, self.origin, self.scale, np.float32)
        self.centred = np.ascontiguousarray(self.rows[:, :-2])

    def improve(self, centres: np.ndarray) -> np.ndarray:
        """Converge from `centres`, then merge close clusters and split wide ones for as long as the cost falls."""
        best = self._lloyd((centres - self.origin) * self.scale, 100)
        for _ in range(_MOST_REPAIRS if self.rows.size * len(centres) < _LARGE_WORK else 2):
            moved = self._swapped(best)
            trial = best if moved is None else self._lloyd(moved, 100)
            if trial.cost >= best.cost * (1 - _TOLERANCE):
                break
            best = trial
        return best.centres / self.scale + self.origin

    def iterate(self, centres: np.ndarray, steps: int) -> np.ndarray:
        """At most `steps` of Lloyd's iterations, with no repair."""
        return self._lloyd((centres - self.origin) * self.scale, steps).centres / self.scale + self.origin

    def cost(self, centres: np.ndarray) -> float:
        return self._assign((centres - self.origin) * self.scale)[1]

    def _lloyd(self, centres: np.ndarray, steps: int) -> _Fit:
        ones = np.ones(len(self.rows), np.float32)
        before = np.inf
        for _ in range(steps):
            codes, cost = self._assign(centres)
            sizes = np.bincount(codes, minlength=len(centres))[:, None]
            means = group_sums(self.centred, codes, len(centres), ones) / np.maximum(sizes, 1)
            centres = self._allowed(np.where(sizes > 0, means, centres))
            if cost >= before * (1 - _TOLERANCE):
                break
            before = cost
        return _Fit(centres, codes, float(squared_distances(self.centred, centres, codes).sum()))

    def _assign(self, centres: np.ndarray) -> tuple[np.ndarray, float]:
        right = mirrored(lifted(centres, np.zeros(1), 1.0, np.float32))
        codes, cost = np.empty(len(self.rows), np.intp), 0.0
        for part in spans(len(self.rows), max(256, 2**19 // len(centres))):
            scores = self.rows[part] @ right.T
            codes[part] = scores.argmin(axis=1)
            cost += scores[np.arange(len(scores)), codes[part]].sum(dtype=np.float64)
        return codes, max(cost, 0.0)

    def _allowed(self, centres: np.ndarray) -> np.ndarray:
        if not self.spherical:
            return centres
        return (unit_rows(centres / self.scale + self.origin) - self.origin) * self.scale

    def _swapped(self, fit: _Fit) -> np.ndarray | None:
        """Centres after every merge that costs less than some split gains, each paired with that split."""
        k = len(fit.centres)
        if k < 3:
            return None
        sizes = np.bincount(fit.codes, minlength=k)
        gains, halves = _best_splits(self.centred, fit.codes, k)
        others, gaps = search(fit.centres, fit.centres, min(k, 4))
        costs = gaps * sizes[:, None] * sizes[others] / np.maximum(sizes[:, None] + sizes[others], 1)  # Ward's
        costs[others == np.arange(k)[:, None]] = np.inf
        partners, costs = others[np.arange(k), costs.argmin(axis=1)], costs.min(axis=1)
        centres, used = fit.centres.copy(), np.zeros(k, bool)
        splits = list(np.argsort(gains))
        for freed in np.argsort(costs):
            kept = partners[freed]
            while splits and used[splits[-1]]:
                splits.pop()
            wide = next((code for code in reversed(splits) if code not in (freed, kept) and not used[code]), None)
            if wide is None or gains[wide] <= costs[freed]:
                break
            if used[freed] or used[kept]:
                continue
            centres[kept] = np.average(centres[[freed, kept]], axis=0, weights=sizes[[freed, kept]] + 1e-9)
            centres[[wide, freed]] = halves[wide]
            used[[freed, kept, wide]] = True
        return self._allowed(centres) if used.any() else None


def _best_splits(points: np.ndarray, codes: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """2-means inside every group: the sum of squares that each split removes, and its two centres."""
    gains, halves = np.zeros(groups), np.zeros((groups, 2, points.shape[1]))
    for code, rows in members(codes):  # one group's rows stay in the processor's cache
        gains[code], halves[code] = best_split(points[rows])
    return gains, halves


def best_split(points: np.ndarray) -> tuple[float, np.ndarray]:
    """It starts from the main axis, found by power iteration from the farthest point."""
    centred = points - (mean := points.mean(axis=0))
    axis, cut = centred[squared_norms(centred).argmax()], 0.0
    for _ in range(4):
        axis = centred @ (axis / (np.abs(axis).max() or 1)) @ centred
    axis /= np.abs(axis).max() or 1
    for _ in range(3):
        sides = (centred @ axis > cut) == [[False], [True]]
        counts = sides.sum(axis=1)
        shifts = (sides / np.maximum(counts, 1)[:, None]).astype(points.dtype) @ centred
        lengths = squared_norms(shifts)
        axis, cut = shifts[1] - shifts[0], (lengths[1] - lengths[0]) / 2
    return float(counts @ lengths), mean + shifts
