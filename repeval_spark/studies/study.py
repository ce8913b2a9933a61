"""One run over a list of subjects. An audit has one, and a comparison has one for each side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, repeat
from typing import Any

from pyspark.sql import DataFrame

from repeval_spark import limits, progress
from repeval_spark.clustering.fitting import SavedCentres
from repeval_spark.engine import Labels, Missing, Roles, Steps, Subject, Summary, Table, measure
from repeval_spark.engine.survey import WrongDimension
from repeval_spark.errors import InputError
from repeval_spark.metrics import METRICS, Metric, needs_of
from repeval_spark.metrics.probe import Curves
from repeval_spark.metrics.registry import named, results_of
from repeval_spark.metrics.selection import without
from repeval_spark.options.dataset import Dataset
from repeval_spark.options.settings import Settings
from repeval_spark.report import cluster_table
from repeval_spark.report.record import Run, Source
from repeval_spark.report.report import Report
from repeval_spark.results import ONE_FIT, Result, count
from repeval_spark.spark import counting, judgements
from repeval_spark.spark.direct import Reader, reader_for
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.keeper import Keeper, keeping, require_scratch_outside
from repeval_spark.spark.mllib import SparkPlatform
from repeval_spark.spark.sides import Sides, open_sides
from repeval_spark.spark.table import open_table
from repeval_spark.spark.windows import showing_range
from repeval_spark.studies import baseline, copies, probing, profiles, similarity, sweep, twin, views

Subjects = Mapping[str, Subject]  # by variant
# What a study makes of its subjects. The function that it returns adds to their rows, under any `epsilon`.
Conclusion = Callable[[list[Result], Mapping[str, Curves], Settings], list[Result]]
Conclude = Callable[[Subjects, Sequence[Metric]], Conclusion]

_KEYED = {"sample", "labelled_sample", "census", "chunked_knn", "rankings", *twin.SUMMARIES}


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
    ranking: bool = False
    guards: Sequence[str] = ()  # summaries of the first subject that may stop the run before anything else can fail
    scorer: Callable[[Study, Sides, Keeper], Run] | None = None  # in place of `score`

    def __post_init__(self) -> None:
        if self.settings.window and not all(each.has("time") for each in self.frames):
            raise InputError("window needs time, the column that says when each row arrived.")
        if self.settings.cluster_table and not self.frames[0].has("vector"):
            raise InputError("cluster_table holds centres, which needs vectors. Set embedding, or leave it out.")
        opened = [*self.frames, *filter(None, [self.ready_twin])]
        require_scratch_outside(
            opened[0].spark, self.settings.scratch, [each for rows in opened for each in rows.snapshots]
        )
        self.outline()  # a metric with a misspelt parameter is refused here

    @property
    def sources(self) -> list[Source]:
        frames = list(self.frames) * (len(self.datasets) // len(self.frames))
        return [Source.of(data, rows) for data, rows in zip(self.datasets, frames, strict=True)]

    @property
    def alone(self) -> bool:
        return len(self.roles) == 1 and not self.ranking

    @cached_property
    def searches(self) -> tuple[DataFrame, dict[str, SourceFrame]] | None:
        """The judgements and each side's queries, pinned and checked."""
        if self.settings.relevance is None or not any("rankings" in each.needs for each in self.metrics):
            return None
        spark, datasets = self.frames[0].spark, dict(zip(self.roles, self.datasets, strict=True))
        return judgements.relevance_frame(spark, self.settings), judgements.query_frames(spark, datasets, self.settings)

    def only(self, names: Sequence[str], **changes: Any) -> Study:
        """The study of these models alone, with the same judgements."""
        datasets = dict(zip(self.roles, self.datasets, strict=True))
        frames = dict(zip(self.roles, cycle(self.frames), strict=False))
        part = replace(
            self,
            datasets=[datasets[name] for name in names],
            frames=[frames[name] for name in names],
            roles={name: self.roles[name] for name in names},
            **changes,
        )
        vars(part)["searches"] = self.searches  # so that they are not pinned again, perhaps to another version
        return part

    def outline(self) -> Subject:
        """The last subject, without its table: enough to plan by."""
        return self.subject(list(self.roles.values())[-1], self.metrics)

    def subject(self, roles: Roles, metrics: Sequence[Metric], **given: Any) -> Subject:
        settings, names = self.working, [*needs_of(metrics, bool(roles.slices)), *self.also]
        given.setdefault("settings", settings)
        given["roles"] = roles
        if not roles.has("vector"):
            return Subject(names, **given)
        needs = Subject(names, **given)["needs"]
        names += ["checked_table", "slicings"] if needs & twin.SUMMARIES else []
        names += ["k", *["partition"] * roles.has("cluster")] if needs & twin.CLUSTERED else []
        # Changes are told in the report's own clusters.
        names += ["partition"] if settings.cluster_table or ("changes" in needs and self.alone) else []
        names += ["labels", "slicings", "labelled", "labelled_sample"] if "curves" in needs else []
        names += ["swept", "partition", "squared_silhouettes"] if len(settings.k or ()) > 1 else []
        names += ["labels", "slicings"] if "rankings" in needs and settings.relevance is None else []
        names += ["documents_found"] if "query_vectors" in needs else []
        names += ["patterns"] if "sides" in given else []
        names += ["k", "clustered_table"] if "measured" in needs or "partition" in names else []
        names += ["sample"] if settings.baseline and ("measured" in needs or baseline.fair(metrics)) else []
        # A scheduled audit must report a broken window, and fail its checks on it.
        return Subject(
            ["health", *(self.guards if "sides" in given else ()), "usable", *names],
            bool(settings.window) and self.alone,
            **given,
        )


def carry_out(study: Study) -> Report:
    """Open the study's sources, score them, and save the clusters if that was asked for."""
    _ = study.searches
    progress.step(f"Reading {' and '.join(dict.fromkeys(each.title for each in study.sources))}")
    with keeping(study.working.scratch) as keeper, showing_range(study.frames[0], study.working):
        sides = open_sides(study.frames, study.working, keeper, bool(study.outline()["needs"] & _KEYED))
        report = Report((study.scorer or score)(study, sides, keeper))
    if study.working.cluster_table and report.run.clusters:
        report.save_clusters()
    return report


def score(study: Study, sides: Sides, keeper: Keeper) -> Run:
    """Measure all the sides together, on the rows that are usable on every one."""
    settings = study.working
    run = Run(sides.rows.spark, study.settings, study.sources, sides.window, lambda _: [])
    baseline.require_possible(settings, sides.census.rows, sides.rows.has("vector"))
    saved = cluster_table.saved_centres(run) if settings.cluster_table else SavedCentres()
    sides = replace(sides, rows=judgements.with_id_hash(sides.rows)) if study.searches else sides
    reader = reader_for(sides.rows, sides.census.rows, settings) if sides.rows.has("vector") else None
    try:
        subjects, metrics = _measured(study, sides, saved, reader, guess=True)
    except WrongDimension:
        subjects, metrics = _measured(study, sides, saved, reader, guess=False)
    results, last = list[Result](), list(subjects.values())[-1]
    for (variant, subject), side in zip(subjects.items(), cycle(sides.each)):
        own = replace(subject["settings"], baseline=settings.baseline and subject is last)
        rows = _marked(subject, results_of(subject, metrics)) + sweep.results(subject, metrics)
        rows += _default_k(subject) + _started_from(subject)
        rows += twin.results(subject, side, study.ready_twin, metrics, own, keeper)
        rows += baseline.results(subject, metrics) if own.baseline else []
        results += [replace(row, variant=variant) for row in rows if row.variant == "observed"]
        results += [row for row in rows if row.variant != "observed" and subject is last]
    curves = probing.probe_curves(subjects, metrics, settings)
    conclusion = study.conclude(subjects, metrics)

    def figures(under: Settings) -> list[Result]:
        now = {variant: replace(each, epsilons=under.epsilon) for variant, each in curves.items()}
        return conclusion(results + probing.probe_results(now, subjects, metrics), now, under)

    return replace(
        run,
        figures=figures,
        clusters=partial(profiles.profiles, last) if last.get("measured") and not study.ranking else None,
        healths=[each["health"] for each in subjects.values() if each.get("health")],
        superseded=sides.each[-1].census.superseded,
        assignments=None if study.ranking else views.assignments_of(last, sides.rows, len(subjects) - 1),
        maps={} if study.ranking else views.maps_of(subjects),
        models=tuple(subjects) if study.ranking else (),
        timelines=sides.timelines,
        reader=str(reader) if reader else None,
        contradicted=views.contradicted(last),
        remarks=[
            *_unlabelled(last, sides),
            *_shared_queries(study),
            *_repeated_ids(study, sides),
            *(last.get("labels") or Labels()).remarks(last["roles"].label),
        ],
    )


def _measured(
    study: Study, sides: Sides, saved: SavedCentres, reader: Reader | None, guess: bool
) -> tuple[Subjects, Sequence[Metric]]:
    settings, metrics, first = study.working, study.metrics, next(iter(study.roles.values()))
    if not first.has("vector"):
        counts, labels = counting.without_vectors(sides.rows, settings.unassigned == "singletons")
        measure([subject := study.subject(first, metrics, scoped_counts=counts, labels=labels)])
        return {"observed": subject}, metrics
    rows = sides.rows
    table = open_table(rows, sides.census, settings, guess, reader)
    table = table.mapped(similarity.with_origin) if "neighbor_lists" in study.also else table
    shared: dict[str, Any] = {"platform": SparkPlatform(rows.spark), "saved_centres": saved}
    # What all sides share is looked up once. It reads no vectors, and says which metrics apply.
    scout = study.subject(first, metrics, table=table, **shared)
    measure([scout], early := [name for name in ("labels", "slicings") if name in scout["needs"]])
    shared |= {name: scout[name] for name in early}
    continuous = shared.get("labels", Labels()).continuous
    metrics = without("classes" if continuous else "quantity", metrics, settings)
    metrics = without("matches", metrics, settings) if continuous and not study.searches else metrics
    tables = [table.side(at) for at in range(len(study.roles))] if len(study.roles) > 1 else [table]
    if study.searches:
        shared["judgements"] = judgements.read_judgements(
            study.searches[0], settings, max(each.dimension for each in tables), _unselected_queries(study, sides)
        )
    subjects: dict[str, Subject] = {}
    shared["peers"] = subjects.values()  # a view, which will hold them all
    members = list(zip(study.roles.items(), sides.each, tables, strict=True))
    for copy, ((variant, roles), side, own) in [
        *zip(repeat(None), members),
        *zip(settings.compress, repeat(members[0])),
    ]:
        facts = {"census": side.census, "superseded": side.census.superseded, "timeline": side.timeline or Missing()}
        facts |= {"table": own, "query_table": own}
        if subjects:
            facts["reference"] = next(iter(subjects.values()))
        elif not study.alone:
            facts |= {"shared_table": table, "sides": len(tables)}
        if subjects or study.ranking:  # its corrupt vectors count against it in the verdict
            facts["settings"] = replace(settings, max_invalid=1)
        if copy:
            facts |= copies.copy_of(subjects[variant], copy)
        elif study.searches and (queries := study.searches[1].get(variant)):
            facts["query_table"] = judgements.open_queries(queries, settings)
        if not study.alone and not roles.has("cluster") and settings.estimator is None and len(settings.k or ()) != 1:
            facts |= _shared_k(tables, study, borrows=bool(subjects))
        subjects[copy or variant] = study.subject(roles, metrics, **shared, **facts)
    measure(list(subjects.values()))
    return subjects, metrics


def _unselected_queries(study: Study, sides: Sides) -> DataFrame | None:
    """The queries that a filter or a window has left out, if there is one."""
    if own := list(study.searches[1].values()) if study.searches else []:
        return judgements.filtered_out(own, own) if any(each.dataset.where for each in own) else None
    narrowed = sides.window or any(each.where for each in study.datasets)
    return judgements.filtered_out(study.frames, [sides.rows]) if narrowed else None


def _shared_k(tables: Sequence[Table], study: Study, borrows: bool) -> dict[str, Any]:
    """Sides are scored at one k: that of a cluster column, or else the first side's."""

    def borrowed(reference: Subject, usable: int) -> Steps[int]:
        return (yield [(reference, "k")])[0]

    for table, roles in zip(tables, study.roles.values(), strict=True):
        if roles.has("cluster") and (names := table.distinct("cluster", limits.CLUSTERS)):
            return {"k": len(names)}
    return {"k": Summary.of(borrowed, passes=0)} if borrows else {}


def _marked(subject: Subject, rows: list[Result]) -> list[Result]:
    """Figures that would be others under another seed."""
    if not subject.get("measured") or not subject["measured"].fitted.rows:
        return rows
    seeded = {
        name for name, each in METRICS.items() if each.rests_on_clusters and each.better and each.group != "health"
    }
    return [
        replace(row, text="; ".join(filter(None, (row.text, ONE_FIT))))
        if row.metric in seeded and row.value is not None and row.scope == "overall"
        else row
        for row in rows
    ]


def _started_from(subject: Subject) -> list[Result]:
    settings, saved = subject["settings"], subject.get("saved_centres")
    if not settings.cluster_table or not subject.get("measured") or subject["roles"].has("cluster"):
        return []
    obstacle = saved.obstacle(subject["k"], subject["table"].dimension, settings)
    return [named("started_from", count(not obstacle, subject["usable"], obstacle or saved.run_id))]


def _default_k(subject: Subject) -> list[Result]:
    """What `max_drop` needs to know of this run, now or later."""
    settings, k = subject["settings"], subject.get("k")
    watched = any("max_drop" in rule.tests for rule in settings.checks) or not subject["roles"].has("cluster")
    return [named("default_k", count(k, subject["usable"]))] if k and watched and len(settings.k or ()) != 1 else []


def _shared_queries(study: Study) -> list[str]:
    frames = list(study.searches[1].values()) if study.searches else []
    if (
        len(frames) < 2
        or isinstance(study.settings.queries, Mapping)
        or len({each.dataset.embedding for each in frames}) > 1
    ):
        return []
    return [
        f"Every side was searched with the same query vectors, {frames[0].dataset.embedding_name!r}. That is fair only "
        "if one model embedded them all; otherwise give queries as a mapping by model."
    ]


def _repeated_ids(study: Study, sides: Sides) -> list[str]:
    if not study.searches or not (repeats := sides.census.current_duplicates):
        return []
    return [f"{repeats:,} of the rows repeat an id. Each id took one rank in a search, that of its nearest row."]


def _unlabelled(subject: Subject, sides: Sides) -> list[str]:
    """Without vectors there is no health to say what was left out."""
    if subject["roles"].has("vector"):
        return []
    counts, rows, remarks = subject["scoped_counts"][None], sides.census.rows, []
    if counts.rows < rows:
        lacking = "a cluster or a label" if subject["settings"].unassigned == "drop" else "a label"
        remarks.append(f"{rows - counts.rows:,} of {rows:,} rows lack {lacking}, and were left out.")
    if counts.unassigned:
        remarks.append(f"{counts.unassigned:,} of {rows:,} rows are in no cluster, and count as a cluster of one each.")
    return remarks
