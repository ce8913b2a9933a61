"""One figure of a report, and what kind of figure it is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from scipy.special import stdtrit

Z95 = 1.959963984540054
ONE_FIT = "for one fit of the clusters; another seed gives another figure"


@dataclass(frozen=True)
class Result:
    """A row of the results table, less the columns that describe the run."""

    value: float | None
    std_error: float | None = None
    kind: str = "exact"  # exact, estimate, lower_bound, upper_bound or undefined
    text: str | None = None
    exact_count: int | None = None
    n_rows: int | None = None
    metric: str = ""
    params: str = ""
    variant: str = "observed"
    scope: str = "overall"
    key: str | None = None
    window_start: datetime | None = None
    better: str | None = None

    @property
    def place(self) -> tuple[str, str, str, str | None]:
        """What tells this row from the others of its variant."""
        return self.metric, self.params, self.scope, self.key

    @property
    def options(self) -> dict[str, str]:
        """`params` as a dictionary."""
        return dict(pair.split("=", 1) for pair in self.params.split(",") if pair)

    def with_option(self, name: str, value: str) -> str:
        """`params` with one more."""
        return ",".join(f"{key}={text}" for key, text in sorted((self.options | {name: value}).items()))

    def has_options(self, wanted: Mapping[str, object]) -> bool:
        """Whether `params` holds all of `wanted`. Numbers match however they are written, but names are text."""
        own = self.options
        return all(
            name in own and _canonical(name, own[name]) == _canonical(name, value) for name, value in wanted.items()
        )


def exact(value: float, rows: int, text: str | None = None) -> Result:
    return _figure(value, None, "exact", rows, text)


def estimate(value: float, std_error: float | None, rows: int, text: str | None = None) -> Result:
    return _figure(value, std_error, "estimate", rows, text)


def bound(value: float, kind: str, rows: int, text: str) -> Result:
    return _figure(value, None, kind, rows, text)


def count(value: int, rows: int, text: str | None = None) -> Result:
    return Result(float(value), exact_count=int(value), n_rows=int(rows), text=text)


def undefined(reason: str, rows: int | None = None) -> Result:
    return Result(None, kind="undefined", text=reason, n_rows=None if rows is None else int(rows))


def ratio(top: float, bottom: float, rows: int, reason: str) -> Result:
    """`top / bottom`, or undefined for `reason` when `bottom` is zero."""
    return exact(top / bottom, rows) if bottom else undefined(reason, rows)


def widened(std_error: float, freedom: float) -> float:
    """A standard error from few observations, scaled so that 1.96 of it is still Student's 95% interval."""
    return std_error * float(stdtrit(max(freedom, 1), 0.975)) / Z95


def mean_error(values: Sequence[float] | np.ndarray) -> float | None:
    """The standard error of a mean of independent values."""
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def share(hits: int, trials: int, rows: int, text: str | None = None) -> Result:
    """An estimated proportion. The Agresti-Coull error stays above zero when every trial is a hit."""
    smoothed = (hits + 2) / (trials + 4)
    return estimate(hits / trials, math.sqrt(smoothed * (1 - smoothed) / (trials + 4)), rows, text)


def number(value: float) -> str:
    """A figure as people read it: about four digits."""
    size = abs(value)
    if 1_000 <= size < 1e15 or (size < 1_000 and value == round(value)):
        return f"{value + 0.0:,.0f}"
    return f"{value:.4f}" if 0.001 <= size < 1 else f"{value:.4g}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def percent(part: float, whole: float) -> str:
    """Never rounded up to all, or down to none."""
    return f"{min(max(part / whole, 0.001 if part else 0), 1 if part == whole else 0.999):.1%}".replace(".0%", "%")


def _figure(value: float, std_error: float | None, kind: str, rows: int, text: str | None) -> Result:
    if not math.isfinite(value):
        return undefined("the value is beyond the range of a double", rows)
    error = float(std_error) if std_error is not None and math.isfinite(std_error) else None
    return Result(float(value), error, kind, text, n_rows=int(rows))


def _canonical(name: str, value: object) -> str:
    if name == "model":  # 1.1 and 1.10 are two models
        return str(value)
    try:
        return f"{float(str(value)):.12g}"
    except ValueError:
        return str(value)
