from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from repeval_spark.kernels.cells import Shard
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.kernels.search import ABSENT, search
from tests.memory import block

SHAPES = {
    "gaussian": lambda rng, rows, d: rng.normal(size=(rows, d)).astype(np.float32),
    "lattice with ties": lambda rng, rows, d: rng.integers(3, size=(rows, d)).astype(np.float32),
    "far from the origin": lambda rng, rows, d: 1e8 + rng.normal(size=(rows, d)),
    "tight, distant clusters": lambda rng, rows, d: (
        1e4 * rng.integers(2, size=(rows, 1)) + 1e-3 * rng.normal(size=(rows, d))
    ),
    "tiny": lambda rng, rows, d: 1e-30 * rng.normal(size=(rows, d)),
    "huge": lambda rng, rows, d: (1e30 * rng.normal(size=(rows, d))).astype(np.float32),
    "all equal": lambda rng, rows, d: np.full((rows, d), 0.1),
}


def naive(queries, references, k, visible=None):
    gaps = cdist(queries.astype(float), references.astype(float), "sqeuclidean")
    if visible is not None:
        gaps[np.arange(len(references)) >= visible[:, None]] = np.inf
    order = np.argsort(gaps, axis=1, kind="stable")[:, :k]
    gaps = np.take_along_axis(gaps, order, 1)
    return np.where(np.isinf(gaps), ABSENT, order), gaps


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(6))
def test_search_equals_a_naive_search(shape, seed):
    rng = np.random.default_rng(seed)
    dimension, k, rows = rng.choice([1, 3, 40]), rng.choice([1, 4, 30]), rng.choice([35, 700, 9_000])
    queries, references = (SHAPES[shape](rng, size, dimension) for size in (150, rows))
    visible = rng.integers(rows + 1, size=150) if seed % 2 else None
    index, gaps = search(queries, references, k, visible)
    expected_index, expected_gaps = naive(queries, references, k, visible)
    np.testing.assert_allclose(gaps, expected_gaps, rtol=1e-12)
    np.testing.assert_array_equal(index, expected_index)


def test_float32_does_not_cancel():
    index, gaps = search(np.float32([[10000, 10000]]), np.float32([[10002, 10000], [10001, 10000]]), 1)
    assert (index[0, 0], gaps[0, 0]) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_neighbours_of_parts_merge_to_those_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    queries, references = block(rng.integers(3, size=(40, 3)), 1), block(rng.integers(3, size=(200, 3)))
    parts = [Neighbors.of(queries, references.take(rows), 5) for rows in np.split(rng.permutation(200), [2, 90])]
    whole = Neighbors.of(queries, references, 5)
    np.testing.assert_array_equal((parts[2] + parts[0] + parts[1]).keys, whole.keys)


def test_a_shard_searches_only_the_probed_cells():
    rng = np.random.default_rng(0)
    references, cells = block(rng.normal(size=(500, 4))), rng.integers(5, size=500)
    queries, probed = rng.normal(size=(30, 4)), np.array([rng.choice(7, 3, replace=False) for _ in range(30)])
    shard = Shard.of(references, cells, 2)
    _, found, _ = shard.search(block(queries), probed, 2)
    gaps = np.where(
        (cells[None, :, None] == probed[:, None, :]).any(axis=2), cdist(queries, references.vectors), np.inf
    )
    np.testing.assert_array_equal(shard.rows.keys[found], references.keys[np.argsort(gaps, axis=1)[:, :2]].ravel())


@pytest.mark.parametrize("seed", range(12))
def test_streamed_lists_equal_one_sort_under_any_cut(seed):
    rng, dot, repeats = np.random.default_rng(seed), bool(seed % 2), seed % 3 == 0
    vectors = rng.normal(size=(900, 5)).round(1 if seed % 4 else 0) + 3 * (seed > 7)  # with ties, and off the origin
    rows, asking = block(vectors.astype(np.float32)), block(vectors[:40].astype(np.float32))
    rows = replace(rows, keys=rows.keys[rng.integers(500, size=900)]) if repeats else rows
    pieces = [rows.take(each) for each in np.array_split(rng.permutation(900), rng.integers(2, 9))]
    found = Neighbors.of(asking, pieces[0], 6, dot=dot, repeats=repeats) + Neighbors.of(
        asking, pieces[1], 6, dot=dot, repeats=repeats
    )
    for piece in pieces[2:]:
        found = found.updated(asking, piece)
    points = rows.vectors.astype(float)
    for query, keys, squared in zip(asking.vectors.astype(float), found.keys, found.squared, strict=True):
        true = -(points * query).sum(axis=1) if dot else ((points - query) ** 2).sum(axis=1)
        nearest = {}
        for distance, key in sorted(zip(true.round(9), rows.keys.tolist(), strict=True)):
            nearest.setdefault(key, distance)
        assert squared == pytest.approx(list(nearest.values())[:6], abs=1e-8)
        assert seed % 4 or keys.tolist() == list(nearest)[:6]  # whole numbers tie exactly
