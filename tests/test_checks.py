import pytest

from repeval_spark.metrics.registry import named
from repeval_spark.options import rules
from repeval_spark.report.checks import judge
from repeval_spark.results import Result


def row(metric, value, **labels):
    return named(metric, Result(value), **labels)


def outcome(check, *results, earlier=()):
    history = {(results[0].variant, results[0].place): [(value, None) for value in earlier]}
    return judge(rules.parse(check), results, history)[0]


@pytest.mark.parametrize(
    ("check", "result", "passed"),
    [
        ("{metric: purity, min: 0.8}", row("purity", 0.8), 1),
        ("{metric: purity, min: 0.8}", row("purity", 0.79), 0),
        ("{metric: purity, min: 0.8}", row("purity", None, kind="undefined"), 0),
        ("{metric: purity, min: 0.8}", row("rand", 0.9), 0),
        ("{metric: dunn, min: 0.1}", row("dunn", 0.5, kind="upper_bound"), 0),
        ("{metric: dunn, max: 0.6}", row("dunn", 0.5, kind="upper_bound"), 1),
        ("{metric: sdl, max: 100}", row("sdl", 50, kind="lower_bound"), 0),
        ("{verdict: [better, same]}", row("verdict", 0, text="same", variant="difference"), 1),
        ("{metric: verdict, verdict: better}", row("verdict", 0, text="inconclusive", variant="difference"), 0),
    ],
)
def test_limits(check, result, passed):
    assert outcome(check, result).value == passed


@pytest.mark.parametrize(
    ("metric", "value", "passed"),
    [("purity", 0.46, 1), ("purity", 0.44, 0), ("xie_beni", 0.56, 0), ("xie_beni", 0.1, 1)],
)
def test_max_drop_uses_the_median_of_five_runs_and_the_metrics_direction(metric, value, passed):
    earlier = [0.1, 0.5, 0.9, 0.4, 0.6, 0.0, 0.0]
    assert outcome({"metric": metric, "max_drop": 0.05}, row(metric, value), earlier=earlier).value == passed


def test_max_drop_is_skipped_with_no_history_but_undefined_still_fails():
    check = {"metric": "purity", "max_drop": 0.05}
    assert outcome(check, row("purity", 0.1)).text.startswith("skipped")
    assert outcome(check, row("purity", None)).value == 0


@pytest.mark.parametrize(("value", "passed"), [(0.30, 1), (0.29, 0)])
def test_beating_the_baseline_takes_its_interval(value, passed):
    results = row("silhouette", value, std_error=0.03), row("silhouette", 0.2, std_error=0.04, variant="random")
    assert outcome({"metric": "silhouette", "beats_baseline": True}, *results).value == passed


def test_every_chosen_row_must_pass():
    results = [row("purity", value, scope="slice", key=key) for key, value in (("c=DE", 0.9), ("c=FR", 0.2))]
    assert "c=FR" in outcome({"metric": "purity", "scope": "slice", "min": 0.5}, *results).text
    assert outcome({"metric": "purity", "key": "c=DE", "min": 0.5}, *results).value == 1
