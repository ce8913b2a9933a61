"""The planner, and that Spark and the driver give one answer."""

import pydoc
from collections import Counter
from uuid import uuid4

import numpy as np
import pytest

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.engine import planner
from repeval_spark.engine.planner import Scan, Subject, measure, plan, summary
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.scan import Fold
from repeval_spark.engine.table import MemoryTable
from repeval_spark.metrics import METRICS
from repeval_spark.metrics.registry import metric
from repeval_spark.options.settings import Settings
from repeval_spark.results import exact
from repeval_spark.spark.table import SparkTable
from repeval_spark.studies.audit import plan_audit
from tests.memory import block
from tests.tables import LARGE, assert_same_figures, blobs, week, weeks


@pytest.fixture
def on_spark(monkeypatch):
    """For each scan on Spark, the names of the functions that it ran."""
    seen, real = [], SparkTable.scan

    def scan(table, parts):
        functions = (getattr(part.summarise, "func", part.summarise) for part in parts.values())
        seen.append({each.__name__ for each in functions})
        return real(table, parts)

    monkeypatch.setattr(SparkTable, "scan", scan)
    return seen


@pytest.mark.slow
def test_every_metric_is_the_same_on_spark_and_on_the_driver(delta, on_spark, monkeypatch, tmp_path):
    columns = weeks(4, 1_000, [None, "split"])
    vectors = columns.pop("embedding") + np.random.default_rng(0).standard_normal((8_000, 16), np.float32) * 2
    holes = [None if at % 50 == 0 else each for at, each in enumerate(vectors.tolist())]
    table = delta(
        files=3,
        embedding=holes,
        new=vectors * (np.arange(16) < 6),
        narrow=vectors[:, :6].copy(),
        shop=columns["id"] % 3,
        x=vectors[:, 0].copy(),
        **columns,
    )
    data, new, narrow = (
        rs.Dataset(table, name, label="planted", time="day") for name in ("embedding", "new", "narrow")
    )
    quick = {
        "probe": "linear",
        "probe_rows": 400,
        "epsilon": [0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8],
        "twin_rows": 2_500,
        "chunk_rows": 1_000,
        "clusterer": "sklearn",
    }

    def reports():
        return [
            rs.evaluate(
                data,
                metrics="all",
                window="7 days",
                k=[4, 5],
                slice_by="shop",
                cluster_table=str(tmp_path / uuid4().hex),
                **quick,
            ),
            rs.evaluate(
                rs.Dataset(table, label="shop", cluster="planted"), distance="cosine", slice_by="shop", **quick
            ),
            rs.evaluate(rs.Dataset(table, label="x"), metrics="probe", baseline=False, **quick),
            rs.compare(data, narrow, k=4, slice_by="shop", **quick),
            rs.compare(data, new, metrics="rows", decide_by="retrieval_ndcg"),
            rs.rank(data, compress=["pca:4+int8", "binary"], metrics="silhouette", k=4, **quick),
        ]

    monkeypatch.setattr(limits, "EXACT_ROWS", 1_000)  # so that no sample holds the whole table
    on_driver = reports()
    assert on_spark == []
    monkeypatch.setattr(limits, "DRIVER_ROWS", 100)
    for distributed, local in zip(reports(), on_driver, strict=True):
        assert_same_figures(distributed, local)
    late = {"_closed_sums", "_distance_sums", "_unit_sums", "_cells", "_score_chunk", "_earlier", "_moments", "_cross"}
    assert late <= set().union(*on_spark)
    assert {row.metric for report in on_driver for row in report.results} == set(METRICS)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_the_run_takes_the_passes_that_the_dry_run_prints(delta, on_spark, run, monkeypatch, distance):
    vectors, classes = blobs(LARGE, 4)
    table = delta(id=np.arange(LARGE), embedding=vectors, c=classes, shop=classes % 2)
    data, settings = (
        rs.Dataset(table, cluster="c", label="shop"),
        {"distance": distance, "slice_by": "shop", "baseline": False},
    )
    planned = [set(each) for each in plan(plan_audit(data, Settings(**settings)).outline())]
    printed = run(
        "audit", table, "--cluster", "c", "--label", "shop", "--distance", distance, "--slice-by", "shop", "--dry-run"
    )[1]
    assert all(name in printed for each in planned for name in each)
    taken, real = [], planner._read
    subjects = []
    monkeypatch.setattr(
        "repeval_spark.studies.study.measure", lambda *given: subjects.extend(given[0]) or measure(*given)
    )
    monkeypatch.setattr(planner, "_read", lambda *given: taken.append(set(subjects[-1].running)) or real(*given))
    rs.evaluate(data, **settings)
    assert (taken, len(on_spark)) == (planned, 2)


@pytest.mark.usefixtures("registry")
def test_subjects_share_each_read_and_forks_share_what_they_can():
    calls, rows = Counter(), block(blobs(50)[0])

    class Counting(MemoryTable):
        def scan(self, parts):
            calls["reads"] += 1
            return super().scan(parts)

    @summary
    def total(table):
        calls["total"] += 1
        return (yield Scan(table, Fold(len)))

    @summary
    def above(table, total, k):
        return (yield Scan(table, Fold(lambda block: int((block.vectors[:, 0] > k).sum())))) / total

    base = Subject(["above"], table=Counting(rows), roles=Roles(frozenset()), settings=Settings(), k=0)
    measure([base], ["total"])
    measure(subjects := [base, base.fork(k=1), base.fork(k=2)])
    assert [each["above"] for each in subjects] == [(rows.vectors[:, 0] > k).mean() for k in range(3)]
    assert (
        calls,
        [set(each) for each in plan(Subject(["above"], **{name: base[name] for name in ("roles", "settings", "k")}))],
    ) == ({"reads": 2, "total": 1}, [{"total"}, {"above"}])


@pytest.mark.usefixtures("registry")
def test_a_users_metrics(frame):
    vectors, classes = blobs(200)
    data = rs.Dataset(frame(embedding=vectors, c=classes), cluster="c")

    @metric("mine", "lower")
    def unexplained(partition, scatter_matrix):
        """Summaries of two passes, in a new group."""
        return exact(partition.moments.within / np.trace(scatter_matrix.products), partition.rows)

    report = rs.evaluate(data)
    within = sum(((vectors[classes == each] - vectors[classes == each].mean(axis=0)) ** 2).sum() for each in range(4))
    assert report["unexplained"].value == pytest.approx(within / (200 * vectors.var(axis=0).sum()), rel=1e-5)
    assert report.get("unexplained", "random").value > report["unexplained"].value
    assert "unexplained" in str(report)

    @metric("internal")
    def misspelt(partiton):
        return exact(0, 0)

    with pytest.raises(rs.InputError, match=r"misspelt's parameter 'partiton'\. Did you mean 'partition'"):
        rs.evaluate(data)


def test_a_cluster_column_against_a_ready_twin(frame):
    (old, planted), new = week(4, 60, 0), week(4, 60, 1)[0]
    data = rs.Dataset(frame(embedding=old, c=planted), cluster="c")
    assert rs.evaluate(data, twin=frame(embedding=new), clusterer="kmeans")["twin_adjusted_rand"].value == 1


def test_help_lists_the_settings(spark):
    for function in (rs.evaluate, rs.compare):
        assert all(f"{name}: " in pydoc.render_doc(function) for name in vars(Settings()))


def test_three_passes_by_default_and_two_from_saved_centres(delta, on_spark, tmp_path):
    table, passes, reports = delta(id=np.arange(LARGE), embedding=blobs(LARGE, 4)[0]), [], []
    for _ in range(2):
        reports.append(rs.evaluate(table, baseline=False, cluster_table=str(tmp_path)))
        passes.append(len(on_spark))
    assert passes == [3, 3 + 2]
    assert_same_figures(*reports, skip=("started_from",))
