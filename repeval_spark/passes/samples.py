"""Bounded hash samples: the rows with the smallest draws, in that order, under any layout."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import limits
from repeval_spark.data.scan import Exchange
from repeval_spark.data.table import MemoryTable, Table
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block

Condition = Callable[[Block], np.ndarray] | None


def labelled(block: Block) -> np.ndarray:
    return block.columns["label"].is_valid().to_numpy(zero_copy_only=False)


def sampler(rows: int, among: int, dimension: int, condition: Condition = None) -> Exchange:
    """Gathers a little more than `rows` rows, if `among` rows meet the condition. Finish with `sample_from`."""
    chance = min(1.0, (1.02 * rows + 6 * np.sqrt(rows) + 10) / max(among, 1))
    groups = 1 + min(rows, among) // limits.rows_within(64 * limits.MB, dimension)
    pick = partial(_pick, np.uint64(min(int(chance * 2**64), hashing.TOP)), condition)
    return Exchange(pick, partial(deal_blocks, groups, "gather"), _listed, groups)


def sample_from(table: Table, gathered: Any, rows: int, available: int, condition: Condition = None) -> Block:
    """The first `rows` of the `available` rows. If fewer were available than the sampler was told, scan again."""
    if isinstance(table, MemoryTable):
        return (table.block.take(condition(table.block)) if condition else table.block).head(rows)
    if sum(map(len, gathered or [])) < min(rows, available):
        gathered = table.scan({0: sampler(rows, available, table.dimension, condition)})[0]
    whole = Block.concat(gathered)
    gathered.clear()
    return whole.take(np.argsort(whole.draw("sample"))[:rows])


def deal_blocks(groups: int, purpose: str, blocks: list[Block]) -> Iterator[tuple[int, Block]]:
    whole = Block.concat(blocks)
    return ((group, whole.take(rows)) for group, rows in members(hashing.deal(whole.keys, groups, purpose)))


def _pick(threshold: np.uint64, condition: Condition, block: Block) -> Block:
    chosen = block.draw("sample") <= threshold
    return replace(block.take(chosen & condition(block) if condition else chosen), partner=None)


def _listed(blocks: list[Block]) -> list[Block]:
    return [Block.concat(blocks)]
