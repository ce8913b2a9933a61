"""Row-wise and group-wise array arithmetic."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """float64 rows of length one. A zero row stays zero."""
    rows = vectors.astype(np.float64)
    norms = np.sqrt(squared_norms(rows))
    rows /= np.where(norms > 0, norms, 1)[:, None]
    return rows


def squared_distances(points: np.ndarray, targets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The squared distance from each point to `targets[chosen]`, by subtraction in float64: nothing cancels."""
    gaps = np.empty(len(points))
    for part in spans(len(points), 2**16 // points.shape[1]):
        difference = targets[chosen[part]].astype(np.float64, copy=False)
        difference -= points[part]
        gaps[part] = squared_norms(difference)
    return gaps


def group_sums(values: np.ndarray, codes: np.ndarray, groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The (groups, columns) weighted sums of the rows of `values`; in float64 unless `weights` is narrower."""
    weights = np.ones(len(codes)) if weights is None else weights
    return sparse.csc_matrix((weights, codes, np.arange(len(codes) + 1)), shape=(groups, len(codes))) @ values


def spans(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def runs(ordered: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each value of a sorted integer array, with the slice that it fills."""
    edges = [0, *(np.flatnonzero(np.diff(ordered)) + 1).tolist(), len(ordered)] if len(ordered) else []
    return ((int(ordered[edges[at]]), slice(edges[at], edges[at + 1])) for at in range(len(edges) - 1))


def members(codes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct code, with the positions that hold it, in order."""
    order = np.argsort(codes, kind="stable")
    return ((code, order[part]) for code, part in runs(codes[order]))


def rank_within(codes: np.ndarray) -> np.ndarray:
    """For each position, how many earlier positions hold the same code."""
    order = np.argsort(codes, kind="stable")
    ordered = codes[order]
    ranks = np.empty(len(codes), np.intp)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(ordered, ordered)
    return ranks


def lifted(points: np.ndarray, origin: np.ndarray, scale: float, dtype: type) -> np.ndarray:
    """Rows [x, |x|^2, 1] for x = (points - origin) * scale. See `mirrored`."""
    dimension = points.shape[1]
    rows = np.empty((len(points), dimension + 2), dtype)
    with np.errstate(over="ignore"):  # see `fits_float32`
        # One float32 subtraction is as near to the truth as a float64 one that is then rounded.
        single = origin.astype(np.float32)
        if points.dtype == dtype == np.float32 and 1e-15 < scale < 1e15 and np.array_equal(single, origin):
            origin = single
        for part in spans(len(points), 2**16 // dimension):
            if scale == 1:
                np.subtract(points[part], origin, out=rows[part, :dimension], casting="unsafe")
            else:
                np.multiply(points[part] - origin, float(scale), out=rows[part, :dimension], casting="unsafe")
        rows[:, dimension] = squared_norms(rows[:, :dimension])
    rows[:, dimension + 1] = 1
    return rows


def mirrored(rows: np.ndarray) -> np.ndarray:
    """Lifted rows as [-2x, 1, |x|^2]: `lifted(a) @ mirrored(lifted(b)).T` is all squared distances in one product."""
    other = rows * -2
    other[:, -2], other[:, -1] = rows[:, -1], rows[:, -2]
    return other


def far_rows(points: np.ndarray, most: int) -> np.ndarray:
    """A mask of up to `most` rows that lie a thousand times farther from the middle than all the others."""
    few = points[:: max(1, len(points) // 16)]
    middle = np.partition(few, (len(few) - 1) // 2, axis=0)[(len(few) - 1) // 2]
    gaps = squared_distances(points, middle[None], np.zeros(len(points), np.intp))
    ranked = np.unique(gaps[gaps > 0])
    far = gaps > 1e6 * ranked[max(len(ranked) - most - 1, 0)] if len(ranked) else gaps > 0
    return far if np.count_nonzero(far) < len(points) / 2 else np.zeros(len(points), bool)


def frame_of(points: np.ndarray) -> tuple[np.ndarray, float]:
    """An origin and a scale that bring `points`, far rows aside, near the unit box, where float32 does not cancel."""
    few = points[:: max(1, len(points) // 256)]
    few = few[~far_rows(few, len(few) // 2)]
    origin = few.mean(axis=0, dtype=np.float64)
    reach = float(np.abs(few - origin).max()) or float(np.abs(origin).max()) or 1.0
    return shortened(origin, reach), 1.0 if 1e-3 < reach < 1e3 else 2.0 ** -round(math.log2(reach))


def shortened(origin: np.ndarray, reach: float) -> np.ndarray:
    """An origin that float32 holds, and so `lifted` subtracts quickly, if there is one well within `reach`."""
    near = origin.clip(-1e38, 1e38).astype(np.float32).astype(np.float64)
    return near if np.abs(near - origin).max() < reach / 1_000 else origin


def fits_float32(rows: np.ndarray) -> bool:
    """Whether products of these lifted rows stay within its range."""
    return bool(rows[:, -2].max(initial=0) < 1e30)
