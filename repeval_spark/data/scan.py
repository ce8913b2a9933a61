"""One read of a table that feeds many computations.

A `Fold` turns each block into a summary and adds them up. An `Exchange` first brings chosen rows together.
On Spark, both are added up on the executors, and the driver receives one summary of each.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby
from operator import add
from typing import Any

from pyspark import TaskContext
from pyspark.sql import DataFrame

from repeval_spark import limits
from repeval_spark.data import wire
from repeval_spark.data.wire import Batches, Message
from repeval_spark.kernels.block import Block

_FLUSH_BYTES = 16 * limits.MB
_ROWS_PER_MERGER = 20_000_000
_MOST_TASKS = 2_000


@dataclass(frozen=True)
class Fold:
    summarise: Callable[[Block], Any]  # summaries merge with +
    sees_empty: bool = False  # whether it also wants blocks whose rows were all rejected


@dataclass(frozen=True)
class Exchange:
    pick: Callable[[Block], Any]  # what to keep of a block; it has a length and `nbytes`
    deal: Callable[[list[Any]], Iterable[tuple[int, Any]]]  # several picks, regrouped as (group, piece)
    summarise: Callable[[list[Any]], Any]  # all the pieces of one group; summaries merge with +
    groups: int


Part = Fold | Exchange
Parts = Mapping[Any, Part]
Emit = Callable[[Callable[[Iterator[Block]], Batches], str], DataFrame]


def scan_blocks(blocks: Iterable[Block], parts: Parts) -> dict[Hashable, Any]:
    """In this process. A part that saw no row has no entry."""
    listed = list(parts.values())
    messages = sorted(_mapped(listed, blocks, 0), key=lambda message: message[:2])
    return _totals(list(parts), _reduced(listed, messages))


def scan_frame(emit: Emit, rows: int, parts: Parts) -> dict[Hashable, Any]:
    """On Spark, as one job."""
    listed = list(parts.values())
    mergers = min(-(-rows // _ROWS_PER_MERGER), 64) or 1
    tasks = min(max([mergers, *(part.groups for part in listed if isinstance(part, Exchange))]), _MOST_TASKS)
    # Mergers need no closure of a fold, which may hold all the centroids.
    exchanges = [part if isinstance(part, Exchange) else None for part in listed]
    frame = wire.routed(emit(partial(_map_task, listed, mergers), wire.SCHEMA), tasks)
    frame = frame.mapInArrow(partial(_reduce_task, exchanges), wire.SCHEMA)
    if mergers > 1:
        frame = wire.routed(frame, 1).mapInArrow(partial(_merge_task, exchanges), wire.SCHEMA)
    return _totals(list(parts), wire.collected(frame))


def _map_task(parts: Sequence[Part], mergers: int, blocks: Iterator[Block]) -> Batches:
    task = TaskContext.get()
    return wire.packed(_mapped(parts, blocks, task.partitionId() % mergers if task else 0))


def _reduce_task(parts: Sequence[Part | None], batches: Batches) -> Batches:
    return wire.packed(_reduced(parts, wire.unpacked(batches)))


def _merge_task(parts: Sequence[Part | None], batches: Batches) -> Batches:
    def merged() -> Iterator[Message]:
        for part, messages in groupby(wire.unpacked(batches), key=lambda message: message.part):
            if isinstance(parts[part], Exchange):
                yield from messages
            else:
                yield Message(0, part, reduce(add, (message.content for message in messages)))

    return wire.packed(merged())


def _mapped(parts: Sequence[Part], blocks: Iterable[Block], merger: int) -> Iterator[Message]:
    summaries: dict[int, Any] = {}
    picked: dict[int, list[Any]] = defaultdict(list)

    def dealt(index: int) -> Iterator[Message]:
        part = parts[index]
        assert isinstance(part, Exchange)
        return (Message(group, index, piece) for group, piece in part.deal(picked.pop(index)))

    for block in blocks:
        for index, part in enumerate(parts):
            if isinstance(part, Fold):
                if len(block) or part.sees_empty:
                    summary = part.summarise(block)
                    summaries[index] = summaries[index] + summary if index in summaries else summary
            elif len(block) and len(piece := part.pick(block)):
                picked[index].append(piece)
                if len(picked[index]) > 500 or sum(each.nbytes for each in picked[index]) > _FLUSH_BYTES:
                    yield from dealt(index)
    for index in list(picked):
        yield from dealt(index)
    yield from (Message(merger, index, summary) for index, summary in summaries.items())


def _reduced(parts: Sequence[Part | None], messages: Iterable[Message]) -> Iterator[Message]:
    for (_, index), group in groupby(messages, key=lambda message: message[:2]):
        part, contents = parts[index], (message.content for message in group)
        yield Message(0, index, part.summarise(list(contents)) if isinstance(part, Exchange) else reduce(add, contents))


def _totals(names: Sequence[Hashable], messages: Iterable[Message]) -> dict[Hashable, Any]:
    totals: dict[Hashable, Any] = {}
    for _, index, summary in messages:
        name = names[index]
        totals[name] = totals[name] + summary if name in totals else summary
    return totals
