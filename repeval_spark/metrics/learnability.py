"""Group `learnability`: how easily a nearest-neighbour learner picks up the clusters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from repeval_spark.kernels.prequential import Learning, Sequence
from repeval_spark.metrics.internal import Partition
from repeval_spark.metrics.registry import metric
from repeval_spark.results import Result, count, estimate, exact, mean_error, share, undefined

_TRIVIAL = "there are fewer than two clusters"


@metric("learnability", "higher")
def cluster_learnability(partition: Partition, learning: Learning) -> Iterator[Result]:
    """The share of rows whose cluster the earlier rows of their chunk predict. Collapse raises it: see `rankme`."""
    yield _over_chunks(partition, learning, learning.chunks.prequential)
    for step, (hits, trials) in zip(learning.steps, learning.chunks.curve, strict=True):
        if trials and partition.count > 1:
            yield replace(share(hits, trials, trials), scope="size", key=str(step))


@metric("learnability", "higher", "same_rows")
def cluster_learnability_global(partition: Partition, sequence: Sequence) -> Result:
    """The share of rows whose cluster all earlier rows of the table predict. It rises with the row count."""
    if partition.count < 2:
        return undefined(_TRIVIAL, sequence.rows)
    if sequence.trials == sequence.rows - 1:
        return exact(sequence.hits / sequence.trials, sequence.rows)
    return share(sequence.hits, sequence.trials, sequence.rows)


@metric("learnability", "higher")
def cluster_learnability_holdout(partition: Partition, learning: Learning) -> Result:
    """The share of one half of a chunk whose cluster the other half predicts."""
    return _over_chunks(partition, learning, learning.chunks.holdout)


@metric("learnability", baseline="never")
def chunk_rows(learning: Learning) -> Result:
    """The mean chunk size used. Learnability is comparable only at equal chunk sizes."""
    return count(learning.steps[-1], learning.rows)


def _over_chunks(partition: Partition, learning: Learning, scores: np.ndarray) -> Result:
    scores = scores[scores[:, 1] > 0]
    if partition.count < 2 or not len(scores):
        return undefined(_TRIVIAL if partition.count < 2 else "no chunk has two rows", learning.rows)
    hits, trials = scores.sum(axis=0)
    pooled = share(hits, trials, learning.rows)
    # The spread of a few chunks can be near zero by luck; the binomial error is its floor.
    error = max(mean_error(scores[:, 0] / scores[:, 1]) or 0.0, pooled.std_error or 0.0)
    return estimate(hits / trials, error, learning.rows, f"chunks of {learning.steps[-1]:,} rows")
