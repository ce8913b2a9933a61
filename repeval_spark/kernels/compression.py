"""Compressed copies of vectors, as the numbers that a search of them would see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repeval_spark.kernels.arrays import far_rows, spans
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.moments import Comoments

BITS = {"float16": 16, "int8": 8, "binary": 1}

Stage = tuple[str, int]  # a name, and for truncate and pca the dimensions kept


@dataclass(frozen=True, eq=False)
class Compression:
    """A step from a block to its copy."""

    changes: Sequence[Callable[[np.ndarray], np.ndarray]]
    dimension: int
    bits: int | None  # for each number; None where it is the original's

    @staticmethod
    def fitted(stages: Sequence[Stage], sample: Block) -> Compression:
        """Ranges, means and axes come from `sample`."""
        vectors, changes = sample.vectors[~far_rows(sample.vectors, len(sample) // 100 + 1)], []
        for name, kept in stages:
            changes.append(_fitted(name, kept, vectors))
            vectors = changes[-1](vectors)
        return Compression(changes, vectors.shape[1], BITS.get(stages[-1][0]))

    def __call__(self, block: Block) -> Block:
        vectors = np.empty((len(block), self.dimension), np.float32)
        for part in spans(len(block), 2_000):
            rows = block.vectors[part]
            for change in self.changes:
                rows = change(rows)
            vectors[part] = rows.clip(-3.4e38, 3.4e38)
        return replace(block, vectors=vectors)


def _fitted(name: str, kept: int, vectors: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if name == "int8":
        low = vectors.min(axis=0).astype(np.float64)
        return partial(_on_grid, low, (vectors.max(axis=0) - low) / 255)
    if name == "binary":
        return partial(_signs, vectors.mean(axis=0, dtype=np.float64))
    if name == "pca":
        moments = Comoments.of(vectors)
        axes = np.linalg.eigh(moments.products + moments.rows * np.outer(moments.left_mean, moments.left_mean))[1]
        axes = axes[:, ::-1][:, :kept]
        return partial(_projected, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(kept)]))
    return _halves if name == "float16" else partial(_truncated, kept)


def _on_grid(low: np.ndarray, step: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return low + np.rint((vectors - low) / np.where(step > 0, step, np.inf)).clip(0, 255) * step


def _signs(mean: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.where(vectors > mean, np.float32(1), np.float32(-1))


def _projected(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors @ axes  # in float64, whose rounding the copy's float32 hides: equal rows stay equal


def _halves(vectors: np.ndarray) -> np.ndarray:
    return vectors.clip(-65_504, 65_504).astype(np.float16).astype(np.float32)


def _truncated(kept: int, vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :kept]
