"""The one-word answer of a comparison, and its reason."""

from collections.abc import Sequence
from dataclasses import replace

from repeval_spark.metrics.registry import named
from repeval_spark.options.settings import Settings
from repeval_spark.results import Z95, Result, number, widened
from repeval_spark.studies.differences import REPLICATES

SAME_OVERLAP = 0.95
_VALUES = {"better": 1.0, "worse": -1.0}


def verdict_rows(results: Sequence[Result], settings: Settings, labelled: bool) -> list[Result]:
    overall = [row for row in results if row.scope == "overall"]
    overlap = next(row for row in overall if row.metric == "neighbor_overlap")
    word, reason = _by_metric(overall, settings) if labelled else _by_overlap(overlap.value or 0.0)
    row = Result(_VALUES.get(word, 0.0), n_rows=overlap.n_rows, variant="difference")
    return [named("verdict", replace(row, text=word)), named("verdict_reason", replace(row, text=reason))]


def _by_overlap(overlap: float) -> tuple[str, str]:
    kept = f"Rows keep {overlap:.0%} of their ten nearest neighbours"
    if overlap >= SAME_OVERLAP:
        return "same", f"{kept}."
    return "changed", f"{kept}; without labels, nothing can say whether that is for better or for worse."


def _by_metric(overall: Sequence[Result], settings: Settings) -> tuple[str, str]:
    def rows_of(name: str) -> list[Result]:
        rows = [row for row in overall if row.metric == name]
        params = next(
            (row.params for row in rows if row.options.get("probe") == "linear"), rows[0].params if rows else ""
        )
        return [
            row for side in ("old", "new", "difference") for row in rows if (row.variant, row.params) == (side, params)
        ]

    rows = rows_of(settings.decide_by or "sdl")
    if settings.decide_by is None and any(row.kind == "lower_bound" for row in rows[:2]):
        rows = rows_of("mdl")
    if len(rows) < 3:
        return "inconclusive", f"{settings.decide_by} does not apply to this label."
    old, new, change = rows
    title = f"{old.metric} of the {old.options['probe']} probe" if "probe" in old.options else old.metric
    if old.value is None or new.value is None or change.value is None:
        return "inconclusive", f"The change in {title} is undefined: {change.text}."
    moved = f"{title} went from {number(old.value)} to {number(new.value)}"
    if change.std_error is None and change.exact_count is None:
        return "inconclusive", f"{moved}, and there are too few rows to measure the error of that."
    reach, margin = Z95 * widened(change.std_error or 0.0, REPLICATES - 1), settings.margin * abs(old.value)
    gain = change.value if change.better == "higher" else -change.value
    told = f"{moved} ({change.better} is better), a change of {number(change.value)} ± {number(reach)} at 95%"
    # A bound can only prove a change in its own direction.
    provable = {"lower_bound": change.value > 0, "upper_bound": change.value < 0}.get(change.kind, True)
    if provable and abs(gain) > reach and abs(gain) > margin:
        return "better" if gain > 0 else "worse", f"{told}, beyond the margin of {settings.margin * 100:g}%."
    if abs(gain) + reach <= margin and "bound" not in change.kind:
        return "same", f"{told}, all within the margin of {settings.margin * 100:g}%."
    return (
        "inconclusive",
        f"{told}, which neither passes the margin of {settings.margin * 100:g}% clearly nor stays within it.",
    )
