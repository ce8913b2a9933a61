"""One run over a list of subjects. An audit has one, and a comparison has one for each side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from repeval_spark import limits, progress
from repeval_spark.engine import Labels, Missing, Roles, Steps, Subject, Summary, Table, measure
from repeval_spark.engine.survey import WrongDimension
from repeval_spark.errors import InputError
from repeval_spark.metrics import Metric, needs_of
from repeval_spark.metrics.probe import Curves
from repeval_spark.metrics.registry import named, results_of
from repeval_spark.metrics.selection import without
from repeval_spark.options.dataset import Dataset
from repeval_spark.options.settings import Settings
from repeval_spark.report.record import Run, Source
from repeval_spark.report.report import Report
from repeval_spark.results import Result, count
from repeval_spark.spark import counting
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.keeper import keeping
from repeval_spark.spark.mllib import SparkPlatform
from repeval_spark.spark.sides import Sides, open_sides
from repeval_spark.spark.table import open_table
from repeval_spark.spark.windows import showing_range
from repeval_spark.studies import baseline, probing, sweep, twin, views

Subjects = Mapping[str, Subject]  # by variant
# What a study makes of its subjects. The function that it returns adds to their rows, under any `epsilon`.
Conclusion = Callable[[list[Result], Mapping[str, Curves], Settings], list[Result]]
Conclude = Callable[[Subjects, Sequence[Metric], list[Result]], Conclusion]

_KEYED = {"sample", "labelled_sample", "census", "chunked_knn", *twin.SUMMARIES}


@dataclass(frozen=True, eq=False)
class Study:
    """The sources are pinned and the settings are checked, but no row has been read."""

    datasets: Sequence[Dataset]
    frames: Sequence[SourceFrame]  # one for all datasets, or one for each
    roles: Mapping[str, Roles]  # by variant, in the datasets' order
    settings: Settings  # as given
    working: Settings  # what is run, which may do less
    metrics: Sequence[Metric]
    also: Sequence[str] = ()  # summaries that `conclude` needs
    conclude: Conclude = lambda *_: lambda rows, *_: rows
    ready_twin: SourceFrame | None = None

    def __post_init__(self) -> None:
        if self.settings.window and not all(each.has("time") for each in self.frames):
            raise InputError("window needs time, the column that says when each row arrived.")
        self.outline()  # a metric with a misspelt parameter is refused here

    @property
    def sources(self) -> list[Source]:
        frames = list(self.frames) * (len(self.datasets) // len(self.frames))
        return [Source.of(data, rows) for data, rows in zip(self.datasets, frames, strict=True)]

    def outline(self) -> Subject:
        """The last subject, without its table: enough to plan by."""
        return self.subject(list(self.roles.values())[-1], self.metrics)

    def subject(self, roles: Roles, metrics: Sequence[Metric], **given: Any) -> Subject:
        settings, names = self.working, [*needs_of(metrics, bool(roles.slices)), *self.also]
        given |= {"settings": settings, "roles": roles}
        if not roles.has("vector"):
            return Subject(names, **given)
        needs = Subject(names, **given)["needs"]
        names += ["k", "checked_table", *["partition"] * roles.has("cluster")] if needs & twin.SUMMARIES else []
        names += ["labels", "slicings", "labelled", "labelled_sample"] if "curves" in needs else []
        names += ["swept", "partition", "squared_silhouettes"] if len(settings.k or ()) > 1 else []
        names += ["k", "clustered_table"] if "measured" in needs else []
        names += ["sample"] if settings.baseline and ("measured" in needs or baseline.fair(metrics)) else []
        # A scheduled audit must report a broken window, and fail its checks on it.
        return Subject(["health", "usable", *names], bool(settings.window) and len(self.roles) == 1, **given)


def carry_out(study: Study) -> Report:
    settings, sources = study.working, study.sources
    progress.step(f"Reading {' and '.join(dict.fromkeys(each.title for each in sources))}")
    with keeping(settings.scratch) as keeper, showing_range(study.frames[0], settings):
        sides = open_sides(study.frames, settings, keeper, bool(study.outline()["needs"] & _KEYED))
        try:
            subjects, metrics = _measured(study, sides, guess=True)
        except WrongDimension:
            subjects, metrics = _measured(study, sides, guess=False)
        results, last = list[Result](), list(subjects.values())[-1]
        for (variant, subject), side in zip(subjects.items(), sides.each, strict=True):
            own = replace(settings, baseline=settings.baseline and subject is last)
            rows = results_of(subject, metrics) + sweep.results(subject, metrics) + _default_k(subject)
            rows += twin.results(subject, side, study.ready_twin, metrics, own, keeper)
            rows += baseline.results(subject, metrics) if own.baseline else []
            results += [replace(row, variant=variant) for row in rows if row.variant == "observed"]
            results += [row for row in rows if row.variant != "observed" and subject is last]
        curves = probing.probe_curves(subjects, metrics, settings)
        conclusion = study.conclude(subjects, metrics, results)

    def figures(under: Settings) -> list[Result]:
        now = {variant: replace(each, epsilons=under.epsilon) for variant, each in curves.items()}
        return conclusion(results + probing.probe_results(now, subjects, metrics), now, under)

    own_sides = [side for side in sides.each if side.place == 0]
    run = Run(
        sides.rows.spark,
        study.settings,
        sources,
        sides.window,
        figures,
        healths=[each["health"] for each in subjects.values() if each.get("health")],
        superseded=sides.each[-1].census.superseded,
        assignments=views.assignments_of(last, sides.rows, len(subjects) - 1),
        maps=views.maps_of(subjects),
        timelines=[(side.timeline, side.timeline.outside(side.census.read)) for side in own_sides if side.timeline],
        remarks=[*_unlabelled(last, sides), *(last.get("labels") or Labels()).remarks(last["roles"].label)],
    )
    return Report(run)


def _measured(study: Study, sides: Sides, guess: bool) -> tuple[Subjects, Sequence[Metric]]:
    settings, metrics, first = study.working, study.metrics, next(iter(study.roles.values()))
    if not first.has("vector"):
        counts, labels = counting.without_vectors(sides.rows)
        measure([subject := study.subject(first, metrics, scoped_counts=counts, labels=labels)])
        return {"observed": subject}, metrics
    table = open_table(sides.rows, sides.census, settings.cosine, settings.seed, guess)
    shared: dict[str, Any] = {"platform": SparkPlatform(sides.rows.spark), "mllib_start": len(study.roles) == 1}
    # What all sides share is looked up once. It reads no vectors, and says which metrics apply.
    scout = study.subject(first, metrics, table=table, **shared)
    measure([scout], early := [name for name in ("labels", "slicings") if name in scout["needs"]])
    shared |= {name: scout[name] for name in early}
    metrics = without("classes" if shared.get("labels", Labels()).continuous else "quantity", metrics, settings)
    tables = [table.side(at) for at in range(len(study.roles))] if len(study.roles) > 1 else [table]
    subjects: dict[str, Subject] = {}
    for (variant, roles), side, own in zip(study.roles.items(), sides.each, tables, strict=True):
        facts = {"census": side.census, "superseded": side.census.superseded, "timeline": side.timeline or Missing()}
        facts |= {"reference": next(iter(subjects.values()))} if subjects else {}
        if len(tables) > 1 and not roles.has("cluster") and settings.estimator is None and len(settings.k or ()) != 1:
            facts |= _shared_k(tables, study, borrows=bool(subjects))
        subjects[variant] = study.subject(roles, metrics, table=own, **shared, **facts)
    measure(list(subjects.values()))
    return subjects, metrics


def _shared_k(tables: Sequence[Table], study: Study, borrows: bool) -> dict[str, Any]:
    """Sides are scored at one k: that of a cluster column, or else the first side's."""

    def borrowed(reference: Subject, usable: int) -> Steps[int]:
        return (yield [(reference, "k")])[0]

    for table, roles in zip(tables, study.roles.values(), strict=True):
        if roles.has("cluster") and (names := table.distinct("cluster", limits.CLUSTERS)):
            return {"k": len(names)}
    return {"k": Summary.of(borrowed, passes=0)} if borrows else {}


def _default_k(subject: Subject) -> list[Result]:
    """What `max_drop` needs to know of this run, now or later."""
    settings, k = subject["settings"], subject.get("k")
    watched = any("max_drop" in rule.tests for rule in settings.checks) or not subject["roles"].has("cluster")
    return [named("default_k", count(k, subject["usable"]))] if k and watched and len(settings.k or ()) != 1 else []


def _unlabelled(subject: Subject, sides: Sides) -> list[str]:
    """Without vectors there is no health to say what was left out."""
    if subject["roles"].has("vector") or not (lacking := sides.census.rows - subject["scoped_counts"][None].rows):
        return []
    return [f"{lacking:,} of {sides.census.rows:,} rows lack a cluster or a label, and were left out."]
