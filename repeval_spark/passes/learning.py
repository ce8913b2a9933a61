"""The parts of the scoring pass behind cluster learnability."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import limits
from repeval_spark.data.scan import Exchange, Fold, Part
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.prequential import Chunks, Learning, Sequence, prequential_hits, vote
from repeval_spark.kernels.search import Neighbors
from repeval_spark.passes.partitions import QUERIES, Measured
from repeval_spark.passes.samples import deal_blocks

_SCORED_ROWS = 250_000  # a share of this many rows has a standard error of at most 0.001


def chunk_count(rows: int, chunk_rows: int) -> int:
    return max(1, round(rows / chunk_rows))


@dataclass(frozen=True, eq=False)
class Learnability:
    """For one clustering: its share of the scoring pass, then its summaries. Rows are taken in key order."""

    measured: Measured
    which: int
    needs: frozenset[str]
    chunk_rows: int
    neighbors: int
    whole: Block | None  # every row, coded, if the table is small

    @property
    def _rows(self) -> int:
        return self.measured.partition.rows

    @property
    def _chunks(self) -> int:
        return chunk_count(self._rows, self.chunk_rows)

    @property
    def _steps(self) -> np.ndarray:
        size = round(self._rows / self._chunks)
        return np.array([*(step for step in 8 * 2 ** np.arange(20) if step < 0.75 * size), size])

    @property
    def _queries(self) -> Block:
        return _in_order([self.measured.quotas[None].rows.head(QUERIES)])  # so that each tile skips its later rows

    def parts(self) -> dict[Hashable, Part]:
        parts: dict[Hashable, Part] = {}
        if "learning" in self.needs:
            size = int(self._steps[-1])
            limits.require_sample(
                "chunk_rows", min(size, self.chunk_rows), self.measured.partition.moments.means.shape[1]
            )
            scored = min(self._chunks, -(-_SCORED_ROWS // max(size, 1)))
            parts["chunks"] = Exchange(
                partial(_pick, self.which, self._chunks, scored),
                partial(deal_blocks, self._chunks, "chunk"),
                partial(_score_chunk, self.neighbors, self._steps),
                min(scored, 32),
            )
        if "sequence" in self.needs and self.whole is None:
            parts["earlier"] = Fold(partial(_earlier, self.which, self._queries, self.neighbors))
        return parts

    def summaries(self, found: Mapping[Hashable, Any]) -> dict[str, Any]:
        made: dict[str, Any] = {}
        if "learning" in self.needs:
            nothing = np.zeros((0, 2), int)
            chunks = found.get("chunks", Chunks(nothing, nothing, np.zeros((len(self._steps), 2), int)))
            made["learning"] = Learning(chunks, self._steps, self._rows)
        if "sequence" in self.needs:
            made["sequence"] = Sequence(*self._sequence(found), self._rows)
        return made

    def _sequence(self, found: Mapping[Hashable, Any]) -> tuple[int, int]:
        if self.whole is None:
            earlier: Neighbors = found["earlier"]
            hits = vote(earlier.codes[:, :, 0], earlier.gaps) == self._queries.clusters()
            hits = hits[np.isfinite(earlier.gaps[:, 0])]
        elif self._chunks == 1 and "chunks" in found:
            return found["chunks"].prequential[0]  # the one chunk is the whole sequence
        else:
            rows = _in_order([_own_codes(self.which, self.whole)])
            hits = prequential_hits(rows.points, rows.clusters(), self.neighbors)
        return int(hits.sum()), len(hits)


def _own_codes(which: int, block: Block) -> Block:
    block = block.assigned(which)
    return replace(block.bare(), codes=block.clusters(which)[:, None])


def _in_order(pieces: list[Block]) -> Block:
    """Empties `pieces`, so that at most two copies of the rows exist at once."""
    rows = Block.concat(pieces)
    pieces.clear()
    return rows.take(np.argsort(rows.keys))


def _pick(which: int, chunks: int, scored: int, block: Block) -> Block:
    return _own_codes(which, block.bare().take(hashing.deal(block.keys, chunks, "chunk") < scored))


def _score_chunk(neighbors: int, steps: np.ndarray, pieces: list[Block]) -> Chunks:
    rows = _in_order(pieces)
    return Chunks.of(rows.points, rows.clusters(), neighbors, steps)


def _earlier(which: int, queries: Block, neighbors: int, block: Block) -> Neighbors:
    return Neighbors.of(queries, _own_codes(which, block), neighbors, earlier=True)
