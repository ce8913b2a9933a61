"""Ids of every kind tell rows apart, and a source stays the same for the length of a run."""

import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F
from scipy.spatial.distance import cdist

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.kernels.cells import Shard
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.options import config
from repeval_spark.options.settings import Settings, recorded
from repeval_spark.spark import wire
from repeval_spark.spark.file_stamps import FileStamps
from repeval_spark.spark.ids import hash_inputs, matching_text
from repeval_spark.spark.locations import Location
from repeval_spark.spark.table import SparkTable
from repeval_spark.studies import neighbors
from tests.memory import block
from tests.tables import LARGE, MONDAY, arrow, assert_same_figures, blobs


def half_null_ids(rows):
    """Compound ids such as (7, null) and (null, 7)."""
    numbers = np.arange(rows) // 2
    users, items = (pa.array(numbers, mask=np.arange(rows) % 2 == side) for side in (0, 1))
    return pa.table({"user": users, "item": items, "embedding": list(blobs(rows, 6)[0])})


def test_compound_ids_with_null_parts_are_joined_as_plain_ones_are(spark, either_path):
    table = half_null_ids(2_000)
    data = rs.Dataset(table, id=["user", "item"])
    found = rs.nearest_neighbors(data, data, distance="euclidean", recall=1, exclude_self=True).collect()
    rows = {(each["user"], each["item"]): at for at, each in enumerate(table.select(["user", "item"]).to_pylist())}
    gaps = cdist(*[np.stack(table["embedding"].to_numpy())] * 2) + 1e9 * np.eye(2_000)
    assert {rows[tuple(each.query_id)]: rows[tuple(each.neighbor_id)] for each in found} == dict(
        enumerate(gaps.argmin(axis=1))
    )


def test_compound_ids_with_null_parts_are_searched_as_plain_ones_are(spark, either_path):
    table = half_null_ids(1_000).append_column("y", pa.array(blobs(1_000, 6)[1]))
    table = table.append_column("id", pa.array(np.arange(1_000)))
    targets = table.take(np.roll(np.arange(1_000), 7))
    pairs = {name: table[name] for name in ("user", "item", "id")} | {
        f"to_{name}": targets[name] for name in ("user", "item", "id")
    }
    settings = {"relevance": pa.table(pairs), "grade": False, "metrics": "retrieval", "at": 100}
    plain = rs.evaluate(table, query_id="id", doc_id="to_id", **settings)
    compound = rs.evaluate(
        rs.Dataset(table, id=["user", "item"]), query_id=["user", "item"], doc_id=["to_user", "to_item"], **settings
    )
    assert compound["retrieval_ndcg"].value == pytest.approx(plain["retrieval_ndcg"].value)
    assert plain["retrieval_ndcg"].value > 0


@pytest.mark.quick
@pytest.mark.parametrize(
    ("kind", "ids"),
    [
        ("a long, b long, c long", [(7, None, None), (None, 7, None), (None, None, 7), (7, 7, None), (7, None, 7)]),
        ("a string, b string", [("a, b", "c"), ("a", "b, c"), ("null", "c"), (None, "c"), ("c", None), ("c", "")]),
        ("a array<int>, b array<int>", [([1, 2], [3]), ([1], [2, 3]), ([], [1, 2, 3])]),
        ("a struct<x: int, y: int>, b int", [((1, None), 2), ((None, 1), 2), ((1, 2), None)]),
        ("a binary, b binary", [(b"\xff", b"\xfe"), (b"\xfe", b"\xff"), (b"\xff\xfe", b"")]),
    ],
)
def test_distinct_ids_have_distinct_hashes_and_texts(spark, kind, ids):
    table = spark.createDataFrame(ids, kind).select(F.struct("*").alias("id"))
    given = F.col("id"), table.schema["id"].dataType
    hashes, texts = zip(
        *table.select(F.xxhash64(*hash_inputs(*given), F.lit(1)), matching_text(*given)).collect(), strict=True
    )
    assert len(set(hashes)) == len(ids)
    assert len(set(texts)) == len(ids)


def test_whole_compound_ids_keep_the_hash_that_they_had(spark):
    table = spark.createDataFrame([(7, "a"), (8, None)], "a long, b string").select(F.struct("*").alias("id"))
    now = F.xxhash64(*hash_inputs(F.col("id"), table.schema["id"].dataType), F.lit(1))
    assert table.where(now != F.xxhash64("id", F.lit(1))).count() == 0


@pytest.mark.parametrize(
    "ids",
    [
        {"a": pa.array([None] * 500 + [1, 1], pa.int64()), "b": pa.array([None] * 500 + [2, 2], pa.int64())},
        {"a": pa.array([np.nan] * 500 + [1.0, 1.0])},
        {"a": pa.array(["", " "] * 250 + ["x", "x"])},
    ],
    ids=["null parts", "NaN", "blank"],
)
def test_rows_with_no_real_id_do_not_supersede_each_other(spark, ids):
    days = pd.date_range(MONDAY, periods=502, freq="h")
    table = pa.table({**ids, "embedding": list(blobs(502)[0]), "at": days})
    report = rs.evaluate(rs.Dataset(table, id=list(ids), time="at"), metrics="health")
    assert report["superseded_rows"].value == 1
    assert report["norm_mean"].n_rows == 501


def write_rows(frame, path, seed):
    vectors, classes = blobs(LARGE, 4, seed=seed)
    frame(id=np.arange(LARGE), embedding=vectors, c=classes).to_parquet(path, compression=None)


@pytest.mark.parametrize("reader", ["spark", "direct"])
def test_a_parquet_file_rewritten_between_passes_stops_the_run(frame, tmp_path, monkeypatch, reader):
    write_rows(frame, path := tmp_path / "rows.parquet", 0)
    real = SparkTable.scan

    def scan_and_rewrite(table, parts):
        found = real(table, parts)
        write_rows(frame, path, 1)
        return found

    monkeypatch.setattr(SparkTable, "scan", scan_and_rewrite)
    with pytest.raises(rs.InputError, match="changed while it was being read"):
        rs.evaluate(rs.Dataset(path, cluster="c"), metrics="silhouette_squared", baseline=False, reader=reader)


def test_assignments_of_a_rewritten_parquet_file_are_refused(frame, tmp_path):
    write_rows(frame, path := tmp_path / "rows.parquet", 0)
    report = rs.evaluate(rs.Dataset(path, cluster="c"), metrics="silhouette_squared", baseline=False)
    asked_in_time = report.assignments()
    write_rows(frame, path, 1)
    with pytest.raises(rs.InputError, match="changed while it was being read"):
        report.assignments()
    with pytest.raises(Exception, match="changed while it was being read"):
        asked_in_time.collect()


def test_files_that_only_spark_can_list_are_watched_too(spark, frame, tmp_path):
    write_rows(frame, path := tmp_path / "rows.parquet", 0)
    stamps = FileStamps.of(spark, [Location(f"file:{path}")], at_hand=False)
    assert stamps.host is None
    stamps.require_unchanged(spark)
    os.utime(path, (0, 0))
    with pytest.raises(rs.InputError, match="was written again"):
        stamps.require_unchanged(spark)


@pytest.mark.parametrize("source", ["data", "data/*"])
@pytest.mark.parametrize("command", ["audit", "issues"])
def test_scratch_inside_the_source_is_refused(frame, run, tmp_path, command, source):
    (tmp_path / "data").mkdir()
    frame(id=np.arange(20), embedding=blobs(20)[0]).to_parquet(tmp_path / "data/rows.parquet")
    code, _, err = run(command, tmp_path / source, "--scratch", tmp_path / "data/tmp", "--dry-run")
    assert code == 2
    assert "scratch lies inside the source" in err


@pytest.mark.parametrize("filters", [("rand(7) < 0.25",) * 2, ("rand() < 0.25", "true AND rand() < 0.25")])
def test_a_random_filter_draws_the_same_ids_from_two_tables(frame, filters):
    vectors = blobs(1_000)[0]
    tables = frame(id=np.arange(1_000), embedding=vectors), frame(id=np.arange(1_000.0), embedding=2 * vectors)
    report = rs.compare(
        *(rs.Dataset(table, where=where) for table, where in zip(tables, filters, strict=True)), metrics="rows"
    )
    assert report["only_in_old"].value == 0
    assert 200 < report.get("rows", "new").value < 300


def replayed(tmp_path, command, sides, **flags):
    """The datasets of a recorded run that is given as a settings file, with flags."""
    names = list(sides) if command == "rank" else ()
    (tmp_path / "again.yaml").write_text(json.dumps(recorded(Settings(), *sides.values(), models=names)))
    return config.load_job(str(tmp_path / "again.yaml"), flags, command).datasets


def test_flags_override_a_recorded_comparison(tmp_path):
    sides = {
        "old": rs.Dataset("t", "a", where="x > 0", version=3),
        "new": rs.Dataset("t", "b", where="x > 0", version=3),
    }
    assert repr(replayed(tmp_path, "compare", sides)) == repr(sides)
    assert replayed(tmp_path, "compare", sides, new_embedding="c")["new"].embedding == "c"
    assert replayed(tmp_path, "compare", sides, new_source="u")["new"].version is None
    for side in replayed(tmp_path, "compare", sides, where="x > 9", label="y", version="4").values():
        assert repr(side).endswith("label='y', where='x > 9', version=4)")


def test_a_recorded_side_keeps_what_was_its_own(tmp_path):
    sides = {"old": rs.Dataset("t", where="m = 1", version=0), "new": rs.Dataset("u", id="key", version=0)}
    again = replayed(tmp_path, "compare", sides, where="m = 2", version="1")
    assert repr(again["new"]) == repr(sides["new"])
    assert again["old"].where == "m = 2"


def test_flags_override_a_recorded_ranking(tmp_path):
    sides = {name: rs.Dataset("t", name, where="x > 0", version=3) for name in "ab"}
    again = replayed(tmp_path, "rank", sides, where="x > 9", version="4")
    assert [repr(each) for each in again.values()] == [
        repr(rs.Dataset("t", name, where="x > 9", version=4)) for name in "ab"
    ]


def test_a_flag_never_makes_two_models_one(tmp_path):
    sides = {name: rs.Dataset("t", where=f"model = '{name}'") for name in "ab"}
    with pytest.raises(rs.InputError, match="Each model in the file has its own where"):
        replayed(tmp_path, "rank", sides, where="x > 9")


def test_no_job_sends_the_driver_more_than_its_limit(frame, either_path, monkeypatch):
    vectors, classes = blobs(1_500, 64)
    table = frame(y=classes, **{name: vectors.astype(float) + at / 3 for at, name in enumerate("abcde")})
    models = {name: rs.Dataset(table, name, label="y") for name in "abcde"}
    settings = {"decide_by": "retrieval_ndcg", "metrics": "rankme"}
    expected = rs.rank(models, **settings)
    sizes, real = [], wire._joined

    def measured(rows):
        rows = list(rows)
        sizes.append(sum(len(row[4]) for row in rows))
        return real(rows)

    monkeypatch.setattr(wire, "collected", lambda frame: measured(frame.toPandas().itertuples(index=False)))
    monkeypatch.setattr(limits, "RESULT_BYTES", 500_000)
    assert_same_figures(rs.rank(models, **settings), expected)
    assert max(sizes) < 2 * limits.RESULT_BYTES < sum(sizes)


def test_a_scan_whose_functions_would_overflow_a_plan_takes_several_jobs(frame, monkeypatch):
    table, settings = frame(embedding=blobs(500)[0]), {"metrics": ["rankme", "mean_cosine"], "baseline": False}
    expected = rs.evaluate(table, **settings)
    jobs, real = [], SparkTable._scanned
    monkeypatch.setattr(SparkTable, "_scanned", lambda table, parts: jobs.append(len(parts)) or real(table, parts))
    monkeypatch.setattr(limits, "DRIVER_ROWS", 0)
    monkeypatch.setattr(limits, "PLAN_BYTES", 0)
    assert_same_figures(rs.evaluate(table, **settings), expected)
    assert jobs == [1] * 4


@pytest.mark.slow
def test_five_wide_models_of_doubles_are_ranked(spark, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(20_000) % 4
    for part in range(10):
        columns = {name: rng.normal(size=(2_000, 1_536)) for name in "abcde"}
        columns["c"][:, :4] += 20 * np.eye(4)[labels[:2_000]]
        labelled = pa.array(labels[:2_000], mask=np.arange(2_000) >= 100)
        pq.write_table(
            arrow(id=np.arange(2_000) + 2_000 * part, y=labelled, **columns),
            tmp_path / f"{part}.parquet",
            row_group_size=250,
        )
    models = {name: rs.Dataset(tmp_path, name, label="y") for name in "abcde"}
    assert rs.rank(models, decide_by="retrieval_ndcg").ranking["model"][0] == "c"


def test_a_query_passes_over_every_row_with_its_id(frame, either_path):
    vectors, ids = blobs(3_000, 6)[0], np.arange(3_000)
    ids[:600] = -1
    vectors[:300] = vectors[0]  # the id's rows are both a crowd of copies and spread about
    table = frame(id=ids, embedding=vectors)
    found = rs.nearest_neighbors(table, table, neighbors=3, distance="euclidean", exclude_self=True).toPandas()
    gaps = np.where(ids[:, None] == ids, np.inf, cdist(vectors, vectors))
    assert len(found) == 9_000
    assert not (found["query_id"] == found["neighbor_id"]).any()
    assert found["distance"].sum() == pytest.approx(
        np.sort(gaps)[:, :3].sum(), rel=1e-6 if either_path == "driver" else 0.01
    )


def test_a_shared_id_does_not_deepen_the_search(frame, monkeypatch):
    depths, real = [], neighbors.join
    monkeypatch.setattr(neighbors, "join", lambda *given: depths.append(given[-1].k) or real(*given))
    table = frame(id=np.arange(300) % 2, embedding=blobs(300)[0])
    rs.nearest_neighbors(table, table, neighbors=3, exclude_self=True)
    assert depths == [3]


@pytest.mark.parametrize("seed", range(8))
def test_a_shard_hides_each_querys_own_group(seed):
    rng, k = np.random.default_rng(seed), [1, 5][seed % 2]
    vectors = rng.normal(size=(2_500, 3)).round([0, 5][seed // 2 % 2]) * [1, 1e30][seed // 4]
    groups = np.minimum(rng.integers(1, 60, size=2_500), rng.integers(1, 60, size=2_500)) * (rng.random(2_500) < 0.6)
    rows = block(vectors).changed(columns={"group": pa.array(groups)})
    shard = Shard.of(rows, np.zeros(2_500, int), k, apart_by="group")
    _, found, _ = shard.search(rows.head(200), np.zeros((200, 1), int), k)
    gaps = np.where(groups[:200, None] == groups, np.inf, cdist(vectors[:200], vectors, "sqeuclidean"))
    expected = np.lexsort((np.tile(rows.keys, (200, 1)), gaps))[:, :k]
    assert shard.rows.keys[found].tolist() == rows.keys[expected].ravel().tolist()


@pytest.mark.parametrize("dot", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_key_with_many_rows_takes_one_place_in_a_list(seed, dot):
    rng = np.random.default_rng(seed)
    owners = rng.integers(30, size=3_000)
    vectors = rng.normal(size=(30, 4))[owners] + 0.3 * rng.normal(size=(3_000, 4))
    rows, queries = block(vectors), block(rng.normal(size=(50, 4)))
    found = Neighbors.of(queries, rows.changed(keys=rows.keys[owners]), 6, dot=dot, repeats=True)
    gaps = -queries.vectors @ vectors.T if dot else cdist(queries.vectors, vectors, "sqeuclidean")
    best = np.column_stack([gaps[:, owners == owner].min(axis=1) for owner in range(30)])
    np.testing.assert_allclose(found.squared, np.sort(best)[:, :6])
