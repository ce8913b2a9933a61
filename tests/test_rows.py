"""Which rows are scored: none is left out in silence, and a run sees one set."""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import repeval_spark as rs
from repeval_spark.spark.locations import Location
from repeval_spark.spark.table import SparkTable
from tests.tables import LARGE, assert_same_figures, blobs, write_delta

NOW = datetime.now(UTC)
TODAY = NOW.replace(hour=0, minute=0, second=0, microsecond=0)
WEEKLY = Path(__file__).parent.parent / "conf/weekly.yaml"
SIZES = pytest.mark.parametrize("rows", [300, LARGE])


def batches(delta, rows, latest, broken=False):
    """Three weekly batches, in the columns of conf/weekly.yaml."""
    vectors = blobs(3 * rows, 4)[0].tolist()
    vectors[2 * rows :] = [None] * rows if broken else vectors[2 * rows :]
    stamps = [latest - timedelta(weeks=back) for back in (2, 1, 0) for _ in range(rows)]
    return delta(sku=np.arange(3 * rows), vector=vectors, updated_at=stamps)


@pytest.mark.parametrize(("hour", "rows"), [(3, 300), (0, 300), (3, LARGE)])
def test_the_weekly_job_fails_when_the_newest_batch_is_all_null(delta, run, tmp_path, hour, rows):
    table = batches(delta, rows, TODAY - timedelta(days=1, hours=-hour), broken=True)
    outputs = "--output", tmp_path / "out", "--html", tmp_path / "r.html"
    code, out, err = run("audit", table, "--config", WEEKLY, *outputs)
    assert (code, f"null_vectors max 0 failed: {rows} is above" in err, "data_age_days" in err) == (3, True, False)
    assert f"only 0 of {rows:,} rows in the window" in out


def test_the_weekly_job_fails_on_a_stale_table(delta, run, tmp_path):
    code, out, err = run(
        "audit", batches(delta, 300, NOW - timedelta(640)), "--config", WEEKLY, "--output", tmp_path / "out"
    )
    assert (code, "data_age_days max 8 failed: 640" in err, "The data is 640 days old" in out) == (3, True, True)


@pytest.mark.parametrize("stray", [datetime(9999, 12, 31, tzinfo=UTC), NOW + timedelta(7)])
@pytest.mark.parametrize("kind", [pa.timestamp("us", "UTC"), pa.date32(), pa.string()])
def test_a_future_row_does_not_place_the_window(delta, stray, kind):
    stamps = pa.array([TODAY - timedelta(1 + at % 10) for at in range(100)] + [stray], pa.timestamp("us", "UTC"))
    table = delta(
        embedding=blobs(101)[0], at=stamps.cast(pa.date32()).cast(kind) if kind == pa.string() else stamps.cast(kind)
    )
    report = rs.evaluate(rs.Dataset(table, time="at"), window="7 days", metrics="health")
    assert (report.run.window.end, report["rows"].value, report["future_rows"].value) == (TODAY, 70, 1)
    assert "1 are dated more than a day in the future" in " ".join(str(report).split())


def test_a_local_time_stored_without_a_zone_is_not_in_the_future(frame):
    stamps = [(NOW + timedelta(hours=13)).replace(tzinfo=None)] * 5
    report = rs.evaluate(
        rs.Dataset(frame(embedding=blobs(5)[0], at=stamps), time="at"), window="1 day", metrics="health"
    )
    assert [report[name].value for name in ("rows", "future_rows", "data_age_days")] == [5, 0, 0]


def test_undated_rows_are_counted_and_told(frame):
    table = frame(embedding=blobs(700)[0], at=[NOW, None] * 350)
    report = rs.evaluate(rs.Dataset(table, time="at"), window="7 days", metrics="undated_rows")
    told = " ".join(str(report).split())
    assert (report["undated_rows"].value, "350 have no time" in told, "Scored all" in told) == (350, True, False)


@pytest.mark.parametrize(("seed", "rows"), [(0, 40), (1, 400), (2, 400), (3, 2_000), (4, 2 * LARGE)])
def test_the_counts_add_up_to_the_rows_of_the_source(delta, monkeypatch, seed, rows):
    monkeypatch.setattr("repeval_spark.spark.census._IDS_A_TASK", rows // 5)  # several tasks count the ids
    rng = np.random.default_rng(seed)
    faults = rng.choice(["none", "null", "nan", "short"], rows, p=rng.dirichlet([20, 3, 1, 1]))
    times = rng.choice(["in", "undated", "future", "old"], rows, p=rng.dirichlet([20, 2, 2, 2]))
    ids, order = rng.integers(rng.integers(rows, 4 * rows), size=rows), rng.permutation(rows)
    spoilt = {"null": None, "nan": [np.nan] * 3, "short": [1.0]}
    vectors = [spoilt.get(fault, each) for fault, each in zip(faults, blobs(rows, 3)[0].tolist(), strict=True)]
    starts = {"in": NOW - timedelta(2), "future": NOW + timedelta(3), "old": NOW - timedelta(30)}
    stamps = [
        starts[at] + timedelta(milliseconds=int(step)) if at in starts else None
        for at, step in zip(times, order, strict=True)
    ]
    table = delta(files=3, id=ids, embedding=vectors, at=stamps)
    report = rs.evaluate(rs.Dataset(table, time="at"), window="7 days", metrics="health", max_invalid=1)
    latest = {ids[row]: faults[row] for row in np.argsort(order) if times[row] == "in"}
    left = list(latest.values())
    expected = {"null_vectors": left.count("null"), "non_finite_vectors": left.count("nan")}
    expected |= {"wrong_length_vectors": left.count("short"), "superseded_rows": sum(times == "in") - len(left)}
    expected |= {"undated_rows": sum(times == "undated"), "future_rows": sum(times == "future")}
    expected |= {"rows_outside_window": sum(times == "old")}
    assert {name: report[name].value for name in expected} == expected
    assert report["norm_mean"].n_rows + sum(report[name].value for name in expected) == rows


@pytest.mark.core
@SIZES
@pytest.mark.parametrize("where", ["at > current_timestamp()", "rand() < 0.5"])
def test_a_filter_that_moves_gives_one_set_of_rows(delta, rows, where):
    rows, start = 2 * rows, datetime.now(UTC)
    stamps = [start + timedelta(seconds=600 * (at / rows - 0.2)) for at in range(rows)]
    table = delta(id=np.arange(rows), embedding=blobs(rows, 3)[0], at=stamps)
    settings = {"metrics": ["rows", "noise_rows", "cluster_size"], "k": 4, "clusterer": "sklearn", "baseline": False}
    report = rs.evaluate(rs.Dataset(table, where=where), **settings)
    sizes = dict(report.assignments().groupBy("cluster").count().collect())
    assert sizes == {int(row.key): row.value for row in report.results if row.metric == "cluster_size"}
    assert (sum(sizes.values()), report["noise_rows"].value) == (report["rows"].value, 0)
    assert 0.4 * rows < report["rows"].value < 0.81 * rows


def test_any_other_random_filter_is_read_from_a_copy(delta, unpinned):
    table = delta(id=np.arange(2 * LARGE), embedding=blobs(2 * LARGE, 2)[0], note=["now()"] * 2 * LARGE)
    data = rs.Dataset(table, where="uuid() < '8' and note = 'now()'")
    report = rs.evaluate(data, metrics=["rows", "inertia"], k=2, clusterer="sklearn", baseline=False, **unpinned)
    assert report["rows"].value == report["inertia"].n_rows == pytest.approx(LARGE, rel=0.05)
    assert not report.run.sources[0].pinned


@pytest.mark.parametrize(("odd", "count"), [("N/A", 120), ([1.0] * 5_000, 220)], ids=["text", "too wide"])
def test_odd_rows_at_the_start_change_nothing(delta, odd, count):
    good = [str(each) if isinstance(odd, str) else each for each in blobs(LARGE, 2)[0].tolist()]
    ids, vectors = np.arange(LARGE), [odd] * count + good[count:]
    tables = delta(id=ids, embedding=vectors), delta(id=ids[::-1].copy(), embedding=vectors[::-1])
    first, last = (rs.evaluate(each, metrics=["health", "hubness"], baseline=False) for each in tables)
    assert_same_figures(first, last)
    assert first["norm_mean"].n_rows == LARGE - count


@pytest.mark.core
def test_a_long_unwritten_table_that_gets_a_commit_in_mid_run(delta, monkeypatch):
    vectors = blobs(LARGE, 2)[0]
    table, real = delta(id=np.arange(LARGE), embedding=vectors), SparkTable.scan
    old = time.time() - 10 * 86_400
    os.utime(next(Path(table, "_delta_log").glob("*.json")), (old, old))

    def commit_and_scan(self, parts):
        write_delta(table, id=np.arange(5) - 9, embedding=vectors[:5])
        return real(self, parts)

    monkeypatch.setattr(SparkTable, "scan", commit_and_scan)
    report = rs.evaluate(table, metrics=["rows", "inertia"], k=2, clusterer="sklearn", baseline=False)
    assert report["rows"].value == report["inertia"].n_rows == report.assignments().count() == LARGE


@pytest.mark.core
@pytest.mark.parametrize("refused", ["history", "read_delta"])
def test_a_table_that_refuses_history_or_time_travel_is_audited_unpinned(spark, delta, monkeypatch, refused):
    spark.sql(f"CREATE TABLE filtered_{refused} USING delta LOCATION '{delta(embedding=blobs(50)[0])}'")

    def refuse(*_):
        raise RuntimeError("[ROW_COLUMN_ACCESS_POLICIES_NOT_SUPPORTED] The table has a row filter.")

    monkeypatch.setattr(Location, refused, refuse)
    report = rs.evaluate(f"filtered_{refused}", metrics="rows")
    assert (report["rows"].value, report.run.sources[0].version) == (50, None)
