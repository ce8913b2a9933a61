"""Finding rows among a run's results, and writing figures for people."""

from collections import defaultdict
from collections.abc import Sequence

from repeval_spark.results import ONE_FIT, Z95, Result, number

_SIGNS = {"lower_bound": "≥ ", "upper_bound": "≤ "}


class Lookup:
    def __init__(self, results: Sequence[Result], comparing: bool) -> None:
        self.results, self.comparing = results, comparing
        self.main = "new" if comparing else "observed"
        self._rows: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
        self._at = {(row.variant, row.place): row for row in results}
        for row in results:
            self._rows[row.metric, row.scope, row.variant].append(row)

    def all(self, metric: str, scope: str = "overall", variant: str | None = None) -> list[Result]:
        return self._rows.get((metric, scope, variant or self.main), [])

    def one(self, metric: str, variant: str | None = None) -> Result | None:
        return next(iter(self.all(metric, variant=variant)), None)

    def value(self, metric: str, variant: str | None = None) -> float | None:
        row = self.one(metric, variant)
        return row.value if row else None

    def beside(self, row: Result, variant: str) -> Result | None:
        """The row of another variant in the same place."""
        return self._at.get((variant, row.place))


def figure(row: Result | None, error: bool = True) -> str:
    """A value with its 95% interval. A bound is never shown as a value."""
    if row is None:
        return ""
    if row.value is None:
        return "undefined"
    text = number(row.value) if row.exact_count is None else f"{row.exact_count:,}"
    if row.variant == "random" and abs(row.value) < min(0.001, Z95 * (row.std_error or 0)):
        text = "0"  # the digits of a score that is corrected for chance would be noise
    text = f"+{text}" if row.variant == "difference" and row.better and row.value > 0 else text
    spread = ""
    if error and row.std_error is not None and row.kind == "estimate":
        reach = Z95 * row.std_error
        spread = f" ± {reach:,.0f}" if reach >= 99.5 else f" ± {reach:.2g}"
    return _SIGNS.get(row.kind, "≈" * (ONE_FIT in (row.text or ""))) + text + spread
