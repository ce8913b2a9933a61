"""Twin-sample validation on in-memory windows."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans
from sklearn.neighbors import KNeighborsClassifier

from repeval_spark.engine import MemoryTable, Roles, Subject
from repeval_spark.metrics import METRICS
from repeval_spark.options.settings import Settings
from repeval_spark.spark.join_plan import Side
from repeval_spark.studies.twin import score_pair
from repeval_spark.studies.twin_sample import Period
from tests.memory import block
from tests.tables import week
from tests.test_external import REFERENCES

TWIN = [each for each in METRICS.values() if each.group == "twin"]


def scored(training, twin, k, metrics=TWIN, seeds=2, baseline=False, **settings):
    rows = [each.ordered("sample") for each in (training, twin)]
    periods = [Period(Side(MemoryTable(each), len(each), each), k, Settings(**settings), None, seeds) for each in rows]
    subject = Subject([], roles=Roles(frozenset()), settings=Settings(**settings))
    return {(row.metric, row.variant, row.key): row for row in score_pair(*periods, metrics, baseline, subject)}


def held(k, event, seed, rows_each=80):
    (old, planted), new = week(k, rows_each, 2 * seed), week(k, rows_each, 2 * seed + 1, event)[0]
    found = scored(block(old, label=planted), block(new, 1), k, [METRICS["twin_held"]], seeds=1)
    return found["twin_held", "observed", None]


def test_every_score_equals_the_four_steps_in_scikit_learn():
    # One cluster leaves and another comes, so that S and P disagree while each clustering stays unambiguous.
    (old, planted), (new, classes) = week(5, 60, 0), week(5, 60, 1)
    old, new = old[planted != 4], new[classes != 0]
    found = scored(block(old), block(new, 1), 4)
    own = KMeans(4, n_init=10, random_state=0).fit_predict(new)
    trained = KMeans(4, n_init=10, random_state=0).fit_predict(old)
    nearest = KNeighborsClassifier(1).fit(old, trained).predict(new)
    table = sk.cluster.contingency_matrix(own, nearest)
    tn, fp, fn, tp = sk.cluster.pair_confusion_matrix(nearest, own).ravel() / 2
    jaccards = table / (table.sum(axis=0) + table.sum(axis=1, keepdims=True) - table)
    expected = {name: reference(nearest, own) for name, reference in REFERENCES.items()}
    expected |= {
        "pair_tp": tp,
        "pair_fp": fp,
        "pair_fn": fn,
        "pair_tn": tn,
        "purity": table.max(axis=1).sum() / len(new),
    }
    expected |= {"pair_precision": tp / (tp + fp), "pair_recall": tp / (tp + fn), "pair_jaccard": tp / (tp + fp + fn)}
    expected |= {"pair_f1": 2 * tp / (2 * tp + fp + fn), "cluster_jaccard": jaccards.max(axis=0).sum() / 4}
    expected |= {"prediction_strength": min((row * (row - 1)).sum() / (row.sum() * (row.sum() - 1)) for row in table)}
    expected |= {"coverage": np.isin(trained, nearest).mean(), "join_recall": 1}
    assert expected["adjusted_rand"] < 0.99
    assert {name: found[f"twin_{name}", "observed", None].value for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("k", [8, 50])
@pytest.mark.parametrize(("event", "word"), [("vanish", "vanished"), ("split", "split"), ("merge", "merged with")])
def test_an_event_is_flagged_and_its_cluster_named(k, event, word):
    row = held(k, event, 0)
    assert row.value == 0
    assert any("(mostly 0)" in told and word in told for told in row.text.split("; ")), row.text


@pytest.mark.parametrize(("k", "runs"), [(8, 40), (50, 10)])
def test_steady_weeks_are_rarely_flagged(k, runs):
    assert sum(held(k, None, seed, 40).value != 1 for seed in range(runs)) <= max(1, runs // 20)


def test_repeated_vectors_raise_no_alarm():
    old, new = week(8, 80, 0)[0], week(8, 80, 1)[0]
    found = scored(block(np.repeat(old, 3, axis=0)), block(np.vstack([new, np.tile(new[0], (3_000, 1))]), 1), 8)
    assert found["twin_held", "observed", None].value == 1


def test_near_copies_raise_no_alarm():
    rng, pairs = np.random.default_rng(0), [week(8, 80, seed)[0] for seed in range(2)]
    old, new = (np.vstack([each, each[:200] + 0.01 * rng.normal(size=(200, 16))]) for each in pairs)
    assert scored(block(old), block(new, 1), 8)["twin_held", "observed", None].value == 1


def test_too_few_rows_never_pass_for_stability():
    row = held(8, None, 0, rows_each=6)
    assert row.kind == "undefined"


def test_noise_has_no_reproducible_clustering_and_no_shift():
    old, new = np.random.default_rng(0).normal(size=(2, 600, 30))
    found = scored(block(old), block(new, 1), 8, baseline=True)
    assert (
        found["twin_held", "observed", None].value,
        found["twin_adjusted_rand", "same_window", None].value < 0.4,
    ) == (1, True)
    assert found["twin_adjusted_rand", "random", None].value < 0.1
    shift = found["twin_shift_auc", "observed", None]
    assert abs(shift.value - 0.5) < 3 * shift.std_error
    assert scored(block(old), block(new + 0.3, 1), 8)["twin_shift_auc", "observed", None].value > 0.8


@pytest.mark.parametrize("clusterer", [HDBSCAN(min_cluster_size=10), AgglomerativeClustering(5)])
def test_clusterers_that_cannot_predict(clusterer):
    found = scored(block(week(5, 60, 0)[0]), block(week(5, 60, 1)[0], 1), None, clusterer=clusterer, fit_rows=200)
    assert found["twin_adjusted_rand", "observed", None].value == 1
