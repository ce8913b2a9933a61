"""The top-k neighbour join of two tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from repeval_spark import limits
from repeval_spark.engine import MemoryTable, Message
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.cells import Pairs, Shard
from repeval_spark.kernels.matches import Matches
from repeval_spark.kernels.near_copies import COPY_HASH, representatives
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.spark import wire
from repeval_spark.spark.join_plan import Plan, Side, is_cheap, plan_join
from repeval_spark.spark.table import emit
from repeval_spark.spark.wire import Batches

_REFERENCES, _QUERIES = 0, 1  # the order in which they reach a task
_DEAL_BYTES = 16 * limits.MB
_SEARCH_BYTES = 64 * limits.MB
_MERGED_PAIRS = 2_000_000
_MOST_TASKS = 20_000


@dataclass(frozen=True)
class Task:
    """What to search for, and what to make of each query's whole list."""

    k: int
    finish: Callable[[Matches], Batches]
    schema: Any
    query_columns: Sequence[str] = ()  # those that `finish` needs, where the rows have them
    reference_columns: Sequence[str] = ()
    dot: bool = False
    apart_by: str | None = None  # no query finds a reference with its own value in this column
    near: float | None = None  # references with one label that lie within this distance of each other count once

    def merged(self, parts: Sequence[Matches]) -> Matches:
        """Each query's list, from its lists in several shards."""
        return Matches.merged(parts, self.k, None if self.near is None else COPY_HASH)

    def shard(self, references: Block, cells: np.ndarray) -> Shard:
        """References in these cells, ready to be searched."""
        if self.near is not None:
            kept = representatives(references, cells, self.near)
            if len(kept) < len(references):
                references, cells = references.take(kept), cells[kept]
        return Shard.of(references, cells, self.k, self.dot, self.apart_by)


def join(spark: SparkSession, queries: Side, references: Side, recall: float, task: Task) -> DataFrame:
    asking = queries.table.mapped(partial(_narrowed, task.query_columns))
    stored = references.table.mapped(partial(_narrowed, task.reference_columns))
    exact = recall == 1 or is_cheap(queries.rows, references.rows, stored.dimension)
    mergers = min(-(-queries.rows * task.k // _MERGED_PAIRS), _MOST_TASKS)
    sent = replace(task, finish=partial(_sent, mergers))
    if exact and isinstance(stored, MemoryTable) and stored.block.nbytes <= limits.CLOSURE_BYTES:
        return emit(spark, asking, partial(_past_references, stored.block, task), task.schema, shared=True)
    if exact and isinstance(asking, MemoryTable) and asking.block.nbytes <= limits.CLOSURE_BYTES:
        found = emit(spark, stored, partial(_past_queries, asking.block, sent), wire.SCHEMA)
    else:
        plan = plan_join(queries, references, task.k, recall, task.dot, task.apart_by)
        dealt = emit(spark, stored, partial(_deal, plan, _REFERENCES), wire.SCHEMA)
        dealt = dealt.union(emit(spark, asking, partial(_deal, plan, _QUERIES), wire.SCHEMA))
        dealt = wire.routed(dealt, min(int(plan.first_task[-1]), _MOST_TASKS))
        if plan.parts.sum() == 1:  # each query meets all its references in one task
            return dealt.mapInArrow(partial(_search_task, task), task.schema)
        found = dealt.mapInArrow(partial(_search_task, sent), wire.SCHEMA)
    return wire.routed(found, mergers).mapInArrow(partial(_merge_task, task), task.schema)


def join_here(queries: Side, references: Side, recall: float, task: Task) -> list[Any]:
    """The same search of two sides that are in the driver's memory, which takes less time than sending them."""
    assert isinstance(queries.table, MemoryTable)
    assert isinstance(references.table, MemoryTable)
    cells, rows = plan_join(queries, references, task.k, recall, task.dot, task.apart_by).cells, references.table.block
    own = side_by_side(lambda block: cells.of(block.points), references.table.blocks())
    shard = task.shard(_narrowed(task.reference_columns, rows), np.concatenate(own))

    def searched(block: Block) -> list[Any]:
        return list(_searched(block.changed(codes=cells.probed(block.points)), shard, task))

    pieces = _narrowed(task.query_columns, queries.table.block).pieces(
        limits.rows_within(_SEARCH_BYTES // 2, rows.dimension)
    )
    return [each for found in side_by_side(searched, pieces) for each in found]


def _narrowed(names: Sequence[str], block: Block) -> Block:
    return Block(
        block.vectors, block.keys, block.cosine, {name: block.columns[name] for name in names if name in block.columns}
    )


def _gathered(blocks: Iterable[Block], budget: int) -> Iterator[Block]:
    waiting: list[Block] = []
    for block in filter(len, blocks):
        waiting.append(block)
        if sum(each.vectors.size for each in waiting) * (8 if block.cosine else block.vectors.itemsize) >= budget:
            whole, waiting = Block.concat(waiting), []
            yield whole
    if waiting:
        yield Block.concat(waiting)


def _past_references(references: Block, task: Task, blocks: Iterator[Block]) -> Batches:
    shard = task.shard(references, np.zeros(len(references), np.int32))
    for block in _gathered(blocks, _DEAL_BYTES):
        yield from _searched(replace(block, codes=np.zeros((len(block), 1), np.int32)), shard, task)


def _past_queries(queries: Block, task: Task, blocks: Iterator[Block]) -> Batches:
    for references in _gathered(blocks, _SEARCH_BYTES):
        yield from _past_references(references, task, iter([queries]))


def _deal(plan: Plan, role: int, blocks: Iterator[Block]) -> Batches:
    """Send each row, with its cell or the cells that it probes, to every task that needs it."""
    first = plan.first_task

    def messages() -> Iterator[Message]:
        for block in _gathered(blocks, _DEAL_BYTES):
            cells = plan.cells.probed(block.points) if role == _QUERIES else plan.cells.of(block.points)[:, None]
            block = replace(block, codes=cells)
            for shard, places in members(plan.shard_of[cells].ravel()):
                rows, parts, splits = np.unique(places // cells.shape[1]), plan.parts[shard], plan.splits[shard]
                for hand, chosen in members(
                    hashing.deal(block.keys[rows], splits if role == _QUERIES else parts, "join")
                ):
                    tasks = hand + splits * np.arange(parts) if role == _QUERIES else hand * splits + np.arange(splits)
                    piece = block.take(rows[chosen])
                    yield from (Message(int(first[shard] + task), role, piece) for task in tasks)

    return wire.packed(messages())


def _search_task(task: Task, batches: Batches) -> Batches:
    for _, messages in groupby(wire.unpacked(batches), key=lambda message: message.address):
        shard = None
        for role, group in groupby(messages, key=lambda message: message.part):
            blocks = (message.content for message in group)
            if role == _REFERENCES:
                references = Block.concat(list(blocks))
                shard = task.shard(references, references.clusters())
                del references
            elif shard is not None:
                for queries in _gathered(blocks, _SEARCH_BYTES):
                    yield from _searched(queries, shard, task)


def _searched(queries: Block, shard: Shard, task: Task) -> Batches:
    for block in queries.pieces(max(1_000, 1_000_000 // task.k)):
        assert block.codes is not None
        yield from task.finish(_matches(block, shard, shard.search(block, block.codes, task.k)))


def _matches(queries: Block, shard: Shard, pairs: Pairs) -> Matches:
    query, reference, squared = pairs
    asking = Block(np.zeros((len(queries), 0), np.float32), queries.keys, queries.cosine, queries.columns)
    columns = {name: column.take(reference) for name, column in shard.rows.columns.items()}
    return Matches(asking, query, squared, shard.rows.keys[reference], columns)


def _sent(mergers: int, found: Matches) -> Batches:
    hands = members(hashing.deal(found.asking.keys, mergers, "merge"))
    return wire.packed(Message(hand, 0, found.of_queries(rows)) for hand, rows in hands)


def _merge_task(task: Task, batches: Batches) -> Batches:
    for _, messages in groupby(wire.unpacked(batches), key=lambda message: message.address):
        parts: list[Matches] = []
        for message in messages:
            parts.append(message.content)
            if sum(map(len, parts[1:])) > _MERGED_PAIRS:
                parts = [task.merged(parts)]
        yield from task.finish(task.merged(parts))
