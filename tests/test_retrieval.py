"""The search metrics, against pytrec_eval."""

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from scipy.spatial.distance import cdist

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.spark.table import SparkTable
from tests.tables import LARGE, blobs

TREC = {
    "ndcg": "ndcg_cut_{}",
    "recall": "recall_{}",
    "precision": "P_{}",
    "mrr": "recip_rank",
    "map": "map_cut_{}",
    "hit_rate": "success_{}",
}


def trec(judged, distances, ids, at):
    """Each query's scores. `judged` and `distances` are by query; a query with no distances finds nothing."""
    run = {
        query: {str(ids[row]): -float(rank) for rank, row in enumerate(np.argsort(each)[:at])}
        for query, each in distances.items()
    }
    judged = {query: each for query, each in judged.items() if max(each.values()) > 0}
    names = {each.replace("_{}", f".{at}") for each in TREC.values()}
    found = pytrec_eval.RelevanceEvaluator(judged, names).evaluate(
        {query: run.get(query, {"none": 0.0}) for query in judged}
    )
    return pd.DataFrame(found).T.rename(columns={each.format(at): name for name, each in TREC.items()})


def assert_equal(report, expected, at, **place):
    found = {name: report.get(f"retrieval_{name}", at=at, **place).value for name in TREC}
    assert found == pytest.approx(expected.mean().to_dict(), abs=1e-6)


def test_by_hand(frame):
    docs = frame(id=list("abcd"), embedding=np.float32([[2], [9], [1], [3]]))
    relevance = frame(query_id=["q", "q"], doc_id=["a", "b"], relevance=[2, 1])
    report = rs.evaluate(
        docs, queries=frame(id=["q"], embedding=np.float32([[0]])), relevance=relevance, at=3, metrics="retrieval"
    )
    assert [report[f"retrieval_{name}"].value for name in TREC] == pytest.approx(
        [0.4796249331, 1 / 2, 1 / 3, 1 / 2, 1 / 4, 1]
    )


@pytest.mark.parametrize(
    ("rows", "distance"),
    [
        (400, "euclidean"),
        (400, "dot"),
        pytest.param(LARGE, "cosine", marks=[pytest.mark.core, pytest.mark.quick]),
        (LARGE, "dot"),
    ],
)
def test_graded_judgements(delta, frame, monkeypatch, rows, distance):
    rng, docs, asking = np.random.default_rng(rows), blobs(rows, 6)[0], blobs(60, 6, seed=1)[0]
    gaps = -asking.astype(float) @ docs.T if distance == "dot" else cdist(asking, docs, distance)
    near = np.argsort(gaps)[:, :40]
    pairs = [
        (query, int(doc), int(rng.integers(-1, 4)))
        for query in range(60)
        for doc in rng.choice(near[query], rng.integers(1, 25))
    ]
    pairs += [(0, rows + 5, 2), (77, 1, 1), (78, 1, 0)]  # a missing document, a missing query, and nothing relevant
    judged = {}
    for query, doc, gain in sorted(pairs, key=lambda pair: pair[2]):
        judged.setdefault(str(query), {})[str(doc)] = max(gain, 0)
    gone = int(near[1, 0])
    gaps[:, gone] = np.inf
    table = delta(
        files=2, id=np.arange(rows), embedding=[None if at == gone else each for at, each in enumerate(docs.tolist())]
    )
    queries = frame(id=np.arange(60).astype(str), embedding=[None, *asking[1:].tolist()], kind=["head", "tail"] * 30)
    relevance = pd.DataFrame(pairs, columns=["query-id", "corpus-id", "score"]).astype({"corpus-id": float})
    scans, real = [], SparkTable.scan
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: scans.append(1) or real(table, parts))
    report = rs.evaluate(
        table, queries=queries, relevance=relevance, at=[20, 5], distance=distance, metrics="retrieval"
    )
    for at in (5, 20):
        expected = trec(judged, {str(query): gaps[query] for query in range(1, 60)}, range(rows), at)
        assert_equal(report, expected, at)
    missing = sum(gain > 0 for each in judged.values() for doc, gain in each.items() if int(doc) in (gone, rows + 5))
    counts = [
        report[name].value
        for name in ("retrieval_queries", "queries_left_out", "queries_without_vector", "relevant_missing")
    ]
    assert (counts, len(scans)) == ([len(expected), len(judged) - len(expected), 2, missing], int(rows == LARGE))
    assert report.get("retrieval_ndcg", "random").value < 0.3 * report["retrieval_ndcg"].value


def test_item_to_item_with_clicks_in_several_scans(frame, monkeypatch):
    vectors, rng = blobs(500, 6)[0], np.random.default_rng(0)
    gaps = cdist(vectors, vectors)
    clicks = [(query, int(doc)) for query in range(200) for doc in rng.choice(np.argsort(gaps[query])[:15], 4)]
    np.fill_diagonal(gaps, np.inf)
    judged = {
        str(query): {str(doc): int(doc != query) for each, doc in clicks if each == query} for query in range(200)
    }
    monkeypatch.setattr("repeval_spark.engine.searching._MOST_LISTED", 700)
    table = frame(id=np.arange(500), embedding=vectors, odd=np.arange(500) % 2)
    report = rs.evaluate(
        table, relevance=pd.DataFrame(clicks, columns=["query_id", "doc_id"]), slice_by="odd", baseline=False
    )
    expected = trec(judged, {str(query): gaps[query] for query in range(200)}, range(500), 10)
    assert_equal(report, expected, 10)
    assert_equal(report, expected[expected.index.astype(int) % 2 == 1], 10, key="odd=1")
    monkeypatch.setattr(limits, "JUDGEMENTS", 300)
    sampled = rs.evaluate(
        table, relevance=pd.DataFrame(clicks, columns=["query_id", "doc_id"]), metrics="retrieval_ndcg"
    )["retrieval_ndcg"]
    assert (sampled.kind, abs(sampled.value - expected.ndcg.mean()) < 3 * sampled.std_error) == ("estimate", True)


def test_by_label(frame):
    vectors, classes = blobs(400, 6, 30, spread=3)
    labels = [None if at % 9 == 0 else "alone" if at == 1 else str(each) for at, each in enumerate(classes)]
    report = rs.evaluate(rs.Dataset(frame(embedding=vectors, y=labels), label="y"), metrics="retrieval")
    gaps, rows = cdist(vectors, vectors), [at for at, each in enumerate(labels) if each]
    np.fill_diagonal(gaps, np.inf)
    judged = {str(query): {str(at): int(labels[at] == labels[query] and at != query) for at in rows} for query in rows}
    expected = trec(judged, {str(query): gaps[query, rows] for query in rows}, rows, 10)
    assert_equal(report, expected, 10)
    assert_equal(report, expected[[labels[int(query)] == "3" for query in expected.index]], 10, scope="label", key=3)
    assert (report["queries_left_out"].value, report["retrieval_ndcg"].kind) == (1, "exact")


@pytest.mark.slow
def test_by_label_on_a_large_table_and_ties_score_as_chance(delta):
    vectors, classes = blobs(LARGE, 4, 5, spread=3)
    order = np.argsort(classes)  # ids in label order must not help
    table = delta(id=np.arange(LARGE), embedding=vectors[order], constant=np.ones((LARGE, 2)), y=classes[order])
    real, constant = (
        rs.evaluate(rs.Dataset(table, name, label="y"), metrics="retrieval_precision")
        for name in ("embedding", "constant")
    )
    nearest = np.argpartition(cdist(vectors[:3_000], vectors), 11)[:, :11]
    true = ((classes[nearest] == classes[:3_000, None]).sum(axis=1) - 1).mean() / 10
    assert abs(real["retrieval_precision"].value - true) < 4 * real["retrieval_precision"].std_error < 0.04
    assert [constant.get("retrieval_precision", each).value for each in ("observed", "random")] == pytest.approx(
        [0.2, 0.2], abs=0.02
    )


def test_each_side_searches_with_its_own_queries(frame, run, tmp_path):
    vectors, rng = blobs(600, 8, 60)[0], np.random.default_rng(0)
    near = vectors[:150] + 0.3 * rng.normal(size=(150, 8))
    frame(id=np.arange(600), wide=vectors, narrow=vectors[:, :2].copy()).to_parquet(docs := tmp_path / "docs.parquet")
    frame(id=np.arange(150), wide=near, narrow=near[:, :2].copy()).to_parquet(queries := tmp_path / "queries.parquet")
    frame(query_id=np.arange(150), doc_id=np.arange(150)).to_parquet(relevance := tmp_path / "relevance.parquet")
    sides, settings = (
        [rs.Dataset(docs, name) for name in ("wide", "narrow")],
        {"relevance": relevance, "metrics": "rows"},
    )
    report = rs.compare(*sides, queries=queries, **settings)
    assert (report.verdict, "sdl" in report, "It lost most in query" in report.reason) == ("worse", False, True)
    by_model = {"old": rs.Dataset(queries, "wide"), "new": rs.Dataset(queries, "narrow")}
    assert rs.compare(*sides, queries=by_model, **settings)["retrieval_ndcg"] == report["retrieval_ndcg"]
    out = run("rank", docs, "--models", "narrow,wide", "--queries", queries, "--relevance", relevance)[1]
    assert "wide is the best" in out


def test_bad_input(frame):
    docs, pairs = frame(id=np.arange(20), embedding=blobs(20, 4)[0]), frame(query_id=[1], doc_id=[2])
    cases = {
        "have 3 dimensions and the rows that they search have 4": {
            "queries": frame(id=[1, 2], embedding=blobs(2, 3)[0]),
            "relevance": pairs,
        },
        "No doc_id in relevance, such as 'x'": {"relevance": frame(query_id=[1], doc_id=["x"])},
        "No query_id in relevance, such as 'x'": {"relevance": frame(query_id=["x"], doc_id=[1])},
        "needs the columns query_id and doc_id": {"relevance": frame(q=[1], d=[2])},
        "relevance above 0": {"relevance": frame(query_id=[1], doc_id=[2], relevance=[0])},
        "1 repeated ids": {"queries": frame(id=[1, 1], embedding=blobs(2, 4)[0]), "relevance": pairs},
        "queries needs relevance": {"queries": docs},
        "Set label, or relevance": {},
    }
    for message, settings in cases.items():
        with pytest.raises(rs.InputError, match=message):
            rs.evaluate(docs, metrics="retrieval", **settings)
