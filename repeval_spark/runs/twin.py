"""The twin group: which samples are paired, over time or otherwise, and the references beside their scores."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from repeval_spark import progress
from repeval_spark.data.keeper import Keeper
from repeval_spark.data.rows import Rows
from repeval_spark.data.table import Table, subset
from repeval_spark.data.times import Window
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.change import find_changes
from repeval_spark.kernels.shift import shift_auc
from repeval_spark.metrics import Metric, apply, needs_of
from repeval_spark.metrics.registry import named
from repeval_spark.results import Result, undefined
from repeval_spark.runs.baseline import DRAWS, Gaussian
from repeval_spark.runs.preparation import prepare, window_pairs
from repeval_spark.runs.twin_sample import Period, match
from repeval_spark.settings import Settings

_REFERENCE_ROWS = 10_000  # on each side of `same_window` and `random`


def over_windows(
    rows: Rows,
    until: datetime,
    latest: Table | None,
    k: int | None,
    metrics: Sequence[Metric],
    settings: Settings,
    keeper: Keeper,
) -> list[Result]:
    """The latest pair as scope `overall`, and every pair as scope `window`. `latest` is that window, if open."""
    pairs = window_pairs(settings, until)
    periods: dict[Window, Period] = {}

    def period(window: Window) -> Period:
        if window not in periods:
            table = latest if latest and window == pairs[0][1] else prepare(rows, window, settings, keeper)[0]
            periods[window] = Period.of(table, f"The window {window}", rows.dataset.embedding_name, k, settings)
        return periods[window]

    results = []
    for at, (training, twin) in enumerate(pairs):
        progress.step(f"Twin sample {twin}")
        try:
            scores = score_pair(period(training), period(twin), metrics, settings.baseline and at == 0)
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


def without_windows(
    table: Table,
    ready: Rows | None,
    embedding: str,
    k: int | None,
    metrics: Sequence[Metric],
    settings: Settings,
    keeper: Keeper,
) -> list[Result]:
    """Against a ready twin sample, or else between two hash halves of the table."""
    progress.step("Twin sample")
    if ready is None:
        training, twin = (subset(table, partial(_half, half), table.rows // 2 + 1) for half in (0, 1))
        titles = "Half of the table", "Half of the table"
    else:
        training, twin = table, prepare(ready.kept(keeper), None, settings, keeper)[0]
        titles = "The training table", "The twin table"
    periods = [
        Period.of(each, title, embedding, k, settings) for each, title in zip((training, twin), titles, strict=True)
    ]
    return score_pair(periods[0], periods[1], metrics, settings.baseline)


def score_pair(training: Period, twin: Period, metrics: Sequence[Metric], baseline: bool) -> list[Result]:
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
    results = apply(metrics, summaries) + apply(scores, {"agreement": summaries["same_window"]}, variant="same_window")
    if baseline and scores:
        gaussian = Gaussian(old, training.settings.seed)
        random = [
            training.holding(gaussian.draw(min(len(each), _REFERENCE_ROWS), "twin", at), DRAWS)
            for at, each in enumerate((old, new))
        ]
        results += apply(scores, {"agreement": match(*random).agreement}, variant="random")
    return results


def _half(half: int, block: Block) -> Block:
    return block.take(hashing.deal(block.keys, 2, "twin") == half)
