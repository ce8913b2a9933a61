"""The rows to fix."""

import json

import numpy as np
import pytest
from deltalake import DeltaTable
from scipy.spatial.distance import cdist

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.spark import join, join_plan
from tests.tables import LARGE, blobs, factors, near_copies, texts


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
    assert (gaps[duplicates.id, duplicates.duplicate_of.astype(int)] <= 0.3).all()
    kept = np.setdiff1d(np.arange(300), duplicates.id)
    assert len(duplicates) > 5
    assert np.sort(gaps[np.ix_(kept, kept)])[:, 1].min() > 0.3
    to_other_things = np.sort(np.where(gaps[:, kept] > 0.3, gaps[:, kept], np.inf))  # copies count once
    assert np.corrcoef(outliers.score, to_other_things[:, :10].mean(axis=1))[0, 1] == pytest.approx(1)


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
    counts = {each["kind"]: each["rows"] for each in json.loads(again) if each["rows"]}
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


def of_kind(data, kind, **settings):
    return set(rs.find_issues(data, kinds=kind, **settings).toPandas()["id"])


@pytest.mark.parametrize("noise", [0, 0.0005], ids=["equal copies", "near copies"])
def test_far_rows_stand_out_among_copies(frame, either_path, noise):
    things = texts(300, topics=6)[0]
    far = np.random.default_rng(0).normal(size=(5, things.shape[1])).astype(np.float32)
    vectors = np.vstack([far, near_copies(things, 12, noise)])
    assert of_kind(frame(id=np.arange(len(vectors)), embedding=vectors), "outlier", distance="cosine") == set(range(5))


def test_a_copy_does_not_vouch_for_a_wrong_label(frame, either_path):
    vectors, labels = blobs(1_000, 12, 5)
    labels[0] = (labels[0] + 1) % 5
    vectors[1], labels[1] = vectors[0], labels[0]
    assert of_kind(rs.Dataset(frame(id=np.arange(1_000), embedding=vectors, y=labels), label="y"), "suspect_label") == {
        0,
        1,
    }


def test_most_rows_of_a_rare_overlapping_class_are_not_suspect(frame):
    rng = np.random.default_rng(0)
    positive = rng.random(6_000) < 0.025
    vectors = rng.normal(size=(6_000, 12)) + 0.6 * positive[:, None]
    flagged = of_kind(rs.Dataset(frame(id=np.arange(6_000), embedding=vectors, y=positive), label="y"), "suspect_label")
    assert positive[list(flagged)].sum() <= positive.sum() / 4


def test_junk_among_recommender_factors_is_found_and_popular_items_are_not(frame, either_path):
    items, purchases = factors()
    junk = np.random.default_rng(1).normal(size=(40, items.shape[1]))
    junk *= np.median(np.linalg.norm(items, axis=1)) / np.linalg.norm(junk, axis=1, keepdims=True)
    vectors = np.vstack([items, junk])
    flagged = of_kind(frame(id=np.arange(len(vectors)), embedding=vectors), "outlier")
    assert len(flagged & set(np.argsort(-purchases)[:400])) <= 10
    assert len(flagged - set(range(len(items)))) >= 30


@pytest.mark.core
def test_rows_that_are_only_too_long_are_outliers(frame):
    vectors = texts(1_000)[0]
    vectors[:25] *= 20
    issues = rs.find_issues(frame(id=np.arange(1_000), embedding=vectors)).toPandas()
    assert set(range(25)) <= set(issues.loc[issues["kind"] == "outlier", "id"])


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        pytest.param(np.arange(21_000), "more than 20,000 classes", marks=pytest.mark.slow),
        (np.linspace(0, 1, 200), "continuous"),
        (np.zeros(200, int), "only one class"),
    ],
    ids=["many classes", "a quantity", "one class"],
)
def test_labels_that_were_not_checked_are_not_counted_as_zero(frame, run, tmp_path, labels, reason):
    frame(id=np.arange(len(labels)), embedding=blobs(len(labels))[0], y=labels).to_parquet(tmp_path / "t.parquet")
    out = run("issues", tmp_path / "t.parquet", "--label", "y")[1]
    assert reason in " ".join(out.split())
    assert "suspect_label - Not checked" in " ".join(out.split())


def test_labels_on_unusable_rows_alone_leave_the_other_kinds(frame, either_path, caplog):
    vectors = blobs(600)[0].tolist()
    table = frame(id=np.arange(603), embedding=[None, None, vectors[0], *vectors], y=["a", "b", *[None] * 601])
    kinds = rs.find_issues(rs.Dataset(table, label="y")).toPandas()["kind"].value_counts()
    assert kinds["unusable"] == 2
    assert kinds["near_duplicate"] == 1
    assert "suspect_label was not checked, since no usable row has a label" in caplog.text


def test_other_findings_in_a_rewritten_parquet_file_are_saved(frame, run, tmp_path):
    for broken in ([1, 2, 3], [7, 8, 9]):
        vectors = blobs(50)[0]
        vectors[broken] = np.nan
        frame(id=np.arange(50), embedding=vectors).to_parquet(tmp_path / "t.parquet")
        run("issues", tmp_path / "t.parquet", "--kinds", "unusable", "--output", tmp_path / "out")
    assert sorted(DeltaTable(str(tmp_path / "out")).to_pyarrow_table()["id"].to_pylist()) == [1, 2, 3, 7, 8, 9]


@pytest.mark.core
def test_a_later_run_may_add_show_and_a_label_but_not_change_the_ids(frame, run, tmp_path):
    vectors, labels = blobs(200)
    vectors[0], labels[1] = np.nan, (labels[1] + 1) % 4
    table = frame(id=np.arange(200), embedding=vectors, y=labels, title=[f"row {at}" for at in range(200)])
    table.to_parquet(tmp_path / "t.parquet")
    argv = "issues", tmp_path / "t.parquet", "--output", tmp_path / "out"
    assert run(*argv, "--kinds", "unusable")[0] is None
    assert run(*argv, "--kinds", "suspect_label", "--label", "y", "--show", "title")[0] is None
    saved = DeltaTable(str(tmp_path / "out")).to_pyarrow_table().to_pandas().set_index("id")
    assert saved["show"].to_dict() == {0: None, 1: "row 1"}
    assert saved["suggested_label"][1] == str((labels[1] - 1) % 4)
    code, _, err = run(*argv, "--id", "title", "--dry-run")
    assert code == 2
    assert "holds id as bigint" in err


def test_labels_are_not_checked_where_every_thing_has_several(frame, caplog):
    films = np.arange(200) // 2
    rs.find_issues(rs.Dataset(frame(id=films, embedding=blobs(100)[0][films], y=np.arange(200) % 5), label="y"))
    assert "suspect_label was not checked, since every id has its vector under several labels" in caplog.text
