"""The names in the result of a search for issues."""

from pyspark.sql import types as T

from repeval_spark.spark.frames import SourceFrame

DUPLICATE_KINDS = frozenset({"near_duplicate", "label_conflict"})
# Rows that `deduplicate` drops, but that are not listed: whoever dropped them by id would lose the row that is kept.
IDENTICAL = "identical_rows"
SAME_ID_DUPLICATE = "same_id_duplicate"


def public_fields(rows: SourceFrame, every_row: bool) -> dict[str, T.DataType]:
    """The columns of `find_issues`. They are known before any row is read."""
    fields = {
        "id": rows.type_of("id"),
        "kind": T.StringType(),
        "score": T.DoubleType(),
        "suggested_label": rows.type_of("label") if rows.has("label") else T.StringType(),
        "duplicate_of": rows.type_of("id"),
        "detail": T.StringType(),
    }
    if every_row:
        fields["flagged"] = T.BooleanType()
    if rows.has("show"):
        fields["show"] = T.StringType()
    return fields


def working_fields(rows: SourceFrame) -> dict[str, T.DataType]:
    """The columns that the tasks write. Labels are still text, and the last two tell `deduplicate` the row."""
    return public_fields(rows, True) | {
        "suggested_label": T.StringType(),
        "id_hash": T.LongType(),
        "row_key": T.LongType(),
    }
