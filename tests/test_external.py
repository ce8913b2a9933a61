import numpy as np
import pytest
from sklearn import metrics as sk

from repeval_spark.kernels.counts import Counts, count_table
from repeval_spark.metrics import METRICS, apply

EXTERNAL = [each for each in METRICS.values() if each.group == "external"]
REFERENCES = {
    "rand": sk.rand_score,
    "adjusted_rand": sk.adjusted_rand_score,
    "fowlkes_mallows": sk.fowlkes_mallows_score,
    "mutual_info": sk.mutual_info_score,
    "normalized_mutual_info": sk.normalized_mutual_info_score,
    "adjusted_mutual_info": sk.adjusted_mutual_info_score,
    "homogeneity": sk.homogeneity_score,
    "completeness": sk.completeness_score,
    "v_measure": sk.v_measure_score,
}


def scores(table):
    return {row.metric: row for row in apply(EXTERNAL, {"counts": Counts.of(table)})}


def values(table, names):
    found = scores(table)
    return {name: found[name].value for name in names}


def test_the_textbook_example():
    expected = {"pair_tp": 20, "pair_fp": 20, "pair_fn": 24, "pair_tn": 72, "purity": 12 / 17, "rand": 92 / 136}
    expected |= {"pair_f1": 10 / 21, "pair_jaccard": 0.3125, "fowlkes_mallows": 0.476731294623, "pair_precision": 0.5}
    expected |= {"adjusted_rand": 0.242914979757, "mutual_info": 0.391936620573, "pair_recall": 20 / 44}
    expected |= {"normalized_mutual_info": 0.364561771857, "adjusted_mutual_info": 0.260181225389}
    assert values([[5, 1, 0], [1, 4, 1], [2, 0, 3]], expected) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_against_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([30, 2_000, 90_000])
    labels = rng.integers(rng.choice([2, 20]), size=rows)
    clusters = np.where(rng.random(rows) < rng.random(), labels, rng.integers(rng.choice([2, 25]), size=rows))
    expected = {
        name: reference(labels, clusters) for name, reference in REFERENCES.items() if name != "fowlkes_mallows"
    }
    assert values(count_table(clusters, labels), expected) == pytest.approx(expected, abs=1e-9)
    found = scores(count_table(clusters, labels))
    confusion = sk.cluster.pair_confusion_matrix(labels, clusters).ravel() // 2
    assert [found[f"pair_{name}"].exact_count for name in ("tn", "fp", "fn", "tp")] == confusion.tolist()


@pytest.mark.parametrize("metric", EXTERNAL, ids=lambda each: each.name)
def test_names_do_not_matter_and_the_direction_is_right(metric):
    good, bad = np.array([[40, 2, 0], [1, 30, 3], [0, 4, 20]]), np.array([[20, 12, 10], [11, 13, 10], [10, 11, 3]])
    good_value, bad_value = (scores(table)[metric.name].value for table in (good, bad))
    assert scores(good[[2, 0, 1]][:, [1, 0, 2]])[metric.name].value == pytest.approx(good_value)
    assert (good_value > bad_value) == (metric.better == "higher")


def test_counts_beyond_64_bits():
    table = np.array([[75_000, 25_000], [25_000, 75_000]])
    expected = {"pair_tp": 6_249_900_000, "fowlkes_mallows": 0.62499625, "adjusted_rand": 0.24999625}
    assert values(table, expected) == pytest.approx(expected, rel=1e-8)
    assert scores(table * 2_500)["adjusted_rand"].value == pytest.approx(0.2499999985, abs=1e-12)
    assert scores([[200_000_003]])["pair_tp"].exact_count == 20_000_000_500_000_003


@pytest.mark.parametrize("table", [[[5]], np.eye(4, dtype=int)])
def test_identical_trivial_partitions_score_one(table):
    names = ("rand", "adjusted_rand", "normalized_mutual_info", "adjusted_mutual_info", "v_measure")
    assert set(values(table, names).values()) == {1}


def test_no_pairs_is_undefined():
    assert scores(np.eye(3, dtype=int))["pair_precision"].kind == "undefined"
