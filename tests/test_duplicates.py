"""Duplicates: acting on the advice never loses a thing."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import repeval_spark as rs
from repeval_spark.kernels.near_copies import duplicate_distance, leaders, thinned
from tests.memory import block
from tests.tables import blobs, factors, near_copies, texts, write_delta


def listed(data, **settings):
    return rs.find_issues(data, **settings).toPandas()


def after_the_anti_join(table, issues):
    """What is left by the anti-join that the docs of release 0.2 gave."""
    return table[~table["id"].isin(issues.loc[issues["kind"] == "near_duplicate", "id"].dropna())]


def uncovered(table, kept, distance):
    """The rows of `table` that have no kept row with their label within `distance`."""
    near = cdist(np.stack(table["embedding"]), np.stack(kept["embedding"])) <= distance * (1 + 1e-6)
    labels, kept_labels = (each["y"].fillna("none").to_numpy() for each in (table, kept))
    return table[~(near & (labels[:, None] == kept_labels)).any(axis=1)]


def tangled(seed):
    """Repeated ids, missing ids, chains, crowds and conflicting labels, all near the distance 1."""
    rng = np.random.default_rng(seed)
    parts = [30 * rng.normal(size=(500, 5))]
    for _ in range(12):
        start, step = 30 * rng.normal(size=(2, 5))
        chain = start + np.arange(rng.integers(3, 40))[:, None] * step / np.linalg.norm(step) * rng.uniform(0.3, 1.05)
        crowd = step + rng.choice([0, 0.05, 0.4]) * rng.normal(size=(rng.integers(2, 90), 5))
        parts += [chain, crowd]
    vectors = np.vstack(parts).astype(np.float32)
    ids = np.arange(len(vectors))
    shared = rng.random(len(ids)) < 0.15
    ids[shared] = rng.integers(len(ids), size=shared.sum())
    labels = rng.choice(["a", "b", None], len(ids), p=[0.8, 0.15, 0.05])
    names = np.where(rng.random(len(ids)) < 0.05, rng.choice(["", None], len(ids)), ids.astype(str))
    table = pd.DataFrame({"id": names, "embedding": list(vectors), "y": labels})
    table = pd.concat([table, table.sample(150, replace=True, random_state=seed)], ignore_index=True)
    return table.assign(row=np.arange(len(table)))


@pytest.mark.parametrize("seed", [pytest.param(0, marks=[pytest.mark.core, pytest.mark.quick]), 1, 2])
def test_every_row_keeps_a_near_row_with_its_label(spark, either_path, monkeypatch, seed):
    if either_path == "spark":
        monkeypatch.setattr("repeval_spark.studies.issues.search._REGION_ROWS", 400)
    table = tangled(seed)
    data = rs.Dataset(table, label="y")
    kept = rs.deduplicate(data, duplicate_distance=1).toPandas()
    issues = listed(data, duplicate_distance=1, kinds="near_duplicate")
    left = after_the_anti_join(table, issues)
    assert uncovered(table, kept, 1).empty
    assert uncovered(table, left, 1).empty
    assert kept["row"].is_unique
    assert len(kept) < len(left) < len(table) - 250
    assert set(issues["duplicate_of"].dropna()) - {""} <= set(kept["id"])


@pytest.mark.parametrize("seed", range(6))
def test_leaders_are_those_of_a_plain_greedy_pass(seed):
    rng = np.random.default_rng(seed)
    points, groups = rng.normal(size=(2_500, 3)) + 1e4 * (seed % 2), rng.integers(1 + seed % 3, size=2_500)
    near = (cdist(points, points) <= 0.3) & (groups[:, None] == groups)
    expected, is_leader = [], np.zeros(len(points), bool)
    for row in range(len(points)):
        earlier = np.flatnonzero(near[row] & is_leader)
        expected.append(earlier[0] if len(earlier) else row)
        is_leader[row] = not len(earlier)
    assert leaders(points, groups, 0.3).tolist() == expected


def test_rows_loaded_twice_keep_one_copy(frame, either_path):
    table = frame(id=np.arange(1_000), embedding=blobs(1_000, 16)[0], load=[1] * 1_000)
    table = pd.concat([table, table[:100].assign(load=2)])
    kept, issues = rs.deduplicate(table).toPandas(), listed(table)
    assert sorted(kept["id"]) == list(range(1_000))
    assert list(kept.columns) == ["id", "embedding", "load"]
    assert after_the_anti_join(table, issues)["id"].nunique() == 1_000
    assert sorted(issues.loc[issues["kind"] == "repeated_id", "id"]) == list(range(100))


def test_a_row_for_each_film_and_genre_loses_no_film(frame, either_path, caplog):
    vectors, genres = blobs(600, 12, 5)
    vectors[-20:], genres[-20:] = vectors[-1], genres[-1]  # films that one user alone has rated get equal factors
    films = np.concatenate([np.arange(600), np.arange(300), np.arange(100)])
    table = frame(id=films, embedding=vectors[films], y=(genres[films] + np.repeat([0, 1, 2], [600, 300, 100])) % 5)
    data = rs.Dataset(table, label="y")
    issues = listed(data)
    assert rs.deduplicate(data).count() == 1_000
    assert "near_duplicate was not checked" in caplog.text
    assert sorted(issues.loc[issues["kind"] == "repeated_id", "id"]) == list(range(300))
    assert issues[issues["kind"].isin(["near_duplicate", "label_conflict"])].empty
    assert issues[(issues["kind"] == "suspect_label") & (issues["id"] < 300)].empty


def test_one_mislabelled_copy_of_three_is_a_conflict(frame, either_path):
    vectors, classes = blobs(300, 12, 5)
    items, labels = np.arange(900) // 3, classes.repeat(3)
    wrong = 3 * np.arange(100) + np.arange(100) % 3
    labels[wrong] = (labels[wrong] + 1) % 5
    issues = listed(rs.Dataset(frame(id=np.arange(900), embedding=vectors[items], y=labels), label="y"))
    conflicts = issues[issues["kind"] == "label_conflict"].set_index("id")
    assert conflicts["suggested_label"].to_dict() == dict(zip(wrong, classes[:100], strict=True))
    left = np.setdiff1d(np.arange(900), issues.loc[issues["kind"] != "outlier", "id"])
    assert items[left].tolist() == list(range(300))
    assert labels[left].tolist() == classes.tolist()


def test_in_a_chain_every_duplicate_names_a_kept_row_within_the_distance(frame):
    table = frame(id=np.arange(30), embedding=np.float32([[at, 0] for at in range(30)]))
    issues = listed(table, duplicate_distance=1.1, kinds="near_duplicate")
    assert len(issues) >= 15
    assert (issues["id"] - issues["duplicate_of"]).abs().max() == 1
    assert not issues["duplicate_of"].isin(issues["id"]).any()


def spoilt_gaussians():
    rng = np.random.default_rng(0)
    plain, first = rng.normal(size=(5_000, 16)), np.arange(5_000)[:, None] < 100
    return {
        "a marker value": (np.where(first, -999, plain), 99),
        "an unscaled feature": (np.column_stack([plain, rng.choice([0, 2_000], 5_000)]), 0),
        "long rows": (np.where(first, 1_000 * plain, plain), 0),
        "an unscaled category": (np.hstack([plain, 2_000 * np.eye(50)[rng.integers(50, size=5_000)]]), 0),
        "unscaled features of an entity": (np.hstack([1_000 * plain[np.arange(5_000) // 5, :8], plain[:, 8:12]]), 0),
        "tight clusters": (blobs(5_000, 8, 60, spread=0.05)[0], 0),
    }


@pytest.mark.parametrize("case", spoilt_gaussians())
def test_distinct_rows_are_not_near_copies(case):
    vectors, expected = spoilt_gaussians()[case]
    rows = block(vectors.astype(np.float32)).ordered("sample")
    assert len(rows) - len(thinned(rows, duplicate_distance(rows, len(rows)).distance)) == expected


def test_unscaled_features_are_seen_in_a_sample_that_holds_no_two_rows_of_an_entity():
    rng = np.random.default_rng(0)
    sample = block(np.hstack([1_000 * rng.normal(size=(2_000, 16)), rng.normal(size=(2_000, 16))]))
    assert duplicate_distance(sample, 20_000_000).distance < 1


def test_short_vectors_are_not_copies_of_each_other(frame):
    vectors = np.random.default_rng(0).normal(size=(3_000, 96))
    vectors[:450] /= 20
    assert listed(frame(id=np.arange(3_000), embedding=vectors), kinds="near_duplicate").empty


@pytest.mark.core
def test_a_view_that_changes_before_the_result_is_read_loses_nothing(spark, delta):
    vectors = blobs(100, 16)[0]
    table = delta(id=np.arange(200), embedding=np.tile(vectors, (2, 1)))
    spark.sql(f"CREATE OR REPLACE TEMP VIEW changing AS SELECT * FROM delta.`{table}`")
    kept = rs.deduplicate("changing")
    spark.sql(f"DELETE FROM delta.`{table}` WHERE id < 100")
    assert kept.count() == 100


def test_only_the_marker_rows_are_listed(frame, either_path):
    vectors = spoilt_gaussians()["a marker value"][0]
    issues = listed(frame(id=np.arange(5_000), embedding=vectors), kinds="near_duplicate")
    assert len(issues) == 99
    assert issues["id"].max() < 100


@pytest.mark.parametrize(("singles", "things", "copies"), [(0, 40, 12), (2_000, 30, 31)])
def test_crowds_of_near_copies_are_found(frame, either_path, singles, things, copies):
    vectors = np.vstack([texts(singles)[0], near_copies(texts(things, seed=1)[0], copies)])
    issues = listed(frame(id=np.arange(len(vectors)), embedding=vectors), distance="cosine", kinds="near_duplicate")
    assert len(issues) == things * (copies - 1)
    assert issues["id"].min() >= singles


def test_rarely_bought_items_near_the_origin_are_not_duplicates(frame):
    vectors = factors()[0]
    issues = listed(frame(id=np.arange(len(vectors)), embedding=vectors), kinds="near_duplicate")
    unequal = issues[issues["detail"] != "the same vector"]
    equal = (cdist(vectors[unequal["id"]], vectors[unequal["duplicate_of"]]) < 1e-5).diagonal()
    assert np.count_nonzero(~equal) <= 0.003 * len(vectors)


def test_with_no_safe_distance_only_equal_vectors_count_and_that_is_said(frame, caplog):
    table = frame(embedding=np.float32([[0, 0], [0, 0], [0, 1e-3], [5, 5]]))
    assert rs.deduplicate(table).count() == 3
    assert "Only equal vectors count" in caplog.text


def test_deduplicate_keeps_unusable_rows_and_the_history_of_kept_ids(frame):
    one, other, old = [1.0, 0.0], [0.0, 1.0], [3.0, 3.0]
    table = frame(
        id=[1, 1, 1, 2, 2, 3, 3, 4],
        embedding=[old, one, one, None, None, [np.nan, 0.0], [np.nan, 0.0], other],
        day=[date(2025, 1, 1), *[date(2025, 1, 2)] * 7],
    )
    kept = rs.deduplicate(rs.Dataset(table, time="day")).toPandas()
    assert sorted(kept["id"]) == [1, 1, 2, 2, 3, 3, 4]


def test_deduplicate_reads_a_large_delta_table_at_one_version(delta):
    vectors = np.tile(blobs(22_500, 16)[0], (2, 1))
    table = delta(files=2, id=np.arange(45_000), embedding=vectors, note=[f"row {at}" for at in range(45_000)])
    kept = rs.deduplicate(table)
    write_delta(table, id=[45_000], embedding=vectors[:1], note=["later"])
    assert sorted(kept.toPandas()["id"] % 22_500) == list(range(22_500))
