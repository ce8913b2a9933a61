"""What the judgements and the queries mean: grades, a query's own row, repeated ids and filters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import repeval_spark as rs
from tests.tables import blobs
from tests.test_retrieval import assert_equal, trec

SECOND = 1 / np.log2(3)  # the nDCG of one relevant row in second place


@pytest.fixture
def abc(frame):
    return frame(id=list("abc"), embedding=np.float32([[1, 0], [0.9, 0.4], [0, 1]]))


@pytest.fixture
def query(frame):
    return frame(id=["q"], embedding=np.float32([[1, 0]]))


def searched(table, queries, pairs, **settings):
    return rs.evaluate(
        table, queries=queries, relevance=pd.DataFrame(pairs), metrics="retrieval", baseline=False, **settings
    )


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (("qid", "docno", "label"), {}),
        (("query_id", "doc_id", "rel"), {}),
        (("user", "item", "stars"), {"query_id": "user", "doc_id": "item", "grade": "stars"}),
    ],
)
def test_grades_are_used_under_any_of_their_names(abc, query, names, settings):
    pairs = dict(zip(names, (["q", "q"], ["a", "c"], [0, 1]), strict=True))
    assert searched(abc, query, pairs, at=1, **settings)["retrieval_ndcg"].value == 0


@pytest.mark.parametrize(
    "others",
    [
        {"stars": [0, 1]},
        {"clicked": [False, True]},
        {"esci_label": ["I", "E"]},
        {"label": ["I", "E"]},
        {"score": [0.3, 0.2], "label": [0, 1]},
    ],
    ids=lambda others: " ".join(others),
)
def test_a_column_that_may_hold_grades_is_asked_about(abc, query, others):
    with pytest.raises(rs.InputError, match="Set grade to the column of grades, or to false"):
        searched(abc, query, {"query_id": ["q", "q"], "doc_id": ["a", "c"], **others})


@pytest.mark.parametrize(("others", "settings"), [({"stars": [0, 1]}, {"grade": False}), ({"iteration": [0, 0]}, {})])
def test_every_pair_is_relevant_where_there_are_no_grades(abc, query, others, settings):
    pairs = {"query_id": ["q", "q"], "doc_id": ["a", "c"], **others}
    assert searched(abc, query, pairs, at=1, **settings)["retrieval_ndcg"].value == 1


def test_a_query_that_is_a_row_does_not_find_itself(abc, either_path):
    pairs = {"query_id": ["a"], "doc_id": ["b"]}
    report = searched(abc, abc[:1], pairs)
    assert report["retrieval_ndcg"].value == 1
    assert "passed over the row with its own id" in " ".join(report.findings)
    assert searched(abc, abc[:1], pairs, exclude_self=False)["retrieval_ndcg"].value == pytest.approx(SECOND)


def test_a_query_that_is_a_row_is_known_under_the_dot_product_too(frame):
    table = frame(id=list("abc"), embedding=np.float32([[1, 0], [0.9, 0.4], [2, 0]]))
    report = searched(table, table[:1], {"query_id": ["a"], "doc_id": ["b"]}, distance="dot")
    assert report["retrieval_ndcg"].value == pytest.approx(SECOND)


def test_a_filter_does_not_hide_a_query_that_is_missing_altogether(abc):
    report = searched(abc, rs.Dataset(abc, where="id < 'c'"), {"query_id": ["a", "c", "gone"], "doc_id": ["b"] * 3})
    assert report["retrieval_ndcg"].value == 0.5
    assert report["queries_filtered_out"].value == 1


def test_ids_that_are_equal_by_chance_exclude_nothing(frame):
    documents, queries = blobs(40, 6)[0], blobs(30, 6, seed=1)[0]
    queries[0] = documents[0]
    gaps = cdist(queries, documents)
    second = np.argsort(gaps)[:, 1]
    tables = frame(id=np.arange(40), embedding=documents), frame(id=np.arange(30), embedding=queries)
    report = searched(*tables, {"query_id": np.arange(30), "doc_id": second})
    assert report["retrieval_ndcg"].value == pytest.approx(SECOND)


def test_every_model_passes_over_the_query_if_one_shows_that_it_is_a_row(frame):
    vectors = blobs(100, 6)[0]
    documents = frame(id=np.arange(100), old=vectors, new=vectors)
    queries = frame(id=np.arange(100), old=vectors, new=vectors + 2 * blobs(100, 6, seed=1, apart=0)[0])
    pairs = frame(query_id=np.arange(99), doc_id=np.arange(1, 100))
    report = rs.compare(
        *(rs.Dataset(documents, name) for name in ("old", "new")), queries=queries, relevance=pairs, metrics="retrieval"
    )
    assert report.get("queries_passing_over_self", "new").value > 0


def test_an_id_takes_one_rank(frame, query, either_path):
    table = frame(id=list("AAB"), embedding=np.float32([[1, 0], [1, 0.1], [1, 0.5]]))
    report = searched(table, query, {"query_id": ["q"], "doc_id": ["B"]}, at=2)
    assert report["retrieval_recall"].value == 1
    assert report["retrieval_ndcg"].value == pytest.approx(SECOND)
    assert "Each id took one rank" in " ".join(report.findings)


def test_documents_of_many_chunks_score_as_their_best_chunks_do(frame, either_path):
    rng = np.random.default_rng(0)
    centres, owners = blobs(120, 6)[0], np.minimum(rng.integers(120, size=2_500), rng.integers(120, size=2_500))
    chunks, queries = centres[owners] + 0.3 * rng.normal(size=(2_500, 6)), blobs(40, 6, seed=1)[0]
    gaps, documents = cdist(queries, chunks), np.unique(owners)
    best = np.column_stack([gaps[:, owners == each].min(axis=1) for each in documents])
    relevant = documents[np.argsort(best)[:, [1, 4, 12]]]
    pairs = {"query_id": [f"q{at}" for at in range(40) for _ in range(3)], "doc_id": relevant.ravel()}
    report = searched(frame(id=owners, embedding=chunks), frame(id=pairs["query_id"][::3], embedding=queries), pairs)
    judged = {f"q{at}": dict.fromkeys(map(str, each), 1) for at, each in enumerate(relevant)}
    assert_equal(report, trec(judged, {f"q{at}": each for at, each in enumerate(best)}, documents, 10), 10)


@pytest.mark.parametrize("own_table", [True, False], ids=["a table of queries", "rows as queries"])
def test_judged_queries_outside_the_filter_are_left_out(frame, own_table):
    table = frame(id=np.arange(40), embedding=np.float32([[at // 2 * 10, at % 2] for at in range(40)]))
    pairs, part = {"query_id": np.arange(0, 40, 2), "doc_id": np.arange(1, 40, 2)}, rs.Dataset(table, where="id < 10")
    report = searched(table, part, pairs) if own_table else searched(part, None, pairs)
    assert report["retrieval_ndcg"].value == 1
    assert report["retrieval_queries"].value == 5
    assert report["queries_filtered_out"].value == 15


@pytest.mark.core
def test_binary_ids_match(frame):
    ids = [bytes([255, at]) for at in range(4)]
    table = frame(id=ids, embedding=np.float32([[0], [1], [5], [6]]))
    assert searched(table, None, {"query_id": ids[::2], "doc_id": ids[1::2]})["retrieval_ndcg"].value == 1


def test_queries_with_only_grades_of_zero_are_left_out_as_the_docs_say(abc):
    report = searched(abc, None, {"query_id": ["a", "c"], "doc_id": ["b", "b"], "relevance": [1, 0]})
    assert report["retrieval_ndcg"].value == 1
    assert report["queries_left_out"].value == 1
    assert "trec_eval scores such a query 0" in " ".join(
        (Path(__file__).parent.parent / "docs/metrics.md").read_text().split()
    )
