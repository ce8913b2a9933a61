from collections import Counter

import numpy as np
import pytest

from repeval_spark.kernels import hashing
from repeval_spark.kernels.prequential import prequential_hits
from tests.memory import block, score
from tests.tables import blobs


def predicted(vector, earlier, clusters, neighbors):
    nearest = clusters[np.argsort(((earlier - vector) ** 2).sum(axis=1), kind="stable")[:neighbors]]
    votes = Counter(nearest.tolist())
    return next(cluster for cluster in nearest if votes[cluster] == max(votes.values()))


def naive_hits(vectors, clusters, neighbors):
    return [
        predicted(vectors[at], vectors[:at], clusters[:at], neighbors) == clusters[at] for at in range(1, len(clusters))
    ]


def test_by_hand():
    assert (
        prequential_hits(np.float64([[0], [10], [1], [11], [4], [6.5]]), np.array([0, 1, 0, 1, 0, 1]), 1).mean()
        == 3 / 5
    )


@pytest.mark.parametrize("neighbors", [1, 2, 5])
def test_all_three_forms_equal_naive_loops(neighbors):
    vectors, clusters = blobs(620, 3, 5, spread=3)
    found = score(vectors, clusters, ["learnability"], chunk_rows=200, neighbors=neighbors)
    keys = block(vectors).keys
    order = np.argsort(keys)
    vectors, clusters, chunks = vectors[order].astype(float), clusters[order], hashing.deal(keys[order], 3, "chunk")
    hits, held = [], []
    for x, y in ((vectors[chunks == chunk], clusters[chunks == chunk]) for chunk in range(3)):
        half = len(y) // 2
        hits += naive_hits(x, y, neighbors)
        held += [predicted(x[at], x[:half], y[:half], neighbors) == y[at] for at in range(half, len(y))]
    assert found["cluster_learnability"].value == pytest.approx(np.mean(hits))
    assert found["cluster_learnability_holdout"].value == pytest.approx(np.mean(held))
    assert found["cluster_learnability_global"].value == pytest.approx(
        np.mean(naive_hits(vectors, clusters, neighbors))
    )
    assert found["chunk_rows"].value == 207  # three even chunks, and no short fourth
    assert found["cluster_learnability", "8"].value < found["cluster_learnability", "207"].value
