"""The probe group with its fits as Spark tasks."""

import numpy as np
import pytest

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.spark.table import SparkTable
from tests.tables import assert_same_figures, blobs

SETTINGS = {"metrics": "probe", "probe": "linear", "probe_rows": 600}


@pytest.fixture(scope="module")
def data(delta):
    vectors, classes = blobs(30_000, 8, 4, spread=2)
    labels = [None if at % 3 else f"class {each}" for at, each in enumerate(classes)]
    return rs.Dataset(delta(id=np.arange(30_000), embedding=vectors, label=labels), label="label")


@pytest.fixture(scope="module")
def report(data):
    return rs.evaluate(data, **SETTINGS)


@pytest.mark.core
@pytest.mark.quick
def test_the_measures_follow_from_the_stored_curve(report):
    rows = report.to_pandas()
    for variant in ("observed", "random"):
        curve = rows[(rows.metric == "probe_loss") & (rows.scope == "size") & (rows.variant == variant)]
        steps, losses = np.diff(curve.key.astype(int), prepend=0), curve.value.to_numpy()
        assert report.get("mdl", variant).value == pytest.approx(steps @ losses)
        assert report.get("sdl", variant).value == pytest.approx(steps @ (losses - report["epsilon"].value).clip(0))
    assert (report["sdl"].kind, report.get("sdl", "random", probe="linear").kind) == ("estimate", "lower_bound")
    assert (report["epsilon"].value, report["sdl"].n_rows) == (pytest.approx(np.log(4) / 4, rel=0.01), 600)


def test_another_epsilon_needs_no_training_and_a_run_needs_one_scan(data, report, monkeypatch):
    scans, real = [], SparkTable.scan
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: scans.append(1) or real(table, parts))
    monkeypatch.setattr(limits, "CLOSURE_BYTES", 1_000)  # so that the rows travel as data, as wide ones do
    fresh = rs.evaluate(data, epsilon=[0.5, 1e-3], **SETTINGS)
    monkeypatch.setattr("repeval_spark.studies.curves._run", None)
    derived = report.with_epsilon([0.5, 1e-3])
    assert_same_figures(derived, fresh, skip=("sample_complexity", "probe_loss_refined"))
    assert derived.get("sdl", epsilon="1e-3").kind == "lower_bound"
    assert len(scans) == 1


def test_too_few_labelled_rows(frame):
    data = rs.Dataset(frame(embedding=blobs(100)[0], label=[0, 1] * 10 + [None] * 80), label="label")
    with pytest.raises(rs.InputError, match="Only 20 usable rows have a label"):
        rs.evaluate(data, metrics="sdl")
