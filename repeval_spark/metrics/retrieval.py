"""Group `retrieval`: how well an exact search finds what it should, by label or by judgements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from repeval_spark import limits
from repeval_spark.engine import (
    Fold,
    Missing,
    Roles,
    Scan,
    Slicing,
    Steps,
    Subject,
    Table,
    summary,
    supplied,
    with_label,
)
from repeval_spark.engine.searching import nearest_rows
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import rank_within
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.kernels.ranks import Rankings
from repeval_spark.metrics.registry import group, metric, register
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, estimate, exact, mean_error

SAMPLED_QUERIES = 2_000
_SEARCHING = "searches for each query's nearest rows"
_DESCRIPTIONS = {
    "ndcg": "How near the top the relevant rows come, from 0 to 1 (normalised discounted cumulative gain).",
    "recall": "The share of a query's relevant rows that are among its first results.",
    "precision": "The share of a query's first results that are relevant.",
    "mrr": "One over the rank of the first relevant result, or 0 if there is none among the first.",
    "map": "Mean average precision: the precision at each relevant result, summed, over all that are relevant.",
    "hit_rate": "The share of queries with a relevant row among their first results.",
}


def _judged(_: Roles, settings: Settings) -> bool:
    return settings.relevance is not None


def _obstacle(roles: Roles, settings: Settings) -> str | None:
    if _judged(roles, settings):
        return None if roles.has("id") else "matches judgements to rows by id, and the table has none. Set id."
    return None if roles.has("label") else "needs to know what is relevant. Set label, or relevance."


group("retrieval", default=_judged, obstacle=_obstacle, resampled=False)
supplied("judgements", "query_table", "real")


@dataclass(frozen=True, eq=False)
class Judgements:
    """The relevant pairs, with ids as hashes."""

    queries: np.ndarray  # sorted
    ids: np.ndarray  # their text
    documents: np.ndarray  # sorted
    query: np.ndarray  # for each pair, a position in `queries`; pairs are sorted by query and document
    document: np.ndarray
    gain: np.ndarray
    population: int  # queries with something relevant, of which these may be a sample
    nothing_relevant: int
    example: str  # a document's id


@summary(name="rankings", doing=_SEARCHING)
def by_label(
    checked_table: Table, labelled_sample: Block, labelled: int, slicings: Sequence[Slicing], settings: Settings
) -> Steps[Rankings]:
    """A query is a labelled row, and the other rows with its label are relevant."""
    queries, depth = (
        labelled_sample.head(labelled if labelled <= limits.EXACT_ROWS else SAMPLED_QUERIES),
        settings.at[-1],
    )
    names = pc.unique(queries.columns["label"]).to_pylist()
    own = text_codes(queries.columns["label"], names)
    table = checked_table.mapped(partial(_coded_by_label, names))
    sizes = Fold(lambda block: np.bincount(block.clusters() + 1, minlength=len(names) + 1)[1:])
    found, (sizes,) = yield from nearest_rows(table, queries, depth + 1, settings.dot, also=[sizes])
    kept = sizes[own] > 1
    if not kept.any():
        raise TooFewRows("No two rows share a label, so a search has nothing to find. Use a coarser label.")
    others = _without(found, found.keys == queries.keys[:, None])
    gains = ((found.codes[:, :, 0] == own[:, None]) & np.isfinite(found.squared))[others].reshape(-1, depth)[kept]
    relevant = sizes[own][kept] - 1
    groups = {
        ("slice", at): np.array(each.keys, object)[each.codes(queries.columns)][kept]
        for at, each in enumerate(slicings)
    }
    groups |= {("label", 0): queries.texts("label")[kept]} if len(names) <= limits.CLASSES else {}
    population = len(gains) if len(queries) == labelled else max(round(labelled * kept.mean()), len(gains) + 1)
    ideal = np.arange(depth) < relevant[:, None]
    left_out = round(labelled * (1 - kept.mean()))
    return Rankings(gains, ideal, relevant, settings.at, labelled - 1, population, groups, nothing_relevant=left_out)


@summary(doing="gathers the judged queries")
def query_vectors(query_table: Table, judgements: Judgements, subject: Subject) -> Steps[Block]:
    """One row for each judged query that has a usable vector."""
    gathered = yield Scan(query_table, {0: Fold(partial(_judged_rows, judgements.queries))})
    if not sum(map(len, gathered.get(0, []))):
        yield [(subject, "usable")]  # which may know of a deeper cause
        where = (
            "the queries"
            if subject["settings"].queries is not None
            else "the table (set queries if they are elsewhere)"
        )
        raise InputError(
            f"No query_id in relevance, such as {judgements.ids[0]!r}, is the id of a usable row of {where}. "
            "Check id, and the columns of relevance."
        )
    rows = Block.concat(gathered[0])
    rows = rows.take(np.argsort(rows.keys))
    return rows.take(np.unique(_id_hashes(rows), return_index=True)[1])


@summary(doing="looks for the judged documents")
def documents_found(table: Table, judgements: Judgements, subject: Subject) -> Steps[np.ndarray]:
    found = yield Scan(table, Fold(partial(_present, judgements.documents)))
    yield [(subject, "usable")]
    if not found.any():
        raise InputError(
            f"No doc_id in relevance, such as {judgements.example!r}, is the id of a usable row of the table. "
            "Check id, and the columns of relevance."
        )
    return found


@summary(name="rankings", when=_judged, doing=_SEARCHING)
def by_judgements(
    table: Table, query_vectors: Block, judgements: Judgements, subject: Subject, roles: Roles, settings: Settings
) -> Steps[Rankings]:
    """Queries from a table of their own are searched in the first pass."""
    depth, total, itself = settings.at[-1], len(judgements.queries), settings.queries is None
    found, _ = yield from nearest_rows(table.mapped(_coded_by_id), query_vectors, depth + itself, settings.dot)
    usable, documents_found = yield [(subject, "usable"), (subject, "documents_found")]
    hashes, listed = found.codes[:, :, 0], np.isfinite(found.squared)
    if itself:
        others = _without(found, found.keys == query_vectors.keys[:, None])
        hashes, listed = (each[others].reshape(-1, depth) for each in (hashes, listed))
    asked, (document, judged) = (
        _places(judgements.queries, _id_hashes(query_vectors))[0],
        _places(judgements.documents, hashes),
    )
    size = len(judgements.documents)
    pairs = asked[:, None] * size + document
    pair, relevant = _places(judgements.query * size + judgements.document, pairs)
    relevant &= judged & listed
    relevant[relevant] = rank_within(pairs[relevant]) == 0  # where rows share an id, it is found once
    gains, ideal = np.zeros((total, depth)), np.zeros((total, depth))
    gains[asked] = judgements.gain[pair] * relevant
    best = np.lexsort((-judgements.gain, judgements.query))
    best = best[(ranks := rank_within(judgements.query[best])) < depth]
    ideal[judgements.query[best], ranks[ranks < depth]] = judgements.gain[best]
    groups = {}
    for at, title in enumerate(roles.slices):
        if f"slice_{at}" in query_vectors.columns:
            groups["slice", at] = np.full(total, "", object)
            groups["slice", at][asked] = f"{title}=" + query_vectors.texts(f"slice_{at}")
    return Rankings(
        gains,
        ideal,
        np.bincount(judgements.query),
        settings.at,
        usable - itself,
        judgements.population,
        groups,
        judgements.ids,
        judgements.nothing_relevant,
        total - len(asked),
        int(np.count_nonzero(~documents_found[judgements.document])),
    )


@summary(name="rankings", when=lambda roles, _: roles.random)
def by_chance(real: Subject, repeat: int) -> Rankings | Missing:
    """Random vectors rank the rows at random, which takes no search, and so can be done at the table's own size."""
    if not (like := real.get("rankings")):
        return Missing()
    rng = np.random.default_rng(hashing.salt("rankings", real["settings"].seed, repeat))
    hits = rng.random(like.gains.shape) < like.relevant[:, None] / like.candidates
    hits &= (hits.cumsum(axis=1) <= like.relevant[:, None]) & (np.arange(hits.shape[1]) < like.candidates)
    gains = like.ideal.sum(axis=1) / np.count_nonzero(like.ideal, axis=1)
    return replace(like, gains=hits * gains[:, None], groups={})


def paired_errors(old: Rankings, new: Rankings) -> Iterator[tuple[tuple[str, str, str, str | None], float | None]]:
    """The error of each difference, over the queries that other users might have asked."""
    # By label, a hit lifts both the query and its neighbour, which is a query too if it was sampled. That makes the
    # spread over queries too small by up to 1.5 times (see the trials in docs/comparing.md).
    coupling = 1 if old.ids is not None else np.sqrt(1 + 1.25 * len(old.gains) / old.population)
    for (name, depth), before in old.scores.items():
        change = new.scores[name, depth] - before
        for scope, key, rows in old.subsets:
            error = mean_error(change[rows])
            yield (f"retrieval_{name}", f"at={depth}", scope, key), error and error * coupling


def _rows(name: str, rankings: Rankings) -> Iterator[Result]:
    sampled = len(rankings.gains) < rankings.population
    for depth in rankings.depths:
        for scope, key, rows in rankings.subsets:
            values = rankings.scores[name, depth][rows]
            row = estimate(values.mean(), mean_error(values), len(rows)) if sampled else exact(values.mean(), len(rows))
            yield replace(row, params=f"at={depth}", scope=scope, key=key)


for _name, _text in _DESCRIPTIONS.items():
    register(f"retrieval_{_name}", "retrieval", "higher", "always", _text, partial(_rows, _name), "matches")


@metric("retrieval", None, "never", "matches")
def retrieval_queries(rankings: Rankings) -> Result:
    """The queries that were scored."""
    return count(len(rankings.gains), rankings.population)


@metric("retrieval", None, "never", "matches")
def queries_left_out(rankings: Rankings) -> Result:
    """Queries to which nothing is relevant."""
    return count(rankings.nothing_relevant, rankings.population + rankings.nothing_relevant)


@metric("retrieval", "lower", "never", "matches")
def queries_without_vector(rankings: Rankings) -> Result:
    """Judged queries that are missing or have no usable vector. They score 0."""
    return count(rankings.without_vector, len(rankings.gains))


@metric("retrieval", "lower", "never", "matches")
def relevant_missing(rankings: Rankings) -> Result:
    """Relevant pairs whose document is missing or has no usable vector. They count as not found."""
    return count(rankings.not_found, rankings.relevant.sum())


def _without(found: Neighbors, itself: np.ndarray) -> np.ndarray:
    """A mask of each list less the query itself, or less its last row where ties pushed the query out."""
    itself = itself & np.isfinite(found.squared)
    itself[~itself.any(axis=1), -1] = True
    return ~itself


def _places(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position in `ordered`, and whether it is really there."""
    places = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return places, ordered[places] == values


def _id_hashes(block: Block) -> np.ndarray:
    return block.columns["id_hash"].to_numpy()


def _coded_by_label(names: list[str], block: Block) -> Block:
    block = with_label(block)
    return replace(block, codes=text_codes(block.columns["label"], names)[:, None])


def _coded_by_id(block: Block) -> Block:
    return replace(block, codes=_id_hashes(block)[:, None])


def _judged_rows(queries: np.ndarray, block: Block) -> list[Block]:
    return [block.take(_places(queries, _id_hashes(block))[1])]


def _present(documents: np.ndarray, block: Block) -> np.ndarray:
    places, there = _places(documents, _id_hashes(block))
    return np.bincount(places[there], minlength=len(documents)) > 0
