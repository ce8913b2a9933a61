"""Planning a neighbour join: the cells, how many to probe for the wanted recall, and which task gets what."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repeval_spark import limits, progress
from repeval_spark.engine import Fold, MemoryTable, Roles, Subject, Table, measure
from repeval_spark.engine.survey import WrongDimension
from repeval_spark.kernels.arrays import far_rows, members, spans, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.cells import Cells
from repeval_spark.kernels.kmeans import KMeansSolver
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.options.settings import Settings

CHEAP_PRODUCTS = 2e11  # queries x references x dimensions that an exact search gets through in seconds
TUNING_QUERIES = 2_000
_TASK_PRODUCTS = 2e11
_ROWS_PER_CELL = 32  # in the sample that the centres are fitted on


@dataclass(frozen=True, eq=False)
class Side:
    table: Table
    rows: int  # usable
    sample: Block
    thinned: Side | None = None  # where the search counts copies once: about one row for each thing


@dataclass(frozen=True, eq=False)
class Plan:
    """A shard is a set of cells. Its references are cut into `parts` and its queries into `splits`, both by hash,
    and each part meets each split in a task of its own. So no task is overloaded, however skewed the data is."""

    cells: Cells
    shard_of: np.ndarray  # by cell
    parts: np.ndarray  # by shard
    splits: np.ndarray

    @property
    def first_task(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.parts * self.splits))


def surveyed(
    open_with: Callable[[bool], Table], roles: Roles, settings: Settings, least: Callable[[Table], int] = lambda _: 0
) -> Side:
    """A table with its vectors checked, and a sample of at least `least` rows. `open_with` takes `guess`."""
    for guess in (True, False):
        table = open_with(guess)
        rows = max(least(table), sample_rows(table.rows, table.dimension))
        subject = Subject(["health", "sample"], table=table, roles=roles, settings=settings, sample_rows=rows)
        with suppress(WrongDimension):
            measure([subject])
            break
    usable, sample = subject["health"].usable, subject["sample"]
    return Side(MemoryTable(sample) if len(sample) == usable else table, usable, sample)


def cell_count(references: int, dimension: int) -> int:
    most = min(limits.rows_within(limits.CLOSURE_BYTES, dimension) // 2, limits.sample_rows(dimension) // 8)
    return int(np.clip(np.sqrt(references), 1, most))


def sample_rows(references: int, dimension: int) -> int:
    return max(limits.EXACT_ROWS, _ROWS_PER_CELL * cell_count(references, dimension))


def is_cheap(queries: int, references: int, dimension: int) -> bool:
    return queries <= 2 * TUNING_QUERIES or queries * references * dimension <= CHEAP_PRODUCTS


def exact_search(queries: Block, references: Table, k: int) -> Neighbors:
    """Stream the references past a few queries."""
    return references.scan({0: Fold(partial(Neighbors.of, queries.bare(), k=k))})[0]


def plan_join(queries: Side, references: Side, k: int, recall: float, dot: bool, apart_by: str | None = None) -> Plan:
    dimension = references.table.dimension
    sample = references.sample.head(sample_rows(references.rows, dimension))
    tuning = min(TUNING_QUERIES, limits.rows_within(limits.CLOSURE_BYTES, dimension))
    asking, cells = queries.sample.head(tuning), Cells(np.zeros((1, dimension)))
    if recall < 1 and not is_cheap(queries.rows, references.rows, dimension):
        progress.step("Tuning the neighbour join")
        # Copies would fill the sampled queries' lists, and make one probe seem enough.
        things = references.thinned or references
        fitted = _fit_cells(things.sample.head(len(sample)), cell_count(things.rows, dimension), k, apart_by)
        trial = (queries.thinned or queries).sample.head(tuning)
        cells = _tuned(replace(fitted, dot=dot), trial, things.table, k, recall, apart_by)
    stored = np.bincount(cells.of(sample.points), minlength=len(cells.centres)) * (references.rows / len(sample))
    room = limits.rows_within(limits.SHARD_BYTES, dimension)
    shard_of = _shards(cells.centres, stored, room)
    asked = np.bincount(cells.probed(asking.points).ravel(), minlength=len(stored)) * (queries.rows / len(asking))
    parts = np.ceil(np.bincount(shard_of, stored) / room).clip(1)
    # A query costs its products, and as much again as some 500 references for being moved and merged.
    work = np.bincount(shard_of, asked * (stored + 500)) * dimension / parts
    # Each further split copies the references, so stop where that would outweigh the queries.
    splits = np.minimum(np.ceil(work / _TASK_PRODUCTS), np.ceil(queries.rows / 20_000)).clip(1)
    return Plan(cells, shard_of, parts.astype(np.intp), splits.astype(np.intp))


def _fit_cells(sample: Block, cells: int, k: int, apart_by: str | None) -> Cells:
    """Every cell keeps at least k sampled references that any query may find, so that one probe fills its list."""
    near = sample.take(~far_rows(sample.points, cells))
    centres = KMeansSolver(near.points).iterate(near.distinct().head(cells).points, 8)
    own = Cells(centres).of(sample.points)
    sizes = np.bincount(own, minlength=len(centres))
    if apart_by:
        groups = sample.columns[apart_by].to_numpy()
        for cell, rows in members(own):
            sizes[cell] -= np.unique(groups[rows], return_counts=True)[1].max()
    return Cells(centres[sizes >= min(k, sizes.max())] if sizes.max() >= k else centres[:1])


def _tuned(cells: Cells, asking: Block, references: Table, k: int, recall: float, apart_by: str | None) -> Cells:
    """The fewest probes that reach `recall` on the sampled queries, with two standard errors to spare."""
    queries = asking.changed(columns={apart_by: asking.columns[apart_by]} if apart_by else {}, rejected=None)
    add = partial(_true_cells, cells, queries, k, apart_by)
    truth = references.scan({0: Fold(partial(add, None), update=add)})[0].codes[:, :, 0]
    ranks = np.empty(truth.shape, np.intp)
    for part in spans(len(asking), 256):
        origin = 0 if cells.dot else cells.centres.mean(axis=0)
        scores = (asking.points[part] - origin) @ (origin - cells.centres).T
        order = np.argsort(scores if cells.dot else scores + squared_norms(cells.centres - origin) / 2)
        ranks[part] = np.take_along_axis(np.argsort(order), truth[part], 1)
    for probes in range(1, len(cells.centres) // 3):
        found = (ranks < probes).mean(axis=1)
        if found.mean() - 2 * found.std() / np.sqrt(len(found)) >= recall:
            return replace(cells, probes=probes)
    return Cells(cells.centres[:1])  # with so little structure, the exhaustive search is no slower


def _true_cells(
    cells: Cells, asking: Block, k: int, apart_by: str | None, known: Neighbors | None, block: Block
) -> Neighbors:
    """Only the few rows that get onto a list need their cell. Until then, a row's code is its negated place."""
    block = block.changed(codes=-1 - np.arange(len(block))[:, None])
    found = (known or Neighbors.empty(len(asking), k, 1, cells.dot)).updated(asking, block, apart_by)
    rows, places = np.unique(-1 - found.codes[found.codes < 0], return_inverse=True)
    found.codes[found.codes < 0] = cells.of(block.points[rows])[places]
    return found


def _shards(centres: np.ndarray, stored: np.ndarray, room: int) -> np.ndarray:
    """Halve the cells along their main axis until each set fits a task. Nearby cells stay together,
    so a query, which is copied once for each shard that it probes, is copied to few."""
    shard_of, waiting, made = np.zeros(len(centres), np.intp), [np.arange(len(centres))], 0
    while waiting:
        cells = waiting.pop()
        if len(cells) == 1 or stored[cells].sum() <= room:
            shard_of[cells], made = made, made + 1
            continue
        centred = centres[cells] - centres[cells].mean(axis=0)
        axis = centred[np.abs(centred).sum(axis=1).argmax()]
        for _ in range(8):
            axis = centred.T @ (centred @ axis)
            axis /= np.abs(axis).max() or 1
        cells = cells[np.argsort(centred @ axis, kind="stable")]
        middle = int(np.clip(np.searchsorted(np.cumsum(stored[cells]), stored[cells].sum() / 2), 1, len(cells) - 1))
        waiting += [cells[:middle], cells[middle:]]
    return shard_of
