"""Breakage, where it is, and clusters that keep their numbers."""

import re

import numpy as np
import pytest
from deltalake import DeltaTable
from pyspark.ml import Pipeline
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import Normalizer
from pyspark.ml.functions import array_to_vector
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.spark.table import SparkTable
from tests.tables import assert_same_figures, blobs, rotated, weeks

WEEKLY = {"window": "7 days", "k": 6, "clusterer": "sklearn"}


def two_weeks(rows_each, spoilt=None):
    """Six clusters and five feeds. `spoilt` says which of the second week's rows are rotated."""
    columns = weeks(6, rows_each, [None, None])
    columns["feed"] = np.array(list("abcde"))[columns["id"] % 5]
    columns["title"] = [f"story {each}" for each in columns["id"]]
    bad = (columns["id"] >= 6 * rows_each) & (spoilt(columns["feed"]) if spoilt else False)
    columns["embedding"][bad] = rotated(columns["embedding"][bad])
    return columns, bad


@pytest.mark.core
def test_one_broken_feed_is_named_first_with_the_clusters_that_hold_its_rows(frame):
    columns, bad = two_weeks(150, lambda feed: feed == "c")
    report = rs.evaluate(rs.Dataset(frame(**columns), time="day", show="title"), slice_by="feed", **WEEKLY)
    old, new = np.split(columns["embedding"].astype(float), 2)
    index = NearestNeighbors(n_neighbors=10).fit(old)
    middle, top = np.quantile(index.kneighbors()[0][:, -1], [0.5, 0.99])
    assert report["novel_share"].value == np.mean(index.kneighbors(new)[0][:, -1] > top + (top - middle) / 4)
    assert "in feed=c: 100% of" in report.findings[0]
    examples = re.findall(r"id (\d+) 'story (\d+)'", report.findings[0])
    assert [bad[int(one)] and one == other for one, other in examples] == [True] * 3
    assigned = report.assignments().toPandas()
    shares = assigned.assign(bad=bad[assigned["id"]]).groupby("cluster")["bad"].mean()
    named = [int(each) for each in re.findall(r"cluster (\d+)", report.findings[1])]
    assert min(shares[named]) > 0.2
    clusters = report.clusters().set_index("cluster")
    assert clusters["novel_share"].to_numpy() == pytest.approx(shares.to_numpy(), abs=0.02)
    assert clusters["size"].to_dict() == assigned["cluster"].value_counts().to_dict()
    assert {row.key for row in report.results if row.scope == "cluster"} == set(map(str, shares.index))
    assert all(row.key.startswith("T") for row in report.results if row.scope == "training_cluster")


def test_a_rotated_week_is_a_change_of_the_whole_space(frame):
    table = frame(**two_weeks(100, lambda feed: feed != "")[0])
    report = rs.evaluate(rs.Dataset(table, time="day"), slice_by="feed", **WEEKLY)
    assert report.findings[0].startswith("The whole space changed")
    assert not re.search("merged|come back|story", str(report))


def test_a_new_topic_is_told_in_the_reports_clusters(frame):
    columns = two_weeks(150)[0]
    columns["embedding"][-45:] = blobs(45, 16, 1)[0]
    report = rs.evaluate(rs.Dataset(frame(**columns), time="day"), **WEEKLY | {"k": 7})
    cluster = report.assignments().where("id = 1799").first().cluster
    assert f"a new topic appeared in cluster {cluster} (4.9% of the rows" in report["twin_held"].text  # 44 of its 45
    assert report.get("cluster_growth", key=cluster).value == pytest.approx(0.05)


def test_a_window_of_six_rows_gives_a_report(frame):
    columns = {name: values[:606] for name, values in two_weeks(100)[0].items()}
    data = rs.Dataset(frame(**columns), time="day", label="planted")
    for k in (4, 8):
        report = rs.evaluate(data, window="7 days", until="2025-01-20", k=k, metrics="all")
        assert (report["rows"].value, report["novel_share"].value, report["twin_held"].kind) == (6, 0, "undefined")
        assert (report["silhouette"].value is None, report["sdl"].value, "<html" in report.to_html()) == (
            k == 8,
            None,
            True,
        )


@pytest.mark.slow
def test_large_windows_give_the_same_figures_on_spark_and_on_the_driver(delta, monkeypatch):
    data = rs.Dataset(delta(files=2, **two_weeks(16_700, lambda feed: feed == "c")[0]), time="day")
    settings = WEEKLY | {
        "metrics": ["novel_share", "twin_held", "cluster_growth"],
        "slice_by": "feed",
        "twin_rows": 4_000,
    }
    scans, real = [], SparkTable.scan
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: scans.append(1) or real(table, parts))
    distributed, taken = rs.evaluate(data, **settings), len(scans)
    monkeypatch.setattr(limits, "DRIVER_ROWS", 200_000)
    assert_same_figures(distributed, rs.evaluate(data, **settings))
    assert (len(scans) == taken > 2, "feed=c" in distributed.findings[0]) == (True, True)


@pytest.mark.slow
def test_clusters_keep_their_numbers_from_run_to_run(frame, tmp_path):
    rng, out = np.random.default_rng(0), str(tmp_path / "clusters")
    vectors, ids, before = blobs(1_500, 12, 5, spread=4)[0], np.arange(1_500), None
    settings = {
        "metrics": "silhouette_squared",
        "baseline": False,
        "name": "n",
        "cluster_table": out,
        "clusterer": "sklearn",
    }
    for run in range(10):
        gone = rng.choice(1_500, 30, replace=False)
        vectors[gone], ids[gone] = blobs(30, 12, 5, spread=4, seed=run + 1)[0], 1_500 * (run + 1) + gone
        table = frame(id=ids.copy(), embedding=vectors.copy())
        report = rs.evaluate(table, run_id=f"r{run}", k=20, **settings)
        now = report.assignments().toPandas().set_index("id")["cluster"]
        if before is not None:
            assert (now == before.reindex(now.index))[now.index.isin(before.index)].mean() >= 0.95
            assert report["started_from"].text == f"r{run - 1}"
        before = now
    rs.evaluate(table, run_id="r9", k=20, **settings)  # a retry
    saved = DeltaTable(out).to_pyarrow_table().to_pandas()
    assert (len(saved), len(saved["centre"][0]), set(saved["started_from"].dropna())) == (
        200,
        12,
        {f"r{run}" for run in range(9)},
    )
    assert "since k changed from 20 to 9" in " ".join(rs.evaluate(table, k=9, **settings).findings)
    assert (
        "the dimension changed from 12 to 8"
        in rs.evaluate(frame(embedding=blobs(99)[0]), k=9, **settings)["started_from"].text
    )


def test_what_is_in_each_cluster(frame):
    vectors, classes = blobs(300, 4, 3, spread=0.5)
    table = frame(
        id=np.arange(300), embedding=vectors, y=np.array(list("abc"))[classes], text=[f"row {at}" for at in range(300)]
    )
    report = rs.evaluate(rs.Dataset(table, label="y", show="text"), baseline=False)
    for row in report.clusters().itertuples():
        inside = np.flatnonzero(classes == "abc".index(row.labels[0]))
        central = inside[
            np.argsort(np.linalg.norm(vectors[inside] - vectors[inside].mean(axis=0), axis=1))[:3]
        ].tolist()
        assert (row.size, row.labels[1:], row.central_ids, row.central_rows[0]) == (
            len(inside),
            " 100%",
            central,
            f"row {central[0]}",
        )
        assert row.silhouette == report.get("silhouette", key=row.cluster).value
    assert ("another seed" in report["silhouette"].text, "≈0." in str(report)) == (True, True)
    assert "central_rows" not in rs.evaluate(table, k=3, metrics="inertia", baseline=False).clusters()


def test_a_warning_is_saved_but_exits_0_and_history_opens_with_the_checks(frame, run, tmp_path):
    for day, (severity, scale) in enumerate((("warn", 1), ("error", 9)), 1):
        frame(embedding=scale * blobs(40)[0]).to_parquet(source := tmp_path / f"{day}.parquet")
        check = f"{{metric: rows, max: 5, severity: {severity}}}"
        flags = "--metrics", "health", "--name", "n", "--run-id", f"day{day}", "--as-of", f"2025-01-0{day}"
        code, out, _ = run("audit", source, *flags, "--checks", check, "--output", tmp_path / "out")
        assert (code, "above the maximum 5" in out) == (None if severity == "warn" else 3, True)
    lines = [" ".join(line.split()) for line in run("history", tmp_path / "out")[1].splitlines()]
    assert lines[3:5] == ["2025-01-01 day1 warning: rows max 5", "2025-01-02 day2 FAILED: rows max 5"]
    assert lines[9].startswith("norm_")


@pytest.mark.parametrize("seed", range(3))
def test_a_sphere_does_not_beat_the_baseline(frame, seed):
    points = np.random.default_rng(seed).normal(size=(1_500, 6 + 5 * seed))
    table = frame(embedding=points / np.linalg.norm(points, axis=1, keepdims=True))
    check = {"metric": "silhouette", "beats_baseline": True}
    assert rs.evaluate(table, k=8, metrics="rows", checks=check, clusterer="sklearn").checks[0].value == 0


def test_the_baseline_of_a_large_table_is_what_random_vectors_score_at_its_size():
    vectors = np.random.default_rng(0).standard_normal((100_000, 32), np.float32)
    report = rs.evaluate(vectors, k=100, metrics="silhouette_squared", clusterer="sklearn")
    assert report.get("silhouette_squared", "random").value == pytest.approx(
        report["silhouette_squared"].value, abs=0.003
    )


def test_a_baseline_check_that_could_never_pass_is_refused(frame, monkeypatch):
    monkeypatch.setattr(SparkTable, "scan", None)
    with pytest.raises(rs.InputError, match="only where there are vectors"):
        rs.evaluate(
            rs.Dataset(frame(c=[0, 1], y=[0, 1]), cluster="c", label="y"),
            checks={"metric": "purity", "beats_baseline": True},
        )
    with pytest.raises(rs.InputError, match="only up to 20,000 rows"):
        rs.evaluate(blobs(20_001, 2)[0], checks={"metric": "calinski_harabasz", "beats_baseline": True})


@pytest.mark.parametrize("kind", ["mllib", pytest.param("pipeline", marks=pytest.mark.slow), "fitted"])
def test_mllibs_own_clusterers_with_the_twin_group(spark, frame, kind):
    columns = weeks(3, 40, [None, None])
    rows = spark.createDataFrame([(each,) for each in columns["embedding"].tolist()], "x array<double>")
    stages = [
        Normalizer(inputCol="in", outputCol="vector"),
        KMeans(k=3, featuresCol="vector", predictionCol="cluster", initSteps=5),
    ]
    clusterer = {"mllib": "mllib", "pipeline": Pipeline(stages=stages)}.get(kind)
    clusterer = clusterer or KMeans(k=3, seed=1, featuresCol="f").fit(rows.select(array_to_vector("x").alias("f")))
    data = rs.Dataset(frame(**columns), time="day")
    settings = {
        "metrics": ["twin_held", "twin_adjusted_rand", "clusters"],
        "baseline": False,
        "k": 3 if kind == "mllib" else None,
    }
    report = rs.evaluate(data, window="7 days", clusterer=clusterer, **settings)
    assigned = report.assignments().toPandas()
    assert adjusted_rand_score(columns["planted"][assigned["id"]], assigned["cluster"]) == 1
    assert (report["twin_held"].value, report["twin_adjusted_rand"].value > 0.7) == (1, True)
    assert {"mllib": "over every row", "pipeline": "Pipeline", "fitted": "as it was fitted"}[kind] in report[
        "clusters"
    ].text


def test_a_pipeline_of_one_stage(frame):
    vectors, classes = blobs(200, 6, 2, spread=0.3)
    data = rs.Dataset(frame(embedding=vectors, y=classes), label="y")
    report = rs.evaluate(data, clusterer=Pipeline(stages=[KMeans(k=5)]), metrics=["purity", "clusters"], baseline=False)
    assert (report["purity"].value, report["clusters"].value) == (1, 5)
