"""How alike two embeddings of the same rows are: CKA, neighbour overlap and cluster agreement."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import limits, progress
from repeval_spark.data.scan import Fold
from repeval_spark.data.table import MemoryTable, Table
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import Counts, count_table
from repeval_spark.kernels.health import Fault, id_text
from repeval_spark.kernels.moments import Comoments
from repeval_spark.kernels.search import Neighbors
from repeval_spark.metrics import external
from repeval_spark.metrics.derived import OVERLAP_NEIGHBORS, cka, overlaps
from repeval_spark.metrics.registry import named
from repeval_spark.passes import fitting, partitions
from repeval_spark.results import Result, count, estimate, exact, mean_error, undefined
from repeval_spark.runs.audit import Audit

NEEDS = frozenset({"pool", "scatter"})
_QUERIES = 2_000
_LISTED = OVERLAP_NEIGHBORS + 7  # the row itself, and a few that may tie with the last
_MOVED_ROWS = 20
_GROUPS = 20


def similarity(paired: Table, old: Audit, new: Audit) -> list[Result]:
    """`paired` is the old side's table, with the new vectors as its partner."""
    progress.step("Comparing neighbourhoods")
    usable = old.survey.health.usable
    wanted = usable if usable <= limits.EXACT_ROWS else _QUERIES
    queries = old.survey.sample.head(wanted), new.survey.sample.head(wanted)
    if wanted == usable:
        found: dict[Any, Any] = {"cross": Comoments.of(*(each.vectors for each in queries))}
        lists = [Neighbors.of(each, each.bare(), _LISTED) for each in queries]
    else:
        parts = {side: Fold(partial(_neighbors, side, each.bare())) for side, each in enumerate(queries)}
        found = paired.scan({"cross": Fold(_cross), **parts})
        lists = [found[side] for side in parts]
    shared = overlaps(queries[0].keys, lists[0], lists[1], usable - 1)
    rows = [named("cka", cka(old.survey.found["scatter"], new.survey.found["scatter"], found["cross"]))]
    rows += [named("neighbor_overlap", row) for row in _overlap_rows(shared, queries[0], old, wanted == usable)]
    if old.measured and new.measured:
        rows.append(named("cluster_agreement", _agreement(old, new)))
    for name, side in (("only_in_old", old), ("only_in_new", new)):
        rows.append(named(name, count(side.survey.health.faults[Fault.UNPAIRED], usable)))
    return [replace(row, variant="difference") for row in rows]


def coded_sample(side: Audit, rows: int) -> Block:
    """The head of an audit's sample, with its clusters."""
    assert side.measured is not None
    fits, sample = [side.measured.fitted], side.survey.sample.head(rows)
    table = partitions.coded(fitting.predicting(MemoryTable(side.table.spark, sample, side.table.fields), fits), fits)
    assert isinstance(table, MemoryTable)
    return table.block


def _cross(block: Block) -> Comoments:
    return Comoments.of(block.vectors, block.partner)


def _neighbors(side: int, queries: Block, block: Block) -> Neighbors:
    assert block.partner is not None
    return Neighbors.of(queries, Block(block.partner if side else block.vectors, block.keys, block.cosine), _LISTED)


def _overlap_rows(shared: np.ndarray, queries: Block, old: Audit, whole: bool) -> list[Result]:
    def mean(values: np.ndarray, rows: int) -> Result:
        return exact(values.mean(), rows) if whole else estimate(values.mean(), mean_error(values), rows)

    rows = [mean(shared, old.survey.health.usable)]
    for slicing in old.slicings:
        for code, places in members(slicing.codes(queries.columns)):
            rows.append(replace(mean(shared[places], len(places)), scope="slice", key=slicing.keys[code]))
    if "id" in queries.columns:
        moved = [place for place in np.argsort(shared, kind="stable")[:_MOVED_ROWS] if shared[place] < 1]
        by_id = {id_text(queries.columns["id"][int(place)].as_py()): shared[place] for place in moved}
        rows += [replace(exact(value, 1), scope="row", key=key) for key, value in by_id.items()]
    return rows


def _agreement(old: Audit, new: Audit) -> Result:
    usable = old.survey.health.usable
    left, right = (coded_sample(side, limits.EXACT_ROWS).clusters() for side in (old, new))

    def score(rows: np.ndarray | slice) -> Result:
        return external.adjusted_rand(Counts.of(count_table(left[rows], right[rows])))

    overall = score(slice(None))
    if len(left) == usable or overall.value is None:
        return overall
    # The delete-a-group jackknife.
    without = [score(np.arange(len(left)) % _GROUPS != group).value for group in range(_GROUPS)]
    if None in without:
        return undefined("too few rows have a cluster on both sides", usable)
    return estimate(overall.value, float(np.std(np.array(without)) * np.sqrt(_GROUPS - 1)), usable)
