"""How alike two embeddings of the same rows are: CKA, neighbour overlap and cluster agreement."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from repeval_spark import limits
from repeval_spark.clustering.fitting import coded_block
from repeval_spark.engine import Fold, MemoryTable, Scan, Step, Steps, Subject, Table, summary, supplied, through
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import Counts, count_table
from repeval_spark.kernels.health import Fault, id_text
from repeval_spark.kernels.moments import Comoments
from repeval_spark.kernels.search import Neighbors
from repeval_spark.metrics import external
from repeval_spark.metrics.derived import OVERLAP_NEIGHBORS, cka, overlaps
from repeval_spark.metrics.registry import named
from repeval_spark.results import Result, count, estimate, exact, mean_error, undefined

NEEDS = ("scatter_matrix", "cross_products", "neighbor_lists", "slicings")
_QUERIES = 2_000
_LISTED = OVERLAP_NEIGHBORS + 7  # the row itself, and a few that may tie with the last
_MOVED_ROWS = 20
_GROUPS = 20


supplied("reference")  # the first side, for every other


@summary(doing="finds sampled rows' neighbours")
def neighbor_lists(checked_table: Table, sample: Block, usable: int) -> Steps[tuple[Block, Neighbors]]:
    """Of every row, or above 20,000, of sampled rows among all."""
    queries = sample.head(usable if usable <= limits.EXACT_ROWS else _QUERIES)
    return queries, (yield Scan(checked_table, Fold(partial(Neighbors.of, queries.bare(), k=_LISTED))))


@summary(doing="multiplies the sides")
def cross_products(table: Table, reference: Subject) -> Steps[Comoments]:
    other = reference["table"]
    if isinstance(table, MemoryTable):
        return Comoments.of(other.block.vectors, table.block.vectors)
    return (yield Scan(table.root, Fold(partial(_cross, other.steps, table.steps))))


def similarity(old: Subject, new: Subject) -> list[Result]:
    usable, (queries, before), after = old["usable"], old["neighbor_lists"], new["neighbor_lists"][1]
    shared = overlaps(queries.keys, before, after, usable - 1)
    rows = [named("cka", cka(old["scatter_matrix"], new["scatter_matrix"], new["cross_products"]))]
    rows += [named("neighbor_overlap", row) for row in _overlap_rows(shared, queries, old, len(queries) == usable)]
    if old.get("measured") and new.get("measured"):
        rows.append(named("cluster_agreement", _agreement(old, new)))
    for name, side in (("only_in_old", old), ("only_in_new", new)):
        rows.append(named(name, count(side["health"].faults[Fault.UNPAIRED], usable)))
    return [replace(row, variant="difference") for row in rows]


def coded_sample(side: Subject, rows: int) -> Block:
    """The head of a subject's sample, with its clusters."""
    return coded_block(side["sample"].head(rows), [side["measured"].fitted], side["platform"])


def _cross(left: Sequence[Step], right: Sequence[Step], block: Block) -> Comoments:
    return Comoments.of(through(left, block).vectors, through(right, block).vectors)


def _overlap_rows(shared: np.ndarray, queries: Block, old: Subject, whole: bool) -> list[Result]:
    def mean(values: np.ndarray, rows: int) -> Result:
        return exact(values.mean(), rows) if whole else estimate(values.mean(), mean_error(values), rows)

    rows = [mean(shared, old["usable"])]
    for slicing in old["slicings"]:
        for code, places in members(slicing.codes(queries.columns)):
            rows.append(replace(mean(shared[places], len(places)), scope="slice", key=slicing.keys[code]))
    if "id" in queries.columns:
        moved = [place for place in np.argsort(shared, kind="stable")[:_MOVED_ROWS] if shared[place] < 1]
        by_id = {id_text(queries.columns["id"][int(place)].as_py()): shared[place] for place in moved}
        rows += [replace(exact(value, 1), scope="row", key=key) for key, value in by_id.items()]
    return rows


def _agreement(old: Subject, new: Subject) -> Result:
    usable = old["usable"]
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
