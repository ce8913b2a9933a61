"""The probes and the measures built on their curves, with the fits run in this process."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor

from repeval_spark import InputError
from repeval_spark.kernels import probes
from repeval_spark.kernels.network import Network
from repeval_spark.metrics import METRICS, apply
from repeval_spark.metrics.probe import Curve, Curves
from repeval_spark.options.settings import Settings
from repeval_spark.studies import curves
from repeval_spark.studies.coverage import Coverage
from repeval_spark.studies.differences import differences, probe_errors
from repeval_spark.studies.verdict import judge
from tests.memory import block
from tests.tables import blobs, rotated

PROBE = [each for each in METRICS.values() if each.group == "probe"]


def fitted(vectors, labels, continuous=False, seeds=3, **settings):
    rows = block(vectors, label=labels)
    split = curves.Split.of([rows], "y", continuous, [])
    return curves.fit_curves(None, split, rows.points, Settings(**settings), seeds)


def measures(found):
    rows = apply(PROBE, {"curves": found})
    return {(row.metric, row.options.get("probe"), row.key): row for row in rows if row.scope in ("overall", "size")}


@pytest.mark.parametrize(("epsilon", "sdl", "kind"), [(1.0, 46.49, "estimate"), (0.2, 85.84, "lower_bound")])
def test_the_published_values(epsilon, sdl, kind):
    losses = np.tile(np.reshape([4.10, 1.9683, 0.641601], (3, 1, 1)), (1, 2, 2))
    found = measures(Curves([Curve("p", np.array([10, 26, 68]), losses)], 4.0, [epsilon], 68))
    assert found["mdl", "p", None].value == pytest.approx(99.44, abs=0.005)
    assert found["sdl", "p", None].value == pytest.approx(sdl, abs=0.005)
    assert found["sample_complexity", "p", None].value == 68
    assert found["sdl", "p", None].kind == found["sample_complexity", "p", None].kind == kind


@pytest.mark.slow
def test_shift_scale_and_rotation_do_not_matter():
    vectors, labels = blobs(1_200, 12, 6, spread=4)
    plain = measures(fitted(vectors, labels))
    for changed in (vectors * 1_000, vectors + 500.0, rotated(vectors)):
        found = measures(fitted(changed, labels))
        assert found["mdl", "linear", None].value == pytest.approx(plain["mdl", "linear", None].value, rel=0.01)
        mlp = plain["mdl", "mlp", None]
        assert abs(found["mdl", "mlp", None].value - mlp.value) < 3 * mlp.std_error


def test_random_vectors_lose_the_entropy_at_every_size():
    rng = np.random.default_rng(0)
    found = measures(fitted(rng.normal(size=(2_000, 50)), rng.integers(20, size=2_000)))
    for probe in ("linear", "mlp"):
        assert found["probe_loss", probe, None].value == pytest.approx(np.log(20), rel=0.05)
        assert found["probe_loss", probe, "10"].value < 1.06 * np.log(20)  # calibrated, with most classes unseen
        assert found["sdl", probe, None].kind == "lower_bound"


@pytest.mark.parametrize("dimension", [2, 10])
def test_only_the_mlp_learns_xor(dimension):
    vectors = np.random.default_rng(0).normal(size=(5_000, dimension))
    found = measures(fitted(vectors, vectors[:, 0] * vectors[:, 1] > 0))
    assert (found["sdl", "linear", None].kind, found["sdl", "mlp", None].kind) == ("lower_bound", "estimate")


def test_crossing_curves_are_ranked_differently_at_two_sizes():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4_000)
    quick = rng.normal(size=(4_000, 1)) + 2 * labels[:, None]  # learnt at once, but the classes overlap
    slow = rng.normal(size=(4_000, 100))  # the classes are apart, in one quiet dimension of a hundred
    slow[:, 0] = labels + 0.1 * slow[:, 0]

    def accuracy(vectors, size):
        problem = curves.Split.of([block(vectors, label=labels)], "y", False, []).problem(vectors)
        return np.mean(
            [probes.run(problem, probes.Job("linear", size, seed, summarise=True)).hits for seed in range(5)]
        )

    assert accuracy(quick, 30) > accuracy(slow, 30) + 0.1
    assert accuracy(quick, 3_000) < accuracy(slow, 3_000) - 0.1


def test_sample_complexity_is_measured_between_the_grid_sizes():
    found = fitted(*blobs(3_000, 12, 10, spread=3), probe="linear", epsilon=0.8)
    curve, size = found.probes[0], measures(found)["sample_complexity", "linear", None].value
    first = np.flatnonzero(curve.means <= 0.8)[0]
    assert len(curve.refined) == 3
    assert curve.sizes[first - 1] < size <= curve.sizes[first]


def test_identical_vectors_stay_on_one_side_of_the_split():
    vectors = np.tile(np.random.default_rng(0).normal(size=(100, 3)), (5, 1))
    held = curves.Split.of([block(vectors, label=np.arange(500) % 2)], "y", False, []).held.reshape(5, 100)
    assert (held == held[0]).all()
    assert 5 < held[0].sum() < 40


def test_a_continuous_label():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(2_000, 5))
    labels = 1e6 + 30 * vectors[:, 0] + 10 * rng.normal(size=2_000)
    found = measures(fitted(vectors, labels, True, probe=["linear", "mlp", LinearRegression()]))
    assert [found["probe_r2", name, None].value for name in ("linear", "mlp", "LinearRegression")] == pytest.approx(
        [0.9] * 3, abs=0.03
    )


def test_a_users_classifier():
    found = measures(fitted(*blobs(500), probe=KNeighborsClassifier(3)))
    assert found["probe_accuracy", "KNeighborsClassifier", None].value > 0.98


@pytest.mark.parametrize(("labels", "cause"), [([1] * 200, "only one class"), (range(200), "nearly unique")])
def test_labels_that_cannot_be_learnt(labels, cause):
    with pytest.raises(InputError, match=cause):
        fitted(blobs(200)[0], labels)


@pytest.mark.slow
def test_equally_good_embeddings_are_rarely_called_better_or_worse():
    calls = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        signal, labels = blobs(400, 6, 3, spread=1, seed=seed, apart=2)
        sides = [block(signal + 1.5 * rng.normal(size=signal.shape), label=labels) for _ in range(2)]
        split, settings = curves.Split.of(sides, "y", False, []), Settings(probe="linear")
        found = {
            name: curves.fit_curves(None, split, side.points, settings, refine=False)
            for name, side in zip(("old", "new"), sides, strict=True)
        }
        old, new = (apply(PROBE, {"curves": each}) for each in found.values())
        changes = differences(old, new, probe_errors(*found.values()))
        calls.append(judge(old, new, changes, Coverage(), settings, True).word)
    assert sum(call in ("better", "worse") for call in calls) <= 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("rows", "epochs"), [(30, 200), (450, 67), (3_000, 15)])
@pytest.mark.parametrize("classes", [0, 2, 5])
def test_the_network_is_scikit_learns(rows, epochs, classes):
    rng = np.random.default_rng(rows + classes)
    points, fresh = (rng.normal(size=(each, 12)).astype(np.float32) for each in (rows, 300))
    targets = points[:, :classes].argmax(axis=1) * 3 if classes else np.sin(points[:, 0])
    recipe = {"learning_rate_init": 0.005, "alpha": 0.01, "max_iter": epochs, "n_iter_no_change": epochs}
    theirs = (MLPClassifier if classes else MLPRegressor)(hidden_layer_sizes=(128,), random_state=7, **recipe)
    theirs.fit(points, targets)
    ours = Network(bool(classes), 7).fit(points, targets)
    found = softmax(probes._logits(ours, fresh), axis=1) if classes else ours.predict(fresh)
    expected = theirs.predict_proba(fresh) if classes else theirs.predict(fresh)
    assert np.abs(found - expected).mean() < 0.003  # rounding can switch a unit; another seed differs by far more
