"""Python objects as DataFrame rows: how summaries and blocks cross a shuffle, reach the driver, or leave it.

Each object is cut into 2 KB rows. An Arrow batch is 10,000 rows whatever they weigh, and the library may not
change that setting, so small rows are what bounds a task's memory.
"""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle  # a user's own summary may be of a class that no module holds
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from repeval_spark import limits
from repeval_spark.engine import Message
from repeval_spark.kernels.arrays import rank_within, runs

SCHEMA = "address long, part int, message long, piece int, data binary"
_PIECE = 2_048
_BATCH_BYTES = 8 * limits.MB

Batches = Iterator[pa.RecordBatch]


def packed(messages: Iterable[Message]) -> Batches:
    waiting, size = list[Message](), 0
    for message in messages:
        waiting.append(message._replace(content=cloudpickle.dumps(message.content, protocol=5)))
        size += len(waiting[-1].content)
        if size >= _BATCH_BYTES:
            yield from _cut(waiting)
            waiting, size = [], 0
    if waiting:
        yield from _cut(waiting)


def unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[Message]:
    return _joined(row for batch in batches for row in _stretches(batch))


def collected(frame: DataFrame) -> Iterator[Message]:
    rows: Any = frame.toPandas()  # through Arrow, where the session allows it
    return _joined(rows.itertuples(index=False))


def routed(frame: DataFrame, tasks: int) -> DataFrame:
    """Shuffle so that address a goes to task a % tasks, with its messages whole and together."""
    slot = F.element_at(F.lit(_slots(tasks)), (F.col("address") % tasks + 1).cast("int"))
    return frame.repartition(tasks, slot).sortWithinPartitions("address", "part", "message", "piece")


def spread(
    spark: SparkSession, items: Sequence[Any], work: Callable[[Any, int], Batches], schema: Any, copies: int = 1
) -> DataFrame:
    """Run `work(item, copy)` for every item and copy number, each in a Spark task of its own."""
    frozen = [pickle.dumps(item, protocol=5) for item in items]
    tasks = len(items) * copies
    if sum(map(len, frozen)) <= limits.CLOSURE_BYTES:
        return spark.range(tasks, numPartitions=tasks).mapInArrow(partial(_from_closure, frozen, work, copies), schema)
    rows = pa.Table.from_batches(packed(Message(at * copies, 0, item) for at, item in enumerate(frozen))).to_pandas()
    copy = F.explode(F.sequence(F.col("address"), F.col("address") + copies - 1))
    sent = spark.createDataFrame(rows, SCHEMA).withColumn("address", copy)
    return routed(sent, tasks).mapInArrow(partial(_from_data, work, copies), schema)


def _from_closure(frozen: list[bytes], work: Callable[[Any, int], Batches], copies: int, batches: Batches) -> Batches:
    for task in [task for batch in batches for task in batch.column(0).to_pylist()]:
        yield from work(pickle.loads(frozen[task // copies]), task % copies)


def _from_data(work: Callable[[Any, int], Batches], copies: int, batches: Batches) -> Batches:
    for message in unpacked(batches):
        yield from work(pickle.loads(message.content), message.address % copies)


def _cut(frozen: list[Message]) -> Batches:
    """Messages whose contents are bytes, as rows that point into one buffer."""
    addresses, parts, contents = zip(*frozen, strict=True)
    sizes = np.array([len(each) for each in contents])
    owners = np.repeat(np.arange(len(frozen)), -(-sizes // _PIECE))
    pieces = rank_within(owners).astype(np.int32)
    offsets = np.append((sizes.cumsum() - sizes)[owners] + pieces * _PIECE, sizes.sum()).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(contents))]
    columns = {
        "address": np.array(addresses, np.int64)[owners],
        "part": np.array(parts, np.int32)[owners],
        "message": np.frombuffer(os.urandom(8 * len(frozen)), np.int64)[owners],
        "piece": pieces,
        "data": pa.Array.from_buffers(pa.binary(), len(owners), buffers),
    }
    return iter(pa.table(columns).to_batches(_BATCH_BYTES // _PIECE))


def _stretches(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    """Each message's rows in this batch, as one row."""
    data, heads = batch["data"].cast(pa.large_binary()), [each.to_numpy() for each in batch.columns[:4]]
    offsets = np.frombuffer(data.buffers()[1], np.int64)[data.offset :]
    for _, rows in runs(np.cumsum(heads[3] == 0)):
        yield *(int(each[rows.start]) for each in heads), data.buffers()[2][offsets[rows.start] : offsets[rows.stop]]


def _joined(rows: Iterable[Any]) -> Iterator[Message]:
    for (address, part, _), pieces in groupby(rows, key=lambda row: tuple(row[:3])):
        yield Message(address, part, pickle.loads(b"".join(row[4] for row in pieces)))


def _slots(tasks: int) -> list[int]:
    """For each task, an integer that Spark's hash partitioner (Murmur3, seed 42) sends to it.

    Hashing the addresses themselves would leave a third of the tasks idle and double up others.
    Only the balance rests on this: equal addresses meet under any hash.
    """
    from sklearn.utils import murmurhash3_32

    candidates = np.arange(40 * tasks + 100, dtype=np.int32)
    found = np.zeros(tasks, int)
    found[murmurhash3_32(candidates, seed=42) % tasks] = candidates
    return found.tolist()
