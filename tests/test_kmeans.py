"""The built-in k-means, and the sweep that chooses its k."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min

from repeval_spark.clustering.fitting import fit
from repeval_spark.kernels.kmeans import KMeansSolver
from repeval_spark.options.settings import Settings
from repeval_spark.studies import sweep  # noqa: F401  (declares the suggestion)
from tests.memory import block, measured
from tests.tables import blobs


@pytest.mark.parametrize("seed", range(4))
def test_repair_recovers_planted_clusters_from_a_bad_start(seed):
    vectors, classes = blobs(3_000, 16, 30, seed=seed)
    centres = KMeansSolver(vectors).improve(vectors[classes < 10][:30])
    assert adjusted_rand_score(classes, pairwise_distances_argmin_min(vectors, centres)[0]) > 0.999


def test_the_cost_is_near_the_best_of_ten_scikit_learn_starts():
    vectors = load_digits().data
    centres = fit(None, block(vectors), 25, Settings(), 0).clustering.centres
    cost = (pairwise_distances_argmin_min(vectors, centres)[1] ** 2).sum()
    assert cost < 1.01 * KMeans(25, n_init=10, random_state=0).fit(vectors).inertia_


def test_cosine_clusters_by_direction():
    vectors, classes = blobs(600, 8, 3, spread=0.3)
    rows = block(vectors * np.random.default_rng(0).lognormal(0, 3, size=(600, 1)), cosine=True)
    clustering = fit(None, rows, 3, Settings(distance="cosine"), 0).clustering
    assert adjusted_rand_score(classes, clustering.assign(rows)) == 1
    np.testing.assert_allclose(np.linalg.norm(clustering.centres, axis=1), 1, rtol=1e-6)


def suggestion(vectors, ks):
    found = measured(["suggestion"], block(vectors), k=ks)["suggestion"]
    return found.k, found.results[0].text


@pytest.mark.parametrize("planted", [3, 5, 8, 11])
def test_a_sweep_finds_the_planted_k(planted):
    k, text = suggestion(blobs(1_000, 16, planted, seed=planted)[0], range(2, 14))
    assert k == planted
    assert "rising" not in text
    assert "no structure" not in text


def test_a_sweep_says_when_the_gap_is_still_rising():
    assert "still rising" in suggestion(blobs(1_000, 16, 9)[0], [2, 3, 4])[1]


@pytest.mark.parametrize("seed", range(3))
def test_a_stretched_gaussian_has_no_structure(seed):
    vectors = np.random.default_rng(seed).normal(size=(2_000, 8)) * [10, 3, 1, 1, 1, 1, 1, 1]
    assert "no structure" in suggestion(vectors, range(2, 9))[1]
