"""A block of usable rows: the unit that every kernel works on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import spans, squared_norms, unit_rows

NOISE = -1  # the code of a row that belongs to no cluster
_DERIVED = ("points", "norms")


@dataclass(frozen=True, eq=False)
class Block:
    vectors: np.ndarray  # (rows, dimension), as stored, float32 or float64
    keys: np.ndarray  # (rows,) uint64, seeded, one of a kind in the table
    cosine: bool = False
    columns: dict[str, pa.Array] = field(default_factory=dict)  # id, time, label, cluster, slices
    codes: np.ndarray | None = None  # (rows, clusterings): each row's cluster under each clustering
    others: tuple[np.ndarray, ...] = ()  # the same rows' vectors on the other sides of a comparison
    rejected: pa.Table | None = None  # the unusable rows that were read with these; not carried to subsets

    def __len__(self) -> int:
        return len(self.keys)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    @property
    def dimension(self) -> int:
        return self.vectors.shape[1]

    @property
    def nbytes(self) -> int:
        return self.vectors.nbytes + self.keys.nbytes

    @cached_property
    def points(self) -> np.ndarray:
        """Where the rows lie for the run's distance. On unit rows, cosine distance is half the squared Euclidean."""
        return unit_rows(self.vectors) if self.cosine else self.vectors

    @cached_property
    def norms(self) -> np.ndarray:
        """The vectors' lengths."""
        parts = spans(len(self), 2**16 // max(self.dimension, 1))
        return np.sqrt(np.concatenate([[], *(squared_norms(self.vectors[part].astype(np.float64)) for part in parts)]))

    def clusters(self, which: int = 0) -> np.ndarray:
        assert self.codes is not None, "the block has not been clustered"
        return self.codes[:, which]

    def texts(self, column: str) -> np.ndarray:
        """A text column as an object array, with None for null."""
        return self.columns[column].to_numpy(zero_copy_only=False)

    def draw(self, *purpose: object) -> np.ndarray:
        return hashing.draw(self.keys, *purpose)

    def take(self, rows: np.ndarray | slice) -> Block:
        """The rows at the given positions, or under the given mask. A slice shares its memory."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        positions = np.arange(len(self))[rows] if isinstance(rows, slice) else rows
        return Block(
            self.vectors[rows],
            self.keys[rows],
            self.cosine,
            {name: column.take(positions) for name, column in self.columns.items()},
            None if self.codes is None else self.codes[rows],
            tuple(each[rows] for each in self.others),
        )

    def head(self, rows: int) -> Block:
        return self if rows >= len(self) else self.take(slice(rows))

    def ordered(self, *purpose: object) -> Block:
        return self.take(np.argsort(self.draw(*purpose)))

    def assigned(self) -> Block:
        """The rows that are in a cluster."""
        kept = self.clusters() != NOISE
        return self if kept.all() else self.take(kept)

    def distinct(self) -> Block:
        """The first row of each distinct vector."""
        first = np.unique(hashing.content_hash(self.vectors), return_index=True)[1]
        return self if len(first) == len(self) else self.take(np.sort(first))

    def bare(self) -> Block:
        """Without what a search does not need."""
        return self.changed(columns={}, others=(), rejected=None)

    def changed(self, **others: Any) -> Block:
        """The same vectors, which need not be normalised again."""
        made = replace(self, **others)
        vars(made).update({name: value for name, value in vars(self).items() if name in _DERIVED})
        return made

    def pieces(self, rows: int) -> Iterator[Block]:
        """Consecutive blocks of at most `rows` rows. The first carries the rejected rows."""
        yield replace(self.head(rows), rejected=self.rejected)
        for start in range(rows, len(self), rows):
            yield self.take(slice(start, start + rows))

    @staticmethod
    def concat(blocks: Sequence[Block]) -> Block:
        def joined(name: str) -> Any:
            parts = [getattr(block, name) for block in blocks]
            return None if parts[0] is None else np.concatenate(parts)

        columns = {name: pa.concat_arrays([block.columns[name] for block in blocks]) for name in blocks[0].columns}
        others = tuple(map(np.concatenate, zip(*(block.others for block in blocks), strict=True)))
        return Block(joined("vectors"), joined("keys"), blocks[0].cosine, columns, joined("codes"), others)


def block_rows(dimension: int) -> int:
    """Rows in a block: enough to keep matrix products busy, few enough for float64 copies to stay small."""
    return min(10_000, max(1_000, 2**21 // dimension))
