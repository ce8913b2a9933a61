"""`rs.compare`: whether a new embedding beats an old one."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from repeval_spark import progress
from repeval_spark.data.failures import explained
from repeval_spark.data.keeper import Keeper, keeping
from repeval_spark.data.rows import Rows
from repeval_spark.data.snapshot import session_for
from repeval_spark.dataset import Dataset, as_dataset
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.metrics import METRICS
from repeval_spark.metrics.registry import named
from repeval_spark.report import Report
from repeval_spark.results import Result, undefined
from repeval_spark.runs import pairing, probing, similarity, twin, views
from repeval_spark.runs.audit import Audit, Request, audit, given_clustering
from repeval_spark.runs.differences import differences, probe_errors, resampling_errors
from repeval_spark.runs.preparation import place_in_time, showing_range, window_pairs
from repeval_spark.runs.record import Run, Source
from repeval_spark.runs.selection import check_rules, require_time, select_metrics
from repeval_spark.runs.verdict import verdict_rows
from repeval_spark.settings import Settings

_DECIDING = ("sdl", "mdl", "epsilon", "probe_loss", "probe_accuracy", "probe_r2")


@dataclass(frozen=True, eq=False)
class Comparison:
    datasets: tuple[Dataset, Dataset]
    sides: list[Rows]
    request: Request  # the new side's
    settings: Settings  # as given; the request's may do less


@explained()
def compare(old: Dataset | Any, new: Dataset | Any, **settings: Any) -> Report:
    """Score two embeddings of the same rows, and give a verdict. Takes the settings of `evaluate`."""
    return run_comparison(plan_comparison(as_dataset(old), as_dataset(new), Settings.of(settings)))


def plan_comparison(old: Dataset, new: Dataset, settings: Settings) -> Comparison:
    """Pin the sources, and check the settings against their schemas."""
    check_rules(settings, comparing=True)
    if settings.twin is not None:
        raise InputError("A ready twin sample belongs to one embedding. Use window, or audit each side on its own.")
    sides = pairing.read_sides(session_for(old, new), old, new, settings)
    for rows in sides:
        require_time(rows, settings)
    schemas = pairing.schema_of(sides)
    deciding = (settings.decide_by,) if settings.decide_by else _DECIDING if schemas[0].has("label") else ()
    metrics = [select_metrics(rows, settings, deciding) for rows in schemas][-1]
    # The sides are each other's reference. The baseline, and the slower probe, run only when asked for.
    baseline = any("beats_baseline" in rule.tests for rule in settings.checks)
    probed = any(each.group == "probe" for each in select_metrics(schemas[0], settings))
    working = replace(settings, baseline=baseline, probe=settings.probe or (None if probed else ("linear",)))
    return Comparison(
        (old, new), sides, Request(schemas[1], working, metrics, similarity.NEEDS, audited=False), settings
    )


def run_comparison(planned: Comparison) -> Report:
    sides, settings, metrics = planned.sides, planned.request.settings, planned.request.metrics
    sources = [Source.of(data, rows) for data, rows in zip(planned.datasets, (sides[0], sides[-1]), strict=True)]
    progress.step(f"Reading {sources[0].title} and {sources[1].title}")
    audits: dict[str, Audit] = {}
    requests, results = [], list[Result]()
    with keeping(settings.scratch) as keeper, showing_range(sides[0], settings):
        until, timelines = place_in_time(settings, *sides)
        window = window_pairs(settings, until)[0][1] if until else None
        paired = pairing.pair(sides, planned.datasets[1], until, window, timelines, settings, keeper)
        for variant, side, timeline in zip(("old", "new"), paired, (timelines[0], timelines[-1]), strict=True):
            progress.step(f"Auditing the {variant} embedding")
            own = replace(settings, baseline=settings.baseline and variant == "new")
            k = audits["old"].k if audits else _given_k(paired[1])
            requests.append(replace(planned.request, rows=side.rows, settings=own, k=k, timeline=timeline))
            try:
                done = audits[variant] = audit(side.table, side.census, requests[-1])
            except TooFewRows as error:
                raise TooFewRows(f"{error} Only rows that are usable on both sides count.") from None
            rows = done.results + _twin_results(side, done, requests[-1], until, keeper)
            results += [replace(row, variant=variant) for row in rows if row.variant == "observed"]
            results += [row for row in rows if row.variant != "observed" and variant == "new"]
        refine = METRICS["sample_complexity"] in metrics
        try:
            curves = probing.probe_curves(audits, paired[1].rows.dataset.label, settings, refine)
        except InputError as error:
            if settings.decide_by:
                raise
            raise InputError(
                f"{error} A comparison runs the probes unless decide_by names another metric, such as "
                "adjusted_mutual_info."
            ) from None
        alike = similarity.similarity(paired[0].table, audits["old"], audits["new"])
        errors = resampling_errors(list(audits.values()), requests)
    labelled = paired[0].rows.has("label")

    def figures(under: Settings) -> list[Result]:
        now = probing.at_epsilon(curves, under)
        rows = results + probing.probe_results(now, metrics)
        rows += differences(rows, errors | probe_errors(now)) + alike
        return verdict_rows(rows, under, labelled) + rows

    later = views.assignments_of(audits["new"], paired[1].rows), views.maps_of(audits)
    read = [each.survey.health for each in audits.values()], paired[1].census.superseded
    inside = [each.census.rows + each.census.superseded for each in paired]
    times = [(each, each.outside(rows)) for each, rows in zip(timelines, inside, strict=False) if each]
    told = times, audits["new"].labels.remarks(paired[1].rows.dataset.label)
    return Report(Run(sides[0].spark, planned.settings, sources, window, figures, *read, *later, *told))


def _given_k(side: pairing.Paired) -> int | None:
    given = given_clustering(side.table, required=False) if side.rows.has("cluster") else None
    return len(given.clustering.names) if given else None


def _twin_results(
    side: pairing.Paired, done: Audit, request: Request, until: datetime | None, keeper: Keeper
) -> list[Result]:
    """Undefined where there are too few rows, as when a new column is filled only for the latest window."""
    twins, settings = request.twin_metrics, request.settings
    if not twins:
        return []
    try:
        if until:
            return twin.over_windows(side.reach, until, None, done.k, twins, settings, keeper)
        return twin.without_windows(done.table, None, side.rows.dataset.embedding_name, done.k, twins, settings, keeper)
    except TooFewRows as error:
        return [named(each.name, undefined(str(error))) for each in twins]
