"""Group `learnability`: how easily a nearest-neighbour learner picks up the clusters."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from repeval_spark import limits
from repeval_spark.clustering.refining import QUERIES, Measured, whole
from repeval_spark.engine import Exchange, Fold, Scan, Steps, Subject, Table, summary
from repeval_spark.engine.samples import deal_blocks
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.kernels.prequential import Chunks, Learning, Sequence, prequential_hits, vote
from repeval_spark.metrics.internal import Partition
from repeval_spark.metrics.registry import metric
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, estimate, exact, mean_error, share, undefined

_TRIVIAL = "there are fewer than two clusters"
_CHUNKED_ERROR, _GLOBAL_ERROR = 0.0009, 0.016  # the standard errors that are wanted
_LEAST_CHUNKS = 3
_LEAST_QUERIES = 200
_DOING = "predicts clusters from neighbours"


def chunk_count(rows: int, chunk_rows: int) -> int:
    return max(1, round(rows / chunk_rows))


@summary
def hit_variance(pilot: Callable[[], Block], settings: Settings) -> Callable[[], float]:
    """At most that of one prediction. A learner with more rows to go on only gets surer."""

    def variance() -> float:
        rows = pilot().head(settings.chunk_rows // 2)
        if len(rows) < _LEAST_QUERIES:
            return 0.25
        hits = prequential_hits(rows.points, rows.clusters(), settings.neighbors)[len(rows) // 2 :]
        misses = min((np.count_nonzero(~hits) + 2) / len(hits), 0.5)
        return misses * (1 - misses)

    return cache(variance)


@summary(doing=_DOING)
def chunked_knn(
    clustered_table: Table, partition: Partition, settings: Settings, hit_variance: Callable[[], float]
) -> Steps[Learning]:
    """Rows are dealt into chunks, and taken in key order."""
    chunks = chunk_count(partition.rows, settings.chunk_rows)
    size = round(partition.rows / chunks)
    limits.require_sample("chunk_rows", min(size, settings.chunk_rows), clustered_table.dimension)
    steps = np.array([*(step for step in 8 * 2 ** np.arange(20) if step < 0.75 * size), size])
    scored = chunks
    if chunks > _LEAST_CHUNKS:
        scored = int(np.clip(np.ceil(hit_variance() / _CHUNKED_ERROR**2 / size), _LEAST_CHUNKS, chunks))
    score = partial(_score_chunk, settings.neighbors, steps)
    part = Exchange(partial(_pick, chunks, scored), partial(deal_blocks, chunks, "chunk"), score, min(scored, 32))
    nothing = Chunks(np.zeros((0, 2), int), np.zeros((0, 2), int), np.zeros((len(steps), 2), int))
    return Learning((yield Scan(clustered_table, {0: part})).get(0, nothing), steps, partition.rows)


@summary(doing=_DOING)
def global_knn(
    clustered_table: Table,
    partition: Partition,
    measured: Measured,
    settings: Settings,
    subject: Subject,
    every_pair: bool,
    hit_variance: Callable[[], float],
) -> Steps[Sequence]:
    if partition.count < 2:
        return Sequence(0, 0, partition.rows)
    if not (rows := whole(clustered_table, every_pair)):
        wanted = min(max(int(hit_variance() / _GLOBAL_ERROR**2), _LEAST_QUERIES), QUERIES)
        queries = _in_order([measured.queries[None].rows.head(wanted)])  # so that each tile skips its later rows
        earlier = yield Scan(clustered_table, Fold(partial(_earlier, queries, settings.neighbors)))
        hits = (vote(earlier.codes[:, :, 0], earlier.squared) == queries.clusters())[np.isfinite(earlier.squared[:, 0])]
    elif "chunked_knn" in subject["needs"] and chunk_count(partition.rows, settings.chunk_rows) == 1:
        (learning,) = yield [(subject, "chunked_knn")]  # the one chunk is the whole sequence
        right, trials = learning.chunks.prequential[0]
        return Sequence(right, trials, partition.rows)
    else:
        rows = _in_order([rows.assigned().bare()])
        hits = prequential_hits(rows.points, rows.clusters(), settings.neighbors)
    return Sequence(int(hits.sum()), len(hits), partition.rows)


@metric("learnability", "higher")
def cluster_learnability(partition: Partition, chunked_knn: Learning) -> Iterator[Result]:
    """The share of rows whose cluster the earlier rows of their chunk predict. Collapse raises it: see `rankme`."""
    yield _over_chunks(partition, chunked_knn, chunked_knn.chunks.prequential)
    for step, (hits, trials) in zip(chunked_knn.steps, chunked_knn.chunks.curve, strict=True):
        if trials and partition.count > 1:
            yield replace(share(hits, trials, trials), scope="size", key=str(step))


@metric("learnability", "higher", "same_rows")
def cluster_learnability_global(partition: Partition, global_knn: Sequence) -> Result:
    """The share of rows whose cluster all earlier rows of the table predict. It rises with the row count."""
    if partition.count < 2:
        return undefined(_TRIVIAL, global_knn.rows)
    if global_knn.trials == global_knn.rows - 1:
        return exact(global_knn.hits / global_knn.trials, global_knn.rows)
    return share(global_knn.hits, global_knn.trials, global_knn.rows)


@metric("learnability", "higher")
def cluster_learnability_holdout(partition: Partition, chunked_knn: Learning) -> Result:
    """The share of one half of a chunk whose cluster the other half predicts."""
    return _over_chunks(partition, chunked_knn, chunked_knn.chunks.holdout)


@metric("learnability", baseline="never")
def chunk_rows(chunked_knn: Learning) -> Result:
    """The mean chunk size used. Learnability is comparable only at equal chunk sizes."""
    return count(chunked_knn.steps[-1], chunked_knn.rows)


def _over_chunks(partition: Partition, chunked_knn: Learning, scores: np.ndarray) -> Result:
    scores = scores[scores[:, 1] > 0]
    if partition.count < 2 or not len(scores):
        return undefined(_TRIVIAL if partition.count < 2 else "no chunk has two rows", chunked_knn.rows)
    hits, trials = scores.sum(axis=0)
    pooled = share(hits, trials, chunked_knn.rows)
    # The spread of a few chunks can be near zero by luck; the binomial error is its floor.
    error = max(mean_error(scores[:, 0] / scores[:, 1]) or 0.0, pooled.std_error or 0.0)
    return estimate(hits / trials, error, chunked_knn.rows, f"chunks of {chunked_knn.steps[-1]:,} rows")


def _in_order(pieces: list[Block]) -> Block:
    """Empties `pieces`, so that at most two copies of the rows exist at once."""
    rows = Block.concat(pieces)
    pieces.clear()
    return rows.take(np.argsort(rows.keys))


def _pick(chunks: int, scored: int, block: Block) -> Block:
    return block.bare().take(hashing.deal(block.keys, chunks, "chunk") < scored).assigned()


def _score_chunk(neighbors: int, steps: np.ndarray, pieces: list[Block]) -> Chunks:
    rows = _in_order(pieces)
    return Chunks.of(rows.points, rows.clusters(), neighbors, steps)


def _earlier(queries: Block, neighbors: int, block: Block) -> Neighbors:
    return Neighbors.of(queries, block.bare().assigned(), neighbors, earlier=True)
