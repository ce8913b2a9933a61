"""Labels that would mislead if they were taken at face value."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import repeval_spark as rs
from repeval_spark.studies.curves import Split
from tests.memory import block
from tests.tables import LARGE, blobs

QUICK = {"clusterer": "sklearn", "baseline": False}


def test_many_whole_floats_could_be_classes_or_a_quantity():
    labels = pd.Series([None, *(np.arange(479) % 120)], dtype=float)
    data = rs.Dataset(pd.DataFrame({"embedding": list(blobs(480)[0]), "y": labels}), label="y")
    with pytest.raises(rs.InputError, match=r"120 whole numbers.*task='classification'"):
        rs.evaluate(data)
    assert rs.evaluate(data, task="classification", metrics="clusters", **QUICK)["clusters"].value == 120


@pytest.mark.parametrize(("rows", "kind"), [(300, int), (300, float), (300, str), (LARGE, int)])
def test_minus_one_among_the_labels(frame, rows, kind):
    vectors, classes = blobs(rows, 4, 3, spread=0.2)
    table = frame(id=np.arange(rows), embedding=vectors, y=np.where(np.arange(rows) % 2, classes, -1).astype(kind))
    with pytest.raises(rs.InputError, match="unlabelled=-1"):
        rs.evaluate(rs.Dataset(table, label="y"))
    marked, real = (
        rs.evaluate(rs.Dataset(table, label="y", unlabelled=each), metrics="adjusted_rand", **QUICK)
        for each in (-1, False)
    )
    assert (marked["adjusted_rand"].value, marked["adjusted_rand"].n_rows, marked["default_k"].value) == (
        1,
        rows / 2,
        3,
    )
    assert (real["adjusted_rand"].n_rows, real["default_k"].value) == (rows, 4)


@pytest.mark.parametrize("values", [[-1, 1], [-2, -1, 0, 1]])
def test_minus_one_that_is_plainly_a_label(frame, values):
    data = rs.Dataset(frame(c=values * 5, y=values * 5), cluster="c", label="y")
    assert rs.evaluate(data, noise=False)["purity"].n_rows == 5 * len(values)


def test_blank_labels_are_missing(frame):
    table = frame(embedding=blobs(60)[0], y=["a", "b", "", " ", "\t\xa0", None] * 10)
    report = rs.evaluate(rs.Dataset(table, label="y"), metrics="purity", **QUICK)
    assert (report["purity"].n_rows, report["default_k"].value) == (20, 2)


@pytest.mark.parametrize("embedding", ["embedding", None])
def test_lookalike_labels_and_a_single_class_are_remarked_on(frame, embedding):
    table = frame(embedding=blobs(60)[0], c=np.arange(60) % 4, y=["c0", "C0", "c0 ", "c1"] * 15, one=["x"] * 60)
    alike, single = (
        rs.evaluate(rs.Dataset(table, embedding, cluster="c", label=name), metrics="completeness", baseline=False)
        for name in ("y", "one")
    )
    assert alike["completeness"].value == 1
    assert "'C0' and 'c0' and 'c0 '" in " ".join(str(alike).split())
    assert "only one class, 'x'" in str(single)


def test_one_long_label_costs_only_its_own_size():
    vectors, classes = blobs(20_000, 2)
    rows = block(vectors, label=["x" * 8_000, *classes[1:]])
    tracemalloc.start()
    split = Split.of([rows], "y", False, ())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (split.classes, peak < 2e7) == (5, True)


def test_a_metric_that_does_not_apply_is_refused(frame):
    vectors, classes = blobs(100)
    table = frame(embedding=vectors, y=classes, price=vectors[:, 0].copy())
    for label, metric in (("y", "probe_r2"), ("price", "probe_accuracy"), ("y", "data_age_days")):
        with pytest.raises(rs.InputError, match=f"{metric} does not apply"):
            rs.evaluate(rs.Dataset(table, label=label), metrics=metric)
