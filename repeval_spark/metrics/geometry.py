"""Group `geometry`: how much of its space an embedding uses. It shows collapse, which flatters cluster scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from repeval_spark.engine import Fold, Scan, Steps, Table, summary
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.health import Directions
from repeval_spark.kernels.moments import Comoments
from repeval_spark.kernels.search import search
from repeval_spark.metrics.registry import metric
from repeval_spark.results import Result, estimate, exact, mean_error, ratio, undefined

HUB_NEIGHBORS = 10
NEIGHBORHOOD_ROWS = 5_000
_REPORTED_VALUES = 64
_CLIFF = 3


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """Each sampled distinct vector's nearest others within the sample."""

    index: np.ndarray  # (rows, up to HUB_NEIGHBORS)
    squared: np.ndarray  # distances
    whole: bool  # the sample is the table


def neighborhoods_of(pool: Block, whole: bool) -> Neighborhoods:
    """From the head of a sample, on the raw vectors. `whole` says that the sample is the table."""
    vectors = pool.head(NEIGHBORHOOD_ROWS).distinct().vectors
    index, gaps = search(vectors, vectors, min(HUB_NEIGHBORS + 1, len(vectors)))
    return Neighborhoods(index[:, 1:], gaps[:, 1:], whole and len(pool) <= NEIGHBORHOOD_ROWS)


@summary(doing="sums the vectors and their products")
def scatter_matrix(table: Table) -> Steps[Comoments]:
    fold = Fold(
        lambda block: Comoments.of(block.vectors),
        update=lambda found, block: found.updated(block.vectors),
        least_rows=8 * table.dimension,
        size=8 * table.dimension**2,
    )
    return (yield Scan(table, fold))


@summary(doing="sums the vectors and their products")
def unit_sum(table: Table) -> Steps[Directions]:
    return (yield Scan(table, Fold(lambda block: Directions.of(block, np.zeros(len(block), np.intp), 1))))


@summary
def neighborhoods(sample: Block, usable: int) -> Neighborhoods:
    return neighborhoods_of(sample, len(sample) == usable)


# The first five get no baseline: it has the data's mean and covariance, so it would repeat them by construction.
@metric("geometry", "higher", "never")
def rankme(scatter_matrix: Comoments) -> Result:
    """The effective number of dimensions: exp of the entropy of the singular values, scaled to sum to one."""
    values = scatter_matrix.singular_values
    if not values.any():
        return undefined("every vector is zero", scatter_matrix.rows)
    return exact(np.exp(entr(values / values.sum()).sum()), scatter_matrix.rows)


@metric("geometry", "higher", "never")
def stable_rank(scatter_matrix: Comoments) -> Result:
    """The sum of the squared singular values over the largest. Near one, a single direction dominates."""
    squares = scatter_matrix.singular_values**2
    return ratio(squares.sum(), squares[0], scatter_matrix.rows, "every vector is zero")


@metric("geometry", "higher", "never")
def isoscore(scatter_matrix: Comoments) -> Result:
    """How evenly the variance spreads over the dimensions, from 0 (one line) to 1 (a ball)."""
    dimension, trace = len(scatter_matrix.products), np.trace(scatter_matrix.products)
    if dimension < 2 or not trace:
        return undefined("it needs two dimensions and some variance", scatter_matrix.rows)
    return exact((1 / np.sum((scatter_matrix.products / trace) ** 2) - 1) / (dimension - 1), scatter_matrix.rows)


@metric("geometry", "lower", "never")
def mean_cosine(unit_sum: Directions) -> Result:
    """The mean cosine similarity over all pairs, zero vectors aside. Near one, all vectors point one way."""
    if unit_sum.sizes[0] < 2:
        return undefined("fewer than two vectors are not zero", unit_sum.sizes[0])
    return exact(unit_sum.mean_cosines()[0], unit_sum.sizes[0])


@metric("geometry", baseline="never")
def singular_value(scatter_matrix: Comoments) -> Iterator[Result]:
    """Up to 64 singular values of the uncentred matrix, over the largest, keyed by their rank."""
    values = scatter_matrix.singular_values
    cliffs = np.flatnonzero(values[1:-1] > _CLIFF * values[2:])[:3] + 2  # so that a chart shows each where it is
    ranks = np.unique([*np.geomspace(1, len(values), _REPORTED_VALUES).round().astype(int), *cliffs, *cliffs + 1])
    for rank in ranks if len(values) > _REPORTED_VALUES else range(1, len(values) + 1):
        row = ratio(values[rank - 1], values[0], scatter_matrix.rows, "every vector is zero")
        yield replace(row, scope="size", key=str(rank))


@metric("geometry")
def intrinsic_dimension(neighborhoods: Neighborhoods) -> Result:
    """The TwoNN estimate (Facco et al., 2017) of the dimension of the surface that the vectors lie on."""
    gaps, rows = neighborhoods.squared, len(neighborhoods.squared)
    if rows < 3 or not gaps[:, 0].all():
        return undefined("it needs three distinct vectors", rows)
    logs = np.sort(np.log(gaps[:, 1] / gaps[:, 0]) / 2)[: int(0.9 * rows)]
    if logs.max() < 1e-9:
        return undefined("first and second neighbours are equally far, as on a grid", rows)
    slope = logs @ -np.log(1 - np.arange(1, len(logs) + 1) / rows) / (logs @ logs)
    # Over samples of the same size, the fit's relative spread is about 1.3 / sqrt(rows).
    return exact(slope, rows) if neighborhoods.whole else estimate(slope, 1.3 * slope / np.sqrt(rows), rows)


@metric("geometry", "lower")
def hubness(neighborhoods: Neighborhoods) -> Result:
    """The skewness of how often a vector is among the others' ten nearest. High: a few turn up in every search."""
    rows = len(neighborhoods.index)
    chosen = np.bincount(neighborhoods.index.ravel(), minlength=rows)
    if not chosen.std():
        return undefined("every vector is chosen equally often", rows)
    z = (chosen - chosen.mean()) / chosen.std()
    skew = np.mean(z**3)
    if neighborhoods.whole:
        return exact(skew, rows)
    return estimate(skew, mean_error(z**3 - 3 * z - 1.5 * skew * z**2), rows)  # by the influence function
