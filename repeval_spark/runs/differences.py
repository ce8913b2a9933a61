"""New minus old, with errors that cover both the rows at hand and the seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from repeval_spark import progress
from repeval_spark.data.census import Census
from repeval_spark.data.table import MemoryTable
from repeval_spark.errors import InputError
from repeval_spark.kernels.block import Block
from repeval_spark.metrics import METRICS
from repeval_spark.metrics.probe import Curves, from_terms, paired_terms
from repeval_spark.passes.survey import non_null
from repeval_spark.results import Result, undefined
from repeval_spark.runs.audit import Audit, Request, audit

REPLICATES = 5
_HALF_ROWS = 10_000

Place = tuple[str, str, str, str | None]
_SCALE_WITH_ROWS = ("calinski_harabasz", "inertia")


def resampling_errors(audits: Sequence[Audit], requests: Sequence[Request]) -> dict[Place, float]:
    """The spread of each difference over random halves of the rows, each clustered with a seed of its own.

    A statistic of half the rows strays from the whole's as far as the whole's strays from the truth, so no
    rescaling is needed. On a table larger than the sample, this overstates the error.
    """
    metrics = [
        each for each in requests[0].metrics if each.group in ("geometry", "internal", "external", "learnability")
    ]
    if not metrics:
        return {}
    progress.step("Estimating the errors of the differences")
    full = [{row.place: row.value for row in each.results if row.variant == "observed"} for each in audits]
    differences = defaultdict(list)
    for repeat in range(1, REPLICATES + 1):
        try:
            old, new = (
                _on_half(each, replace(request, metrics=metrics), repeat)
                for each, request in zip(audits, requests, strict=True)
            )
        except InputError:  # half of the rows are too few for this k
            return {}
        for place in old.keys() & new.keys():
            growth = 1.0
            if place[0] in _SCALE_WITH_ROWS and old[place] and full[0].get(place):
                growth = (full[0][place] or 0.0) / old[place]
            differences[place].append((new[place] - old[place]) * growth)
    return {place: float(np.std(values, ddof=1)) for place, values in differences.items() if len(values) > 2}


def probe_errors(curves: Mapping[str, Curves]) -> dict[Place, float]:
    """From the difference for each seed and held-out row."""
    if not curves:
        return {}
    old, new = (dict(paired_terms(curves[side])) for side in ("old", "new"))
    errors = {place: from_terms(new[place] - old[place], 0).std_error for place in old}
    return {place: error for place, error in errors.items() if error is not None}


def differences(results: Sequence[Result], errors: Mapping[Place, float]) -> list[Result]:
    """A row for every place that both sides have. Clusters and singular values do not correspond, and get none."""
    old = {row.place: row for row in results if row.variant == "old"}
    return [
        replace(_difference(old[row.place], row, errors.get(row.place)), variant="difference")
        for row in results
        if row.variant == "new" and row.place in old and row.scope != "cluster" and row.metric != "singular_value"
    ]


def _on_half(side: Audit, request: Request, repeat: int) -> dict[Place, float]:
    pool = side.survey.sample.head(2 * _HALF_ROWS)
    half = pool.take(np.sort(np.argsort(pool.draw("half", repeat))[: len(pool) // 2]))
    settings = replace(
        request.settings,
        baseline=False,
        k=(side.k,) if side.k else None,
        window=None,
        train_window=None,
        season=None,
        until=None,
        backtest=1,
    )
    settings = replace(settings, task=settings.task or ("regression" if side.labels.continuous else "classification"))
    metrics = [each for each in request.metrics if each.group != "external" or _enough_labels(half, side)]
    request = Request(request.rows, settings, metrics, repeat=repeat, audited=False)
    results = audit(MemoryTable(side.table.spark, half, side.table.fields), Census(len(half)), request).results
    return {row.place: row.value for row in results if row.value is not None and row.exact_count is None}


def _enough_labels(half: Block, side: Audit) -> bool:
    """A sample of a large table with sparse labels has a row or two in a cluster, and so always looks pure."""
    return non_null("label", half) >= min(0.3 * side.survey.found.get("labelled", np.inf), max(200, 5 * (side.k or 1)))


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
