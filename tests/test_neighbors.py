import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.spark import join_plan
from tests.tables import blobs


@pytest.fixture
def small_budgets(monkeypatch):
    """Make tables of test size take the paths of tables that fit nowhere."""
    monkeypatch.setattr(join_plan, "CHEAP_PRODUCTS", 0)
    monkeypatch.setattr(join_plan, "_TASK_PRODUCTS", 1e9)
    monkeypatch.setattr(limits, "SHARD_BYTES", 400_000)


def table(delta, vectors, files=1):
    return delta(files=files, id=np.arange(len(vectors)), embedding=vectors)


def joined(queries, references, **settings):
    return rs.nearest_neighbors(queries, references, **settings).toPandas().sort_values(["query_id", "rank"])


@pytest.mark.parametrize(("distance", "sizes"), [("cosine", (300, 500)), ("euclidean", (200, 25_000))])
@pytest.mark.core
def test_a_small_side_makes_the_search_exact(delta, distance, sizes):
    queries, references = (blobs(rows, seed=rows)[0] for rows in sizes)
    found = joined(table(delta, queries), table(delta, references, 2), neighbors=3, distance=distance)
    distances, index = (
        NearestNeighbors(n_neighbors=3, metric=distance).fit(references.astype(float)).kneighbors(queries.astype(float))
    )
    assert list(found.columns) == ["query_id", "neighbor_id", "rank", "distance"]
    assert found["rank"].tolist() == [1, 2, 3] * len(queries)
    assert found["neighbor_id"].tolist() == index.ravel().tolist()
    np.testing.assert_allclose(found["distance"], distances.ravel(), atol=1e-9)


@pytest.mark.parametrize(
    ("k", "distance", "recall"), [(20, "cosine", 0.95), (1, "euclidean", 0.8), (20, "euclidean", 1)]
)
def test_recall_is_what_was_asked_for(delta, small_budgets, k, distance, recall):
    queries, references = (blobs(22_000, 12, k, seed=seed)[0] for seed in (1, 2))
    found = joined(table(delta, queries), table(delta, references), neighbors=4, distance=distance, recall=recall)
    true = (
        NearestNeighbors(n_neighbors=4, metric=distance)
        .fit(references.astype(float))
        .kneighbors(queries[:4_000].astype(float))[1]
    )
    assert found["rank"].tolist() == [1, 2, 3, 4] * 22_000
    measured = (found["neighbor_id"].to_numpy().reshape(-1, 4)[:4_000, :, None] == true[:, None]).any(axis=2).mean()
    assert measured == 1 if recall == 1 else recall - 0.01 <= measured < 1


def test_every_query_gets_its_full_list_from_sparse_cells(delta, small_budgets):
    references = np.vstack([blobs(5_000, 4)[0], np.float32([[500, 0, 0, 0], [501, 0, 0, 0]])])
    queries = np.vstack([blobs(4_100, 4, seed=1)[0], np.float32([[500, 1, 0, 0]])])
    found = joined(table(delta, queries), table(delta, references), neighbors=60, distance="euclidean", recall=0.3)
    assert set(found.groupby("query_id")["neighbor_id"].nunique()) == {60}
    assert found["query_id"].nunique() == 4_101


@pytest.mark.parametrize(("asking", "stored"), [(50, 200_000), (4_100, 30_000)], ids=["streamed", "in shards"])
def test_identical_references_tie_the_same_way_in_any_layout(frame, small_budgets, asking, stored):
    queries, ones = frame(id=np.arange(asking), embedding=blobs(asking, 2)[0]), np.ones((stored, 2), np.float32)
    layouts = (frame(id=np.arange(stored)[::step].copy(), embedding=ones) for step in (1, -1))
    first, second = (joined(queries, references, distance="euclidean") for references in layouts)
    assert len(first) == asking
    assert len({*first["neighbor_id"], *second["neighbor_id"]}) == 1


def test_compound_and_repeated_ids(frame):
    queries = frame(name=["a", "a", "b"], embedding=np.float32([[1, 0], [1, 0], [0, 1]]))
    references = frame(shop=["x", "y"], sku=[1, 2], embedding=np.float32([[2, 0], [0, 2]]))
    found = rs.nearest_neighbors(rs.Dataset(queries, id="name"), rs.Dataset(references, id=["shop", "sku"])).collect()
    assert sorted((row.query_id, row.neighbor_id.shop) for row in found) == [("a", "x"), ("a", "x"), ("b", "y")]


def test_bad_input(frame):
    two, three = (frame(id=[1, 2, 3], embedding=np.ones((3, width))) for width in (2, 3))
    with pytest.raises(rs.InputError, match="2 dimensions and the references have 3"):
        rs.nearest_neighbors(two, three)
    with pytest.raises(rs.InputError, match="only 3 references"):
        rs.nearest_neighbors(two, two, neighbors=4)
    with pytest.raises(rs.InputError, match="need an id"):
        rs.nearest_neighbors(two.drop(columns="id"), two)


@pytest.mark.parametrize("rows", [300, 22_000])
def test_largest_products_without_the_row_itself(delta, small_budgets, rows):
    vectors = blobs(rows, 6, 10)[0] * np.random.default_rng(0).uniform(0.5, 2, (rows, 1)).astype(np.float32)
    source = table(delta, vectors)
    found = joined(source, source, neighbors=3, distance="dot", exclude_self=True)
    products = vectors[:300].astype(float) @ vectors.T.astype(float)
    np.fill_diagonal(products, -np.inf)
    listed = found["neighbor_id"].to_numpy().reshape(-1, 3)
    assert (len(listed), (found["query_id"] == found["neighbor_id"]).any()) == (rows, False)
    assert (listed[:300, :, None] == np.argsort(-products)[:, None, :3]).any(axis=2).mean() >= (
        1 if rows == 300 else 0.92
    )
    assert found["distance"][:900].to_numpy() == pytest.approx(-np.take_along_axis(products, listed[:300], 1).ravel())
