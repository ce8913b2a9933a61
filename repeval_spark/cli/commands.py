"""What each subcommand does. Spark is imported late: help, `metrics` and bad settings need none."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console, RenderableType

from repeval_spark import progress
from repeval_spark.cli import signals
from repeval_spark.errors import InputError, unknown
from repeval_spark.metrics import METRICS, Metric
from repeval_spark.metrics.selection import check_names
from repeval_spark.options import config, parsing
from repeval_spark.report import console
from repeval_spark.spark import session
from repeval_spark.spark.failures import explained

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from repeval_spark.report.record import Source
    from repeval_spark.report.report import Report
    from repeval_spark.studies.study import Study


def run(options: dict[str, Any]) -> None:
    command = options.pop("command")
    jobs = {name: partial(_job, command=name) for name in ("audit", "compare", "rank", "issues")}
    commands: dict[str, Callable[..., None]] = {"demo": _demo, "history": _history, "metrics": _metrics, **jobs}
    commands[command](options)


def _job(options: dict[str, Any], command: str) -> None:
    job = config.load_job(options.get("config"), options, command)
    check_names(job.settings, command != "audit")
    _check_html_target(job.outputs.html)
    if job.outputs.output is None and any("max_drop" in rule.tests for rule in job.settings.checks):
        raise InputError("A max_drop check looks back at saved runs. Set output to the results table.")
    with _started(*(each.source for each in job.datasets.values())) as (spark, ours), explained():
        (_issues if command == "issues" else _carry_out)(job, spark, ours, options)


def _issues(job: config.Job, spark: "SparkSession", ours: bool, options: dict[str, Any]) -> None:
    from repeval_spark.cli import issues
    from repeval_spark.report.record import Source
    from repeval_spark.spark.keeper import require_scratch_outside
    from repeval_spark.studies.issues.find import read_for_issues

    (dataset,) = job.datasets.values()
    rows = read_for_issues(dataset, job.issues, job.settings)
    require_scratch_outside(spark, job.settings.scratch, rows.snapshots)
    _check_targets(spark, {"output": (job.outputs.output, issues.COLUMNS)}, ours, [Source.of(rows.dataset, rows)])
    issues.check_output(rows, job)
    valid = [console.Grid("", ["note"], [["The settings and the schema are valid. Nothing was computed or written."]])]

    def show(grids: list[console.Grid], records: list[dict[str, Any]]) -> None:
        _show(options, lambda: records, lambda: console.tables(grids))

    if options["dry_run"]:
        show(valid, [])
    else:
        issues.find(rows, job, show)


def _carry_out(job: config.Job, spark: "SparkSession", ours: bool, options: dict[str, Any]) -> None:
    from repeval_spark.cli import dry_run
    from repeval_spark.studies.audit import plan_audit
    from repeval_spark.studies.compare import plan_comparison
    from repeval_spark.studies.rank import plan_ranking
    from repeval_spark.studies.study import carry_out

    first, *others = job.datasets.values()
    if job.command == "rank":
        study = plan_ranking(job.datasets, job.settings)
    else:
        study = plan_comparison(first, others[0], job.settings) if others else plan_audit(first, job.settings)
    _ = study.searches
    _check_tables(spark, job.outputs, ours, study)
    if job.outputs.assignments and "clustered_table" not in study.outline().names:
        raise InputError("assignments needs clusters of vectors. Add a cluster metric, such as silhouette_squared.")
    if options["dry_run"]:
        grids = dry_run.describe(study)
        rows = [dict(zip(grid.headers, cells, strict=True)) for grid in grids for cells in grid.rows]
        _show(options, lambda: rows, lambda: console.tables(grids))
    else:
        _deliver(carry_out(study), job.outputs, options)


def _deliver(report: "Report", outputs: config.Outputs, options: dict[str, Any]) -> None:
    from repeval_spark.report import store, terminal

    try:
        if outputs.output:
            report.save(outputs.output)
        if outputs.html:
            report.to_html(outputs.html)
            progress.step(f"Wrote {outputs.html}")
        if outputs.assignments:
            report.save_assignments(outputs.assignments)
    finally:  # a failed write must not cost the figures
        _show(
            options,
            partial(store.records, report.run, report.results),
            partial(terminal.report, report.page(), options.get("all", False)),
        )
    report.raise_for_checks()


def _demo(options: dict[str, Any]) -> None:
    folder = Path(".", options["folder"])
    with _started() as (spark, _):
        from repeval_spark.cli.demo import write_digits

        source = write_digits(spark, folder)
    outputs = {"output": f"{folder}/audits", "html": str(folder / "report.html")}
    _job(options | outputs | {"source": source, "label": "digit", "dry_run": False}, command="audit")


def _history(options: dict[str, Any]) -> None:
    runs = parsing.parse_as("runs", options["runs"], parsing.whole(1, 1_000))
    names = [each.name for name in options.get("metrics", "").split(",") if name for each in _named(name.strip())]
    with _started(options["table"]):
        from repeval_spark.report import store
        from repeval_spark.report.history import trend_grids

        frame = store.history(options["table"], options.get("name"))
        chosen = frame.where(frame["metric"].isin(names) | (frame["scope"] == "check")) if names else frame
        trend = store.trends(chosen, runs)
    if not (trend["scope"] == "overall").any():
        raise InputError(f"No saved result in {options['table']} matches. Check --name and --metrics.")
    overall = trend[trend["scope"] == "overall"].drop(columns=["scope", "key"])
    rows = overall.astype(object).where(overall.notna(), None).to_dict("records")
    _show(options, lambda: rows, lambda: console.tables(trend_grids(trend)))


def _metrics(options: dict[str, Any]) -> None:
    chosen = _named(options["name"]) if "name" in options else list(METRICS.values())
    rows = [(each.name, each.group, each.better, each.description) for each in chosen]
    grid = console.Grid("", ["metric", "group", "better", "what it is"], [[cell or "" for cell in row] for row in rows])
    records = [dict(zip(("name", "group", "better", "description"), row, strict=True)) for row in rows]
    _show(options, lambda: records, lambda: console.tables([grid]))


def _named(name: str) -> list[Metric]:
    chosen = [each for each in METRICS.values() if name in (each.name, each.group)]
    if not chosen:
        raise unknown("metric or group", name, [*METRICS, *(each.group for each in METRICS.values())])
    return chosen


@contextmanager
def _started(*tables: str) -> Iterator[tuple["SparkSession", bool]]:
    """The session, and whether it was made for this command and so ends with it."""
    running = session.running_session()
    if running is None:
        progress.step("Starting Spark")
    spark = running or session.current_session(session.suited_to(tables))
    with signals.own_jobs(spark):
        yield spark, running is None


def _check_html_target(path: str | None) -> None:
    if path is not None:
        target = Path(path).expanduser().absolute()
        nearest = next(each for each in (target, *target.parents) if each.exists())
        if nearest.is_dir() == (nearest == target) or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write the HTML report to {path}. Give the name of a file in a writable folder.")
        if target.is_file() and target.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{path} exists and is not an HTML file. Give the report a name that ends in .html.")


def _check_tables(spark: "SparkSession", outputs: config.Outputs, ours: bool, study: "Study") -> None:
    from repeval_spark.report import cluster_table, store

    timed = ["time"] if any(rows.has("time") for rows in study.frames) else []
    targets = {
        "output": (outputs.output, store.SCHEMA.names),
        "assignments": (outputs.assignments, [*store.ASSIGNMENT_COLUMNS, *timed]),
        "cluster-table": (study.settings.cluster_table, cluster_table.REQUIRED),
    }
    _check_targets(spark, targets, ours, study.sources)


def _check_targets(spark: "SparkSession", targets: dict[str, Any], ours: bool, sources: list["Source"]) -> None:
    """`targets` gives, for each option, a table or None, and the columns that it must have."""
    from repeval_spark.report import store
    from repeval_spark.spark.locations import Location

    places = {option: Location.of(spark, target) for option, (target, _) in targets.items() if target}
    if any(one.holds(other) for one, other in permutations(places.values(), 2)):
        raise InputError("output, assignments and cluster_table hold different columns. Give each a table of its own.")
    for option, place in places.items():
        if ours and place.is_forgotten(spark):
            raise InputError(
                f"This Spark session keeps table names only until it ends, so {str(place)!r} could not be found again. "
                f"Give a path: --{option} ./{place}"
            )
        store.check_target(spark, targets[option][0], sources, targets[option][1])


def _show(options: dict[str, Any], rows: Callable[[], Any], tables: Callable[[], RenderableType]) -> None:
    progress.finished()
    if options["json"]:
        print(json.dumps(rows(), default=lambda value: getattr(value, "isoformat", value.__str__)(), allow_nan=False))
    elif sys.stdout.isatty():
        Console().print(tables())
    else:  # a scheduler's log, whose encoding may lack the signs
        encoding = sys.stdout.encoding or "utf-8"
        print(console.as_text(tables()).encode(encoding, "backslashreplace").decode(encoding))
