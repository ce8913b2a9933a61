"""Where a comparison lost: the slices and labels whose loss is beyond doubt."""

from collections.abc import Sequence

from scipy.special import stdtrit

from repeval_spark.results import Result

_NOTABLE = 0.01  # a smaller loss can come from a solver's tolerance alone
_LEAST_ROWS = 5


def worst_first(differences: Sequence[Result], scope: str) -> list[Result]:
    """The differences for each label or slice, on the most telling metric. Losses beyond doubt come first."""
    for metric in ("retrieval_ndcg", "probe_loss", "neighbor_overlap"):
        if rows := [row for row in differences if (row.metric, row.scope) == (metric, scope) and row.value is not None]:
            rows = [row for row in rows if row.params == rows[0].params]
            return sorted(rows, key=lambda row: (max(_certain_loss(row, len(rows)), 0), _loss(row)), reverse=True)
    return []


def certain_losses(differences: Sequence[Result], scope: str, least: float = _NOTABLE) -> list[Result]:
    """The differences whose loss is over `least` beyond doubt, worst first."""
    rows = worst_first(differences, scope)
    return [row for row in rows if _certain_loss(row, len(rows)) > least]


def _loss(row: Result) -> float:
    value = row.value or 0.0
    return 1 - value if row.metric == "neighbor_overlap" else value if row.better == "lower" else -value


def _certain_loss(row: Result, among: int) -> float:
    """Less what chance alone could do to one of so many."""
    if (row.n_rows or 0) < _LEAST_ROWS or (row.std_error is None and row.metric != "neighbor_overlap"):
        return 0.0
    return _loss(row) - float(stdtrit((row.n_rows or 0) - 1, 1 - 0.05 / among)) * (row.std_error or 0.0)
