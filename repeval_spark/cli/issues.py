"""`repeval issues`: count the rows to fix, show the worst, and save them all."""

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
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.keeper import keeping
from repeval_spark.studies.issues import issues_of

COLUMNS = ("name", "run_id", "run_at", "id", "kind", "score", "suggested_label", "duplicate_of", "detail")
_WORST = 10
_ADVICE = {
    "suspect_label": "Their neighbours and a classifier both point to another label. Review them, highest score first.",
    "near_duplicate": "Each repeats an earlier row. Dropping them all leaves one row of each group.",
    "outlier": "Far from every other row. Look for junk, or for a topic that is missing.",
    "unusable": "The vector is null or corrupt. Embed them again.",
}


def find(rows: SourceFrame, job: Job) -> tuple[list[Grid], list[dict[str, Any]]]:
    """The tables to print, and the same as records."""
    run = Run(rows.spark, job.settings, [Source.of(rows.dataset, rows)], None, lambda _: [])
    with keeping(job.settings.scratch) as keeper:
        found = issues_of(rows, job.issues, job.settings)
        progress.step("Searching for every row's neighbours")
        found = keeper.keep(found, required=False)
        flagged = found.where("flagged") if job.issues.every_row else found
        counts = {row[0]: row[1:] for row in flagged.groupBy("kind").agg(F.count("*"), F.sum("score")).collect()}
        place = F.row_number().over(Window.partitionBy("kind").orderBy(F.desc("score"), F.col("id").cast("string")))
        worst = flagged.withColumn("place", place).where(F.col("place") <= _WORST).orderBy("place").drop("place")
        examples = [row.asDict(True) for row in worst.collect()]
        if job.outputs.output:
            _save(found, run, job, counts)
    kinds = [kind for kind in job.issues.kinds or job.issues.KINDS if kind != "suspect_label" or rows.has("label")]
    records = [
        {"kind": kind, "rows": counts.get(kind, [0])[0], "worst": [row for row in examples if row["kind"] == kind]}
        for kind in kinds
    ]
    totals = [(each["kind"], f"{each['rows']:,}", _ADVICE[each["kind"]] * bool(each["rows"])) for each in records]
    grids = [Grid(f"Rows to fix in {run.name}", ["kind", "rows", "note"], totals)]
    return grids + [_examples(each["kind"], each["worst"]) for each in records if each["worst"]], records


def _save(found: DataFrame, run: Run, job: Job, counts: dict[str, Any]) -> None:
    figures = [Result(total, n_rows=many, metric=kind) for kind, (many, total) in sorted(counts.items())]
    # Without a run id, the same findings in the same data are one run, however often they are saved.
    app_id = digest([store.identity(replace(run, fresh_id=""), figures), asdict(job.issues)])
    run = replace(run, fresh_id=app_id[:32])
    frame = store.labelled_assignments(run, found)
    location, exists = store.check_target(run.spark, job.outputs.output or "", run.sources, frame.columns)
    if exists:
        store.require_same_types(frame, location)
    store.told(store.append(frame, location, run, app_id), f"the issues, as run {run.run_id},", location)


def _examples(kind: str, rows: list[dict[str, Any]]) -> Grid:
    columns = {"id": [id_text(row["id"]) for row in rows], "score": [number(row["score"]) for row in rows]}
    columns["repeats"] = ["" if row["duplicate_of"] is None else id_text(row["duplicate_of"]) for row in rows]
    columns |= {"note": [row["detail"] for row in rows], "what it shows": [row.get("show") or "" for row in rows]}
    return Grid.of(f"{kind}: the worst {len(rows)}", columns)
