"""How alike two embeddings of the same rows are: CKA, neighbour overlap and cluster agreement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from repeval_spark import limits
from repeval_spark.clustering.fitting import coded_block
from repeval_spark.engine import Fold, MemoryTable, Roles, Scan, Step, Steps, Subject, Table, summary, supplied, through
from repeval_spark.engine.searching import nearest_rows
from repeval_spark.kernels.arrays import members
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import Counts, count_table
from repeval_spark.kernels.hashing import content_hash
from repeval_spark.kernels.health import id_text
from repeval_spark.kernels.moments import Comoments
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.metrics import external
from repeval_spark.metrics.derived import OVERLAP_NEIGHBORS, cka, overlaps
from repeval_spark.metrics.registry import named
from repeval_spark.metrics.retrieval import SAMPLED_QUERIES
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, estimate, exact, mean_error, undefined

NEEDS = ("scatter_matrix", "cross_products", "neighbor_lists", "cross_lists", "slicings")
_SPARE = 7  # the row itself, and a few that may tie with the last
_CROSS_QUERIES = 500
_MOVED_ROWS = 20
_GROUPS = 20

supplied("reference")  # the first side, for every other


@dataclass(frozen=True, eq=False)
class Lists:
    queries: Block
    found: Neighbors
    whole: bool  # every distinct vector is a query


def with_origin(block: Block) -> Block:
    """Rows whose first side's vectors are equal count as one neighbour, or copies would crowd out all the others."""
    return replace(block, columns=block.columns | {"origin": pa.array(content_hash(block.vectors).view(np.int64))})


@summary(doing="searches for each query's nearest rows")
def neighbor_lists(checked_table: Table, sample: Block, usable: int, roles: Roles, settings: Settings) -> Steps[Lists]:
    """Of every row, or above 20,000, of sampled rows among all."""
    whole = usable <= limits.EXACT_ROWS
    depth = max(OVERLAP_NEIGHBORS, settings.rescore * settings.at[0] * bool(settings.compress))
    # Where no verdict and no slice rests on it, a standard error of 0.01 will do.
    decides = settings.compress or roles.slices or not (roles.has("label") or settings.relevance is not None)
    queries = usable if whole else SAMPLED_QUERIES if decides else _CROSS_QUERIES
    return (yield from _lists(checked_table, sample, queries, depth, settings, whole))


@summary(doing="searches for each query's nearest rows")
def cross_lists(
    reference: Subject, subject: Subject, sample: Block, usable: int, settings: Settings
) -> Steps[Lists | None]:
    """What new queries would find in the old index."""
    (table,) = yield [(reference, "checked_table")]
    if table.dimension != sample.dimension:
        return None
    return (yield from _lists(table, sample, _CROSS_QUERIES, OVERLAP_NEIGHBORS, settings, usable <= _CROSS_QUERIES))


@summary(doing="multiplies the sides")
def cross_products(table: Table, reference: Subject) -> Steps[Comoments]:
    other = reference["table"]
    if isinstance(table, MemoryTable):
        return Comoments.of(other.block.vectors, table.block.vectors)
    fold = Fold(partial(_cross, other.steps, table.steps), size=8 * other.dimension * table.dimension)
    return (yield Scan(table.root, fold))


def similarity(old: Subject, new: Subject) -> list[Result]:
    """The rows of each measure whose summaries the two have."""
    before, after, settings = old.get("neighbor_lists"), new.get("neighbor_lists"), old["settings"]
    rows = _overlap_rows(before, after, old["slicings"]) if before else []
    if settings.compress:
        depth = settings.at[0]
        kept = overlaps(before.queries.keys, before.found, after.found, depth, depth * settings.rescore)
        rows.append(named("rescored_overlap", _mean(kept, before.whole)))
    if cross := new.get("cross_lists"):
        kept = overlaps(cross.queries.keys, before.found.head(len(cross.queries)), cross.found)
        rows.append(named("cross_overlap", _mean(kept, cross.whole)))
    if new.get("cross_products"):
        rows.append(named("cka", cka(old["scatter_matrix"], new["scatter_matrix"], new["cross_products"])))
    if old.get("measured") and new.get("measured"):
        rows.append(named("cluster_agreement", _agreement(old, new)))
    return [replace(row, variant="difference") for row in rows]


def coded_sample(side: Subject, rows: int) -> Block:
    """The head of a subject's sample, with its clusters."""
    return coded_block(side["sample"].head(rows), [side["measured"].fitted], side["platform"])


def _lists(table: Table, sample: Block, rows: int, depth: int, settings: Settings, whole: bool) -> Steps[Lists]:
    queries = _by_origin(sample)
    queries = queries.take(np.sort(np.unique(queries.keys, return_index=True)[1])[:rows])
    found, _ = yield from nearest_rows(table.mapped(_by_origin), queries, depth + _SPARE, settings.dot, repeats=True)
    return Lists(replace(queries, vectors=queries.vectors[:, :0].copy()), found, whole)


def _by_origin(block: Block) -> Block:
    return replace(block, keys=block.columns["origin"].to_numpy().view(np.uint64))


def _cross(left: Sequence[Step], right: Sequence[Step], block: Block) -> Comoments:
    return Comoments.of(through(left, block).vectors, through(right, block).vectors)


def _mean(values: np.ndarray, whole: bool) -> Result:
    return exact(values.mean(), len(values)) if whole else estimate(values.mean(), mean_error(values), len(values))


def _overlap_rows(old: Lists, new: Lists, slicings: Sequence) -> list[Result]:
    shared, columns = overlaps(old.queries.keys, old.found, new.found), old.queries.columns
    rows = [_mean(shared, old.whole)]
    for slicing in slicings:
        for code, places in members(slicing.codes(columns)):
            rows.append(replace(_mean(shared[places], old.whole), scope="slice", key=slicing.keys[code]))
    if "id" in columns:
        moved = [place for place in np.argsort(shared, kind="stable")[:_MOVED_ROWS] if shared[place] < 1]
        by_id = {id_text(columns["id"][int(place)].as_py()): shared[place] for place in moved}
        rows += [replace(exact(value, 1), scope="row", key=key) for key, value in by_id.items()]
    displaced = _mean((shared <= 1 / OVERLAP_NEIGHBORS).astype(float), old.whole)
    return [*(named("neighbor_overlap", row) for row in rows), named("displaced_share", displaced)]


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
