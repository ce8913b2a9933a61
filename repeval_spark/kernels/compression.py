"""Compressed copies of vectors, as the numbers that a search of them would see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repeval_spark.kernels.arrays import far_rows, spans, unit_rows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.moments import Comoments

BITS = {"float16": 16, "int8": 8, "binary": 1, "binary:mean": 1}

Stage = tuple[str, int]  # a name, and for truncate and pca the dimensions kept
Change = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Compression:
    """A step from a block to its copy."""

    changes: Sequence[Change]
    dimension: int
    bits: int | None  # for each number; None where it is the original's

    @staticmethod
    def fitted(stages: Sequence[Stage], sample: Block, dot: bool = False) -> Compression:
        """Ranges, means and axes come from `sample`, which also says whether the distance is cosine."""
        vectors = sample.points[~far_rows(sample.points, len(sample) // 100 + 1)]
        norms = sample.norms[sample.norms > 0]
        unit = sample.cosine or bool(np.count_nonzero(np.abs(norms - 1) < 0.01) > 0.99 * len(norms))
        # Under cosine, an index stores unit vectors. Otherwise a long one would fall outside the others' range.
        changes: list[Change] = [unit_rows] if sample.cosine and stages[0][0] != "float16" else []
        for name, kept in stages:
            changes.append(_fitted(name, kept, vectors, unit, centred=not (sample.cosine or dot)))
            vectors = changes[-1](vectors)
        return Compression(changes, vectors.shape[1], BITS.get(stages[-1][0]))

    def for_queries(self) -> Compression:
        """For queries that are not rows. An int8 index is searched with floats, which need not lie in its range."""
        return replace(self, changes=self.changes[:-1]) if self.bits == BITS["int8"] else self

    def __call__(self, block: Block) -> Block:
        vectors = np.empty((len(block), self.dimension), np.float32)
        for part in spans(len(block), 2_000):
            rows = block.vectors[part]
            for change in self.changes:
                rows = change(rows)
            vectors[part] = rows.clip(-3.4e38, 3.4e38)
        return replace(block, vectors=vectors)


def _fitted(name: str, kept: int, vectors: np.ndarray, unit: bool, centred: bool) -> Change:
    if name == "int8":
        low = vectors.min(axis=0).astype(np.float64)
        return partial(_on_grid, low, (vectors.max(axis=0) - low) / 255)
    if name == "binary":
        return partial(_signs, np.zeros(1))
    if name == "binary:mean":
        return partial(_signs, vectors.mean(axis=0, dtype=np.float64))
    if name == "pca":
        # Euclidean distances do not depend on the origin, but cosines and dot products do.
        moments = Comoments.of(vectors)
        origin = moments.left_mean if centred else np.zeros(len(moments.left_mean))
        offset = moments.left_mean - origin
        axes = np.linalg.eigh(moments.products + moments.rows * np.outer(offset, offset))[1][:, ::-1][:, :kept]
        return partial(_projected, origin, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(kept)]))
    return _halves if name == "float16" else partial(_truncated, kept, unit)


def _on_grid(low: np.ndarray, step: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return low + np.rint((vectors - low) / np.where(step > 0, step, np.inf)).clip(0, 255) * step


def _signs(mean: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.where(vectors > mean, np.float32(1), np.float32(-1))


def _projected(origin: np.ndarray, axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (vectors - origin) @ axes  # in float64, whose rounding the copy's float32 hides: equal rows stay equal


def _halves(vectors: np.ndarray) -> np.ndarray:
    return vectors.clip(-65_504, 65_504).astype(np.float16).astype(np.float32)


def _truncated(kept: int, unit: bool, vectors: np.ndarray) -> np.ndarray:
    """Unit vectors are made unit again, as Matryoshka models require."""
    return unit_rows(vectors[:, :kept]) if unit else vectors[:, :kept]
