"""Any two subjects of a study, held against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from repeval_spark.engine import Subject
from repeval_spark.kernels.health import Fault
from repeval_spark.metrics import Metric
from repeval_spark.metrics.probe import Curves
from repeval_spark.metrics.registry import named
from repeval_spark.metrics.retrieval import paired_errors
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, exact
from repeval_spark.studies import differences, similarity
from repeval_spark.studies.coverage import Coverage
from repeval_spark.studies.verdict import Verdict, judge

_LOST_QUERIES = 10
_BY_LABEL = ("sdl", "mdl", "epsilon", "probe_loss", "probe_accuracy", "probe_r2")


@dataclass(frozen=True, eq=False)
class Entrant:
    subject: Subject
    side: int  # among the datasets; a compressed copy has its original's
    halves: Sequence[Mapping[differences.Place, float]]
    rows: Sequence[Result] = ()
    curves: Curves | None = None


def deciding(labelled: bool, settings: Settings) -> tuple[str, ...]:
    """The metrics that a verdict needs, and the search metrics wherever they are a default."""
    search = ("retrieval",) if labelled or settings.relevance is not None else ()
    if settings.decide_by:
        return (settings.decide_by, *(search if settings.metrics is None else ()))
    return search if settings.relevance is not None or not labelled else (*search, *_BY_LABEL)


def entrants(subjects: Mapping[str, Subject], metrics: Sequence[Metric]) -> dict[str, Entrant]:
    sides = next(iter(subjects.values()))["sides"]
    halves = differences.on_halves(list(subjects.values()), metrics)
    return {
        name: Entrant(each, at if at < sides else 0, halves[at]) for at, (name, each) in enumerate(subjects.items())
    }


def scored(entrant: Entrant, variant: str, rows: Sequence[Result], curves: Mapping[str, Curves]) -> Entrant:
    return replace(entrant, rows=[row for row in rows if row.variant == variant], curves=curves.get(variant))


def contest(
    old: Entrant, new: Entrant, first: Subject, settings: Settings, brief: bool = False, **wording: Any
) -> tuple[Verdict, list[Result]]:
    """The verdict on `new`, and the rows of variant `difference`; if `brief`, only what the verdict rests on."""
    before, after = (each.subject.get("rankings") for each in (old, new))
    if brief:
        before = before and replace(before, groups={})
        old, new = (
            replace(
                each,
                rows=[row for row in each.rows if row.scope == "overall"],
                curves=each.curves and replace(each.curves, groups={}),
            )
            for each in (old, new)
        )
    errors = differences.resampling_errors(old.halves, new.halves, old.rows) | differences.probe_errors(
        old.curves, new.curves
    )
    errors |= {place: error for place, error in paired_errors(before, after) if error is not None} if before else {}
    rows = differences.differences(old.rows, new.rows, errors)
    if not brief or not (old.curves or before):
        rows += similarity.similarity(old.subject, new.subject)
    if before and before.ids is not None:
        depth = before.depths[0]
        change = after.scores["ndcg", depth] - before.scores["ndcg", depth]
        lost = [at for at in np.argsort(change, kind="stable")[:_LOST_QUERIES] if change[at] < 0]
        labels = {"params": f"at={depth}", "variant": "difference", "scope": "query"}
        rows += [named("retrieval_ndcg", exact(change[at], 1), key=before.ids[at], **labels) for at in lost]
    coverage = Coverage.of(first["patterns"], old.side, new.side)
    verdict = judge(old.rows, new.rows, rows, coverage, settings, first["roles"].has("label"), **wording)
    return verdict, verdict.rows(first["usable"]) + rows


def unpaired(subjects: Mapping[str, Subject]) -> list[Result]:
    return [
        named(f"only_in_{name}", count(each["health"].faults[Fault.UNPAIRED], each["usable"]), variant="difference")
        for name, each in subjects.items()
    ]
