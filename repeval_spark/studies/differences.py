"""New minus old, with errors that cover both the rows at hand and the seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from repeval_spark import limits, progress
from repeval_spark.engine import MemoryTable, Subject, measure
from repeval_spark.errors import InputError
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.metrics import GROUPS, METRICS, Metric, needs_of
from repeval_spark.metrics.probe import Curves, from_terms, paired_terms
from repeval_spark.metrics.registry import results_of
from repeval_spark.results import Result, undefined
from repeval_spark.spark.session import in_callers_job_group

REPLICATES = 5
_HALF_ROWS = 10_000

Place = tuple[str, str, str, str | None]
_SCALE_WITH_ROWS = ("calinski_harabasz", "inertia")


def on_halves(subjects: Sequence[Subject], metrics: Sequence[Metric]) -> list[list[dict[Place, float]]]:
    """Each subject's figures on the same random halves of the rows, each clustered with a seed of its own."""
    metrics = [each for each in metrics if GROUPS[each.group].resampled]
    if metrics:
        progress.step("Estimating the errors of the differences")
        with suppress(InputError):  # half of the rows are too few for this k
            halves = [(each, metrics, repeat + 1) for each in subjects for repeat in range(REPLICATES)]
            safe = all(each["settings"].fits_side_by_side(each["sample"].dimension) for each in subjects)
            found = side_by_side(
                in_callers_job_group(subjects[0]["platform"].spark, lambda half: _on_half(*half)), halves, safe
            )
            return [found[at : at + REPLICATES] for at in range(0, len(found), REPLICATES)]
    return [[] for _ in subjects]


def resampling_errors(
    olds: Sequence[Mapping[Place, float]], news: Sequence[Mapping[Place, float]], results: Sequence[Result]
) -> dict[Place, float]:
    """The spread of each difference over the halves. `results` are the old side's.

    A statistic of half the rows strays from the whole's as far as the whole's strays from the truth, so no
    rescaling is needed. On a table larger than the sample, this overstates the error.
    """
    full, changes = {row.place: row.value for row in results}, defaultdict(list)
    for old, new in zip(olds, news, strict=True):
        for place in old.keys() & new.keys():
            growth = 1.0
            if place[0] in _SCALE_WITH_ROWS and old[place] and full.get(place):
                growth = (full[place] or 0.0) / old[place]
            changes[place].append((new[place] - old[place]) * growth)
    return {place: float(np.std(values, ddof=1)) for place, values in changes.items() if len(values) > 2}


def probe_errors(old: Curves | None, new: Curves | None) -> dict[Place, float]:
    """From the difference for each seed and held-out row."""
    if old is None or new is None:
        return {}
    pairs = zip(paired_terms(old), paired_terms(new), strict=True)
    errors = {place: from_terms(after - before, 0).std_error for (place, before), (_, after) in pairs}
    return {place: error for place, error in errors.items() if error is not None}


def differences(old: Sequence[Result], new: Sequence[Result], errors: Mapping[Place, float]) -> list[Result]:
    """A row for every place that both sides have. Clusters and singular values do not correspond, and get none."""
    before = {row.place: row for row in old}
    return [
        replace(_difference(before[row.place], row, errors.get(row.place)), variant="difference")
        for row in new
        if row.place in before and row.scope != "cluster" and row.metric != "singular_value"
    ]


def _on_half(side: Subject, metrics: Sequence[Metric], repeat: int) -> dict[Place, float]:
    pool, k = side["sample"].head(2 * _HALF_ROWS), side.get("k")
    half = pool.take(np.sort(np.argsort(pool.draw("half", repeat))[: len(pool) // 2]))
    table = MemoryTable(half)
    # A sample of a large table with sparse labels has a row or two in a cluster, and so always looks pure.
    if side.get("labelled") and table.non_null("label") < min(0.3 * side["labelled"], max(200, 5 * (k or 1))):
        metrics = [each for each in metrics if "label" not in GROUPS[each.group].requires]
    shared: dict[str, Any] = {
        name: side[name] for name in ("roles", "platform", "labels", "slicings") if name in side.known
    }
    shared |= {"precise": False, "every_pair": side["usable"] <= limits.EXACT_ROWS}
    settings = replace(side["settings"], k=(k,) if k else None)
    subject = Subject(
        needs_of(metrics, bool(side["roles"].slices)), table=table, settings=settings, repeat=repeat, **shared
    )
    measure([subject])
    return {
        row.place: row.value
        for row in results_of(subject, metrics)
        if row.value is not None and row.exact_count is None
    }


def _difference(old: Result, new: Result, paired_error: float | None) -> Result:
    labels = {name: getattr(new, name) for name in ("metric", "params", "scope", "key", "better", "window_start")}
    if old.value is None or new.value is None:
        side, row = ("old", old) if old.value is None else ("new", new)
        return replace(undefined(f"the {side} value is undefined: {row.text}", new.n_rows), **labels)
    row = Result(new.value - old.value, n_rows=new.n_rows, **labels)
    if old.exact_count is not None and new.exact_count is not None:
        return replace(row, exact_count=new.exact_count - old.exact_count)
    # A bound on the old value turns over when it is subtracted.
    bounds = {{"lower_bound": "upper_bound", "upper_bound": "lower_bound"}.get(old.kind), new.kind} & {
        "lower_bound",
        "upper_bound",
    }
    if len(bounds) > 1:
        return replace(undefined("both values are bounds", new.n_rows), **labels)
    own = float(np.hypot(old.std_error or 0.0, new.std_error or 0.0))
    group = METRICS[new.metric].group
    if group == "health":
        return row
    error = (own or None) if paired_error is None else paired_error
    kind = str(bounds.pop()) if bounds else "exact" if error is None else "estimate"
    return replace(row, std_error=error, kind=kind)
