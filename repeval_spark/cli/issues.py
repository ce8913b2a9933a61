"""`repeval issues`: count the rows to fix, show the worst, and save them all."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from repeval_spark import progress
from repeval_spark.kernels.health import id_text
from repeval_spark.options.config import Job
from repeval_spark.options.settings import digest
from repeval_spark.report import store
from repeval_spark.report.console import Grid
from repeval_spark.report.record import Run, Source
from repeval_spark.results import Result, number
from repeval_spark.spark.columns import struct_of
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.ids import hash_inputs
from repeval_spark.spark.keeper import keeping
from repeval_spark.spark.locations import Location
from repeval_spark.studies.issues.find import issues_of, kinds_of
from repeval_spark.studies.issues.kinds import public_fields
from repeval_spark.studies.issues.search import Issues

COLUMNS = ("name", "run_id", "run_at", "id", "kind", "score", "suggested_label", "duplicate_of", "detail")
_WORST = 10
_ADVICE = {
    "suspect_label": "Their neighbours and a classifier both point to another label. Review them, highest score first.",
    "label_conflict": "A copy of each has another label, which is at least as well supported. Choose one label.",
    "near_duplicate": "Each repeats a row with the same label that is kept. rs.deduplicate drops them.",
    "repeated_id": "Ids that several rows have. Do not drop these by id: rs.deduplicate removes the true copies.",
    "outlier": "Far from every other row. Look for junk, or for a topic that is missing.",
    "unusable": "The vector is null or corrupt. Embed them again.",
}


def check_output(rows: SourceFrame, job: Job) -> None:
    """Refuse, before any work, an output table that could not hold this run's ids or labels."""
    if job.outputs.output:
        empty = rows.spark.createDataFrame([], struct_of(public_fields(rows, job.issues.every_row)))
        _for_output(empty, rows, _run(rows, job), job)


def find(rows: SourceFrame, job: Job, show: Callable[[list[Grid], list[dict[str, Any]]], None]) -> None:
    """Search and save. `show` is given the tables to print, and the same as records, even if the save fails."""
    run = _run(rows, job)
    with keeping(job.settings.scratch) as keeper:
        issues = issues_of(rows, job.issues, job.settings)
        progress.step("Searching for every row's neighbours")
        found = keeper.keep(issues.frame, required=False)
        flagged = found.where("flagged") if job.issues.every_row else found
        # The hashes say which rows were found, and add up to the same in any order.
        finding = F.xxhash64(*hash_inputs(F.col("id"), rows.type_of("id")), "kind", "suggested_label", "duplicate_of")
        totals = (
            flagged.groupBy("kind").agg(F.count("*"), F.sum(finding.cast("decimal(38, 0)")), F.sum("score")).collect()
        )
        place = F.row_number().over(Window.partitionBy("kind").orderBy(F.desc("score"), F.col("id").cast("string")))
        worst = flagged.withColumn("place", place).where(F.col("place") <= _WORST).orderBy("place").drop("place")
        examples = [row.asDict(True) for row in worst.collect()]
        counts = {kind: count for kind, count, *_ in totals}
        records = [
            {
                "kind": kind,
                "rows": None if kind in issues.not_checked else counts.get(kind, 0),
                "not_checked": issues.not_checked.get(kind),
                "worst": [row for row in examples if row["kind"] == kind],
            }
            for kind in kinds_of(rows, job.issues)
        ]
        try:
            if job.outputs.output:
                figures = [
                    Result(score, n_rows=count, exact_count=int(hashes), metric=kind)
                    for kind, count, hashes, score in sorted(totals)
                ]
                _save(found, rows, run, job, figures)
        finally:
            show(_grids(run, rows, job, issues, records), records)


def _run(rows: SourceFrame, job: Job) -> Run:
    return Run(rows.spark, job.settings, [Source.of(rows.dataset, rows)], None, lambda _: [])


def _save(found: DataFrame, rows: SourceFrame, run: Run, job: Job, figures: list[Result]) -> None:
    # Without a run id, the same findings in the same data are one run, however often they are saved.
    app_id = digest([store.identity(replace(run, fresh_id=""), figures), asdict(job.issues)])
    run = replace(run, fresh_id=app_id[:32])
    frame, location = _for_output(found, rows, run, job)
    store.told(store.append(frame, location, run, app_id) is None, f"the issues, as run {run.run_id},", location)


def _for_output(found: DataFrame, rows: SourceFrame, run: Run, job: Job) -> tuple[DataFrame, Location]:
    """The findings in the columns and types of the output table, and that table."""
    if not rows.has("label"):
        found = found.drop("suggested_label")  # it is all null, and so suits a table with labels of any type
    frame = store.labelled_assignments(run, found)
    location, exists = store.check_target(run.spark, job.outputs.output or "", run.sources, COLUMNS)
    if exists:
        return store.in_types_of(frame, location), location
    if not rows.has("label"):
        frame = frame.withColumn("suggested_label", F.lit(None).cast("string"))
    return frame.select(*COLUMNS, *(name for name in frame.columns if name not in COLUMNS)), location


def _grids(run: Run, rows: SourceFrame, job: Job, issues: Issues, records: list[dict[str, Any]]) -> list[Grid]:
    totals = []
    for record in records:
        if record["not_checked"]:
            totals.append((record["kind"], "-", f"Not checked, since {record['not_checked']}."))
        else:
            totals.append((record["kind"], f"{record['rows']:,}", _ADVICE[record["kind"]] if record["rows"] else ""))
    remarks = list(issues.remarks)
    if not rows.has("label") and not job.issues.kinds:
        remarks.append("Labels were not checked, since no label column was named. To check them, add --label.")
    grids = [Grid(f"Rows to fix in {run.name}", ["kind", "rows", "note"], totals), Grid.of("", {"note": remarks})]
    grids += [_examples(record["kind"], record["worst"]) for record in records if record["worst"]]
    return [grid for grid in grids if grid.rows]


def _examples(kind: str, rows: list[dict[str, Any]]) -> Grid:
    columns = {"id": [id_text(row["id"]) for row in rows], "score": [number(row["score"]) for row in rows]}
    if kind == "near_duplicate":
        columns["repeats"] = [id_text(row["duplicate_of"]) for row in rows]
    columns |= {"note": [row["detail"] for row in rows], "what it shows": [row.get("show") or "" for row in rows]}
    return Grid.of(f"{kind}: the worst {len(rows)}", columns)
