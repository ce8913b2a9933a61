import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics as sk
from sklearn.datasets import load_iris

from repeval_spark import limits
from tests.memory import score
from tests.tables import blobs

IRIS = {
    "silhouette": 0.503477440693,
    "silhouette_squared": 0.656667017879,
    "calinski_harabasz": 487.330876375,
    "davies_bouldin": 0.751370709476,
    "cohesion": 0.997715369717,
    "dunn": 0.0584805321472,
    "dunn_centroid": 0.988899594015,
    "xie_beni": 0.22670206673,
    "hartigan": 1.89165790377,
    "inertia": 89.2974,
    "separation": 3.32259258619,
}


def test_iris():
    found = score(*load_iris(return_X_y=True))
    assert {name: found[name].value for name in IRIS} == pytest.approx(IRIS, rel=1e-9)
    assert score(*load_iris(return_X_y=True), distance="cosine")["silhouette"].value == pytest.approx(0.722294308764)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(5))
def test_against_naive_references(distance, seed):
    rng = np.random.default_rng(seed)
    vectors, clusters = blobs(int(rng.integers(60, 400)), int(rng.choice([2, 40])), 5, spread=3, seed=seed)
    clusters[: seed * 8] = rng.integers(5, size=seed * 8)  # some rows lie nearer to two other clusters than their own
    clusters[-1] = 5  # a singleton
    found, x = score(vectors, clusters, distance=distance), vectors.astype(float)
    cosines = 1 - cdist(x, x, "cosine")
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if distance == "cosine" else x
    gaps, same = cdist(x, x, distance), clusters[:, None] == clusters
    by_row = sk.silhouette_samples(x, clusters, metric=distance)
    inside = [cosines[np.ix_(clusters == c, clusters == c)] for c in range(5)]
    expected = {
        "silhouette": by_row.mean(),
        ("silhouette", "2"): by_row[clusters == 2].mean(),
        "silhouette_squared": sk.silhouette_score(x, clusters, metric="sqeuclidean"),
        "calinski_harabasz": sk.calinski_harabasz_score(x, clusters),
        "davies_bouldin": sk.davies_bouldin_score(x, clusters),
        "dunn": gaps[~same].min() / gaps[same].max(),
        "separation": gaps[~same].mean(),
        ("separation", "1"): gaps[np.ix_(clusters == 1, clusters != 1)].mean(),
        "separation_pairs": (~same).sum() / 2,
        "cohesion": sum((each.sum() - len(each)) / (len(each) - 1) for each in inside) / (len(x) - 1),
        "cohesion_pairs": (same.sum() - len(x)) / 2,
    }
    assert {name: found[name].value for name in expected} == pytest.approx(expected, rel=1e-6)
    assert {found[name].kind for name in expected} == {"exact"}


@pytest.mark.parametrize(
    "values",
    [np.float64([0, 2, 5, 9]), np.float32([0, 2, 5, 9]) + np.float32(1e6), np.float64([0, 0.2, 0.5, 0.9]) + 1e8],
)
def test_nothing_cancels(values):
    found = score(values, [0, 0, 1, 1])
    assert found["silhouette"].value == pytest.approx(0.4535714286)
    assert found["silhouette_squared"].value == pytest.approx(0.6498167377)
    assert found["inertia"].value == pytest.approx(0.1 if values[0] == 1e8 else 10)


def test_singletons_score_zero():
    assert score([0, 1, 4, 20], [0, 0, 1, 2])["silhouette"].value == pytest.approx(0.3541666667)


@pytest.mark.parametrize(("values", "first"), [([7] * 4, 2), ([0.1] * 1000, 300), ([0.1] * 30_000, 9_000)])
def test_equal_rows(values, first):
    found = score(values, [0] * first + [1] * (len(values) - first))
    assert found["silhouette"].value == found["silhouette_squared"].value == 0
    for name in ("calinski_harabasz", "davies_bouldin", "dunn", "xie_beni", "hartigan"):
        assert (found[name].value, found[name].kind) == (None, "undefined")
        assert found[name].text


def test_coinciding_centroids():
    found = score([-1, 1, -2, 2], [0, 0, 1, 1])
    assert (found["davies_bouldin"].value, found["xie_beni"].value, found["calinski_harabasz"].value) == (None, None, 0)


def test_one_cluster():
    found = score([1, 2, 4], [0, 0, 0], ("internal", "learnability"))
    defined = {name for name, row in found.items() if isinstance(name, str) and row.value is not None}
    assert defined == {"cohesion", "cohesion_pairs", "separation_pairs", "inertia", "clusters", "chunk_rows"}


@pytest.mark.parametrize("strata", [1_000, 2], ids=["a sample of every cluster", "too many clusters for that"])
def test_intervals_cover_the_exact_values(monkeypatch, strata):
    monkeypatch.setattr("repeval_spark.clustering.refining._MOST_STRATA", strata)
    vectors, clusters = blobs(2_500, 16, 6, spread=2.5, apart=1.5)
    names = ("silhouette", "separation", "dunn", "cluster_learnability_global")
    true = score(vectors, clusters, names)
    orders = [score(vectors, clusters, names[-1:], seed) for seed in range(100)]
    monkeypatch.setattr(limits, "EXACT_ROWS", 100)
    monkeypatch.setattr("repeval_spark.clustering.refining.QUERIES", 200)
    runs = [score(vectors, clusters, names, seed) for seed in range(100)]
    for name in ("silhouette", ("silhouette", "3"), "separation", "cluster_learnability_global"):
        exact = orders if name == names[-1] else [true] * 100
        errors = [
            (run[name].value - each[name].value) / run[name].std_error for run, each in zip(runs, exact, strict=True)
        ]
        assert np.mean(np.abs(errors) < 1.96) >= 0.9, name
        assert np.std(errors) > 0.6 or (strata == 2 and name[1] == "3"), name  # and not by being needlessly wide
    assert all(run["dunn"].kind == "upper_bound" and run["dunn"].value >= true["dunn"].value - 1e-12 for run in runs)
