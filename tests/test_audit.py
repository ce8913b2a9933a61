"""The audit on real Spark and Delta. The large table is past the sizes where the driver does the work."""

import numpy as np
import pytest
from pyspark.ml.clustering import BisectingKMeans
from pyspark.ml.evaluation import ClusteringEvaluator
from pyspark.ml.functions import array_to_vector
from sklearn import metrics as sk
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import repeval_spark as rs
from repeval_spark.metrics import METRICS
from repeval_spark.spark import table as spark_table
from repeval_spark.spark.table import SparkTable
from tests.tables import assert_same_figures, blobs
from tests.test_external import REFERENCES
from tests.test_internal import IRIS

ROWS = 32_000  # past the default sample, so the table stays on Spark
VECTORS, CLASSES = blobs(ROWS, 16, 5, spread=2.5, apart=1.5)
LARGE = {
    "id": np.arange(ROWS),
    "embedding": VECTORS,
    "label": CLASSES,
    "country": np.array(["DE", "FR", "IT"])[np.arange(ROWS) % 3],
}


@pytest.fixture(scope="module")
def large(delta):
    return delta(files=2, **LARGE)


@pytest.fixture(scope="module")
def report(large):
    return rs.evaluate(rs.Dataset(large, label="label"), slice_by="country")


@pytest.fixture
def scans(monkeypatch):
    seen, real = [], SparkTable.scan
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: seen.append(parts) or real(table, parts))
    return seen


@pytest.mark.core
@pytest.mark.quick
def test_a_large_table_agrees_with_scikit_learn(report):
    assigned = report.assignments().toPandas().sort_values("id")
    clusters, x = assigned["cluster"].to_numpy(), VECTORS.astype(float)
    by_row, french = sk.silhouette_samples(VECTORS, clusters), LARGE["country"] == "FR"
    expected = {
        name: reference(CLASSES, clusters) for name, reference in REFERENCES.items() if name != "fowlkes_mallows"
    }
    expected |= {
        "calinski_harabasz": sk.calinski_harabasz_score(x, clusters),
        "davies_bouldin": sk.davies_bouldin_score(x, clusters),
    }
    expected |= {"rows": ROWS, "clusters": 5, "norm_std": np.linalg.norm(x, axis=1).std(), "duplicate_vectors": 0}
    expected |= {"silhouette_squared": assigned["silhouette_squared"].mean()}
    assert {name: report[name].value for name in expected} == pytest.approx(expected, rel=1e-6)
    for row, true in (
        (report["silhouette"], by_row.mean()),
        (report.get("silhouette", key="country=FR"), by_row[french].mean()),
    ):
        assert row.kind == "estimate"
        assert abs(row.value - true) < 3.5 * row.std_error < 0.003
    assert report.get("v_measure", key="country=FR").value == pytest.approx(
        sk.v_measure_score(CLASSES[french], clusters[french])
    )
    assert report["inertia"].value < 1.002 * KMeans(5, n_init=3, random_state=0).fit(x).inertia_
    assert report["clusters"].text.startswith("k-means on")


def test_the_baseline_is_given_only_where_it_is_fair(report):
    with_baseline = {row.metric for row in report.results if row.variant == "random"}
    assert {"silhouette", "purity", "cluster_learnability", "hubness"} <= with_baseline
    assert not with_baseline & {
        "calinski_harabasz",
        "dunn",
        "inertia",
        "pair_tp",
        "rows",
        "cluster_learnability_global",
    }
    assert abs(report.get("adjusted_rand", "random").value) < 0.002
    assert report.get("mutual_info", "random").n_rows == ROWS


def test_layout_changes_no_figure(spark, report, unpinned, large, monkeypatch):
    monkeypatch.setattr(spark_table, "_ROWS_PER_MERGER", 5_000)  # as on a table that needs two levels of merging
    shuffled = spark.read.format("delta").load(large).repartition(7, "embedding")
    assert_same_figures(rs.evaluate(rs.Dataset(shuffled, label="label"), slice_by="country", **unpinned), report)


def test_squared_silhouette_equals_mllibs_in_two_scans(spark, large, scans):
    found = rs.evaluate(rs.Dataset(large, cluster="label"), metrics="silhouette_squared", baseline=False)
    frame = spark.read.format("delta").load(large).select(array_to_vector("embedding").alias("features"), "label")
    assert found["silhouette_squared"].value == pytest.approx(
        ClusteringEvaluator(predictionCol="label").evaluate(frame)
    )
    assert len(scans) == 2


def test_ten_external_metrics_start_no_more_jobs_than_one(spark, large, classic_only):
    def jobs(metrics):
        spark.sparkContext.setJobGroup(group := f"external {len(metrics)}", "")
        rs.evaluate(rs.Dataset(large, cluster="country", label="label"), metrics=metrics)
        return len(spark.sparkContext.statusTracker().getJobIdsForGroup(group))

    names = [each.name for each in METRICS.values() if each.group == "external"]
    assert 0 < jobs(names[:10]) <= jobs(names[1:2])


def test_ten_values_of_k_share_their_scans(large, scans):
    found = rs.evaluate(
        large, k=range(2, 12), metrics=["silhouette_squared", "clusters"], fit_rows=2_000, baseline=False
    )
    assert len(scans) <= 5
    assert found["suggested_k"].value == found["clusters"].value == 5
    assert found["silhouette_squared"].value == found.get("silhouette_squared", scope="k", key=5).value
    five, six = (found.get("inertia", scope="k", key=k).value for k in (5, 6))
    assert found.get("hartigan_rule", key=5).value == pytest.approx((five / six - 1) * (ROWS - 6))
    assert found.get("hartigan_rule", key=11) is None


def test_iris(delta):
    vectors, species = load_iris(return_X_y=True)
    found = rs.evaluate(rs.Dataset(delta(embedding=vectors, species=species), cluster="species"))
    assert {name: found[name].value for name in IRIS} == pytest.approx(IRIS)
    assert (found["rankme"].value, found["duplicate_vectors"].value) == pytest.approx((1.8704446359, 1))
    assert found.get("cluster_size", key=2).exact_count == 50


def test_heavily_repeated_rows_with_no_id(delta):
    values = np.repeat([0.0, 1, 10, 11], 25_000)[:, None]
    table = delta(embedding=values, c=np.where(values[:, 0] < 5, "A", "B"))
    found = rs.evaluate(rs.Dataset(table, cluster="c"), metrics=["silhouette", "duplicate_vectors"], baseline=False)
    assert abs(found["silhouette"].value - 0.9498736842) < 3 * found["silhouette"].std_error < 1e-3
    assert found["duplicate_vectors"].value == 99_996


def test_a_tiny_cluster_is_not_missed(frame):
    values = np.append(np.zeros(99_995), [10.0] * 5)
    table = frame(id=np.arange(100_000), embedding=values[:, None], c=values.astype(int))
    found = rs.evaluate(rs.Dataset(table, cluster="c"), metrics="internal", baseline=False)
    assert (found["silhouette"].value, found.get("silhouette", key=10).value) == pytest.approx((1, 1))
    assert found.get("cluster_size", key=10).value == 5


def test_noise(frame):
    data = rs.Dataset(
        frame(embedding=np.float64([[0], [1], [10], [11], [-50], [60]]), c=[0, 0, 1, 1, -1, -1]), cluster="c"
    )
    with pytest.raises(rs.InputError, match="noise=-1"):
        rs.evaluate(data)
    found = rs.evaluate(data, noise=-1)
    assert (found["silhouette"].value, found["noise_rows"].value) == pytest.approx((0.8997494, 2))
    assert found.assignments().where("cluster is null and silhouette_squared is null").count() == 2
    assert rs.evaluate(data, noise=False, metrics="silhouette")["silhouette"].value == pytest.approx(0.4180147)


def test_fewer_distinct_rows_than_k(frame):
    found = rs.evaluate(frame(embedding=np.repeat([0.0, 5, 9], 4)[:, None]), k=5)
    assert (found["clusters"].value, found["inertia"].value) == (3, 0)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_all_rows_equal(frame, distance):
    found = rs.evaluate(frame(embedding=np.full((40, 3), 0.1)), distance=distance)
    assert found["silhouette"].kind == found["davies_bouldin"].kind == found["cluster_learnability"].kind == "undefined"
    assert "fewer than two clusters" in " ".join(found.findings)
    assert "<img" in found.to_html()


@pytest.mark.parametrize(
    "clusterer",
    [
        GaussianMixture(n_init=3),
        AgglomerativeClustering(),
        {"class": "pyspark.ml.clustering.KMeans", "params": {"maxIter": 3, "initSteps": 5}},
    ],
    ids=["predicts", "cannot predict", "pyspark.ml"],
)
def test_a_users_clusterer_labels_every_row(frame, clusterer):
    vectors, classes = blobs(21_000, 6, 3, spread=0.3)
    data = rs.Dataset(frame(id=np.arange(21_000), embedding=vectors, label=classes), label="label")
    found = rs.evaluate(data, clusterer=clusterer, k=3, fit_rows=300, metrics="adjusted_rand", baseline=False)
    assert (found["adjusted_rand"].value, found["adjusted_rand"].n_rows) == (1, 21_000)


def test_a_pyspark_estimator_on_a_small_table(frame):
    vectors, classes = blobs(200, 6, 2, spread=0.3)
    data = rs.Dataset(frame(embedding=vectors, label=classes), label="label")
    found = rs.evaluate(data, clusterer=BisectingKMeans(k=2, maxIter=3), metrics="purity", baseline=False)
    assert found["purity"].value == 1
    assert found.assignments().select("cluster").distinct().count() == 2


def test_a_clusterers_own_noise_is_left_out(frame):
    table = frame(embedding=np.vstack([blobs(200, 4, 2, spread=0.3)[0], np.float32([[900] * 4, [-900] * 4])]))
    found = rs.evaluate(table, clusterer=HDBSCAN(min_cluster_size=20))
    assert (found["noise_rows"].value, found["clusters"].value, found["silhouette"].n_rows) == (2, 2, 200)
    nothing = rs.evaluate(table, clusterer=HDBSCAN(min_cluster_size=150))
    assert (nothing["noise_rows"].value, nothing["silhouette"].kind) == (202, "undefined")


@pytest.mark.slow
def test_many_clusters_and_labels_with_no_embedding(delta):
    ids = np.arange(1_000_000)
    found = rs.evaluate(rs.Dataset(delta(c=ids % 5000, y=ids % 4999), cluster="c", label="y"))
    mutual = sk.mutual_info_score(ids % 5000, ids % 4999)
    assert (found["mutual_info"].value, found["pair_tp"].exact_count) == (pytest.approx(mutual), 0)
    assert found["adjusted_mutual_info"].value == pytest.approx(-0.0052, abs=1e-4)
    assert found.get("purity", key=17).value == 1 / 200


def test_counting_in_sql_equals_counting_in_the_pass(large, monkeypatch):
    settings = {"metrics": "external", "slice_by": "country", "baseline": False}
    in_pass = rs.evaluate(rs.Dataset(large, cluster="label", label="country"), **settings)
    assert_same_figures(rs.evaluate(rs.Dataset(large, None, cluster="label", label="country"), **settings), in_pass)
    monkeypatch.setattr("repeval_spark.metrics.external._MOST_CELLS", 1)
    assert_same_figures(rs.evaluate(rs.Dataset(large, cluster="label", label="country"), **settings), in_pass)


def test_more_clusters_than_vectors_can_be_scored_for(large):
    data = rs.Dataset(large, cluster="id", label="label")
    with pytest.raises(rs.InputError, match="more than 16,384 clusters"):
        rs.evaluate(data)
    found = rs.evaluate(data, metrics="purity")
    assert (found["purity"].value, len(found.results)) == (1, 10_001)


def test_a_slice_column_with_too_many_values(large):
    with pytest.raises(rs.InputError, match="'id' has more than 1,000 distinct values"):
        rs.evaluate(large, slice_by="id")
