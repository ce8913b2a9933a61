"""The twin group: which samples are paired, over time or otherwise, and the references beside their scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from repeval_spark import limits, progress
from repeval_spark.clustering.fitting import coded_block
from repeval_spark.engine import Missing, Subject, Table
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.change import find_changes
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.kernels.novelty import LEAST_ROWS, Spacing
from repeval_spark.kernels.shift import shift_auc
from repeval_spark.metrics import Metric, apply, needs_of
from repeval_spark.metrics.registry import named
from repeval_spark.metrics.twin import CLUSTERED, REPRODUCIBLE, SUMMARIES, Agreement, Later, Novelty
from repeval_spark.options import estimators
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, undefined
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.keeper import Keeper
from repeval_spark.spark.sides import Side
from repeval_spark.spark.table import SparkTable
from repeval_spark.spark.times import Window
from repeval_spark.spark.windows import open_window, window_pairs
from repeval_spark.studies.baseline import DRAWS, Gaussian
from repeval_spark.studies.twin_sample import Period, match

_REFERENCE_ROWS = 10_000  # on each side of `same_window` and `random`
_MAPPED_ROWS = 600
_LATER_ROWS = 50_000


def results(
    subject: Subject,
    side: Side,
    ready: SourceFrame | None,
    metrics: Sequence[Metric],
    settings: Settings,
    keeper: Keeper,
) -> list[Result]:
    metrics = [each for each in metrics if SUMMARIES & set(each.needs)]
    if not metrics or not subject.get("checked_table"):
        return apply(metrics, subject.known | dict.fromkeys(SUMMARIES, subject.known.get("usable")))
    table, comparing = subject["checked_table"], "neighbor_lists" in subject.known

    def opened(rows: SourceFrame, window: Window | None, guess: bool) -> Table:
        table = open_window(rows, window, settings, keeper, guess)
        return table.side(side.place) if len(rows.datasets) > 1 else table

    def period(window: Window) -> Period:
        open_with = (
            (lambda _: table) if window.end == side.until and not comparing else partial(opened, side.reach, window)
        )
        return Period.of(open_with, f"The window {window}", subject, settings)

    try:
        if side.until:
            return _over_windows(period, window_pairs(settings, side.until), metrics, subject, settings.baseline)
        progress.step("Twin sample")
        pair: list[tuple[str, Any]] = [("Half of the table", partial(_halved, table, at)) for at in (0, 1)]
        if ready:
            pair = [("The training table", lambda _: table), ("The twin", partial(opened, ready.kept(keeper), None))]
        training, twin = (Period.of(open_with, title, subject, settings) for title, open_with in pair)
        return score_pair(training, twin, metrics, settings.baseline, subject)
    except TooFewRows as error:
        if not comparing:  # a new column may be filled only for the latest window
            raise
        return [named(each.name, undefined(str(error))) for each in metrics]


def _over_windows(
    open_period: Callable[[Window], Period],
    pairs: Sequence[tuple[Window, Window]],
    metrics: Sequence[Metric],
    subject: Subject,
    baseline: bool,
) -> list[Result]:
    """The latest pair as scope `overall`, and every pair as scope `window`."""
    periods: dict[Window, Period] = {}

    def period(window: Window) -> Period:
        if window not in periods:
            periods[window] = open_period(window)
        return periods[window]

    results = []
    for at, (training, twin) in enumerate(pairs):
        progress.step(f"Twin sample {twin}")
        try:
            scores = score_pair(period(training), period(twin), metrics, baseline and at == 0, subject, at == 0)
        except TooFewRows as error:
            scores = [named(each.name, undefined(str(error))) for each in metrics]
        for used in periods.keys() - {later for _, later in pairs[at + 1 :]}:
            del periods[used]
        scores = [replace(row, window_start=twin.start) for row in scores]
        results += scores if at == 0 else []
        results += [
            replace(row, scope="window", key=twin.start.isoformat()) for row in scores if row.scope == "overall"
        ]
    return results


def score_pair(
    training: Period, twin: Period, metrics: Sequence[Metric], baseline: bool, subject: Subject, audited: bool = True
) -> list[Result]:
    """`audited`: the subject's own clusters describe one of the two samples."""
    old, new, needs = training.side.sample, twin.side.sample, set(needs_of(metrics))
    if old.dimension != new.dimension:
        raise InputError(
            f"The training vectors have {old.dimension} dimensions and the twin's have {new.dimension}. "
            "A twin sample must come from the same model; use compare for two models."
        )
    summaries: dict[str, Any] = {"shift": shift_auc(old, new)} if "shift" in needs else {}

    def attempt(names: set[str], make: Callable[[], dict[str, Any]]) -> None:
        try:
            summaries.update(make() if names & needs else {})
        except TooFewRows as error:
            if not subject["settings"].window:
                raise
            summaries.update(dict.fromkeys(names, Missing(str(error))))

    spacing = cache(lambda: Spacing.of(old, training.whole))

    def novelty() -> dict[str, Any]:
        training.require(LEAST_ROWS, "telling what is new")
        sliced = [each for each in subject.get("slicings") or () if each.column in new.columns and audited]
        return {"novelty": Novelty(spacing().excess(new.head(limits.EXACT_ROWS)), sliced)}

    if audited and subject["settings"].window:
        subject.known["earlier_rows"] = old.head(_MAPPED_ROWS)
    attempt({"novelty"}, novelty)
    attempt(set(CLUSTERED), lambda: _clustered(training, twin, needs, spacing, subject))
    attempt({"later"}, lambda: {"later": _later(training, twin, subject if audited else None)})
    scores = [each for each in metrics if each.baseline != "never"]
    results = apply(metrics, subject.known | summaries)
    if isinstance(within := summaries.get("same_window"), Agreement):
        results += apply(scores, {"agreement": within}, variant="same_window")
        if baseline and scores:
            gaussian = Gaussian(old, training.settings.seed)
            sizes = (min(len(each), _REFERENCE_ROWS) for each in (old, new))
            random = [training.holding(gaussian.draw(rows, "twin", at), DRAWS) for at, rows in enumerate(sizes)]
            results += apply(scores, {"agreement": match(*random).agreement}, variant="random")
    return results


def _clustered(
    training: Period, twin: Period, needs: set[str], spacing: Callable[[], Spacing], subject: Subject
) -> dict[str, Any]:
    if isinstance(lacking := subject.known.get("k"), Missing):
        raise TooFewRows(str(lacking.reason))
    k = training.k
    for each in (training, twin):
        each.require(
            max(2 * (k or estimators.own_count(training.settings.estimator) or 1) + 2, 10),
            "comparing clusters at this k",
        )
    old, matched = training.side.sample, match(training, twin)
    summaries: dict[str, Any] = {"agreement": matched.agreement, "join_recall": matched.recall}
    summaries["training"] = described = training.training(matched.predicted)
    # Alternate rows in sample order make two hash halves of equal size.
    halves = (old.take(np.arange(half, min(len(old), 2 * _REFERENCE_ROWS), 2)) for half in (0, 1))
    first, second = (training.holding(each, DRAWS) for each in halves)
    summaries["same_window"] = within = match(first, second).agreement
    if "equal_size" in needs:
        summaries["equal_size"] = match(first, twin.holding(twin.side.sample.head(second.side.rows), DRAWS)).agreement
    if "changes" in needs:
        stable = (within.adjusted_rand.value or 0) >= REPRODUCIBLE
        pair = training.as_training.sample, matched.predicted
        summaries["changes"] = find_changes(*pair, len(described.names), spacing().near, stable)
    return summaries


def _later(training: Period, twin: Period, subject: Subject | None) -> Later:
    old, new = (each.side.sample.head(_LATER_ROWS) for each in (training, twin))
    whole = len(new) == twin.side.rows
    if not subject or not subject.get("measured"):
        return Later(new, whole)
    fitted = subject["measured"].fitted
    old = coded_block(old, [fitted], twin.platform)
    if "cluster" in old.columns and "cluster" not in new.columns:  # a ready twin has none, so its nearest rows stand in
        new = replace(new, codes=Neighbors.of(new, old.head(limits.EXACT_ROWS), 1).codes[:, 0])
    else:
        new = coded_block(new, [fitted], twin.platform)
    before = np.bincount(old.clusters() + 1, minlength=len(fitted.clustering.names) + 1)[1:] / len(old)
    return Later(new, whole and len(old) == training.side.rows, fitted.clustering.names, before)


def _halved(table: Table, half: int, _: bool) -> Table:
    table = table.mapped(partial(_half, half))
    return replace(table, rows=table.rows // 2 + 1) if isinstance(table, SparkTable) else table


def _half(half: int, block: Block) -> Block:
    return block.take(hashing.deal(block.keys, 2, "twin") == half)
