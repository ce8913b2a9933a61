"""One read of a table that feeds many computations.

A `Fold` turns each block into a summary and adds them up. An `Exchange` first brings chosen rows together.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any, NamedTuple

from repeval_spark import limits
from repeval_spark.kernels.block import Block

_FLUSH_BYTES = 16 * limits.MB

Step = Callable[[Block], Block]


@dataclass(frozen=True)
class Fold:
    summarise: Callable[[Block], Any]  # summaries merge with +
    sees_empty: bool = False  # whether it also wants blocks whose rows were all rejected
    steps: tuple[Step, ...] = ()  # what each block goes through first; the planner sets them
    update: Callable[[Any, Block], Any] | None = None  # a quicker way to add a block to a summary
    least_rows: int = 0  # that a task should have, where its summary is as large as many rows
    size: int = 0  # the most bytes that its summary takes, where that can be many megabytes


@dataclass(frozen=True)
class Exchange:
    pick: Callable[[Block], Any]  # what to keep of a block; it has a length and `nbytes`
    deal: Callable[[list[Any]], Iterable[tuple[int, Any]]]  # several picks, regrouped as (group, piece)
    summarise: Callable[[list[Any]], Any]  # all the pieces of one group; summaries merge with +
    groups: int
    steps: tuple[Step, ...] = ()
    light: bool = False  # whether it is small and quick enough for the driver, where the table is not large
    shows: bool = False  # whether it wants the `show` column
    size: int = 0  # as for a `Fold`


Part = Fold | Exchange
Parts = Mapping[Any, Part]


class Message(NamedTuple):
    address: int  # messages with one address meet in one task
    part: int  # there they arrive in this order
    content: Any


def through(steps: Sequence[Step], block: Block) -> Block:
    return reduce(lambda rows, step: step(rows), steps, block)


def mapped(parts: Sequence[Part], blocks: Iterable[Block], merger: int) -> Iterator[Message]:
    """One task's share of a scan."""
    summaries: dict[int, Any] = {}
    picked: dict[int, list[Any]] = defaultdict(list)

    def dealt(index: int) -> Iterator[Message]:
        part = parts[index]
        assert isinstance(part, Exchange)
        return (Message(group, index, piece) for group, piece in part.deal(picked.pop(index)))

    for read in blocks:
        views: dict[tuple[Step, ...], Block] = {(): read}  # parts that begin with the same steps share their work
        for index, part in enumerate(parts):
            for end in range(1, len(part.steps) + 1):
                if part.steps[:end] not in views:
                    views[part.steps[:end]] = part.steps[end - 1](views[part.steps[: end - 1]])
            block = views[part.steps]
            if isinstance(part, Fold):
                if len(block) and part.update and index in summaries:
                    summaries[index] = part.update(summaries[index], block)
                elif len(block) or part.sees_empty:
                    summary = part.summarise(block)
                    summaries[index] = summaries[index] + summary if index in summaries else summary
            elif len(block) and len(piece := part.pick(block)):
                picked[index].append(piece)
                if len(picked[index]) > 500 or sum(each.nbytes for each in picked[index]) > _FLUSH_BYTES:
                    yield from dealt(index)
    for index in list(picked):
        yield from dealt(index)
    yield from (Message(merger, index, summary) for index, summary in summaries.items())


def reduced(parts: Sequence[Part | None], messages: Iterable[Message]) -> Iterator[Message]:
    """`messages` are sorted by address and part."""
    for (_, index), group in groupby(messages, key=lambda message: message[:2]):
        part, contents = parts[index], (message.content for message in group)
        yield Message(0, index, part.summarise(list(contents)) if isinstance(part, Exchange) else reduce(add, contents))


def merged(parts: Parts, messages: Iterable[Message]) -> dict[Any, Any]:
    """A scan's results from all its tasks' messages, in one process."""
    ordered = sorted(messages, key=lambda message: message[:2])
    return totals(list(parts), reduced(list(parts.values()), ordered))


def totals(names: Sequence[Hashable], messages: Iterable[Message]) -> dict[Any, Any]:
    """A part that saw no row has no entry."""
    found: dict[Hashable, Any] = {}
    for _, index, summary in messages:
        name = names[index]
        found[name] = found[name] + summary if name in found else summary
    return found
