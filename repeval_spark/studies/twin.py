"""The twin group: which samples are paired, over time or otherwise, and the references beside their scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import progress
from repeval_spark.engine import Missing, Subject, Table
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.change import find_changes
from repeval_spark.kernels.shift import shift_auc
from repeval_spark.metrics import Metric, apply, needs_of
from repeval_spark.metrics.registry import named
from repeval_spark.metrics.twin import SUMMARIES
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


def results(
    subject: Subject,
    side: Side,
    ready: SourceFrame | None,
    metrics: Sequence[Metric],
    settings: Settings,
    keeper: Keeper,
) -> list[Result]:
    metrics = [each for each in metrics if SUMMARIES & set(each.needs)]
    lacking = [each for name in ("usable", "k") if isinstance(each := subject.known.get(name), Missing)]
    if not metrics or lacking:
        return apply(metrics, subject.known | {name: each for name in SUMMARIES for each in lacking[:1]})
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
            return _over_windows(period, window_pairs(settings, side.until), metrics, subject.known, settings.baseline)
        progress.step("Twin sample")
        pair: list[tuple[str, Any]] = [("Half of the table", partial(_halved, table, at)) for at in (0, 1)]
        if ready:
            pair = [("The training table", lambda _: table), ("The twin", partial(opened, ready.kept(keeper), None))]
        training, twin = (Period.of(open_with, title, subject, settings) for title, open_with in pair)
        return score_pair(training, twin, metrics, settings.baseline, subject.known)
    except TooFewRows as error:
        if not comparing:  # a new column may be filled only for the latest window
            raise
        return [named(each.name, undefined(str(error))) for each in metrics]


def _over_windows(
    open_period: Callable[[Window], Period],
    pairs: Sequence[tuple[Window, Window]],
    metrics: Sequence[Metric],
    known: Mapping[str, Any],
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
            scores = score_pair(period(training), period(twin), metrics, baseline and at == 0, known)
        except TooFewRows as error:
            if len(pairs) == 1:
                raise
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
    training: Period, twin: Period, metrics: Sequence[Metric], baseline: bool, known: Mapping[str, Any]
) -> list[Result]:
    old, new, needs = training.side.sample, twin.side.sample, needs_of(metrics)
    if old.dimension != new.dimension:
        raise InputError(
            f"The training vectors have {old.dimension} dimensions and the twin's have {new.dimension}. "
            "A twin sample must come from the same model; use compare for two models."
        )
    matched = match(training, twin)
    summaries: dict[str, Any] = {
        "agreement": matched.agreement,
        "training": training.training,
        "join_recall": matched.recall,
    }
    # Alternate rows in sample order make two hash halves of equal size.
    first, second = (
        training.holding(old.take(np.arange(half, min(len(old), 2 * _REFERENCE_ROWS), 2)), DRAWS) for half in (0, 1)
    )
    summaries["same_window"] = match(first, second).agreement
    if "equal_size" in needs:
        summaries["equal_size"] = match(first, twin.holding(new.head(second.side.rows), DRAWS)).agreement
    if "shift" in needs:
        summaries["shift"] = shift_auc(old, new)
    if "changes" in needs:
        summaries["changes"] = find_changes(
            training.as_training.sample, matched.predicted, len(summaries["training"].names)
        )
    scores = [each for each in metrics if each.baseline != "never"]
    results = apply(metrics, {**known, **summaries}) + apply(
        scores, {"agreement": summaries["same_window"]}, variant="same_window"
    )
    if baseline and scores:
        gaussian = Gaussian(old, training.settings.seed)
        random = [
            training.holding(gaussian.draw(min(len(each), _REFERENCE_ROWS), "twin", at), DRAWS)
            for at, each in enumerate((old, new))
        ]
        results += apply(scores, {"agreement": match(*random).agreement}, variant="random")
    return results


def _halved(table: Table, half: int, _: bool) -> Table:
    table = table.mapped(partial(_half, half))
    return replace(table, rows=table.rows // 2 + 1) if isinstance(table, SparkTable) else table


def _half(half: int, block: Block) -> Block:
    return block.take(hashing.deal(block.keys, 2, "twin") == half)
