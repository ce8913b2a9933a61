"""Predicting each row's cluster from the rows before it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repeval_spark.kernels.search import search


def vote(codes: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The most common code among each row's neighbours (nearest first); a tie goes to the nearest of the tied."""
    present = np.isfinite(gaps)
    votes = np.zeros(codes.shape, int)
    for place in range(codes.shape[1]):
        votes += (codes == codes[:, place, None]) & present[:, place, None]
    return codes[np.arange(len(codes)), (votes * present).argmax(axis=1)]


def prequential_hits(points: np.ndarray, codes: np.ndarray, neighbors: int) -> np.ndarray:
    """For each row but the first, whether the rows before it predict its cluster."""
    index, gaps = search(points[1:], points, neighbors, np.arange(1, len(points)))
    return vote(codes[index], gaps) == codes[1:]


def both_hits(points: np.ndarray, codes: np.ndarray, neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """`prequential_hits`, and for each row of the second half, whether the first half predicts its cluster."""
    half = len(points) // 2
    if not half:
        return np.zeros(0, bool), np.zeros(0, bool)
    index, gaps = search(points[half:], points[:half], neighbors)
    held = vote(codes[index], gaps) == codes[half:]
    own, own_gaps = search(points[half:], points[half:], neighbors, np.arange(len(held)))
    index, gaps = np.hstack([index, own + half]), np.hstack([gaps, own_gaps])
    best = np.argsort(gaps, axis=1, kind="stable")[:, :neighbors]
    later = vote(codes[np.take_along_axis(index, best, 1)], np.take_along_axis(gaps, best, 1)) == codes[half:]
    return np.append(prequential_hits(points[:half], codes[:half], neighbors), later), held


@dataclass(frozen=True, eq=False)
class Chunks:
    """Hits and trials of the chunks scored so far, a row for each."""

    prequential: np.ndarray  # (chunks, 2)
    holdout: np.ndarray  # (chunks, 2)
    curve: np.ndarray  # (steps, 2): hits and trials by position, over all chunks

    @staticmethod
    def of(points: np.ndarray, codes: np.ndarray, neighbors: int, steps: np.ndarray) -> Chunks:
        """One chunk, in order. `steps` are the ascending positions at which the curve's stretches end."""
        hits, held = both_hits(points, codes, neighbors)
        stretch = np.searchsorted(steps[:-1], np.arange(2, len(points) + 1))
        curve = np.column_stack([np.bincount(stretch, weights, len(steps)) for weights in (hits, None)])
        return Chunks(np.array([[hits.sum(), len(hits)]]), np.array([[held.sum(), len(held)]]), curve.astype(int))

    def __add__(self, other: Chunks) -> Chunks:
        return Chunks(
            np.vstack([self.prequential, other.prequential]),
            np.vstack([self.holdout, other.holdout]),
            self.curve + other.curve,
        )


@dataclass(frozen=True, eq=False)
class Learning:
    """The partitioned run over a table."""

    chunks: Chunks
    steps: np.ndarray  # the last is the chunk size
    rows: int


@dataclass(frozen=True)
class Sequence:
    """The run over the whole table as one sequence; on sampled rows if `trials` is less than `rows - 1`."""

    hits: int
    trials: int
    rows: int
