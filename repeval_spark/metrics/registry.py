"""The lists of metrics and groups, which drive selection, `repeval metrics`, baselines, comparisons and checks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from repeval_spark.engine import SUMMARIES, Missing, Subject, When
from repeval_spark.errors import unknown
from repeval_spark.results import Result, undefined

Formula = Callable[..., Result | Iterable[Result]]
Direction = Literal["higher", "lower"] | None
Baseline = Literal["always", "same_rows", "never"]
Only = Literal["time", "window", "classes", "quantity", "matches"] | None
F = TypeVar("F", bound=Formula)


@dataclass(frozen=True)
class Group:
    name: str
    requires: tuple[str, ...] = ("vector",)  # the columns that its metrics cannot do without
    default: When = lambda *_: True  # whether a run that names no metrics has it, if it can
    obstacle: Callable[..., str | None] = lambda *_: None  # why else it cannot run, from the roles and settings
    by_slice: str | None = None  # a summary that gives, for each slice's key, the summaries of that slice
    resampled: bool = True  # whether a comparison takes the errors of its differences from halves of the rows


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
        found, waiting = set[str](), set(self.needs)
        while waiting:
            found |= waiting
            waiting = {need for name in waiting for each in SUMMARIES.get(name, ()) for need in each.needs} - found
        return bool(found & {"measured", "agreement", "equal_size", "changes"})  # novelty needs none


GROUPS: dict[str, Group] = {}
METRICS: dict[str, Metric] = {}


def group(name: str, **traits: Any) -> None:
    """Describe a group with the fields of `Group`. One that is not described gets their defaults."""
    GROUPS[name] = Group(name, **traits)


def metric(group: str, better: Direction = None, baseline: Baseline = "always", only: Only = None) -> Callable[[F], F]:
    """Register the decorated function under its name, with its docstring as the description."""

    def decorate(formula: F) -> F:
        GROUPS.setdefault(group, Group(group))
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


def needs_of(metrics: Iterable[Metric], sliced: bool = False) -> list[str]:
    """With `sliced`, also the summaries that give their groups' rows for each slice."""
    needs: list[str] = []
    for each in metrics:
        for need in (need for need in each.needs if need not in SUMMARIES):
            raise unknown(f"summary for {each.name}'s parameter", need, SUMMARIES)
        needs += [*each.needs, *filter(None, [GROUPS[each.group].by_slice] if sliced else [])]
    return list(dict.fromkeys(needs))


def apply(metrics: Iterable[Metric], summaries: Mapping[str, Any], **labels: Any) -> list[Result]:
    """The rows of every metric whose summaries are at hand, with `labels` (variant, scope, ...) set on each."""
    rows: list[Result] = []
    for each in metrics:
        given = [summaries.get(need, Missing()) for need in each.needs]
        reasons = [summary.reason for summary in given if isinstance(summary, Missing)]
        if each.formula and None not in reasons:
            made = undefined(str(reasons[0])) if reasons else each.formula(*given)
            rows += [named(each.name, row, **labels) for row in ([made] if isinstance(made, Result) else made)]
    return rows


def results_of(subject: Subject, metrics: Iterable[Metric]) -> list[Result]:
    """The rows of a measured subject: overall, and for each slice."""
    rows = []
    for each in metrics:
        rows += apply([each], subject.known)
        for key, summaries in (subject.get(GROUPS[each.group].by_slice or "") or {}).items():
            rows += apply([each], summaries, scope="slice", key=key)
    return rows


def named(name: str, row: Result, **labels: Any) -> Result:
    return replace(row, metric=name, better=METRICS[name].better, **labels)
