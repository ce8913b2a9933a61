"""Tables as users really have them."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyspark.ml.linalg import Vectors
from sklearn.cluster import KMeans

import repeval_spark as rs
from tests.tables import arrow, assert_same_figures, blobs, write_delta

VECTORS, CLASSES = blobs(120, 5, 3, spread=3)
VECTORS = VECTORS.round()
IDS = np.arange(120)
QUICK = {"k": 3, "clusterer": "sklearn", "baseline": False}
COUNTS = ("rows", "null_vectors", "non_finite_vectors", "wrong_length_vectors", "superseded_rows")
TIMED = ("undated_rows", "future_rows")


@pytest.fixture(scope="module")
def clean(delta):
    return delta(id=IDS, embedding=VECTORS, label=CLASSES)


@pytest.fixture(scope="module")
def expected(clean):
    return rs.evaluate(rs.Dataset(clean, label="label"), **QUICK)


@pytest.mark.core
@pytest.mark.quick
def test_every_vector_type_gives_the_same_figures(spark, delta, unpinned):
    lists = VECTORS.tolist()
    rows = [
        (Vectors.dense(each), Vectors.sparse(5, {at: value for at, value in enumerate(each) if value}))
        for each in lists
    ]
    ml = spark.createDataFrame(rows, ["dense", "sparse"])
    table = delta(
        f=VECTORS, d=VECTORS.astype(float), i=VECTORS.astype(np.int32), text=[json.dumps(each) for each in lists]
    )
    reports = [rs.evaluate(rs.Dataset(table, name), **QUICK) for name in ("f", "d", "i", "text")]
    reports += [rs.evaluate(rs.Dataset(ml, name), **QUICK, **unpinned) for name in ("dense", "sparse")]
    for report in reports[1:]:
        assert_same_figures(report, reports[0])


def test_every_kind_of_source(spark, clean, expected, unpinned, tmp_path):
    pq.write_table(arrow(id=IDS, embedding=VECTORS, label=CLASSES), tmp_path / "one file.parquet")
    spark.read.format("delta").load(clean).write.partitionBy("label").parquet(str(tmp_path / "parts"))
    spark.sql(f"CREATE TABLE sources USING delta LOCATION '{clean}'")
    spark.table("sources").where("id >= 0").createOrReplaceTempView("sources_view")
    frame = pd.DataFrame({"id": IDS, "embedding": list(VECTORS), "label": pd.Categorical(CLASSES)})
    for source in ("sources", "sources_view", tmp_path / "one file.parquet", tmp_path / "parts", frame):
        report = rs.evaluate(rs.Dataset(source, label="label"), **QUICK, **unpinned)
        assert_same_figures(report, expected)
        assert report.run.sources[0].version == (0 if isinstance(source, str) and source == "sources" else None)


def test_a_few_bad_vectors_are_left_out_and_counted(delta, expected):
    bad = [None, None, [np.nan, 1, 1, 1, 1], [1, None, 1, 1, 1], [np.inf, 0, 0, 0, 0], [1, 2], []]
    table = delta(
        id=np.append(np.arange(500, 507), IDS), embedding=bad + VECTORS.tolist(), label=np.append([9] * 7, CLASSES)
    )
    report = rs.evaluate(rs.Dataset(table, label="label"), max_invalid=0.05, **QUICK)
    assert [report[name].exact_count for name in COUNTS] == [127, 2, 3, 2, 0]
    assert_same_figures(report, expected, skip=COUNTS)


def test_a_large_half_null_table_that_starts_with_odd_lengths(frame):
    vectors, ids = blobs(44_000, 3)[0].tolist(), np.arange(44_000)
    spoilt = [[1.0]] * 210 + [None if at % 2 else each for at, each in enumerate(vectors)][210:]
    settings = {"metrics": ["silhouette", "dimension"], **QUICK}
    report = rs.evaluate(frame(id=ids, embedding=spoilt), **settings)
    assert_same_figures(report, rs.evaluate(frame(id=ids[210::2], embedding=vectors[210::2]), **settings))
    assert report.findings[0].startswith("Scored on only 21,895 of 44,000 rows")


def test_a_half_finished_backfill_shows_as_a_slice(frame):
    vectors = [None if at >= 90 else each for at, each in enumerate(VECTORS.tolist())]
    report = rs.evaluate(frame(embedding=vectors, shop=["a"] * 60 + ["b"] * 30 + [None] * 30), slice_by="shop", **QUICK)
    assert [report.get("null_vectors", key=f"shop={key}").value for key in ("a", "b", "null")] == [0, 0, 30]
    assert report.get("silhouette", key="shop=null").kind == "undefined"
    assert "missing most in shop=null (100%)" in str(report)


def test_two_models_in_one_column_are_refused(frame):
    table = frame(id=[f"r{at}" for at in range(10)], embedding=[[0.5] * 384] * 7 + [[0.5] * 768] * 3)
    with pytest.raises(rs.InputError, match=r"3 of 10 .* length 384 .*768 in 3 rows.*r7, r8, r9"):
        rs.evaluate(table)


def test_a_zero_vector_is_unusable_only_under_cosine(frame):
    data = rs.Dataset(
        frame(embedding=np.float64([[1, 0], [4, 3], [0, 1], [-3, 4], [0, 0]]), c=[0, 0, 1, 1, 0]), cluster="c"
    )
    report = rs.evaluate(data, distance="cosine", max_invalid=0.5)
    assert (report["silhouette"].value, report["zero_vectors"].value) == pytest.approx((0.7802197802, 1))
    report = rs.evaluate(data, baseline=False)
    assert (report["silhouette"].n_rows, report["zero_vectors"].value) == (5, 1)


def test_awkward_column_names(tmp_path, spark, expected):
    columns = {
        "my `id`": IDS,
        "Vec.tor x": VECTORS,
        "count": CLASSES,
        "cluster": IDS,
        "features": IDS,
        "prediction": IDS,
        "key": IDS,
    }
    pq.write_table(arrow(**columns), path := tmp_path / "it's `odd`.parquet")
    assert_same_figures(rs.evaluate(rs.Dataset(path, "vec.TOR x", id="my `id`", label="COUNT"), **QUICK), expected)


@pytest.mark.parametrize(
    "ids", [("text",), ("high", "low"), ("low",), None], ids=["text", "two columns", "repeated", "none"]
)
def test_any_id_under_any_layout(spark, delta, ids, unpinned):
    rows = np.append(IDS, IDS[:20] if ids in (("low",), None) else []).astype(int)
    table = delta(
        text=[f"k{at}" for at in rows],
        high=rows // 10,
        low=rows % 10,
        embedding=VECTORS[rows],
        y=np.arange(len(rows)) % 4,
    )
    shuffled = spark.read.format("delta").load(table).repartition(7, "y")
    reports = [
        rs.evaluate(rs.Dataset(each, id=ids, label="y"), chunk_rows=40, **QUICK, **unpinned)
        for each in (table, shuffled)
    ]
    assert_same_figures(*reports)
    assert reports[0]["duplicate_ids"].value == {("low",): 130, None: None}.get(ids, 0)
    if ids == ("high", "low"):
        assert reports[0].assignments().where("id.high = 3 and id.low = 4").count() == 1


def test_daily_copies_give_the_figures_of_the_latest(delta, expected):
    days = [date(2025, 1, 1) + timedelta(day) for day in range(30) for _ in IDS]
    vectors = np.vstack([np.tile(VECTORS[::-1], (29, 1)), VECTORS])
    table = delta(id=np.tile(IDS, 30), embedding=vectors, label=np.tile(CLASSES, 30), day=days)
    report = rs.evaluate(rs.Dataset(table, label="label", time="day"), **QUICK)
    assert (report["rows"].value, report["superseded_rows"].value, report["duplicate_ids"].value) == (3_600, 3_480, 0)
    assert_same_figures(report, expected, skip=(*COUNTS, *TIMED))


def test_labels_for_some_rows_from_another_table(delta, clean):
    labels = delta(sku=[str(each) for each in IDS[:50]], id=[str(each) for each in IDS[:50]], truth=CLASSES[:50])
    report = rs.evaluate(rs.Dataset(clean, label="truth", cluster="label", join=labels), baseline=False)
    assert (report["purity"].value, report["purity"].n_rows, report["silhouette"].n_rows) == (1, 50, 120)
    with pytest.raises(rs.InputError, match="id = 1 appears 2 times"):
        rs.evaluate(rs.Dataset(clean, label="truth", join=delta(id=[1, 1], truth=[0, 1])))


def test_a_continuous_label_is_not_counted_as_classes(frame):
    data = rs.Dataset(frame(embedding=VECTORS, price=np.random.default_rng(0).random(120)), label="price")
    report = rs.evaluate(data, baseline=False, clusterer="sklearn")
    assert "purity" not in report
    assert report["clusters"].value == 10
    with pytest.raises(rs.InputError, match="continuous"):
        rs.evaluate(data, metrics="purity")


@pytest.fixture(scope="module")
def odd(delta):
    return delta(
        id=[1, 2],
        embedding=[[1.0], [2.0]],
        nested=[[[1.0]], [[2.0]]],
        printed=["[0. 1. 2. ... 1533. 1534. 1535.]"] * 2,
        prose=["hello", "world"],
        nothing=pa.array([None, None], pa.list_(pa.float32())),
        wide=np.ones((2, 4_097), np.float32),
    )


@pytest.mark.parametrize(
    ("roles", "settings", "message"),
    [
        ({"embedding": "printed"}, {}, "cut short"),
        ({"embedding": "prose"}, {}, "'prose' has type string"),
        ({"embedding": "nested"}, {}, "'nested' has type array<array<double>>"),
        ({"embedding": "id"}, {}, "'id' has type bigint"),
        ({"embedding": "nothing"}, {}, "null or empty"),
        ({"embedding": "wide"}, {}, "the limit is 4,096"),
        ({"embedding": "embeding"}, {}, "Did you mean 'embedding'"),
        ({"label": "nested"}, {}, "single values"),
        ({"time": "id"}, {}, r"timestamp_seconds\(id\).*timestamp_millis\(id\)"),
        ({"time": "prose"}, {}, "not ISO 8601"),
        ({"where": "id > 5"}, {}, "matches no rows"),
        ({"where": "id = 1"}, {}, "only one row"),
        ({"where": "idd = 1"}, {}, "not a valid filter"),
        ({"where": "id ="}, {}, "not a valid filter"),
        ({"version": 7}, {}, "its latest is 0"),
        ({}, {"k": 3}, "above the number of usable rows"),
        ({}, {"metrics": "purity"}, "needs ground truth"),
        ({}, {"window": "7 days"}, "needs time"),
        ({"cluster": "id"}, {"metrics": "twin"}, "Set clusterer"),
    ],
)
@pytest.mark.core
def test_bad_input_is_refused(odd, roles, settings, message):
    with pytest.raises(rs.InputError, match=message):
        rs.evaluate(rs.Dataset(odd, **roles), **settings)


def test_sources_that_are_missing_or_empty(delta, tmp_path):
    (tmp_path / "notes.txt").write_text("not a table")
    empty = delta(embedding=pa.array([], pa.list_(pa.float32())))
    causes = {
        "no_such": "no table or view",
        tmp_path / "no": "no table at",
        tmp_path: "neither a Delta table nor Parquet",
        empty: "is empty",
    }
    for source, message in causes.items():
        with pytest.raises(rs.InputError, match=message):
            rs.evaluate(source)


def test_deleted_rows_are_never_read_as_parquet(delta):
    table = delta(id=IDS, embedding=VECTORS)
    DeltaTable(table).delete("id >= 100")
    assert rs.evaluate(table, metrics="rows")["rows"].value == 100
    assert rs.evaluate(rs.Dataset(table, version=0), metrics="rows")["rows"].value == 120
    for inside in (next(Path(table).glob("*.parquet")), f"{table}/*.parquet"):
        with pytest.raises(rs.InputError, match="belong to the Delta table"):
            rs.evaluate(inside)


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_commit_during_the_run_has_no_effect(spark, delta, as_frame, unpinned, monkeypatch):
    vectors = blobs(21_000, 3)[0]
    table = delta(id=np.arange(21_000), embedding=vectors)
    source = spark.read.format("delta").load(table) if as_frame else table
    settings = {"metrics": "inertia", "baseline": False, "fit_rows": 500, **unpinned}
    before = rs.evaluate(table, clusterer=KMeans(3, n_init=1), **settings)

    def commit_and_fit(estimator, x, fit=KMeans.fit, **more):  # the fit comes in mid-run
        write_delta(table, mode="overwrite", id=np.arange(21_000), embedding=vectors * 2)
        return fit(estimator, x, **more)

    monkeypatch.setattr(KMeans, "fit", commit_and_fit)
    during = rs.evaluate(source, clusterer=KMeans(3, n_init=1), **settings)
    assert DeltaTable(table).version() == 1
    assert_same_figures(during, before)
    if as_frame:
        with pytest.raises(rs.InputError, match="source changed"):
            during.assignments()
    else:
        differing = during.assignments().exceptAll(before.assignments())
        assert differing.count() == 0


def test_what_a_run_keeps_it_removes(spark, clean, classic_only, tmp_path):
    frame, settings = (
        spark.read.format("delta").load(clean),
        dict(spark.conf.getAll) if hasattr(spark.conf, "getAll") else {},
    )
    spark.sql("CREATE SCHEMA scratch_space")
    for scratch in (None, str(tmp_path), "scratch_space"):
        assert rs.evaluate(frame, scratch=scratch, **QUICK).assignments().count() == 120
    with pytest.raises(rs.InputError):
        rs.evaluate(frame, k=500)
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()
    assert list(tmp_path.iterdir()) == []
    assert spark.sql("SHOW TABLES IN scratch_space").where("NOT isTemporary").collect() == []
    settings.pop("spark.databricks.delta.lastCommitVersionInSession", None)  # Delta's own record
    assert settings.items() <= dict(getattr(spark.conf, "getAll", {})).items()


@pytest.mark.core
def test_a_session_that_cannot_cache_asks_for_scratch(spark, clean, monkeypatch):
    frame = spark.read.format("delta").load(clean)
    monkeypatch.setattr(type(frame), "persist", lambda *_: 1 / 0)
    with pytest.raises(rs.InputError, match="Set scratch"):
        rs.evaluate(frame)


def test_whole_keys_meet_floating_point_ones_and_null_text_is_missing(frame):
    ids, (vectors, classes) = np.arange(160) + 10**7, blobs(160)
    texts = ["null"] * 110 + [str(each.tolist()) for each in vectors[110:]]
    data = rs.Dataset(frame(id=ids, embedding=texts), label="c", join=frame(id=ids.astype(float), c=classes))
    report = rs.evaluate(data, metrics=["purity", "null_vectors"], clusterer="sklearn", baseline=False)
    assert (report["purity"].n_rows, report["null_vectors"].value) == (50, 110)
