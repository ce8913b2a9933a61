"""Bounded hash samples: the rows with the smallest draws, in that order, under any layout."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from repeval_spark import limits
from repeval_spark.engine.planner import Scan, Steps
from repeval_spark.engine.scan import Exchange, Fold
from repeval_spark.engine.table import MemoryTable, Table
from repeval_spark.errors import TooFewRows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block


def drawn(table: Table, rows: int, among: int) -> Steps[Block]:
    """The first `rows` rows of a table that is thought to have `among`. If it has far fewer, this scans again."""
    if isinstance(table, MemoryTable) and table.rows:
        return table.block.head(rows)
    found = yield Scan(table, {"rows": _sampler(rows, among, table), "available": Fold(len)})
    if "available" not in found:
        raise TooFewRows("No row has a usable vector.")
    gathered = found.pop("rows", [])
    if sum(map(len, gathered)) < min(rows, found["available"]):
        gathered = yield Scan(table, _sampler(rows, found["available"], table))
    whole = Block.concat(gathered)
    gathered.clear()
    return whole.take(np.argsort(whole.draw("sample"))[:rows])


def deal_blocks(groups: int, purpose: str, blocks: list[Block]) -> Iterator[tuple[int, Block]]:
    whole = Block.concat(blocks)
    return ((group, whole.take(rows)) for group, rows in members(hashing.deal(whole.keys, groups, purpose)))


def _sampler(rows: int, among: int, table: Table) -> Exchange:
    """Gathers a little more than `rows` rows."""
    chance = min(1.0, (1.02 * rows + 6 * np.sqrt(rows) + 10) / max(among, 1))
    groups = 1 + min(rows, among) // limits.rows_within(64 * limits.MB, table.dimension)
    pick = partial(_pick, np.uint64(min(int(chance * 2**64), hashing.TOP)))
    size = int(chance * among) * table.dimension * table.number_bytes
    return Exchange(pick, partial(deal_blocks, groups, "gather"), _listed, groups, light=True, shows=True, size=size)


def _pick(threshold: np.uint64, block: Block) -> Block:
    return block.take(block.draw("sample") <= threshold)


def _listed(blocks: list[Block]) -> list[Block]:
    return [Block.concat(blocks)]
