import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.neighbors import NearestNeighbors

from repeval_spark.kernels.block import Block
from repeval_spark.kernels.health import Directions
from repeval_spark.kernels.moments import Comoments
from repeval_spark.metrics import METRICS, apply
from repeval_spark.metrics.derived import cka
from repeval_spark.metrics.geometry import neighborhoods_of, singular_value
from tests.memory import block
from tests.tables import rotated


def geometry(vectors):
    summaries = {
        "scatter_matrix": Comoments.of(vectors),
        "unit_sum": Directions.of(Block(vectors, np.zeros(len(vectors), np.uint64)), np.zeros(len(vectors), int), 1),
        "neighborhoods": neighborhoods_of(block(vectors), True),
    }
    return {row.metric: row.value for row in apply(METRICS.values(), summaries) if row.scope == "overall"}


def test_iris():
    expected = {
        "rankme": 1.8704446359,
        "stable_rank": 1.0359441751,
        "isoscore": 0.0551419260,
        "mean_cosine": 0.955199124094,
    }
    found = geometry(load_iris().data)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rank", [1, 5, 20])
def test_known_rank(rank):
    columns = np.linalg.qr(np.random.default_rng(0).normal(size=(200, rank)))[0]
    found = geometry(rotated(np.pad(np.vstack([columns, -columns]), ((0, 0), (0, 40 - rank)))))
    assert (found["rankme"], found["stable_rank"], found["isoscore"]) == pytest.approx(
        (rank, rank, (rank - 1) / 39), abs=1e-6
    )


def test_a_distant_mean_does_not_drown_the_small_singular_values():
    vectors = 1e5 + np.random.default_rng(0).normal(size=(300, 6))
    expected = np.linalg.svd(vectors, compute_uv=False)
    np.testing.assert_allclose(Comoments.of(vectors).singular_values, expected, rtol=1e-8)


@pytest.mark.parametrize("dimension", [2, 6])
def test_intrinsic_dimension_and_hubness(dimension):
    vectors = rotated(np.pad(np.random.default_rng(1).normal(size=(3_000, dimension)), ((0, 0), (0, 30))))
    found = geometry(np.vstack([vectors, vectors[:500]]))  # repeats must not count
    distances, index = NearestNeighbors(n_neighbors=10).fit(vectors).kneighbors()
    logs = np.sort(np.log(distances[:, 1] / distances[:, 0]))[:2_700]
    slope = np.linalg.lstsq(logs[:, None], -np.log(1 - np.arange(1, 2_701) / 3_000), rcond=None)[0][0]
    assert found["intrinsic_dimension"] == pytest.approx(slope)
    assert slope == pytest.approx(dimension, rel=0.1)
    assert found["hubness"] == pytest.approx(stats.skew(np.bincount(index.ravel(), minlength=3_000)))


def test_zero_vectors_have_no_geometry():
    assert set(geometry(np.zeros((5, 3))).values()) == {None}


def test_cka_equals_the_alignment_of_centred_gram_matrices():
    rng = np.random.default_rng(0)
    old = rng.normal(size=(50, 4)) + 3
    new = np.tanh(old @ rng.normal(size=(4, 7)))
    centring = np.eye(50) - 1 / 50
    left, right = (centring @ each @ each.T @ centring for each in (old, new))
    found = cka(Comoments.of(old), Comoments.of(new), Comoments.of(old, new))
    assert found.value == pytest.approx((left * right).sum() / np.linalg.norm(left) / np.linalg.norm(right))


def test_the_spectrum_shows_its_cliff_where_it_is():
    vectors = rotated(np.pad(np.random.default_rng(0).normal(size=(2_000, 381)), ((0, 0), (0, 3))))
    values = {int(row.key): row.value for row in singular_value(Comoments.of(vectors))}
    assert (values[381] > 0.3, values[382] < 1e-6, len(values) <= 64) == (True, True, True)
