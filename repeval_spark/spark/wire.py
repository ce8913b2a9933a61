"""Python objects as DataFrame rows: how summaries and blocks cross a shuffle, reach the driver, or leave it.

Each object is cut into 8 KB rows. An Arrow batch is 10,000 rows whatever they weigh, and the library may not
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

SCHEMA = "address long, part int, message long, piece int, data binary"
_PIECE = 8_192
_BATCH_BYTES = 8 * limits.MB

Batches = Iterator[pa.RecordBatch]


def packed(messages: Iterable[Message]) -> Batches:
    waiting: list[tuple[int, int, int, int, bytes]] = []
    for address, part, content in messages:
        data, name = cloudpickle.dumps(content, protocol=5), int.from_bytes(os.urandom(8), "little", signed=True)
        for piece, start in enumerate(range(0, len(data), _PIECE)):
            waiting.append((address, part, name, piece, data[start : start + _PIECE]))
            if len(waiting) * _PIECE >= _BATCH_BYTES:
                yield _batch(waiting)
                waiting = []
    if waiting:
        yield _batch(waiting)


def unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[Message]:
    return _joined(row for batch in batches for row in _rows(batch))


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


def _batch(rows: list[tuple[int, int, int, int, bytes]]) -> pa.RecordBatch:
    kinds = (pa.int64(), pa.int32(), pa.int64(), pa.int32(), pa.binary())
    arrays = [pa.array(values, kind) for values, kind in zip(zip(*rows, strict=True), kinds, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, ["address", "part", "message", "piece", "data"])


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    for start in range(0, batch.num_rows, 1_024):
        yield from zip(*(column.slice(start, 1_024).to_pylist() for column in batch.columns), strict=True)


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
