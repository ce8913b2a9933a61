"""The top-k neighbour join of two tables."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.engine import MemoryTable, Message
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.cells import Shard
from repeval_spark.kernels.search import ABSENT
from repeval_spark.spark import wire
from repeval_spark.spark.join_plan import Plan, Side, is_cheap, plan_join
from repeval_spark.spark.table import emit
from repeval_spark.spark.wire import Batches

_REFERENCES, _QUERIES = 0, 1  # the order in which they reach a task
_DEAL_BYTES = 16 * limits.MB
_SEARCH_BYTES = 64 * limits.MB
_MOST_TASKS = 20_000


@dataclass(frozen=True)
class Tag:
    """What a side's rows are called in the result."""

    of: Callable[[Block], pa.Array]
    type: T.DataType


def join(
    spark: SparkSession,
    queries: Side,
    references: Side,
    k: int,
    recall: float,
    query_tag: Tag,
    neighbor_tag: Tag,
    dot: bool = False,
    unwanted: Column | None = None,
    spare: int = 0,
) -> DataFrame:
    """query_id, neighbor_id, rank and distance. Equal distances go to the reference with the smaller key.

    Each query has at most `spare` matches that are `unwanted`, which are left out.
    """
    wanted, k = k, k + spare
    fields = {"query_id": query_tag.type, "neighbor_id": neighbor_tag.type, "rank": T.IntegerType()}
    fields |= {"distance": T.DoubleType(), "query": T.LongType(), "neighbor": T.LongType()}
    schema = T.StructType([T.StructField(*each) for each in fields.items()])
    asking, stored = (
        queries.table.mapped(partial(_tagged, query_tag)),
        references.table.mapped(partial(_tagged, neighbor_tag)),
    )
    exact = recall == 1 or is_cheap(queries.rows, references.rows, stored.dimension)
    if exact and isinstance(stored, MemoryTable) and stored.block.nbytes <= limits.CLOSURE_BYTES:
        candidates = emit(spark, asking, partial(_past_references, stored.block, k, dot), schema)
        if unwanted is None:
            return candidates.drop("query", "neighbor")
    elif exact and isinstance(asking, MemoryTable) and asking.block.nbytes <= limits.CLOSURE_BYTES:
        candidates = emit(spark, stored, partial(_past_queries, asking.block, k, dot), schema)
    else:
        plan = plan_join(queries, references, k, recall, dot)
        dealt = emit(spark, stored, partial(_deal, plan, _REFERENCES), wire.SCHEMA)
        dealt = dealt.union(emit(spark, asking, partial(_deal, plan, _QUERIES), wire.SCHEMA))
        tasks = min(int(plan.first_task[-1]), _MOST_TASKS)
        candidates = wire.routed(dealt, tasks).mapInArrow(partial(_search_task, k, dot), schema)
    rank = F.row_number().over(Window.partitionBy("query", "query_id").orderBy("distance", "neighbor"))
    candidates = candidates if unwanted is None else candidates.where(~unwanted)
    return candidates.withColumn("rank", rank).where(F.col("rank") <= wanted).drop("query", "neighbor")


def _tagged(tag: Tag, block: Block) -> Block:
    return Block(block.vectors, block.keys, block.cosine, {"tag": tag.of(block)})


def _in_one_cell(block: Block) -> Block:
    return replace(block, codes=np.zeros((len(block), 1), np.int32))


def _gathered(blocks: Iterable[Block], budget: int) -> Iterator[Block]:
    waiting: list[Block] = []
    for block in filter(len, blocks):
        waiting.append(block)
        if sum(each.vectors.size for each in waiting) * (8 if block.cosine else block.vectors.itemsize) >= budget:
            whole, waiting = Block.concat(waiting), []
            yield whole
    if waiting:
        yield Block.concat(waiting)


def _past_references(references: Block, k: int, dot: bool, blocks: Iterator[Block]) -> Batches:
    shard = Shard.of(references, np.zeros(len(references), np.int32), k, dot)
    return (batch for block in _gathered(blocks, _DEAL_BYTES) for batch in _matches(_in_one_cell(block), shard, k))


def _past_queries(queries: Block, k: int, dot: bool, blocks: Iterator[Block]) -> Batches:
    for references in _gathered(blocks, _SEARCH_BYTES):
        yield from _past_references(references, k, dot, iter([queries]))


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


def _search_task(k: int, dot: bool, batches: Batches) -> Batches:
    for _, messages in groupby(wire.unpacked(batches), key=lambda message: message.address):
        shard = None
        for role, group in groupby(messages, key=lambda message: message.part):
            blocks = (message.content for message in group)
            if role == _REFERENCES:
                references = Block.concat(list(blocks))
                shard = Shard.of(references, references.clusters(), k, dot)
            elif shard is not None:
                for queries in _gathered(blocks, _SEARCH_BYTES):
                    yield from _matches(queries, shard, k)


def _matches(queries: Block, shard: Shard, k: int) -> Batches:
    for block in queries.pieces(max(1_000, 2_000_000 // k)):
        assert block.codes is not None
        index, gaps = shard.search(block.points, block.codes, k)
        query, place = np.nonzero(index != ABSENT)
        found, gaps = index[query, place], gaps[query, place]
        columns = {
            "query_id": block.columns["tag"].take(query),
            "neighbor_id": shard.rows.columns["tag"].take(found),
            "rank": pa.array(place + 1, pa.int32()),
            "distance": pa.array(gaps if shard.dot else gaps / 2 if block.cosine else np.sqrt(gaps)),
            "query": pa.array(block.keys[query].view(np.int64)),
            "neighbor": pa.array((shard.rows.keys[found] ^ np.uint64(2**63)).view(np.int64)),  # keeps the keys' order
        }
        yield pa.RecordBatch.from_pydict(columns)
