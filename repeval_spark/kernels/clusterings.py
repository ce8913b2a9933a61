"""Fitted clusterings: each gives every row of a block a cluster code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from repeval_spark.kernels.block import NOISE, Block
from repeval_spark.kernels.search import nearest, search


class Clustering(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """What users call each cluster, by code."""

    def assign(self, block: Block) -> np.ndarray:
        """Each row's code, or NOISE."""


@dataclass(frozen=True, eq=False)
class Centres:
    """k-means: a row belongs to its nearest centre."""

    origin: np.ndarray
    offsets: np.ndarray  # to float32's precision, which hides the order in which partial sums were added
    scale: float

    @staticmethod
    def at(centres: np.ndarray, origin: np.ndarray, scale: float) -> "Centres":
        fractions, exponents = np.frexp((centres - origin) * scale)
        offsets = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
        single = offsets.clip(-1e38, 1e38).astype(np.float32)  # half the bytes in every task's plan
        return Centres(origin, single if np.array_equal(single, offsets) else offsets, scale)

    @property
    def centres(self) -> np.ndarray:
        return self.origin + self.offsets.astype(np.float64) / self.scale

    @property
    def names(self) -> Sequence[str]:
        return [str(code) for code in range(len(self.offsets))]

    def assign(self, block: Block) -> np.ndarray:
        return nearest(block.points, self.centres, 1)[:, 0]


@dataclass(frozen=True)
class FromColumn:
    """The cluster is written in a text column. Nulls, and values not in `names`, are noise."""

    column: str
    names: Sequence[str]

    def assign(self, block: Block) -> np.ndarray:
        return text_codes(block.columns[self.column], self.names)


@dataclass(frozen=True, eq=False)
class Predicted:
    """A fitted scikit-learn estimator that can predict."""

    estimator: Any
    names: Sequence[str]

    def assign(self, block: Block) -> np.ndarray:
        predicted = self.estimator.predict(block.points.astype(np.float64))
        return text_codes(pa.array(predicted).cast(pa.string()), self.names)


@dataclass(frozen=True, eq=False)
class NearestFitted:
    """For estimators that cannot predict: a fitted row keeps its cluster, and others take their nearest one's."""

    fitted: Block  # sorted by key, with codes
    names: Sequence[str]

    def assign(self, block: Block) -> np.ndarray:
        places = np.minimum(np.searchsorted(self.fitted.keys, block.keys), len(self.fitted) - 1)
        new = self.fitted.keys[places] != block.keys
        places[new] = search(block.points[new], self.fitted.points, 1)[0][:, 0]
        return self.fitted.clusters()[places]


def text_codes(texts: pa.Array, names: Sequence[str]) -> np.ndarray:
    """The position of each text in `names`, or NOISE."""
    found = pc.index_in(texts, value_set=pa.array(names, texts.type))
    return found.fill_null(NOISE).to_numpy().astype(np.intp)


def clustered(clusterings: Sequence[Clustering], block: Block) -> Block:
    """`block` with one column of codes for each clustering."""
    if not len(block):
        return replace(block, codes=np.empty((0, len(clusterings)), np.intp))
    codes = np.column_stack([each.assign(block) for each in clusterings])
    return block.changed(codes=codes)
