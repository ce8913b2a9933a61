"""The rows to fix."""

import json

import numpy as np
import pytest
from deltalake import DeltaTable
from scipy.spatial.distance import cdist

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.spark import join, join_plan
from tests.tables import LARGE, blobs


def spoilt(rows, dimension=24):
    """Columns with planted faults, and the ids of each kind. Row `at` of a group repeats the group's first."""
    rng, (vectors, classes) = np.random.default_rng(rows), blobs(rows, dimension, 6)
    ids = rng.permutation(rows)
    flipped, far, broken, groups = ids[:30], ids[30:35], ids[35:38], [ids[40:42], ids[42:47], ids[50:130]]
    labels = classes.copy()
    labels[flipped] = (labels[flipped] + 1) % 6
    vectors[far] += 3 * rng.normal(size=(5, dimension))
    for group in groups:
        vectors[group], labels[group] = (
            vectors[group[0]] + 0.01 * rng.normal(size=(len(group), dimension)),
            labels[group[0]],
        )
    listed = vectors.tolist()
    listed[broken[0]], listed[broken[1]], listed[broken[2]] = None, [np.nan] * dimension, [1.0]
    return {"id": np.arange(rows), "embedding": listed, "y": labels}, classes, flipped, far, broken, groups


@pytest.mark.parametrize(
    ("rows", "distance"),
    [pytest.param(1_500, "cosine", marks=[pytest.mark.core, pytest.mark.quick]), (LARGE, "euclidean")],
)
def test_every_planted_fault_is_found_and_little_else(delta, monkeypatch, rows, distance):
    columns, classes, flipped, far, broken, groups = spoilt(rows)
    plans, real = [], join.plan_join
    monkeypatch.setattr(join, "plan_join", lambda *given: plans.append(real(*given)) or plans[-1])
    monkeypatch.setattr(join_plan, "CHEAP_PRODUCTS", 0)
    monkeypatch.setattr(limits, "SHARD_BYTES", 1_500_000)
    frame = rs.find_issues(rs.Dataset(delta(files=2, **columns), label="y"), distance=distance)
    found = {kind: each.set_index("id") for kind, each in frame.toPandas().groupby("kind")}
    assert frame.columns == ["id", "kind", "score", "suggested_label", "duplicate_of", "detail"]
    assert [each.parts.sum() > 1 for each in plans] == [True] * (rows == LARGE)
    assert found["suspect_label"]["suggested_label"].to_dict() == {at: classes[at] for at in flipped}
    assert set(far) <= set(found["outlier"].index)
    assert len(found["outlier"]) < 5 + 0.005 * rows
    assert [found["unusable"]["detail"][at][-12:] for at in broken] == ["ctor is null", " is no array", "e the others"]
    duplicates = found["near_duplicate"]["duplicate_of"]
    assert [len(set(group) - set(duplicates.index)) for group in groups] == [1, 1, 1]
    assert all(set(duplicates.reindex(group).dropna()) <= set(group) for group in groups)
    assert len(duplicates) == sum(map(len, groups)) - 3


def test_many_copies_of_one_vector(delta):
    vectors = np.vstack([np.ones((2 * LARGE, 4), np.float32), blobs(500, 4)[0]])
    found = rs.find_issues(delta(files=3, id=np.arange(len(vectors)), embedding=vectors), kinds="near_duplicate")
    assert found.where(f"id < {2 * LARGE}").selectExpr("count(*)", "count(DISTINCT duplicate_of)").first() == (
        2 * LARGE - 1,
        1,
    )


def test_scores_of_every_row_and_a_distance_of_ones_own(frame):
    vectors = blobs(300, 3)[0]
    found = rs.find_issues(
        frame(id=np.arange(300), embedding=vectors), every_row=True, duplicate_distance=0.3
    ).toPandas()
    gaps = cdist(vectors, vectors)
    outliers, duplicates = (found[found.kind == kind].sort_values("id") for kind in ("outlier", "near_duplicate"))
    assert np.corrcoef(outliers.score, np.sort(gaps)[:, 1:11].mean(axis=1))[0, 1] == pytest.approx(1)
    assert (gaps[duplicates.id, duplicates.duplicate_of.astype(int)] <= 0.3).all()
    kept = np.setdiff1d(np.arange(300), duplicates.id)
    assert (len(duplicates) > 5, np.sort(gaps[np.ix_(kept, kept)])[:, 1].min() > 0.3) == (True, True)


def test_sparse_labels_are_judged_by_labelled_rows(frame):
    vectors, classes = blobs(3_000, 8, 3)
    labels = ["wrong" if at == 0 else f"c{each}" if at % 30 == 0 else None for at, each in enumerate(classes)]
    found = rs.find_issues(
        rs.Dataset(frame(id=np.arange(3_000), embedding=vectors, y=labels), label="y"), kinds="suspect_label"
    )
    assert [(row.id, row.suggested_label) for row in found.collect()] == [(0, f"c{classes[0]}")]


def test_the_command_prints_the_worst_and_saves_once_and_the_audit_points_to_it(delta, run, tmp_path):
    columns = spoilt(600)[0]
    table = delta(title=[f"[red]story {at}\x1b" for at in range(600)], **columns)
    argv = "issues", table, "--label", "y", "--show", "title", "--output", tmp_path / "out"
    code, out, _ = run(*argv)
    assert (code, "[red]story" in out, "\x1b" in out) == (None, True, False)
    _, again, err = run(*argv, "--json")
    counts = {each["kind"]: each["rows"] for each in json.loads(again)}
    assert DeltaTable(str(tmp_path / "out")).to_pyarrow_table().to_pandas()["kind"].value_counts().to_dict() == counts
    assert f"suspect_label {counts['suspect_label']}" in " ".join(out.split())
    assert (counts["suspect_label"], "Wrote nothing" in err) == (29, True)  # of 30: row 350 is not flagged
    findings = " ".join(rs.evaluate(rs.Dataset(table, label="y"), baseline=False, clusterer="sklearn").findings)
    assert ("of the labels are contradicted" in findings, "repeval issues" in findings) == (True, True)


def test_bad_input(frame):
    table = frame(id=np.arange(30), embedding=blobs(30)[0])
    cases = {
        "needs a label": {"kinds": "suspect_label"},
        "'near_duplicate'": {"kinds": "duplicate"},
        "Did you mean 'kinds'|no setting": {"kind": "x"},
    }
    for message, settings in cases.items():
        with pytest.raises(rs.InputError, match=message):
            rs.find_issues(table, **settings)
    with pytest.raises(rs.InputError, match="needs an id"):
        rs.find_issues(table.drop(columns="id"))
