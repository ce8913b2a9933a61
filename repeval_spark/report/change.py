"""What changed between two windows, in sentences that lead with the cause."""

from collections.abc import Iterator

from repeval_spark.metrics.twin import REPRODUCIBLE, WHOLE_SPACE
from repeval_spark.report.checks import beats
from repeval_spark.report.lookup import Lookup, figure
from repeval_spark.report.record import Run
from repeval_spark.results import Result, listed, percent

_NOTABLE = 0.05  # untouched real weeks stay under about half of this
_CONCENTRATED = 0.25
_LEAST_ROWS = 5
_FEW_ROWS_A_CLUSTER = 50
_NAMED = 3


def cause(run: Run, found: Lookup) -> Iterator[str]:
    """The slice, the whole space, or the clusters in which rows are unlike any before."""
    overall = found.one("novel_share")
    if run.comparing or not overall or overall.value is None:
        return
    earlier = "the previous window" if run.window else "the training rows"
    slices = [row for row in _concentrated(found, "slice") if _elsewhere(overall, row) < (row.value or 0) / 3]
    share = percent(overall.value, 1)
    if slices:
        yield (
            f"Something changed in {listed([str(row.key) for row in slices[:_NAMED]])}: "
            f"{listed([percent(row.value or 0, 1) for row in slices[:_NAMED]])} of the rows there are unlike anything "
            f"in {earlier}."
            f"{_examples(slices[0])}"
        )
    elif overall.value > WHOLE_SPACE:
        yield (
            f"The whole space changed: {share} of the rows are unlike anything in {earlier}. Look for a new model or "
            f"version, or for changed preprocessing.{_examples(overall)}"
        )
        return
    elif overall.value > _NOTABLE:
        yield f"{share} of the rows are unlike anything in {earlier}.{_examples(overall)}"
    clusters = _concentrated(found, "cluster")
    if slices or overall.value > _NOTABLE:  # with few clusters, the new rows may be a small part of each
        held = sorted(found.all("novel_share", "cluster"), key=_count, reverse=True)
        clusters = [row for row in held if _count(row) >= max(0.15 * _count(overall), 1)] or clusters
    if clusters:
        told = listed([f"cluster {row.key} ({percent(row.value or 0, 1)} of it)" for row in clusters[:_NAMED]])
        yield f"Rows unlike any before lie in {told}.{_examples(clusters[0])}"


def topics(run: Run, found: Lookup) -> Iterator[str]:
    held = found.one("twin_held")
    if (found.value("novel_share") or 0) > WHOLE_SPACE:
        return  # nothing below would add to that
    if held and held.value == 0:
        yield f"The topics changed: {held.text}."
    for row in found.all("twin_held", "window")[1:]:
        if row.value == 0:
            yield f"In the window from {(row.key or '').replace('T00:00:00+00:00', '')}, {row.text}."
    shift = found.one("twin_shift_auc")
    if shift and shift.value and shift.value - 2 * (shift.std_error or 0.0) > 0.55:
        yield f"The rows have drifted: a classifier tells later from earlier ones (AUC {figure(shift)}; 0.5 is chance)."


def steadiness(run: Run, found: Lookup) -> Iterator[str]:
    held, score = found.one("twin_held"), found.one("twin_adjusted_rand")
    if held and held.value is None:
        yield f"Whether the topics stayed the same cannot be said: {(held.text or '').rstrip('.')}."
    elif held and held.value:
        yield f"The topics stayed the same: {held.text}."
    if score and score.value is not None and (found.value("novel_share") or 0) <= WHOLE_SPACE:
        yield from _reproduced(score, found)


def _reproduced(score: Result, found: Lookup) -> Iterator[str]:
    within, random = (found.beside(score, variant) for variant in ("same_window", "random"))
    if not within or within.value is None or score.value is None:
        return
    word = "much the same clusters come back"
    if within.value < REPRODUCIBLE and score.value < REPRODUCIBLE:
        word = "other clusters come out, so do not read much into any one of them at this k"
    elif score.value < max(REPRODUCIBLE, 0.8 * within.value):
        word = "the earlier clusters do not come back"
    elif random and not beats(score, random)[0]:
        word = "they come back no more clearly than clusters of random vectors do"
    yield (
        f"When later rows are clustered afresh, {word} (agreement {figure(score)}, where 1 is perfect; "
        f"{figure(within, error=False)} between halves of the earlier rows)."
    )
    clusters = len(found.all("twin_cluster_jaccard", "training_cluster"))
    if clusters and (rows := score.n_rows or 0) < _FEW_ROWS_A_CLUSTER * clusters:
        yield f"With {rows:,} later rows, about {rows / clusters:.0f} a cluster, only a gross change would show."


def _count(row: Result) -> float:
    return (row.value or 0) * (row.n_rows or 0)


def _concentrated(found: Lookup, scope: str) -> list[Result]:
    rows = [
        row
        for row in found.all("novel_share", scope)
        if (row.value or 0) > _CONCENTRATED and _count(row) >= _LEAST_ROWS
    ]
    return sorted(rows, key=lambda row: (row.value or 0) * _count(row), reverse=True)


def _elsewhere(overall: Result, part: Result) -> float:
    others = (overall.n_rows or 0) - (part.n_rows or 0)
    return (_count(overall) - _count(part)) / others if others >= _LEAST_ROWS else 1.0


def _examples(row: Result) -> str:
    return f" See {row.text}." if row.text else ""
