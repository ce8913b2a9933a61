"""One extreme row changes only the figures that it truly changes."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

import repeval_spark as rs
from repeval_spark.kernels.probes import standardised
from repeval_spark.kernels.search import search
from tests.memory import score
from tests.tables import LARGE, blobs

FAR = pytest.mark.parametrize("far", [np.float64(1e16), np.float32(3e38)])


@FAR
def test_five_rows(frame, far):
    table = frame(id=list("abcde"), embedding=np.array([[0], [2], [5], [9], [far]], far.dtype), c=[0, 0, 1, 1, 2])
    report = rs.evaluate(rs.Dataset(table, cluster="c"))
    assert (report["silhouette"].value, report["inertia"].value) == pytest.approx((0.3628571429, 10))
    assert f"id e ({far:.3g})" in " ".join(str(report).split())
    assert "<img" in report.to_html()


@FAR
@pytest.mark.parametrize("own", [3, 0], ids=["alone", "in a cluster"])
@pytest.mark.parametrize("seed", range(3))
def test_against_plain_subtraction(far, own, seed):
    vectors, clusters = blobs(200, 20, 3, spread=3, seed=seed)
    vectors, clusters = vectors.astype(far.dtype), clusters.copy()
    vectors[seed], clusters[seed] = far * np.sign(vectors[seed]), own
    gaps = cdist(vectors, vectors)
    found, true = score(vectors, clusters), silhouette_samples(gaps, clusters, metric="precomputed")
    squared = silhouette_samples(gaps**2, clusters, metric="precomputed")
    assert found["silhouette"].value == pytest.approx(true.mean())
    assert found["silhouette", "1"].value == pytest.approx(true[clusters == 1].mean())
    assert found["silhouette_squared", "2"].value == pytest.approx(squared[clusters == 2].mean())
    assert search(vectors, vectors, 5)[1] == pytest.approx(np.sort(gaps, axis=1)[:, :5] ** 2)


def test_two_groups_of_clusters_far_apart():
    vectors, clusters = blobs(200, 20, 4, spread=3)
    vectors = vectors + np.where(clusters < 2, 1e9, 0.0)[:, None]
    true = silhouette_samples(cdist(vectors, vectors), clusters, metric="precomputed")
    assert score(vectors, clusters)["silhouette"].value == pytest.approx(true.mean())


@FAR
@pytest.mark.parametrize("rows", [500, LARGE])
@pytest.mark.slow
def test_the_other_clusters_are_found_and_scored_as_without_it(frame, far, rows):
    vectors, classes = blobs(rows, 4, 3, spread=0.5)
    spoilt = np.vstack([vectors.astype(far.dtype), np.full((1, 4), far)])
    tables = (
        frame(id=np.arange(rows), embedding=vectors, c=classes),
        frame(id=np.arange(rows + 1), embedding=spoilt, c=[*classes, 3]),
    )
    settings = {"metrics": ["silhouette", "inertia", "hubness", "cluster_learnability"], "baseline": False}
    clean, given = (rs.evaluate(rs.Dataset(each, cluster="c"), **settings) for each in tables)
    assert given["inertia"].value == pytest.approx(clean["inertia"].value)
    assert given.get("silhouette", key=1).value == pytest.approx(clean.get("silhouette", key=1).value, abs=1e-3)
    assert given["hubness"].value == pytest.approx(clean["hubness"].value, abs=0.1)
    fitted = rs.evaluate(tables[1], k=4, metrics=["inertia", "silhouette"])
    assert fitted["inertia"].value == pytest.approx(clean["inertia"].value)
    assert fitted.get("silhouette", "random").value < fitted["silhouette"].value - 0.2


@FAR
def test_the_probes_see_the_other_rows_as_without_it(far):
    vectors = blobs(300)[0].astype(far.dtype)
    assert standardised(np.vstack([vectors, np.full((1, 8), far)]))[:-1] == pytest.approx(
        standardised(vectors), rel=0.02, abs=1e-6
    )
