"""The random baseline: what each score is worth when the vectors have the data's mean and covariance, and no more."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pyspark.sql import SparkSession
from scipy import sparse

from repeval_spark import limits
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import far_rows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import Counts
from repeval_spark.kernels.moments import Comoments
from repeval_spark.metrics import Metric, apply, needs_of
from repeval_spark.metrics.geometry import neighborhoods_of
from repeval_spark.passes.learning import chunk_count
from repeval_spark.results import Result
from repeval_spark.runs.scoring import Scored, cluster_and_score
from repeval_spark.settings import Settings

DRAWS = 3
_LEAST_ROWS = 10_000
_MOST_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Gaussian:
    like: Block
    seed: int

    @cached_property
    def _shape(self) -> tuple[np.ndarray, np.ndarray]:
        points = self.like.head(limits.EXACT_ROWS).points
        moments = Comoments.of(points[~far_rows(points, len(points) // 100 + 1)])
        return moments.left_mean, moments.root().astype(np.float32)

    def draw(self, rows: int, *purpose: object) -> Block:
        mean, root = self._shape
        rng = np.random.default_rng(hashing.salt("baseline", self.seed, *purpose))
        vectors = (rng.standard_normal((rows, len(mean)), np.float32) @ root).astype(
            self.like.vectors.dtype, copy=False
        )
        vectors += mean
        keys = hashing.draw(np.arange(rows, dtype=np.uint64), self.seed, *purpose)
        return Block(vectors, keys[np.argsort(hashing.draw(keys, "sample"))], self.like.cosine)


def baseline_rows(rows: int, k: int, chunk_rows: int, dimension: int) -> tuple[int, int]:
    """How many random rows stand in for `rows` real ones, and the chunk size that makes their chunks as large."""
    if rows <= limits.EXACT_ROWS:
        return rows, chunk_rows
    chunk = min(round(rows / chunk_count(rows, chunk_rows)), limits.sample_rows(dimension))
    return min(chunk * -(-max(_LEAST_ROWS, 10 * k) // chunk), rows), chunk


def cluster_baseline(
    spark: SparkSession, gaussian: Gaussian, real: Scored, k: int | None, metrics: Sequence[Metric], settings: Settings
) -> list[Result]:
    total = real.summaries["partition"].rows
    rows, chunk = baseline_rows(total, k or 1, settings.chunk_rows, gaussian.like.dimension)
    fair = [each for each in metrics if each.baseline == "always" or (each.baseline == "same_rows" and rows == total)]
    if not any({"partition", "counts"} & set(each.needs) for each in fair) or rows < max(k or 0, 2):
        return []
    needs, draws = needs_of(fair) - {"counts"}, []
    for draw in range(DRAWS):
        block = gaussian.draw(rows, draw)
        summaries = cluster_and_score(spark, block, [k], needs, replace(settings, chunk_rows=chunk), draw)[0].summaries
        if real.counts:
            summaries |= _unrelated_counts(summaries["partition"].moments.sizes, real.counts[None], settings.seed, draw)
        draws.append(apply(fair, summaries))
    return averaged(draws)


def geometry_baseline(gaussian: Gaussian, rows: int, metrics: Sequence[Metric]) -> list[Result]:
    blocks = (gaussian.draw(rows, draw) for draw in range(DRAWS))
    return averaged([apply(metrics, {"neighborhoods": neighborhoods_of(block, True)}) for block in blocks])


def averaged(draws: Sequence[Sequence[Result]]) -> list[Result]:
    """The mean over draws. Its error is how far one more draw would land from it: the test of a real score."""
    places = defaultdict(list)
    for row in (row for draw in draws for row in draw if row.scope != "cluster"):
        places[row.place].append(row)
    merged = []
    for rows in places.values():
        values = [row.value for row in rows if row.value is not None]
        if len(values) < len(rows):
            row = next(row for row in rows if row.value is None)
        else:
            error = float(np.std(values, ddof=1) * np.sqrt(1 + 1 / len(values))) if len(values) > 1 else None
            row = replace(rows[0], value=float(np.mean(values)), std_error=error, kind="estimate")
        merged.append(replace(row, variant="random"))
    return merged


def _unrelated_counts(sizes: np.ndarray, real: Counts, seed: int, draw: int) -> dict[str, Counts]:
    """Deal the real labels, every row of them, at random into clusters of the baseline's relative sizes."""
    if not sizes.any() or not real.rows or len(sizes) * real.labels.total() > _MOST_CELLS:
        return {}
    rng = np.random.default_rng(hashing.salt("labels", seed, draw))
    table = rng.multinomial(sorted(real.labels.elements()), sizes / sizes.sum())
    return {"counts": Counts.of(sparse.csr_matrix(table.T))}
