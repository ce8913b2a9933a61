"""Judging a run's results against its checks. Each outcome is a result of scope `check`: 1, 0, or null if skipped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from repeval_spark.metrics import METRICS
from repeval_spark.options.rules import STANDARDS, Rule
from repeval_spark.results import Z95, Result, count, undefined

PRECEDING_RUNS = 5
WARNS = "severity=warn"
_LEAD = 0.02
UNSAVED = "not judged yet: max_drop needs the saved runs, so save the report first"

# The value and k of earlier runs, latest first, by variant and place.
Earlier = Mapping[tuple[str, tuple[str, str, str, str | None]], Sequence[tuple[float, float | None]]]


def judge(rules: Sequence[Rule], results: Sequence[Result], earlier: Earlier | None, slack: float = 0) -> list[Result]:
    """`earlier` is None while the run has no results table to look back in. Within `slack` of k counts as the same."""
    outcomes = {}
    for rule in rules:
        rows = _chosen(rule, results)
        for test, limit in rule.tests.items():
            words = [rule.metric, *(f"{name}={value}" for name, value in rule.selectors.items())]
            key = " ".join([*words, *_test_words(test, limit)])
            outcome = _outcome(rows, list(_findings(test, limit, rows, results, earlier, slack)))
            variant = rows[0].variant if rows else "observed"
            if rule.warns:
                outcome = replace(outcome, params=WARNS, text=re.sub("^failed", "warning", outcome.text or ""))
            outcomes[key, rule.warns] = replace(outcome, metric=rule.metric, variant=variant, scope="check", key=key)
    return list(outcomes.values())


def failed(outcome: Result) -> bool:
    return outcome.value == 0 and outcome.params != WARNS


def _test_words(test: str, limit: object) -> list[str]:
    if isinstance(limit, tuple):
        return ["is", " or ".join(limit)]
    return [test] if limit is True else [test, f"{limit:g}"]


def _chosen(rule: Rule, results: Sequence[Result]) -> list[Result]:
    wanted = dict(rule.selectors)
    scope, key, variant = (wanted.pop(name, None) for name in ("scope", "key", "variant"))
    rows = [
        row
        for row in results
        if row.metric == rule.metric
        and (row.scope == scope if scope else (row.scope == "overall") == (key is None))
        and key in (None, row.key)
        and row.has_options(wanted)
    ]
    variants = [variant] if variant else ["observed", "new", "difference"]
    return next((found for each in variants if (found := [row for row in rows if row.variant == each])), [])


def _outcome(rows: Sequence[Result], findings: list[tuple[bool | None, str]]) -> Result:
    """All the chosen rows must pass."""
    if not rows:
        return count(0, 0, "failed: the run has no such result")
    told = [
        (passed, f"{' '.join(filter(None, (row.params, row.key)))}: {text}".removeprefix(": "))
        for row, (passed, text) in zip(rows, findings, strict=True)
    ]
    failures, rows_judged = [text for passed, text in told if passed is False], rows[0].n_rows or 0
    if failures:
        more = f"; and {len(failures) - 5} more" if len(failures) > 5 else ""
        return count(0, rows_judged, f"failed: {'; '.join(failures[:5])}{more}")
    if all(passed is None for passed, _ in told):
        return undefined(findings[0][1], rows_judged)
    return count(1, rows_judged, f"passed: {told[0][1]}" if len(told) == 1 else f"passed: all {len(told)} results")


def _findings(
    test: str, limit: object, rows: Sequence[Result], results: Sequence[Result], earlier: Earlier | None, slack: float
) -> Iterator[tuple[bool | None, str]]:
    baselines = {row.place: row for row in results if row.variant == "random"} if test == "beats_baseline" else {}
    for row in rows:
        if row.value is None:
            yield False, f"the result is undefined ({row.text})"
        elif isinstance(limit, tuple):
            as_good_as_itself = row.text in STANDARDS and "same" in limit
            yield row.text in limit or as_good_as_itself, f"the verdict is {row.text}"
        elif test == "beats_baseline":
            yield beats(row, baselines.get(row.place))
        elif isinstance(limit, float) and test != "max_drop":
            yield _within(row, limit, test == "min", f"the {test}imum")
        elif earlier is None:
            yield None, UNSAVED
        elif isinstance(limit, float):
            k = next(
                (each.value for each in results if (each.metric, each.variant) == ("default_k", row.variant)), None
            )
            k = k if METRICS[row.metric].rests_on_clusters else None
            yield _held(row, limit, earlier.get((row.variant, row.place), []), k, slack)


def _held(
    row: Result, drop: float, earlier: Sequence[tuple[float, float | None]], k: float | None, slack: float
) -> tuple[bool | None, str]:
    values = [value for value, other in earlier if not k or not other or abs(other - k) <= slack * k][:PRECEDING_RUNS]
    if not values:
        others = f" with k = {k:.0f}, and the last had {earlier[0][1]:.0f}. Set k to keep it fixed" if earlier else ""
        return None, f"skipped: the series has no earlier run{others}"
    usual, higher = median(values), row.better == "higher"
    same = f" with k = {k:.0f}" if k else ""
    basis = f"the limit set by the median {usual:.6g} of {len(values)} earlier runs{same},"
    return _within(row, usual - drop if higher else usual + drop, higher, basis)


def _within(row: Result, limit: float, at_least: bool, name: str) -> tuple[bool, str]:
    assert row.value is not None
    if row.kind == ("upper_bound" if at_least else "lower_bound"):
        kind = "an upper" if at_least else "a lower"
        return False, f"{row.value:.6g} is only {kind} bound, which cannot meet {name} {limit:.6g}"
    passed = row.value >= limit if at_least else row.value <= limit
    return passed, f"{row.value:.6g} {'meets' if passed else 'is below' if at_least else 'is above'} {name} {limit:.6g}"


def beats(row: Result, baseline: Result | None) -> tuple[bool, str]:
    """Beyond doubt, and by enough to matter: shapes with no clusters at all, such as a sphere, lead by a little."""
    higher = row.better == "higher"
    if baseline is None or baseline.value is None:
        return False, "there is no baseline to beat" + (f" ({baseline.text})" if baseline else " for this row")
    if baseline.kind == ("lower_bound" if higher else "upper_bound") != row.kind:
        return False, "the baseline is only a bound, and may be better"
    room = 1 - baseline.value if higher and abs(baseline.value) <= 1 else abs(baseline.value)
    least = _LEAD if row.metric.startswith("silhouette") else _LEAD * room
    lead = max(Z95 * float(np.hypot(row.std_error or 0.0, baseline.std_error or 0.0)), least, 1e-12)
    basis = f"the baseline {baseline.value:.6g} {'plus' if higher else 'less'} a lead of {lead:.2g},"
    return _within(row, baseline.value + (lead if higher else -lead), higher, basis)
