"""The random baseline: what each score is worth when the vectors have the data's mean and covariance, and no more."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from repeval_spark import limits, progress
from repeval_spark.clustering import fitting
from repeval_spark.clustering.fitting import Fitted
from repeval_spark.engine import Labels, MemoryTable, Missing, Subject, Summary, measure
from repeval_spark.errors import InputError
from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import far_rows, frame_of, lifted
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.counts import Counts
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.metrics import METRICS, Metric, apply, needs_of
from repeval_spark.metrics.geometry import neighborhoods_of
from repeval_spark.metrics.learnability import chunk_count
from repeval_spark.metrics.twin import SUMMARIES as TWIN_SUMMARIES
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, widened

DRAWS = 3
_LEAST_ROWS = 10_000
_MOST_CELLS = 4_000_000
_FLAT = 1e-5  # a variance below this share of the mean one is rounding


@dataclass(frozen=True, eq=False)
class Gaussian:
    like: Block
    seed: int

    @cached_property
    def _shape(self) -> tuple[np.ndarray, np.ndarray]:
        points = self.like.head(limits.EXACT_ROWS).points
        points = points[~far_rows(points, len(points) // 100 + 1)]
        mean, scale = points.mean(axis=0, dtype=np.float64), frame_of(points)[1]
        centred = lifted(points, mean, scale, np.float32)[:, :-2]
        # Cholesky's, with pivots: it takes a singular covariance, and is far less work than finding the axes.
        factor, order, rank, _ = lapack.dpstrf(
            (centred.T @ centred).astype(np.float64) / max(len(points) - 1, 1), tol=_FLAT * np.mean(centred**2)
        )
        return mean, (np.triu(factor)[:rank, np.argsort(order)] / scale).astype(np.float32)

    def draw(self, rows: int, *purpose: object) -> Block:
        mean, root = self._shape
        rng = np.random.default_rng(hashing.salt("baseline", self.seed, *purpose))
        vectors = (rng.standard_normal((rows, len(root)), np.float32) @ root).astype(
            self.like.vectors.dtype, copy=False
        )
        vectors += mean
        keys = hashing.draw(np.arange(rows, dtype=np.uint64), self.seed, *purpose)
        return Block(vectors, keys[np.argsort(hashing.draw(keys, "sample"))], self.like.cosine)

    def beside(self, rows: int, *purpose: object) -> Block:
        """Random vectors beside the real rows' ids and labels, which then have nothing to do with them."""
        columns = {name: column for name, column in self.like.columns.items() if name != "cluster"}
        chosen = np.arange(rows) % len(self.like)
        return replace(
            self.draw(rows, *purpose), columns={name: column.take(chosen) for name, column in columns.items()}
        )


def baseline_rows(rows: int, k: int, chunk_rows: int, dimension: int) -> tuple[int, int]:
    """How many random rows stand in for `rows` real ones, and the chunk size that makes their chunks as large."""
    if rows <= limits.EXACT_ROWS:
        return rows, chunk_rows
    chunk = min(round(rows / chunk_count(rows, chunk_rows)), limits.sample_rows(dimension))
    return min(chunk * -(-max(_LEAST_ROWS, 10 * k) // chunk), rows), chunk


def fair(metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics that have a baseline here. The twin and the probes draw their own."""
    return [each for each in metrics if each.baseline != "never" and not set(each.needs) & {"curves", *TWIN_SUMMARIES}]


def require_possible(settings: Settings, rows: int, vectors: bool) -> None:
    """Refuse a check that could never pass."""
    for name in (rule.metric for rule in settings.checks if "beats_baseline" in rule.tests):
        if not vectors:
            raise InputError(f"{name} has a random baseline only where there are vectors. Check it with min.")
        if METRICS[name].baseline == "same_rows" and rows > limits.EXACT_ROWS:
            raise InputError(
                f"{name} moves with the row count, and has a random baseline only up to {limits.EXACT_ROWS:,} rows. "
                "Check it with min or max, or use beats_baseline on silhouette."
            )


def in_memory(like: Subject, names: Sequence[str], **given: Any) -> Subject:
    """A subject for other rows on the driver, which are clustered afresh."""
    roles = replace(like["roles"], columns=like["roles"].columns - {"cluster"}, slices=(), random=True)
    shared = {
        "settings": like["settings"],
        "platform": like["platform"],
        "roles": roles,
        "labels": Labels(),
        "real": like,
    }
    return Subject(names, **shared | {"precise": False} | given)


def results(real: Subject, metrics: Sequence[Metric]) -> list[Result]:
    """Three draws, each a subject that goes through the same summaries as the data."""
    settings, sample, measured, k = real["settings"], real.get("sample"), real.get("measured"), real.get("k")
    if sample is None or not real.get("usable"):
        return []
    total = measured.moments.rows if measured else real["usable"]
    rows, chunk = baseline_rows(total, k or 1, settings.chunk_rows, sample.dimension)
    clusterable = measured and rows >= max(k or 0, 2)
    chosen = [
        each
        for each in fair(metrics)
        if (each.baseline == "always" or rows == total) and (clusterable or not each.rests_on_clusters)
    ]
    if not chosen:
        return []
    progress.step("Scoring the random baseline")
    gaussian = Gaussian(sample, settings.seed)

    def scored(draw: int) -> list[Result]:
        own: dict[str, Callable[..., Any]] = {
            "table": lambda: MemoryTable(gaussian.beside(rows, draw)),
            "neighborhoods": lambda table: neighborhoods_of(
                _sized(table.block, gaussian, len(real["neighborhoods"].index), draw), True
            ),
            "counts": lambda measured, repeat: _unrelated_counts(
                measured.moments.sizes, real["counts"], settings.seed, repeat
            ),
        }
        if rows < total and measured:
            own["fitted"] = lambda table: _as_if_larger(real, gaussian, table.block, total, draw)
        given = {name: Summary.of(make) for name, make in own.items()}
        random = in_memory(
            real,
            needs_of(chosen),
            settings=replace(settings, chunk_rows=chunk),
            k=k,
            repeat=draw,
            every_pair=rows == total,
            **given,
        )
        measure([random])
        return apply(chosen, random.known)

    return averaged(side_by_side(scored, range(DRAWS), settings.fits_side_by_side(sample.dimension)))


def _sized(drawn: Block, gaussian: Gaussian, rows: int, draw: int) -> Block:
    return drawn.head(rows) if rows <= len(drawn) else gaussian.draw(rows, draw)


def _as_if_larger(real: Subject, gaussian: Gaussian, drawn: Block, total: int, draw: int) -> Fitted:
    """Clusters that flatter the draw's rows only as much as a fit to `total` rows would.

    A fit scores the rows that it saw too well, and fresh rows too badly by as much. So it sees only part of the draw.
    """
    seen = round(len(drawn) * (1 + len(drawn) / total) / 2)
    both = Block.concat([drawn.head(seen).bare(), gaussian.draw(len(drawn) - seen, draw, "unseen")])
    return replace(fitting.fit(real["platform"], both, real.get("k"), real["settings"], draw), final=True)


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
            error = (
                widened(float(np.std(values, ddof=1) * np.sqrt(1 + 1 / len(values))), len(values) - 1)
                if len(values) > 1
                else None
            )
            row = replace(rows[0], value=float(np.mean(values)), std_error=error, kind="estimate")
        merged.append(replace(row, variant="random"))
    return merged


def _unrelated_counts(sizes: np.ndarray, real: Counts, seed: int, draw: int) -> Counts | Missing:
    """Deal the real labels, every row of them, at random into clusters of the baseline's relative sizes.

    The same share of rows is left in no cluster as in the real clustering.
    """
    if not sizes.any() or not real.rows or len(sizes) * real.labels.total() > _MOST_CELLS:
        return Missing()
    rng = np.random.default_rng(hashing.salt("labels", seed, draw))
    labels = np.array(sorted(real.labels.elements()))
    unassigned = rng.binomial(labels, real.unassigned / real.rows)
    table = rng.multinomial(labels - unassigned, sizes / sizes.sum())
    return Counts.of(sparse.csr_matrix(table.T), unassigned=unassigned)
