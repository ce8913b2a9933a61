"""Verdicts and rankings that a reader can act on."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics as sk
from sklearn.datasets import load_breast_cancer

import repeval_spark as rs
from repeval_spark.kernels.compression import Compression
from repeval_spark.options.compress import stages_of
from tests.memory import block
from tests.tables import assert_same_figures, blobs, figures, texts

BY_SEARCH = {"decide_by": "retrieval_ndcg", "metrics": "rows"}


def sides(table, *names, **roles):
    return {name: rs.Dataset(table, name, **roles) for name in names}


def noisy(vectors, scale, seed):
    return (vectors + scale * np.random.default_rng(seed).normal(size=vectors.shape)).astype(np.float32)


def with_holes(vectors, kept):
    return [vector if keep else None for vector, keep in zip(vectors.tolist(), kept, strict=True)]


def test_a_gain_on_every_query_is_better(frame):
    documents = np.float32(np.arange(200)[:, None] * [1, 0])
    table, queries = frame(id=np.arange(200), old=documents, new=documents), documents[:40]
    asked = frame(id=[f"q{at}" for at in range(40)], old=queries + np.float32([100, 0]), new=queries)
    pairs = frame(query_id=list(asked["id"]), doc_id=np.arange(40))
    report = rs.compare(*sides(table, "old", "new").values(), queries=asked, relevance=pairs, metrics="rows")
    assert report["retrieval_ndcg"].value == 1
    assert report.verdict == "better"


@pytest.fixture(scope="module")
def models(frame):
    """b beats a, but not in the two classes that `half` is filled for."""
    vectors, classes = blobs(1_000, 10, 5, spread=1.5, apart=1.5)
    rows, easy = np.arange(1_000), (classes < 2)[:, None]
    a, b = np.where(easy, vectors, noisy(vectors, 4, 1)), np.where(easy, noisy(vectors, 1, 2), vectors)
    columns = {
        "a": a,
        "b": b,
        "b_holed": with_holes(b, rows % 150 != 0),
        "half": with_holes(vectors, classes < 2),
        "few_holes": with_holes(noisy(vectors, 5, 3), rows % 100 != 1),
        "one_class": with_holes(vectors, classes == 0),
        "two_rows": with_holes(vectors, rows < 1),
    }
    return frame(id=rows, y=classes, **columns)


def figures_of(report, *names):
    return {
        key: value
        for key, value in figures(report, skip=["rank"]).items()
        if any(f"model={name} " in key or f"model={name}," in key for name in names)
    }


@pytest.mark.parametrize(
    ("best", "third"), [("b", "half"), pytest.param("b_holed", "few_holes", marks=pytest.mark.slow)]
)
def test_a_model_that_lacks_rows_changes_nothing_between_the_others(models, either_path, best, third):
    two = rs.rank(sides(models, "a", best, label="y"), **BY_SEARCH)
    three = rs.rank(sides(models, third, "a", best, label="y"), **BY_SEARCH)
    assert list(two.ranking["model"]) == [best, "a"]
    assert list(three.ranking["model"]) == [best, "a", third]
    assert_same_figures(figures_of(three, "a", best), figures_of(two, "a", best))


def test_a_model_with_too_few_rows_to_score_comes_last(models):
    report = rs.rank(sides(models, "one_class", "two_rows", "a", "b", label="y"))
    assert list(report.ranking["model"][:2]) == ["b", "a"]
    assert list(report.ranking["verdict"]) == ["leader", "worse", "worse", "worse"]
    assert "Nothing could be scored" in report.ranking["reason"][3]
    assert "The models differ in the rows that they have" in " ".join(report.findings)
    assert "<img" in report.to_html()


@pytest.mark.core
@pytest.mark.slow
def test_the_labels_may_come_from_the_table_that_lacks_rows(models, unpinned):
    tables = {"part": models[:900][["id", "y", "a"]].rename(columns={"a": "embedding"})}
    tables |= {name: models[["id", name]].rename(columns={name: "embedding"}) for name in "ab"}
    report = rs.rank({name: rs.Dataset(table, label="y") for name, table in tables.items()}, **BY_SEARCH)
    assert list(report.ranking["model"]) == ["b", "a", "part"]
    assert list(report.ranking["rows"]) == [1_000, 1_000, 900]


def test_a_model_that_lacks_rows_changes_nothing_among_compressed_copies(models):
    original = {"original": rs.Dataset(models, "b", label="y")}
    alone = rs.rank(original, compress="int8", **BY_SEARCH)
    beside = rs.rank(original | sides(models, "half", label="y"), compress="int8", **BY_SEARCH)
    assert_same_figures(figures_of(beside, "original", "int8"), figures_of(alone, "original", "int8"))
    assert list(beside.ranking["verdict"]) == ["original", "same", "worse"]


def test_a_partial_table_that_comes_first_does_not_take_the_others_labels(models):
    tables = {"half": models[["id", "y", "half"]].dropna()} | {name: models[["id", "y", name]] for name in "ab"}
    datasets = {name: rs.Dataset(table, name, label="y") for name, table in tables.items()}
    three = rs.rank(datasets, **BY_SEARCH)
    assert list(three.ranking["model"]) == ["b", "a", "half"]
    assert three.get("retrieval_ndcg", model="a").n_rows == 1_000


def test_a_model_with_no_vectors_at_all_comes_last(models, frame):
    table = models.assign(empty=[[1.0], *[None] * 999])
    pairs = frame(query_id=np.arange(100), doc_id=np.arange(100))
    queries = table[:100].assign(a=table["b"][:100], empty=table["b"][:100])
    report = rs.rank(sides(table, "empty", "a", "b"), queries=queries, relevance=pairs)
    assert list(report.ranking["model"]) == ["b", "a", "empty"]


def test_a_check_for_same_passes_the_leader(models):
    checks = [{"verdict": ["better", "same"], "model": name} for name in "ab"]
    report = rs.rank(sides(models, "a", "b", label="y"), checks=checks, **BY_SEARCH)
    assert [check.value for check in report.checks] == [0, 1]


def test_zero_vectors_are_ordinary_under_the_dot_product(frame):
    items, users = texts(500)[0], texts(200, seed=1)[0]
    liked = np.argsort(-users @ items.T)[:, :5]
    good = items * (np.arange(500) % 25 != 0)[:, None]
    table = frame(id=np.arange(500), old=noisy(items, 0.08, 0), new=good)
    queries = frame(id=[f"u{at}" for at in range(200)], old=users, new=users)
    pairs = frame(query_id=list(queries["id"].repeat(5)), doc_id=liked.ravel())
    report = rs.compare(
        *sides(table, "old", "new").values(), queries=queries, relevance=pairs, distance="dot", metrics="rows"
    )
    assert report.verdict == "better"


@pytest.mark.parametrize("scope", ["slice", "label"])
def test_a_cleaner_model_that_scrambles_one_small_part_is_mixed(frame, scope):
    vectors, classes = texts(3_000, topics=50)
    small = classes == 0 if scope == "label" else np.arange(3_000) % 50 == 0
    new = np.where(small[:, None], texts(3_000, seed=5, topics=50)[0], vectors)
    table = frame(
        old=noisy(vectors, 0.1, 0), new=new, y=classes, shop=np.where(np.arange(3_000) % 50 == 0, "small", "large")
    )
    report = rs.compare(
        *sides(table, "old", "new", label="y").values(), slice_by="shop", distance="cosine", **BY_SEARCH
    )
    assert report.verdict == "mixed"
    assert f"far worse in {'label 0' if scope == 'label' else 'slice shop=small'} " in report.reason


@pytest.mark.slow
@pytest.mark.parametrize("rows", [20_000, 20_001, 45_000])
def test_more_rows_do_not_make_equal_models_less_surely_the_same(frame, rows):
    vectors, classes = blobs(rows, 8, 10, spread=2, apart=1.5)
    table = frame(old=noisy(vectors, 0.4, 1), new=noisy(vectors, 0.4, 2), y=classes)
    report = rs.compare(*sides(table, "old", "new", label="y").values(), **BY_SEARCH)
    assert report.verdict == "same"
    assert report["retrieval_ndcg"].n_rows == 20_000


@pytest.mark.parametrize("data", ["topics", "tumours"])
def test_int8_is_the_same_under_coarse_labels(frame, data):
    vectors, classes = texts(1_500) if data == "topics" else load_breast_cancer(return_X_y=True)
    table = frame(embedding=(vectors - vectors.mean(axis=0)) / vectors.std(axis=0), y=classes % 2)
    assert rs.rank(rs.Dataset(table, label="y"), compress="int8").get("verdict", model="int8").text == "same"


def test_equal_verdicts_go_by_the_leading_score(frame):
    vectors, classes = texts(1_500)
    data = rs.Dataset(frame(embedding=noisy(vectors, 0.1, 0), y=classes), label="y")
    ranking = rs.rank(data, compress="truncate:8,pca:6,binary,truncate:32,int8", distance="cosine").ranking
    assert list(ranking["verdict"]) == ["original", "same", *["worse"] * 4]
    assert ranking["retrieval_ndcg"][2:].is_monotonic_decreasing


def copy_of(text, vectors, distance):
    rows = block(vectors, cosine=distance == "cosine")
    return Compression.fitted(stages_of(text), rows, distance == "dot")(rows).vectors


def test_binary_cuts_at_zero_and_binary_mean_at_the_mean():
    vectors = blobs(200)[0] + 2
    assert (copy_of("binary", vectors, "cosine") > 0).tolist() == (vectors > 0).tolist()
    assert (copy_of("binary:mean", vectors, "euclidean") > 0).tolist() == (vectors > vectors.mean(axis=0)).tolist()


@pytest.mark.parametrize("distance", ["dot", "euclidean"])
def test_truncation_makes_unit_vectors_unit_again_and_leaves_others(distance):
    unit, other = texts(200)[0], blobs(200, 32)[0]
    expected = unit[:, :16] / np.linalg.norm(unit[:, :16], axis=1, keepdims=True)
    np.testing.assert_allclose(copy_of("truncate:16", unit, distance), expected, atol=1e-6)
    np.testing.assert_array_equal(copy_of("truncate:16", other, distance), other[:, :16])


@pytest.mark.parametrize("distance", ["cosine", "dot"])
def test_int8_does_not_clip_long_queries(frame, distance):
    documents, queries = texts(600)[0], texts(300, seed=1)[0]
    relevant = np.argsort(cdist(noisy(queries, 0.1, 0), documents))[:, :3]
    asked = frame(id=[f"q{at}" for at in range(300)], embedding=10 * queries)
    pairs = frame(query_id=list(asked["id"].repeat(3)), doc_id=relevant.ravel())
    report = rs.rank(
        frame(id=np.arange(600), embedding=documents),
        compress="int8",
        queries=asked,
        relevance=pairs,
        distance=distance,
    )
    assert report.get("verdict", model="int8").text == "same"


def test_pca_that_keeps_every_axis_of_offset_vectors_keeps_every_neighbour(frame):
    report = rs.rank(frame(embedding=blobs(500, 4)[0] + 1_000), compress="pca:4")
    assert report.get("neighbor_overlap", model="pca:4").value == pytest.approx(1, abs=1e-3)


def test_pca_under_euclidean_distance_spends_no_axis_on_the_mean():
    flat = np.column_stack([blobs(300, 2)[0], np.full(300, 1_000)])
    copy = copy_of("pca:2", flat, "euclidean")
    np.testing.assert_allclose(cdist(copy, copy), cdist(flat, flat), atol=1e-4)


@pytest.mark.parametrize("way", ["with vectors", "with vectors, counted in SQL", "without vectors"])
def test_an_unassigned_row_is_a_cluster_of_its_own(frame, monkeypatch, way):
    if "SQL" in way:
        monkeypatch.setattr("repeval_spark.metrics.external._MOST_CELLS", 0)
    rows = np.arange(600)
    entities, matched = rows // 2, rows // 2 % 100 < 31
    clusters = [int(each) if found else None for each, found in zip(entities, matched, strict=True)]
    table = frame(embedding=blobs(600)[0], y=entities, c=clusters, odd=entities % 2)
    data = rs.Dataset(table, None if way == "without vectors" else "embedding", label="y", cluster="c")
    report, filled = rs.evaluate(data, metrics="external", slice_by="odd"), np.where(matched, entities, -1 - rows)
    odd = entities % 2 == 1
    assert report["pair_recall"].value == pytest.approx(0.31)
    assert report["adjusted_rand"].value == pytest.approx(sk.adjusted_rand_score(entities, filled))
    assert report["adjusted_mutual_info"].value == pytest.approx(sk.adjusted_mutual_info_score(entities, filled))
    assert report.get("v_measure", key="odd=1").value == pytest.approx(sk.v_measure_score(entities[odd], filled[odd]))
    assert rs.evaluate(data, metrics="pair_recall", unassigned="drop")["pair_recall"].value == 1


def test_every_model_keeps_its_own_figures_in_to_dict(models):
    mlflow_validation = pytest.importorskip("mlflow.utils.validation")
    names = {"旧": "a", "新": "b", "a/b": "a", "a:b": "b", "1.1": "a", "1.10": "b"}
    report = rs.rank({name: rs.Dataset(models, column, label="y") for name, column in names.items()}, **BY_SEARCH)
    scores = {name: value for name, value in report.to_dict().items() if name.startswith("retrieval_ndcg")}
    assert sorted(scores.values()) == sorted(report.ranking["retrieval_ndcg"])
    assert report.get("retrieval_ndcg", model="1.1").value < report.get("retrieval_ndcg", model="1.10").value
    for name in scores:
        mlflow_validation._validate_metric_name(name)
