"""`rs.find_issues`: the rows to fix."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from repeval_spark.errors import InputError
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.issues import IssueSettings
from repeval_spark.options.settings import Settings
from repeval_spark.spark.failures import explained
from repeval_spark.spark.frames import SourceFrame, read_rows
from repeval_spark.spark.markers import without_markers
from repeval_spark.spark.snapshot import session_for
from repeval_spark.studies.issues.kinds import public_fields
from repeval_spark.studies.issues.search import Issues, search_for_issues
from repeval_spark.studies.neighbors import current_rows

_LABEL_KINDS = ("suspect_label", "label_conflict")


@explained()
def find_issues(data: Dataset | Any, **settings: Any) -> DataFrame:
    """The rows to fix, as a Spark DataFrame: id, kind, score, suggested_label, duplicate_of and detail.

    `kinds` chooses among suspect_label, label_conflict, near_duplicate, repeated_id, outlier and unusable.
    `duplicate_distance` says how near a duplicate is, and `every_row` also gives the rows that were not flagged.
    `distance`, `recall`, `seed`, `task` and `reader` are as in `evaluate`. A kind that cannot be checked is logged as a
    warning. The search runs each time the result is read.
    """
    own, shared = IssueSettings.split(settings)
    issues = issues_of(read_for_issues(as_dataset(data), own, shared), own, shared)
    issues.log_warnings()
    return issues.frame


def read_for_issues(dataset: Dataset, own: IssueSettings, settings: Settings) -> SourceFrame:
    """Pin the source, and refuse whatever can be refused before a row is read."""
    require_a_true_distance(settings)
    rows = read_rows(session_for(dataset), dataset)
    if not rows.has("id") or not rows.has("vector"):
        raise InputError("Finding issues needs an id to name each row by, and an embedding. Set them on the Dataset.")
    for kind in own.kinds or ():
        if kind in _LABEL_KINDS and not rows.has("label"):
            raise InputError(f"{kind} needs a label. Set label, or leave it out of kinds.")
    return rows


def require_a_true_distance(settings: Settings) -> None:
    """Refuse the dot product, under which a row is not nearest to itself."""
    if settings.dot:
        raise InputError("Issues are found by euclidean or cosine distance, not dot. Choose one of them.")


def kinds_of(rows: SourceFrame, own: IssueSettings) -> list[str]:
    """The kinds that were asked for; by default, all that apply to the dataset."""
    return [kind for kind in own.kinds or own.KINDS if kind not in _LABEL_KINDS or rows.has("label")]


def issues_of(rows: SourceFrame, own: IssueSettings, settings: Settings) -> Issues:
    """The search, with the columns and the kinds that the user sees."""
    kinds = kinds_of(rows, own)
    issues = search_for_issues(*current_rows(without_markers(rows, False), "rows"), own, set(kinds), settings)
    if "suspect_label" in (own.kinds or ()) and (reason := issues.not_checked.get("suspect_label")):
        raise InputError(f"suspect_label cannot be checked, since {reason}. Leave it out of kinds.")
    fields = public_fields(rows, own.every_row)
    changed = {
        "id": F.when(
            rows.named, F.col("id")
        ),  # a blank id would match other rows in an anti-join, and null matches none
        "suggested_label": F.col("suggested_label").cast(fields["suggested_label"].simpleString()),
    }
    return replace(issues, frame=issues.frame.where(F.col("kind").isin(kinds)).withColumns(changed).select(*fields))
