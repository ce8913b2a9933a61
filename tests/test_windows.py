"""Time windows and the twin group on real Spark."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import repeval_spark as rs
from repeval_spark.spark import join_plan
from repeval_spark.studies import twin_sample
from tests.tables import MONDAY, assert_same_figures, blobs, week, weeks


@pytest.mark.core
@pytest.mark.quick
def test_a_backtest_points_at_the_week_and_names_the_cluster(delta):
    table = delta(**weeks(8, 60, [None, None, "vanish", "vanish"]))
    data = rs.Dataset(table, time="day", cluster="planted")
    report = rs.evaluate(data, window="7 days", backtest=4, clusterer="kmeans", metrics=["twin", "rows"])
    assert report["twin_adjusted_rand"].value > 0.8
    held = [row for row in report.results if row.metric == "twin_held" and row.scope == "window"]
    assert [(row.key[:10], row.value) for row in held] == [
        ("2025-01-27", 1),
        ("2025-01-20", 0),
        ("2025-01-13", 1),
        ("2025-01-06", None),
    ]
    assert "In the window from 2025-01-20, earlier cluster 0 vanished" in " ".join(report.findings)
    assert "has no rows" in held[3].text
    assert (report["rows"].value, report.run.as_of) == (480, datetime(2025, 2, 3, tzinfo=UTC))
    assert report.get("twin_adjusted_rand", "same_window").value > report.get("twin_adjusted_rand", "random").value


def test_each_window_is_clustered_once(frame, monkeypatch):
    from repeval_spark.clustering import fitting

    sizes, real = [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda spark, pool, *rest: sizes.append(len(pool)) or real(spark, pool, *rest))
    data = rs.Dataset(frame(**weeks(3, 40, [None] * 4)), time="day")
    rs.evaluate(data, window="1 week", backtest=3, k=3, metrics="twin_adjusted_rand", baseline=False)
    assert sizes.count(120) == 4 * 5  # windows x seeds


def test_windows_are_the_same_for_every_time_type_and_zone(spark, delta):
    # Hourly rows across the night when Berlin's clocks go forward, ending part-way through a day.
    moments = [datetime(2025, 3, 26, tzinfo=UTC) + timedelta(hours=hour) for hour in range(24 * 5 + 7)]
    naive = [each.replace(tzinfo=None) for each in moments]
    columns = {
        "instant": moments,
        "local": naive,
        "text": [each.isoformat(timespec="minutes") for each in naive],
        "offset": [(each + timedelta(hours=9)).isoformat() + "+09:00" for each in naive],
    }
    table = delta(id=np.arange(len(moments)), embedding=np.arange(len(moments), dtype=float)[:, None], **columns)
    spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    try:
        reports = [rs.evaluate(rs.Dataset(table, time=name), window="2 days", metrics="health") for name in columns]
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    for report in reports:
        assert (report["rows"].value, report["norm_mean"].value) == (31, 111)  # hours 96 to 126
        assert report["rows"].window_start == datetime(2025, 3, 30, tzinfo=UTC)


@pytest.mark.parametrize("as_text", [False, True])
def test_dates_end_the_day_after_the_latest(delta, as_text):
    days = [date(2025, 1, day) for day in (1, 2, 2, 3, 3, 3)]
    data = rs.Dataset(delta(embedding=blobs(6)[0], day=[str(day) for day in days] if as_text else days), time="day")
    assert rs.evaluate(data, window="1 day", metrics="rows")["rows"].value == 3
    assert rs.evaluate(data, window="1 day", until="2025-01-02T12:00", metrics="rows")["rows"].value == 2


def test_two_weeks_of_a_long_table_read_two_weeks_of_files(delta):
    table = delta(files=40, **weeks(3, 20, [None] * 40))
    data, settings = rs.Dataset(table, time="day"), {"window": "7 days", "k": 3, "metrics": "twin_adjusted_rand"}
    for file in Path(table).glob("*.parquet"):
        if pq.read_table(file)["day"][0].as_py() < MONDAY + timedelta(weeks=38):
            file.write_bytes(b"unreadable")
    assert rs.evaluate(data, **settings)["twin_adjusted_rand"].value == 1


def test_an_empty_latest_window_shows_the_time_range_and_a_first_one_gives_a_report(frame):
    data = rs.Dataset(frame(**weeks(3, 14, [None] * 2)), time="day")
    with pytest.raises(rs.InputError, match=r"has no rows.*runs from 2025-01-06 to 2025-01-19"):
        rs.evaluate(data, window="7 days", until="2030-01-01", k=3, metrics="twin")
    assert (
        "has no rows" in rs.evaluate(data, window="7 days", until="2025-01-13", k=3, metrics="twin")["twin_held"].text
    )


def test_a_ready_twin_and_a_hash_split(frame):
    training, twin = (frame(embedding=week(5, 60, seed, event)[0]) for seed, event in ((0, None), (1, "split")))
    ready = rs.evaluate(training, twin=twin, k=5, metrics="twin", baseline=False)
    assert (ready["twin_held"].value, "split, and its successors are in cluster" in ready["twin_held"].text) == (
        0,
        True,
    )
    assert rs.evaluate(training, k=5, metrics="twin", baseline=False)["twin_held"].value == 1


@pytest.mark.slow
def test_the_distributed_join_gives_the_scores_of_the_exact_one(delta, monkeypatch):
    vectors = blobs(60_000, 8, 6, spread=1.5)[0]
    days = pa.array(np.where(np.arange(60_000) < 54_000, 0, 1).astype(np.int32), pa.date32())
    data = rs.Dataset(delta(id=np.arange(60_000), embedding=vectors, day=days), time="day")
    settings = {
        "window": "1 day",
        "k": 6,
        "twin_rows": 5_000,
        "metrics": ["twin_pair_tp", "twin_join_recall"],
        "baseline": False,
    }
    monkeypatch.setattr(join_plan, "CHEAP_PRODUCTS", 1e9)
    approximate, exact = (rs.evaluate(data, recall=recall, **settings) for recall in (0.9, 1))
    assert (approximate["twin_join_recall"].kind, exact["twin_join_recall"].value) == ("estimate", 1)
    assert 0.88 < approximate["twin_join_recall"].value < 1
    assert approximate["twin_pair_tp"].value == pytest.approx(exact["twin_pair_tp"].value, rel=0.01)
    monkeypatch.undo()
    assert_same_figures(rs.evaluate(data, **settings), exact)


def test_windows_in_memory_are_joined_on_the_driver_to_the_recall_asked_for(frame, monkeypatch):
    days = pa.array((np.arange(12_000) // 6_000).astype(np.int32), pa.date32())
    data = rs.Dataset(frame(id=np.arange(12_000), embedding=blobs(12_000, 8, 6, spread=1.5)[0], day=days), time="day")
    settings = {"window": "1 day", "k": 6, "metrics": ["twin_pair_tp", "twin_join_recall"], "baseline": False}
    searched_whole, joins, real = rs.evaluate(data, **settings), [], twin_sample.join_here
    monkeypatch.setattr(twin_sample, "join_here", lambda *given: joins.append(1) or real(*given))
    monkeypatch.setattr(join_plan, "CHEAP_PRODUCTS", 0)
    approximate, exact = (rs.evaluate(data, recall=recall, **settings) for recall in (0.9, 1))
    assert (len(joins), 0.88 < approximate["twin_join_recall"].value < 1) == (2, True)
    assert_same_figures(searched_whole, exact)


def test_times_as_pandas_writes_them_to_parquet(spark, frame, tmp_path):
    rows = frame(**weeks(4, 35, [None, None])).astype({"day": "datetime64[ns]"})
    rows.to_parquet(tmp_path / "rows.parquet", version="2.6")
    data = rs.Dataset(tmp_path / "rows.parquet", time="day")
    assert rs.evaluate(data, window="2 days", until="2025-01-15", metrics="rows")["rows"].value == 40
