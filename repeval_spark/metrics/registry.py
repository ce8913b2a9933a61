"""The list of metrics, which drives selection, `repeval metrics`, baselines and the direction of checks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from repeval_spark.errors import unknown
from repeval_spark.results import Result

GROUPS = ("health", "geometry", "internal", "external", "learnability", "twin", "probe")

Formula = Callable[..., Result | Iterable[Result]]
Direction = Literal["higher", "lower"] | None
Baseline = Literal["always", "same_rows", "never"]
Only = Literal["time", "window", "classes", "quantity"] | None
F = TypeVar("F", bound=Formula)


@dataclass(frozen=True)
class Metric:
    name: str
    group: str
    better: Direction
    baseline: Baseline  # "same_rows": the figure moves with the row count, so only an equally large baseline is fair
    description: str
    formula: Formula | None  # None for the rows that sweeps and comparisons derive from other metrics
    needs: tuple[str, ...]  # the formula's parameters, which name the summaries that it is given
    only: Only = None  # what the table must have, besides what its group needs

    @property
    def rests_on_clusters(self) -> bool:
        return bool({"partition", "counts", "agreement", "equal_size", "changes"} & set(self.needs))


METRICS: dict[str, Metric] = {}


def metric(group: str, better: Direction = None, baseline: Baseline = "always", only: Only = None) -> Callable[[F], F]:
    """Register the decorated function under its name, with its docstring as the description."""

    def decorate(formula: F) -> F:
        register(formula.__name__, group, better, baseline, inspect.getdoc(formula) or "", formula, only)
        return formula

    return decorate


def register(
    name: str,
    group: str,
    better: Direction,
    baseline: Baseline,
    description: str,
    formula: Formula | None = None,
    only: Only = None,
) -> None:
    needs = tuple(inspect.signature(formula).parameters) if formula else ()
    METRICS[name] = Metric(name, group, better, baseline, " ".join(description.split()), formula, needs, only)


def find(name: str) -> Metric:
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    return METRICS[name]


def needs_of(metrics: Iterable[Metric]) -> frozenset[str]:
    return frozenset(need for each in metrics for need in each.needs)


def apply(metrics: Iterable[Metric], summaries: Mapping[str, Any], **labels: Any) -> list[Result]:
    """The rows of every metric whose summaries are at hand, with `labels` (variant, scope, ...) set on each."""
    rows: list[Result] = []
    for each in metrics:
        if each.formula and all(need in summaries for need in each.needs):
            made = each.formula(*(summaries[need] for need in each.needs))
            rows += [named(each.name, row, **labels) for row in ([made] if isinstance(made, Result) else made)]
    return rows


def named(name: str, row: Result, **labels: Any) -> Result:
    return replace(row, metric=name, better=METRICS[name].better, **labels)
