"""The search that judgements score: each judged query against every row."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from repeval_spark.engine import Fold, Roles, Scan, Steps, Subject, Table, summary, supplied
from repeval_spark.engine.searching import nearest_rows
from repeval_spark.errors import InputError
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import rank_within
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.kernels.ranks import Rankings
from repeval_spark.metrics.health import Census
from repeval_spark.options.settings import Settings

SEARCHING = "searches for each query's nearest rows"

supplied("judgements", "query_table")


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
    filtered_out: int  # judged queries that the filter or the window does not select
    example: str  # a document's id

    def gains(self, queries: np.ndarray, documents: np.ndarray) -> np.ndarray:
        """The gain of each pair of id hashes, or 0 if it is not relevant. The two arrays are broadcast."""
        document, judged = _places(self.documents, documents)
        size = len(self.documents)
        pair, relevant = _places(self.query * size + self.document, _places(self.queries, queries)[0] * size + document)
        return self.gain[pair] * (relevant & judged)

    def ideal(self, depth: int) -> np.ndarray:
        """The gains of each query's best possible list."""
        ideal = np.zeros((len(self.queries), depth))
        best = np.lexsort((-self.gain, self.query))
        ranks = rank_within(self.query[best])
        ideal[self.query[best[ranks < depth]], ranks[ranks < depth]] = self.gain[best[ranks < depth]]
        return ideal


def is_judged(_: Roles, settings: Settings) -> bool:
    """Whether judgements, and not labels, say what a search should find."""
    return settings.relevance is not None


@summary
def peers(subject: Subject) -> Collection[Subject]:
    """The subjects whose scores are compared with this one's, itself among them. An audit has only one."""
    return [subject]


@summary(doing="gathers the judged queries")
def query_vectors(query_table: Table, table: Table, judgements: Judgements, subject: Subject) -> Steps[Block]:
    """One row for each judged query that has a usable vector."""
    if query_table.dimension != table.dimension:
        if 1 in (query_table.dimension, table.dimension):  # as a column with no vector at all has
            yield [(subject, "usable")]
        raise InputError(
            f"The queries have {query_table.dimension} dimensions and the rows that they search have "
            f"{table.dimension}, in {subject['roles'].embedding!r}. Embed both with one model."
        )
    size = len(judgements.queries) * query_table.dimension * query_table.number_bytes
    gathered = yield Scan(query_table, {0: Fold(partial(_judged_rows, judgements.queries), size=size)})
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


@summary(doing="looks for the judged documents")
def namesakes(table: Table, judgements: Judgements) -> Steps[np.ndarray]:
    """For each judged query, whether a row has its id."""
    return (yield Scan(table, Fold(partial(_present, judgements.queries))))


@summary(doing=SEARCHING)
def judged_lists(table: Table, query_vectors: Block, census: Census, settings: Settings) -> Steps[Neighbors]:
    """Each query's nearest ids, with one to spare for its own. An id takes one rank, that of its nearest row.

    Queries from a table of their own are searched in the first pass.
    """
    repeats = bool(census.current_duplicates)
    table = table.mapped(partial(_coded_by_id, settings.seed if repeats else None))
    found, _ = yield from nearest_rows(table, query_vectors, settings.at[-1] + 1, settings.dot, repeats)
    return found


@summary
def finds_itself(judged_lists: Neighbors, query_vectors: Block, judgements: Judgements, namesakes: np.ndarray) -> bool:
    """Whether the queries seem to be rows of the table: for most that share an id with a row, that row is nearest."""
    own = _id_hashes(query_vectors)
    testable = namesakes[_places(judgements.queries, own)[0]] & (judgements.gains(own, own) == 0)
    is_own = (judged_lists.codes[:, :, 0] == own[:, None]) & testable[:, None]
    nearest = is_own & (judged_lists.squared == judged_lists.squared[:, :1])
    if 2 * np.count_nonzero(nearest) > np.count_nonzero(testable):
        return True
    # Under the dot product longer rows come first. A query's product with its own vector gives it away instead.
    equal = is_own & np.isclose(-judged_lists.squared, query_vectors.norms[:, None] ** 2, rtol=1e-4, atol=0)
    return judged_lists.dot and bool(2 * np.count_nonzero(equal) > np.count_nonzero(is_own))


@summary(passes=0)
def passes_over_self(finds_itself: bool, peers: Collection[Subject], settings: Settings) -> Steps[bool]:
    """What the ids mean is a fact about the tables, so it is decided once for all the models that are compared."""
    if settings.passes_over_self is not None:
        return settings.passes_over_self
    return any((yield [(peer, "finds_itself") for peer in peers]))


@summary(name="rankings", when=is_judged)
def by_judgements(
    judged_lists: Neighbors,
    query_vectors: Block,
    judgements: Judgements,
    passes_over_self: bool,
    documents_found: np.ndarray,
    usable: int,
    roles: Roles,
    settings: Settings,
) -> Rankings:
    """What each judged query found. A query with no usable vector finds nothing."""
    depth, total, own = settings.at[-1], len(judgements.queries), _id_hashes(query_vectors)
    hashes, listed = judged_lists.codes[:, :, 0], np.isfinite(judged_lists.squared)
    found = judgements.gains(own[:, None], hashes) * listed
    itself = passes_over_self & listed & (hashes == own[:, None]) & (found == 0)
    asked, gains = _places(judgements.queries, own)[0], np.zeros((total, depth))
    gains[asked] = found[all_but_one(itself)].reshape(-1, depth)
    groups = {}
    for at, title in enumerate(roles.slices):
        if f"slice_{at}" in query_vectors.columns:
            groups["slice", at] = np.full(total, "", object)
            groups["slice", at][asked] = f"{title}=" + query_vectors.texts(f"slice_{at}")
    return Rankings(
        gains,
        judgements.ideal(depth),
        np.bincount(judgements.query),
        settings.at,
        usable - passes_over_self,
        judgements.population,
        groups,
        judgements.ids,
        nothing_relevant=judgements.nothing_relevant,
        without_vector=total - len(asked),
        not_found=int(np.count_nonzero(~documents_found[judgements.document])),
        filtered_out=judgements.filtered_out,
        passed_over_self=int(itself.any(axis=1).sum()),
    )


def all_but_one(itself: np.ndarray) -> np.ndarray:
    """A mask of each list less the place marked in `itself`, or less its last place where none is marked."""
    kept = ~itself
    kept[kept.all(axis=1), -1] = False
    return kept


def _places(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position in `ordered`, and whether it is really there."""
    places = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return places, ordered[places] == values


def _id_hashes(block: Block) -> np.ndarray:
    return block.columns["id_hash"].to_numpy()


def _coded_by_id(seed: int | None, block: Block) -> Block:
    """With a `seed`, rows that share an id also share a key."""
    hashes, keys = _id_hashes(block), block.keys
    if seed is not None:
        named = block.columns["named"].to_numpy(zero_copy_only=False)
        keys = np.where(named, hashing.draw(hashes.view(np.uint64), seed), keys)
    return replace(block, keys=keys, codes=hashes[:, None])


def _judged_rows(queries: np.ndarray, block: Block) -> list[Block]:
    return [block.take(_places(queries, _id_hashes(block))[1])]


def _present(hashes: np.ndarray, block: Block) -> np.ndarray:
    places, there = _places(hashes, _id_hashes(block))
    return np.bincount(places[there], minlength=len(hashes)) > 0
