"""What is near and what is far in a table, measured on a sample before every row is judged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repeval_spark.engine import MemoryTable, Steps, Table
from repeval_spark.engine.searching import nearest_rows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.label_votes import VOTERS
from repeval_spark.kernels.near_copies import DuplicateDistance, duplicate_distance, thinned
from repeval_spark.kernels.outliers import Spacing, mean_distances
from repeval_spark.spark.join_plan import Side

LEAST_ROWS = 12  # distinct ones, for a row to be judged by its neighbours
_QUERIES = 1_000


@dataclass(frozen=True, eq=False)
class Scale:
    """A table's own distances."""

    near: DuplicateDistance
    spacing: Spacing | None  # None if the table has too few distinct rows
    things: Side  # about one row for each set of near copies


def measure_scale(side: Side, given_distance: float | None) -> Steps[Scale]:
    """`given_distance` is the user's duplicate distance, if there is one, in the units of the run's distance."""
    if given_distance is None:
        near = duplicate_distance(side.sample, side.rows)
    else:
        near = DuplicateDistance(float(np.sqrt(2 * given_distance)) if side.sample.cosine else given_distance)
    sample = thinned(side.sample, near.distance)
    things = Side(MemoryTable(sample), len(sample), sample)
    queries = thinned(sample.bare(), near.distance).head(_QUERIES)  # whatever their labels
    if len(queries) < LEAST_ROWS:
        return Scale(near, None, things)
    if len(side.sample) < side.rows:
        things = Side(side.table, side.rows, sample)
    share = 1.0
    while True:
        found, _ = yield from nearest_rows(things.table, queries, VOTERS + 1, False)
        is_copy = found.squared <= near.distance**2
        copies = float(np.median(is_copy.sum(axis=1)))
        if copies <= 1 or isinstance(things.table, MemoryTable):
            break
        # A large table cannot be thinned here. Where most rows have n copies, one row in n lies as densely as the
        # things themselves do.
        share /= copies
        things = Side(_sampled(side.table, share), max(round(share * side.rows), 1), sample)
    query, place = np.nonzero(~is_copy & np.isfinite(found.squared))
    distances = mean_distances(query, np.sqrt(found.squared[query, place]), len(queries))
    distances = distances[~np.isnan(distances)]
    return Scale(near, Spacing.of(sample, distances) if len(distances) else None, things)


def by_direction(side: Side) -> Side:
    """The same rows under cosine distance."""
    return Side(side.table.mapped(_as_cosine), side.rows, _as_cosine(side.sample))


def _as_cosine(block: Block) -> Block:
    return replace(block, cosine=True)


def _sampled(table: Table, share: float) -> Table:
    return table.mapped(partial(_sampled_block, np.uint64(share * hashing.TOP)))


def _sampled_block(threshold: np.uint64, block: Block) -> Block:
    return block.take(block.draw("things") <= threshold)
