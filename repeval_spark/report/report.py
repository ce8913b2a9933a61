"""The report that `evaluate` and `compare` return."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd
from pyspark.sql import DataFrame

from repeval_spark.errors import CheckFailed, InputError, unknown
from repeval_spark.metrics import METRICS
from repeval_spark.options import parsing
from repeval_spark.options.settings import EPSILONS, digest
from repeval_spark.report import checks, cluster_table, console, findings, ranking, store, terminal
from repeval_spark.report.lookup import Lookup
from repeval_spark.report.page import Page
from repeval_spark.report.record import Run
from repeval_spark.results import Result
from repeval_spark.spark.failures import explained
from repeval_spark.spark.locations import Location

_TREND_RUNS = 30


class Report:
    """A run's results. Printing it gives tables; a notebook shows charts too."""

    def __init__(self, run: Run) -> None:
        self.run = run
        start = run.window.start if run.window else None
        rows = (replace(row, window_start=row.window_start or start) for row in run.figures(run.settings))
        order = {name: place for place, name in enumerate(METRICS)}
        self._figures = sorted(rows, key=lambda row: order[row.metric])
        self.checks = checks.judge(run.settings.checks, self._figures, None)
        self._saved_in: Location | None = None

    @property
    def results(self) -> list[Result]:
        """Every row, the checks' outcomes last."""
        return self._figures + self.checks

    @property
    def findings(self) -> list[str]:
        """What the run found, in sentences, most urgent first."""
        found = Lookup(self.results, self.run.comparing)
        return [*findings.problems(self.run, found), *findings.notes(self.run, found)]

    @property
    def verdict(self) -> str | None:
        """For a comparison: better, worse, mixed, same, inconclusive or changed."""
        return self["verdict"].text if self.run.comparing else None

    @property
    def reason(self) -> str | None:
        """The sentences behind the verdict, or behind a ranking's choice."""
        if self.run.models:
            return ranking.choice(self.run, Lookup(self._figures, False))
        return self["verdict_reason"].text if self.run.comparing else None

    @property
    def ranking(self) -> pd.DataFrame:
        """A row for each model, best first. The verdict is against the leader, or with `compress`, the original."""
        if not self.run.models:
            raise InputError("Only a ranking has models. Use rs.rank.")
        return ranking.frame(Lookup(self._figures, False))

    def __getitem__(self, metric: str) -> Result:
        """The overall observed result; in a comparison, the difference."""
        found = self.get(metric) if metric in METRICS else None
        if found is None:
            absent = f"This report has no overall {metric}. Add it to metrics, or use get() for another scope."
            raise KeyError(absent if metric in METRICS else str(unknown("metric", metric, METRICS)))
        return found

    def __contains__(self, metric: str) -> bool:
        return any(row.metric == metric for row in self._figures)

    def get(
        self, metric: str, variant: str | None = None, scope: str | None = None, key: object = None, **params: object
    ) -> Result | None:
        """The first row that matches, or None. `params` are at, model, probe and epsilon; a key implies its scope."""
        if metric not in METRICS:
            raise unknown("metric", metric, METRICS)
        between = self.run.comparing or (METRICS[metric].group == "compare" and metric not in ranking.OWN)
        variant = variant or ("difference" if between else "observed")
        scope, text = scope or ("overall" if key is None else None), None if key is None else str(key)
        rows = (row for row in self.results if row.metric == metric and row.variant == variant)
        return next(
            (row for row in rows if scope in (None, row.scope) and text in (None, row.key) and row.has_options(params)),
            None,
        )

    def to_dict(self) -> dict[str, float]:
        """The overall figures of the data itself, under names that `mlflow.log_metrics` accepts."""
        by_name = defaultdict(list)
        for row in self._figures:
            observed = row.variant in ("observed", "old", "new", "difference")
            if observed and row.scope == "overall" and row.value is not None and row.metric != "verdict_reason":
                by_name[_flat_name(row)].append((row.params, float(row.value)))
        figures = {}
        for name, rows in by_name.items():
            for params, value in rows:  # models whose names differ only in signs that MLflow refuses get a hash each
                figures[name if len(rows) == 1 else f"{name}.{digest(params)[:6]}"] = value
        return figures

    def to_pandas(self) -> pd.DataFrame:
        """Every row, in the results table's columns."""
        return store.as_arrow(self.run, self.results).to_pandas()

    def with_epsilon(self, epsilon: float | str | list[float | str]) -> Report:
        """The same run with SDL and sample complexity derived for other losses, from the curves already measured."""
        if not any(METRICS[row.metric].group == "probe" for row in self._figures):
            raise InputError("This report has no loss-data curve. Evaluate with metrics='probe' first.")
        settings = replace(self.run.settings, epsilon=parsing.parse_as("epsilon", epsilon, EPSILONS))
        return Report(replace(self.run, settings=settings))

    def clusters(self) -> pd.DataFrame:
        """A row for each cluster of `assignments()`: its size, silhouette, change, leading labels and central rows."""
        return self._clusters[self._clusters["size"] > 0].drop(columns="centre").reset_index(drop=True)

    @cached_property
    @explained()
    def _clusters(self) -> pd.DataFrame:
        if self.run.clusters is None:
            raise InputError("This run measured no clusters. Add a cluster metric, such as silhouette_squared.")
        return self.run.clusters(self._figures)

    def save_clusters(self) -> bool:
        """Append the clusters and their centres to `cluster_table`. A run with that setting has already done so."""
        if not self.run.settings.cluster_table:
            raise InputError("This run has no cluster_table. Set it when you evaluate.")
        start = self.get("started_from")
        origin = start.text if start and start.value else None
        saved_at, location = cluster_table.save(self.run, self._figures, self._clusters, origin, self._failed)
        return self._after_saving(saved_at, "the clusters", location)

    @property
    def _failed(self) -> bool:
        return any(map(checks.failed, self.checks))

    def _after_saving(self, saved_at: datetime | None, what: str, location: Location) -> bool:
        """A retry takes the time of the attempt that saved first, so that all of the run's tables join on `run_at`."""
        if saved_at:
            self.run = replace(self.run, run_at=saved_at)
        return store.told(saved_at is None, what, location)

    @explained()
    def assignments(self) -> DataFrame:
        """Each usable row's id, time, cluster and silhouette_squared, from the snapshot that was audited."""
        if self.run.assignments is None:
            raise InputError("This run measured no clusters. Add a cluster metric, such as silhouette_squared.")
        return self.run.assignments()

    @explained()
    def save(self, table: store.Target) -> bool:
        """Append the results to a Delta table, by name or path, in one commit. False if the run was already there.

        `max_drop` checks are judged here, against the runs that the table holds.
        """
        location, exists = store.check_target(self.run.spark, table, self.run.sources)
        watched = [rule.metric for rule in self.run.settings.checks if "max_drop" in rule.tests]
        earlier = store.earlier_runs(self.run, location, watched) if watched and exists else {}
        # A cluster column's count is an outcome, and drifts as the table grows.
        slack = 0.1 if self.run.sources[-1].dataset.cluster else 0.0
        self.checks = checks.judge(self.run.settings.checks, self._figures, earlier, slack)
        if watched and self._failed and self.run.settings.cluster_table and self.run.clusters:
            cluster_table.mark_failed(self.run)
        saved_at = store.save(self.run, self.results, location)
        self._saved_in = location
        return self._after_saving(saved_at, f"{len(self.results):,} results", location)

    @explained()
    def save_assignments(self, table: store.Target) -> bool:
        """Append `assignments()`, with the run's name, id and time, to a Delta table. False if they were there."""
        frame = store.labelled_assignments(self.run, self.assignments())
        location, exists = store.check_target(self.run.spark, table, self.run.sources, frame.columns)
        if exists:
            frame = store.in_types_of(frame, location)
        saved_at = store.append(frame, location, self.run, store.identity(self.run, self._figures))
        return self._after_saving(saved_at, "the assignments", location)

    def raise_for_checks(self) -> None:
        """Raise `CheckFailed` if a check failed, unless its severity is warn."""
        if failed := [row for row in self.checks if checks.failed(row)]:
            raise CheckFailed("; ".join(f"{row.key} {row.text}" for row in failed))
        if any(row.text == checks.UNSAVED for row in self.checks):
            raise InputError(
                "A max_drop check looks back at saved runs. Call report.save(table) before raise_for_checks()."
            )

    @explained()
    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained page, written to `path` if there is one. After `save`, it shows the trend too."""
        from repeval_spark.report import html  # matplotlib takes a second to import

        trend = None
        if self._saved_in:
            trend = store.trends(store.saved_rows(self.run.spark, self._saved_in, series=self.run.series), _TREND_RUNS)
        page = html.page(self.page(), trend)
        if path is not None:
            Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
            Path(path).expanduser().write_text(page, encoding="utf-8")
        return page

    def to_text(self, all: bool = False) -> str:
        """As the command prints it; with `all`, every figure."""
        return console.as_text(terminal.report(self.page(), all))

    def page(self) -> Page:
        """What the text and the HTML both show."""
        sampled = self.run.clusters and self.run.maps  # or the clusters' contents would cost another pass
        return Page.of(self.run, self.results, self.clusters() if sampled and not self.run.comparing else None)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()


def _flat_name(row: Result) -> str:
    """A row's variant, metric, parameters and kind of bound, in the signs that MLflow accepts."""
    parts = [
        row.metric,
        *(f"{name}_{value}" for name, value in row.options.items() if (name, value) != ("epsilon", "auto")),
    ]
    if row.variant != "observed":
        parts.insert(0, row.variant)
    if "bound" in row.kind:
        parts.append(row.kind)
    return ".".join(re.sub(r"[^\w-]", "_", part) for part in parts)[:240]
