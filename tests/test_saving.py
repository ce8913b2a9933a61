"""The results table. test_processes.py has the writers that race or die."""

import json
import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import repeval_spark as rs
from repeval_spark.metrics.registry import named
from repeval_spark.report import store
from repeval_spark.results import count
from tests.tables import arrow, blobs, write_delta

VECTORS, CLASSES = blobs(60)
QUICK = {"metrics": "silhouette", "baseline": False}


@pytest.fixture(scope="module")
def source(delta):
    return delta(
        id=np.arange(60), embedding=VECTORS, other=VECTORS[:, :2].copy(), c=CLASSES, shuffled=CLASSES[::-1].copy()
    )


def audit(source, embedding="embedding", **settings):
    return rs.evaluate(rs.Dataset(source, embedding, cluster="c"), **QUICK | settings)


def stored(path):
    return DeltaTable(str(path)).to_pyarrow_table()


@pytest.mark.core
@pytest.mark.quick
def test_a_run_is_one_commit_and_a_retry_adds_nothing(source, tmp_path, caplog):
    first, retry = (audit(source, run_id="it's 1", name="o'brien; --") for _ in range(2))
    assert (first.save(tmp_path / "out"), retry.save(tmp_path / "out")) == (True, False)
    assert "Wrote nothing" in caplog.text
    table = DeltaTable(str(tmp_path / "out"))
    assert (table.version(), table.protocol().min_reader_version) == (0, 1)
    assert stored(tmp_path / "out").to_pandas().astype(str).equals(first.to_pandas().astype(str))
    assert rs.history(tmp_path / "out", name="o'brien; --").count() == len(first.results)


def test_saving_by_name(spark, source):
    spark.sql("CREATE SCHEMA IF NOT EXISTS ml")
    report = audit(source)
    assert (report.save("ml.audits"), report.save("ml.audits")) == (True, False)
    assert rs.history("ml.audits").count() == len(report.results)
    with pytest.raises(rs.InputError, match="no schema"):
        report.save("nowhere.audits")


def test_two_columns_and_repaired_data_are_all_kept(delta, tmp_path):
    table, out = delta(embedding=VECTORS, other=VECTORS * 2, c=CLASSES), tmp_path / "out"
    assert all(audit(table, column, run_id="r").save(out) for column in ("embedding", "other"))
    write_delta(table, mode="overwrite", embedding=VECTORS[::-1].copy(), other=VECTORS, c=CLASSES)
    assert audit(table, run_id="r").save(out)
    assert len(stored(out)) == 15
    shown = rs.history(out).select("embedding", "source_version").distinct().collect()
    assert sorted(map(tuple, shown)) == [("embedding", 1), ("other", 0)]


def test_a_source_with_no_version_is_saved_again_only_if_its_figures_changed(spark, source, tmp_path, unpinned):
    frame = spark.read.format("delta").load(source)
    saves = [
        audit(each, run_id="r", **unpinned).save(tmp_path / "out")
        for each in (frame, frame.repartition(3), frame.where("id > 0"))
    ]
    assert saves == [True, False, True]


def test_a_count_is_stored_exactly(source, tmp_path):
    big = named("pair_tp", count(20_000_000_500_000_003, 200_000_003))
    rs.Report(replace(audit(source).run, figures=lambda _: [big])).save(tmp_path / "out")
    assert stored(tmp_path / "out")["exact_count"].to_pylist() == [Decimal(20_000_000_500_000_003)]


def test_another_table_is_left_untouched(spark, source, tmp_path):
    spark.range(3).write.parquet(str(tmp_path / "plain"))
    spark.range(3).createOrReplaceTempView("some_view")
    before, report = sorted(tmp_path.rglob("*")), audit(source)
    causes = {
        source: "another table",
        f"{source}/inside": "inside the Delta table",
        tmp_path / "plain": "already holds files",
        "some_view": "a view",
    }
    for target, message in causes.items():
        with pytest.raises(rs.InputError, match=message):
            report.save(target)
    assert (DeltaTable(source).version(), sorted(tmp_path.rglob("*"))) == (0, before)


def test_max_drop_looks_at_the_runs_before_it_by_date(delta, tmp_path):
    noise = np.random.default_rng(0).normal(size=VECTORS.shape).astype(np.float32)
    table = delta(embedding=np.vstack([VECTORS, noise]), c=np.tile(CLASSES, 2), good=np.arange(120) < 60)

    def run(day, where):
        checks = [{"metric": "silhouette", "max_drop": 0.1}]
        return rs.evaluate(
            rs.Dataset(table, cluster="c", where=where), name="daily", as_of=f"2025-01-0{day}", checks=checks, **QUICK
        )

    later, earlier, dropped = run(5, "good"), run(1, "good"), run(2, "not good")
    with pytest.raises(rs.InputError, match="save"):
        dropped.raise_for_checks()
    for report in (later, earlier, dropped):
        report.save(tmp_path / "out")
    earlier.raise_for_checks()
    with pytest.raises(rs.CheckFailed, match=r"median .* of 1 earlier runs"):
        dropped.raise_for_checks()
    outcomes = rs.history(tmp_path / "out").where("scope = 'check'").orderBy("as_of").collect()
    assert [row.value for row in outcomes] == [None, 0, None]
    assert "Trend: silhouette" in dropped.to_html()


def test_a_table_made_anew_is_not_a_retry(tmp_path):
    def identity():
        report = audit(str(tmp_path / "t"), run_id="r")
        return store.identity(report.run, report.results)

    write_delta(tmp_path / "t", embedding=VECTORS, c=CLASSES)
    first = identity()
    shutil.rmtree(tmp_path / "t")
    write_delta(tmp_path / "t", embedding=VECTORS[::-1].copy(), c=CLASSES)
    assert identity() != first


def test_unnamed_frames_with_other_columns_are_other_series(frame):
    sources = frame(embedding=VECTORS, c=CLASSES), frame(embedding=VECTORS, c=CLASSES, user=CLASSES)
    runs = [audit(each).run for each in sources]
    assert runs[0].series != runs[1].series
    assert len({replace(run, settings=replace(run.settings, name="one")).series for run in runs}) == 1


def test_a_parquet_source_is_never_written_into(spark, tmp_path):
    pq.write_table(arrow(embedding=VECTORS, c=CLASSES), tmp_path / "rows.pq")
    assert audit(str(tmp_path / "rows.pq"))["silhouette"].n_rows == 60
    with pytest.raises(rs.InputError, match="inside the source"):
        audit(str(tmp_path)).save(tmp_path / "audits")


def test_assignments_with_awkward_ids(frame, tmp_path):
    rows = frame(embedding=VECTORS, c=CLASSES, line=np.arange(60), **{"order id": ["a"] * 60})
    rs.evaluate(rs.Dataset(rows, id=["order id", "line"], cluster="c"), **QUICK).save_assignments(tmp_path / "out")
    assert {"order_id": "a", "line": 59} in stored(tmp_path / "out")["id"].to_pylist()
    with pytest.raises(rs.InputError, match="holds id as struct"):
        rs.evaluate(rs.Dataset(rows, id="line", cluster="c"), **QUICK).save_assignments(tmp_path / "out")


@pytest.mark.parametrize("name", [None, "by country"])
def test_two_filters_under_one_run_id(source, tmp_path, run, name):
    checks = [{"metric": "silhouette", "max_drop": 0}]
    for where in ("c < 2", "c > 1", "c > 1"):
        report = rs.evaluate(
            rs.Dataset(source, cluster="c", where=where), name=name, run_id="r", checks=checks, **QUICK
        )
        report.save(tmp_path / "out")
    rows = rs.history(tmp_path / "out").where("metric = 'silhouette' and scope = 'overall'").collect()
    assert (len(rows), len({row.series for row in rows})) == (2, 1 if name else 2)
    assert all(where in run("history", tmp_path / "out")[1] for where in ("c < 2", "c > 1"))


def test_max_drop_holds_cluster_figures_only_against_the_same_k(frame, tmp_path):
    checks = [{"metric": name, "max_drop": 0.01} for name in ("silhouette", "rankme")]
    told = []
    for classes in (4, 6, 4):
        data = rs.Dataset(frame(embedding=VECTORS, y=np.arange(60) % classes), label="y")
        report = rs.evaluate(data, name="n", checks=checks, clusterer="sklearn", **QUICK)
        report.save(tmp_path / "out")
        told.append([row.text for row in report.checks])
    assert told[1][0].startswith("skipped: the series has no earlier run with k = 6, and the last had 4")
    assert told[1][1].startswith("passed")
    assert told[2][0].startswith("passed")
    assert "1 earlier runs with k = 4" in told[2][0]


@pytest.mark.parametrize("save", ["save", "save_assignments"])
def test_a_run_whose_rows_were_deleted_is_saved_again(source, tmp_path, save):
    out, other = tmp_path / "out", rs.evaluate(rs.Dataset(source, cluster="c", where="id > 9"), run_id="r", **QUICK)
    getattr(other, save)(out)
    kept, write = len(stored(out)), getattr(report := audit(source, run_id="r"), save)
    assert write(out)
    full = len(stored(out))
    DeltaTable(str(out)).delete(f"run_at = '{report.run.run_at.isoformat()}'")
    assert (len(stored(out)), write(out), write(out), len(stored(out))) == (kept, True, False, full)


@pytest.mark.quick
def test_a_sessions_default_features_stay_out_of_the_table(spark, source, tmp_path, classic_only):
    features = {"columnMapping.mode": "name", "enableTypeWidening": "true", "checkpointPolicy": "v2"}
    features |= {"enableRowTracking": "true", "enableDeletionVectors": "true", "minReaderVersion": "3"}
    defaults = {f"spark.databricks.delta.properties.defaults.{key}": value for key, value in features.items()}
    report = audit(source)
    try:
        for key, value in defaults.items():
            spark.conf.set(key, value)
        report.save(tmp_path / "out")
        report.save("featureless")
    finally:
        for key in defaults:
            spark.conf.unset(key)
    for path in (tmp_path / "out", spark.sql("DESCRIBE DETAIL featureless").first().location):
        assert (DeltaTable(str(path)).protocol().min_reader_version, len(stored(path))) == (1, len(report.results))


@pytest.mark.parametrize(
    "clusterer", [HDBSCAN(min_cluster_size=7), make_pipeline(PCA(2), KMeans(3))], ids=["HDBSCAN", "pipeline"]
)
def test_recorded_settings_replay(source, tmp_path, run, clusterer):
    first = rs.evaluate(source, clusterer=clusterer, **QUICK).to_pandas()
    (tmp_path / "again.yaml").write_text(first["settings"][0])
    again = json.loads(run("audit", "--config", tmp_path / "again.yaml", "--json")[1])
    assert [(row["series"], row["value"]) for row in again] == list(zip(first["series"], first["value"], strict=True))


@pytest.mark.quick
def test_tables_of_format_1_open_whole_and_take_new_runs(spark, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released/format1", tmp_path, dirs_exist_ok=True)
    write_delta(tmp_path / "products", id=np.arange(60), embedding=VECTORS, label=CLASSES)
    monkeypatch.chdir(tmp_path)
    old = stored("results").to_pandas()
    assert rs.history("./results").count() == len(old) > 300
    for name, where, run_id in (("weekly", "id < 99", "old0"), (None, None, "old1")):
        data, checks = rs.Dataset("./products", label="label", where=where), {"metric": "silhouette", "max_drop": 1e-6}
        report = rs.evaluate(data, name=name, checks=checks)
        assert report.save("./results")
        assert report.run.series == old[old.run_id == run_id].series.iloc[0]
        assert report.checks[0].text.startswith("passed")
        assert "of 1 earlier runs" in report.checks[0].text
    assert report.save_assignments("./assignments")
    assert (len(stored("assignments")), rs.history("./results").where("run_id like 'old%'").count()) == (120, len(old))


@pytest.mark.core
def test_a_retry_saves_its_assignments_under_the_time_of_the_saved_results(source, tmp_path):
    audit(source, run_id="r").save(tmp_path / "results")
    retry = audit(source, run_id="r")
    assert not retry.save(tmp_path / "results")
    retry.save_assignments(tmp_path / "assignments")
    assert set(stored(tmp_path / "assignments")["run_at"]) == set(stored(tmp_path / "results")["run_at"])


@pytest.mark.parametrize(
    "test", [{"min": 0.4}, pytest.param({"max_drop": 0.2}, marks=pytest.mark.core)], ids=["min", "max_drop"]
)
def test_a_failed_runs_centres_are_not_started_from(frame, tmp_path, test):
    healthy, broken = blobs(300, k=6)[0], blobs(300, k=6, apart=0)[0]
    settings = {
        "name": "weekly",
        "k": 6,
        "cluster_table": tmp_path / "clusters",
        "checks": {"metric": "silhouette", **test},
    }
    reports = []
    for day, vectors in enumerate([healthy, broken, healthy], 1):
        table = frame(id=np.arange(300), embedding=vectors)
        reports.append(rs.evaluate(table, run_id=f"day{day}", as_of=f"2025-01-0{day}", **settings, **QUICK))
        reports[-1].save(tmp_path / "results")
    assert reports[2]["started_from"].text == "day1"
    assert sorted(reports[2].assignments().collect()) == sorted(reports[0].assignments().collect())


@pytest.mark.quick
def test_tables_of_commit_9a2cfe5_open_whole_and_take_new_runs(spark, run, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released/9a2cfe5", tmp_path, dirs_exist_ok=True)
    write_delta(tmp_path / "products", id=np.arange(60), embedding=VECTORS, label=CLASSES)
    write_delta(
        tmp_path / "dirty", id=np.arange(61), embedding=VECTORS[np.arange(61) % 60], label=CLASSES[np.arange(61) % 60]
    )
    monkeypatch.chdir(tmp_path)
    before = {name: stored(name).to_pandas() for name in ("results", "clusters", "issues")}
    data, checks = rs.Dataset("./products", label="label"), {"metric": "silhouette", "max_drop": 1e-6}
    report = rs.evaluate(data, name="weekly", cluster_table="./clusters", checks=checks)
    assert report.save("./results")
    assert report["started_from"].text == "old0"
    assert report.checks[0].text.startswith("passed")
    assert run("issues", "./dirty", "--label", "label", "--show", "label", "--output", "./issues")[0] is None
    assert rs.history("./results").where("run_id like 'old%'").count() == len(before["results"])
    assert "model=binary" in run("history", "./results")[1]
    for name, old in before.items():
        now = stored(name).to_pandas()
        is_old = now["run_id"].str.startswith("old")
        assert sorted(map(str, now.loc[is_old, old.columns].to_dict("records"))) == sorted(
            map(str, old.to_dict("records"))
        )
        assert not is_old.all()
