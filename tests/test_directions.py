"""Each metric's `better`, held against a plainly better and a plainly worse table."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import repeval_spark as rs
from repeval_spark.metrics import METRICS
from tests.tables import blobs, rotated, weeks

RNG = np.random.default_rng(0)
DIRECTED = {name: each for name, each in METRICS.items() if each.better}
# The join is exact at this size, and the refined losses lie at sizes that differ between the tables.
UNTOLD = {"twin_join_recall", "probe_loss_refined"}


def health(frame):
    now, vectors = datetime.now(UTC), blobs(40)[0].tolist()
    clean = frame(id=np.arange(40), embedding=vectors, c=[0, 1] * 20, at=[now] * 40)
    spoilt = [None, [np.nan] * 8, [1.0], [0.0] * 8, vectors[5], *vectors[5:]]
    times = [*[now - timedelta(9)] * 38, None, now + timedelta(9)]
    dirty = frame(id=[*range(37), 36, 38, 39], embedding=spoilt, c=[0, 1, 0, 1, None] * 8, at=times)
    return [
        rs.evaluate(rs.Dataset(each, cluster="c", time="at"), metrics="health", max_invalid=1)
        for each in (clean, dirty)
    ]


def geometry(frame):
    even = RNG.normal(size=(400, 30))
    even /= np.linalg.norm(even, axis=1, keepdims=True)
    lopsided = 3 + even * RNG.lognormal(size=(400, 1)) * np.linspace(0.2, 1, 30)
    return [rs.evaluate(frame(embedding=each), metrics="geometry", baseline=False) for each in (even, lopsided)]


def structure(frame):
    """Four steady clusters; against noise that drifts, and clusters that have nothing to do with the labels."""
    good = weeks(4, 100, [None, None])
    noise = RNG.normal(size=(800, 16))
    noise[400:] = rotated(good["embedding"][400:] * 0.05 + noise[400:]) + 1
    bad = good | {"embedding": np.vstack([good["embedding"][:400], noise[400:] / 2])}
    settings = {"metrics": "all", "window": "7 days", "k": [4, 9], "probe": "linear", "baseline": False}
    return [rs.evaluate(rs.Dataset(frame(**each), label="planted", time="day"), **settings) for each in (good, bad)]


def quantity(frame):
    vectors = blobs(300)[0]
    tables = (frame(embedding=vectors, y=y) for y in (vectors[:, 0].copy(), RNG.normal(size=300)))
    return [
        rs.evaluate(rs.Dataset(each, label="y"), metrics="probe_r2", probe="linear", baseline=False) for each in tables
    ]


def comparison(frame):
    vectors = blobs(60)[0]
    table = frame(old=vectors, whole=vectors, part=[None, *vectors[1:].tolist()])
    return [rs.compare(rs.Dataset(table, "old"), rs.Dataset(table, each), metrics="rows") for each in ("whole", "part")]


def judged(frame):
    table, pairs = frame(id=np.arange(20), embedding=blobs(20)[0]), ([1, 2], [1, 99])
    return [
        rs.evaluate(table, relevance=frame(query_id=[*each, 3], doc_id=[5, 6, each[1]]), metrics="retrieval")
        for each in pairs
    ]


PAIRS = {
    "queries_without_vector": judged,
    "relevant_missing": judged,
    "health": health,
    "geometry": geometry,
    "probe_r2": quantity,
    "compare": comparison,
}


@pytest.mark.parametrize("pair", [health, geometry, structure, quantity, comparison, judged])
def test_the_better_table_scores_better(frame, pair):
    def value(report, name):
        return next(
            row.value for row in report.results if row.metric == name and row.variant in ("observed", "difference")
        )

    good, bad = pair(frame)
    names = [name for name, each in DIRECTED.items() if PAIRS.get(name, PAIRS.get(each.group, structure)) is pair]
    gains = {name: value(good, name) - value(bad, name) for name in names if name not in UNTOLD}
    assert gains
    assert [
        name for name, gain in gains.items() if not (gain > 0 if DIRECTED[name].better == "higher" else gain < 0)
    ] == []
