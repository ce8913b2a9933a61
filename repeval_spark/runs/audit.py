"""One embedding's audit: the groups health, geometry, internal, external and learnability, in shared passes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from repeval_spark import estimators, limits, progress
from repeval_spark.data.census import Census
from repeval_spark.data.markers import label_remarks
from repeval_spark.data.rows import Rows
from repeval_spark.data.scan import Fold, Part
from repeval_spark.data.table import Table
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import FromColumn
from repeval_spark.kernels.health import Fault
from repeval_spark.metrics import Metric, apply, needs_of
from repeval_spark.metrics.geometry import neighborhoods_of
from repeval_spark.metrics.health import Intake, Timeline
from repeval_spark.metrics.registry import Only, named
from repeval_spark.passes import fitting, partitions, samples
from repeval_spark.passes.contingency import MOST_LABELS, Contingency
from repeval_spark.passes.distances import needs_pairs
from repeval_spark.passes.fitting import Fitted
from repeval_spark.passes.partitions import Measured
from repeval_spark.passes.slices import Slicing, find_slicings
from repeval_spark.passes.survey import Survey, label_counts, non_null, summary_parts, survey
from repeval_spark.results import Result, count, undefined
from repeval_spark.runs import baseline, sweep
from repeval_spark.runs.scoring import Scored, score, strata_for
from repeval_spark.runs.selection import fractional_label, without
from repeval_spark.settings import Settings

_FEW_WHOLE_VALUES = 100  # a floating-point label with so few values, all whole, holds classes


@dataclass(frozen=True, eq=False)
class Request:
    """What is asked of a table."""

    rows: Rows
    settings: Settings
    metrics: Sequence[Metric]
    extra_needs: frozenset[str] = frozenset()
    repeat: int = 0  # which clustering seed
    audited: bool = True  # False for one of several repeated fits
    k: int | None = None  # in a comparison, the other side's; it replaces a default or suggested k
    timeline: Timeline | None = None

    @property
    def twin_metrics(self) -> list[Metric]:
        return [each for each in self.metrics if each.group == "twin"]

    @property
    def needs(self) -> frozenset[str]:
        needs = needs_of(self.metrics) | self.extra_needs
        if self.twin_metrics and self.rows.has("cluster"):  # its count is the twin's k
            needs |= {"partition"}
        return needs | {"partition", "squared_silhouettes"} if len(self.settings.k or ()) > 1 else needs

    @property
    def clustered(self) -> bool:
        noisy = self.settings.estimator is not None and not self.rows.has("cluster")
        return bool(self.needs & {"partition", "counts", "learning", *(["noise"] if noisy else [])})

    @property
    def sampled(self) -> bool:
        fits = self.clustered and (self.settings.baseline or not self.rows.has("cluster"))
        return (
            fits
            or needs_pairs(self.needs, self.settings.cosine)
            or bool(self.needs & {"neighborhoods", "sequence", "pool"})
        )

    @property
    def keyed(self) -> bool:
        """Whether every row needs a key of its own, or the ids need counting."""
        return self.sampled or bool(self.twin_metrics or self.needs & {"curves", "intake", "learning"})


@dataclass(frozen=True, eq=False)
class Labels:
    values: Sequence[str] | None  # None: there is no label, or it has too many values to list
    continuous: bool

    def remarks(self, name: str) -> list[str]:
        return [] if self.continuous else list(label_remarks(name, self.values or ()))


@dataclass(eq=False)
class Audit:
    """The results, and what later steps (probes, twin samples, comparisons, assignments) build on."""

    survey: Survey
    slicings: Sequence[Slicing]
    labels: Labels
    k: int | None = None
    results: list[Result] = field(default_factory=list)
    coded: Table | None = None
    measured: Measured | None = None
    labelled: Block | None = None

    @property
    def table(self) -> Table:
        return self.survey.table


def audit(table: Table, census: Census, request: Request) -> Audit:
    slicings, labels = find_slicings(table, request.rows.slices), _labels(table, request)
    lacking: Only = "classes" if labels.continuous else "quantity"
    request = replace(request, metrics=without(lacking, request.metrics, request.settings))
    settings, needs, rows = request.settings, request.needs, request.rows
    given = (
        given_clustering(table, required="partition" in needs) if rows.has("cluster") and request.clustered else None
    )
    strata = strata_for(needs, table.rows, settings.cosine, slicings)
    if settings.k:
        _require_cluster_limit(settings.k[-1], table.dimension)
    parts = summary_parts(needs, table.rows, slicings) | _counting_parts(table, request, labels)
    if given:  # an existing clustering is measured in the first pass
        table, parts = partitions.coded(table, [given]), parts | partitions.partition_parts([given], strata)
    progress.step("Checking the vectors", table.rows)
    first = survey(table, rows.dataset.embedding_name, settings.max_invalid, _pool_rows(table, request, labels), parts)
    usable = first.health.usable
    done = Audit(first, slicings, labels)
    if usable < 2:
        return _unscored(done, census, request)
    if "labelled" in first.found and not first.found["labelled"]:
        raise InputError(f"No usable row has a label in {rows.dataset.label!r}. Check the column, and any join.")
    done.k = _choose_k(request, first, labels, given)
    gaussian = baseline.Gaussian(first.pool, settings.seed) if first.pool is not None else None
    if request.clustered:
        done.results += _cluster_results(done, request, given, strata, gaussian)
    done.results += _table_results(done, census, request, gaussian)
    watched = any("max_drop" in rule.tests for rule in settings.checks)
    if (
        done.k
        and len(settings.k or ()) != 1
        and (request.clustered or request.twin_metrics)
        and ((watched and given) or not rows.has("cluster"))
    ):
        done.results.append(named("default_k", count(done.k, usable)))
    if "curves" in needs:
        gathered = first.found.pop("labelled sample", None)
        done.labelled = samples.sample_from(
            done.table, gathered, settings.probe_rows, first.found["labelled"], samples.labelled
        )
    return done


def _unscored(done: Audit, census: Census, request: Request) -> Audit:
    """A window with no vectors is the very thing that a scheduled audit must report and fail its checks on."""
    health, name = done.survey.health, request.rows.dataset.embedding_name
    if not request.settings.window or request.rows.has("partner"):
        if health.faults[Fault.NULL] == health.rows:
            raise TooFewRows(f"Every vector in {name!r} is null or empty. Check the column, and any where filter.")
        raise TooFewRows(
            f"Only {health.usable} of {health.rows:,} rows has a usable vector. An audit needs at least two."
        )
    done.survey.found.setdefault("distinct", health.usable)
    done.results = _table_results(
        done, census, replace(request, metrics=[m for m in request.metrics if m.group == "health"]), None
    )
    reason = undefined("the window has fewer than two usable vectors", health.usable)
    done.results += [named(each.name, reason) for each in request.metrics if each.group != "health"]
    return done


def given_clustering(table: Table, required: bool) -> Fitted | None:
    """The cluster column. None if it has too many values to list and only their counts are wanted."""
    most = limits.most_clusters(table.dimension)
    names = table.distinct("cluster", most)
    if names is None and required:
        raise InputError(
            f"The cluster column has more than {most:,} clusters, the limit at {table.dimension:,} dimensions for "
            "metrics that use vectors. Choose metrics from health, geometry and external, which have no limit."
        )
    if names == []:
        raise InputError("Every value of the cluster column is null or noise. Check the column, and any join.")
    return (
        None
        if names is None
        else Fitted(FromColumn("cluster", sorted(names, key=lambda name: (len(name), name))), "the cluster column")
    )


def _labels(table: Table, request: Request) -> Labels:
    rows, task = request.rows, request.settings.task
    wanted = request.needs & {"counts", "curves"} or (
        (request.clustered or request.twin_metrics) and not (request.settings.k or rows.has("cluster"))
    )
    if not rows.has("label") or not wanted:
        return Labels(None, False)
    values = table.distinct("label", MOST_LABELS)
    if task is None and fractional_label(rows):
        whole = values is not None and len(values) <= limits.CLASSES and all(float(each) % 1 == 0 for each in values)
        if whole and len(values or ()) > _FEW_WHOLE_VALUES:
            raise InputError(
                f"The label {rows.dataset.label!r} holds {len(values or ()):,} whole numbers as floats, which could be "
                "classes (pandas makes them floats when one is missing) or a quantity. Set task='classification' or "
                "task='regression'."
            )
        return Labels(values, not whole)
    return Labels(values, task == "regression")


def _counting_parts(table: Table, request: Request, labels: Labels) -> dict[Hashable, Part]:
    parts: dict[Hashable, Part] = {}
    if request.rows.has("cluster"):
        parts["assigned"] = Fold(partial(non_null, "cluster"))
    if request.needs & {"counts", "curves"}:
        parts["labelled"] = Fold(partial(non_null, "label"))
    if labels.values and not labels.continuous and not request.settings.k and not request.rows.has("cluster"):
        parts["classes"] = Fold(label_counts)
    if "curves" in request.needs:
        wanted = request.settings.probe_rows
        limits.require_sample("probe_rows", min(wanted, table.rows), table.dimension)
        parts["labelled sample"] = samples.sampler(wanted, table.non_null("label"), table.dimension, samples.labelled)
    return parts


def _pool_rows(table: Table, request: Request, labels: Labels) -> int:
    """Enough for the largest k that the run could settle on."""
    settings = request.settings
    if not request.sampled:
        return 0
    if request.rows.has("cluster") or not request.clustered:
        return limits.EXACT_ROWS
    limits.require_sample("fit_rows", min(settings.fit_rows or 0, table.rows), table.dimension)
    own = estimators.own_count(settings.estimator) if settings.estimator is not None else request.k
    ks = settings.k or ([own] if own else range(1, max(100, min(len(labels.values or ()), limits.CLASSES)) + 1))
    return max(limits.EXACT_ROWS, 11 * max(ks), *(fitting.fit_rows(settings, k, table.dimension) for k in ks))


def _choose_k(request: Request, first: Survey, labels: Labels, given: Fitted | None) -> int | None:
    """None leaves the number to the user's estimator."""
    settings, usable = request.settings, first.health.usable
    if settings.k and not request.rows.has("cluster"):
        for name, rows in (("the number of usable rows", usable), ("fit_rows", settings.fit_rows or usable)):
            if settings.k[-1] > rows:
                raise TooFewRows(f"k is {settings.k[-1]:,}, above {name}, {rows:,}. Lower k.")
    if settings.k or settings.estimator is not None:
        return settings.k[0] if settings.k else None
    if given:
        return len(first.found["moments", 0].filled)
    if request.k:
        return request.k
    classes = len(first.found.get("classes", ()))
    return classes if 2 <= classes <= limits.CLASSES else math.isqrt(min(usable, 10_000))


def _require_cluster_limit(k: int, dimension: int) -> None:
    if k > limits.most_clusters(dimension):
        raise InputError(
            f"k is {k:,}; the limit at {dimension:,} dimensions is {limits.most_clusters(dimension):,}. Lower k."
        )


def _cluster_results(
    done: Audit,
    request: Request,
    given: Fitted | None,
    strata: list[Slicing | None],
    gaussian: baseline.Gaussian | None,
) -> list[Result]:
    settings, needs, table = request.settings, request.needs, done.table
    if request.rows.has("cluster") and given is None:
        counts = Contingency(table, 0, None, None, done.slicings).counts({})
        return Scored({}, counts).results(request.metrics)
    results: list[Result] = []
    swept = settings.k if settings.k and len(settings.k) > 1 else ()
    if swept:
        assert gaussian is not None
        suggestion = sweep.suggest_k(table.spark, gaussian, done.survey.health.usable, swept, settings)
        done.k, results = request.k or suggestion.k, suggestion.results
    ks = [done.k, *(k for k in swept if k != done.k)]  # the reported one comes first
    if given:
        measured, done.coded = partitions.measured([given], strata, done.survey.found), partitions.coded(table, [given])
    else:
        if request.audited:
            progress.step("Fitting the clusters")
        mllib = request.audited and not swept
        pool = fitting.led_by(done.survey.health.far_rows, done.survey.sample)
        fits = [fitting.fit(table.spark, pool, k, settings, request.repeat, mllib) for k in ks]
        table = fitting.predicting(table, fits)
        measured = partitions.refine(table, fits, strata, settings.cosine)
        done.coded = partitions.coded(table, [measured[0].fitted])
    done.measured = measured[0]
    coded = partitions.coded(table, [each.fitted for each in measured]) if swept else done.coded
    each_needs = [needs, *[needs - {"learning", "sequence"}] * (len(ks) - 1)]
    scored = score(coded, measured, each_needs, settings, done.slicings, done.labels.values)
    results += scored[0].results(request.metrics)
    if swept:
        results += sweep.sweep_results(
            swept, [scored[ks.index(k)] for k in swept], [each.name for each in request.metrics]
        )
    if settings.baseline and gaussian:
        progress.step("Scoring the random baseline")
        results += baseline.cluster_baseline(table.spark, gaussian, scored[0], done.k, request.metrics, settings)
    return results


def _table_results(done: Audit, census: Census, request: Request, gaussian: baseline.Gaussian | None) -> list[Result]:
    """The groups health and geometry."""
    first, usable = done.survey, done.survey.health.usable
    assigned = done.measured.partition.rows if done.measured else first.found.get("assigned", usable)
    summaries: dict[str, Any] = {
        name: first.found[name] for name in ("scatter", "bearing", "distinct") if name in first.found
    }
    intake = Intake(
        first.health.rows + census.superseded, census.duplicate_ids, census.superseded, done.table.dimension
    )
    summaries |= {"health": first.health, "intake": intake, "superseded": census.superseded, "noise": usable - assigned}
    if request.timeline:
        summaries["timeline"] = request.timeline
        summaries |= {"outside": request.timeline.outside(intake.rows)} if request.settings.window else {}
    results = []
    if "neighborhoods" in request.needs:
        summaries["neighborhoods"] = neighborhoods = neighborhoods_of(first.sample, len(first.sample) == usable)
        if request.settings.baseline and gaussian:
            results += baseline.geometry_baseline(gaussian, len(neighborhoods.gaps), request.metrics)
    for slicing in (each for each in done.slicings if each in first.found):
        for code, key in enumerate(slicing.keys):
            own = {"health": first.found[slicing].group(code), "superseded": 0}
            results += apply(request.metrics, own, scope="slice", key=key)
    return apply(request.metrics, summaries) + results
