"""Rows that repeat an id. Those that are equal in id, vector and label are searched as one.

The functions here add these columns:

    key        the same for identical rows with an id, and distinct for all others
    id_hash    the same for rows with one id; for a row with no id, its key
    copy       a row's number among the identical ones, from 1
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from repeval_spark.metrics.health import Census
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.ids import hash_inputs


def numbered(rows: SourceFrame, census: Census, order: Column) -> SourceFrame:
    """Every row, with `key`, `id_hash` and `copy`. Identical rows are numbered by `order`."""
    ids = hash_inputs(F.col("id"), rows.type_of("id"))
    if census.unique_ids:
        key = F.xxhash64(*ids, F.lit(1))
        return rows.derived(lambda frame: frame.withColumns({"key": key, "id_hash": key, "copy": F.lit(1)}))
    content = F.xxhash64(*ids, "vector", *filter(rows.has, ("label", "time")))

    def number(frame: DataFrame) -> DataFrame:
        copy = F.row_number().over(Window.partitionBy("key").orderBy(order))
        frame = frame.withColumn("key", content).withColumn("copy", copy)
        frame = frame.withColumn("key", F.xxhash64("key", F.when(rows.named, 1).otherwise(F.col("copy"))))
        id_hash = F.when(rows.named, F.xxhash64(*ids)).otherwise(F.col("key"))
        return frame.withColumns({"id_hash": id_hash, "copy": F.when(rows.named, F.col("copy")).otherwise(1)})

    return rows.derived(number, costly=True)


def collapsed(rows: SourceFrame, census: Census) -> SourceFrame:
    """One row for each set of identical ones, with `key`, `id_hash`, and what is known of the rows with its id:

    copies          how many identical rows it stands for
    shares_id       whether its id also names rows with another vector or label
    several_labels  whether its id and vector also come with another label
    id_rows         on one row of each repeated id, how many rows have that id; else null
    """
    rows = numbered(rows, census, F.col("show") if rows.has("show") else F.col("key"))
    if census.unique_ids:
        facts = {
            "copies": F.lit(1).cast("long"),
            "shares_id": F.lit(False),
            "several_labels": F.lit(False),
            "id_rows": F.lit(None).cast("long"),
        }
    else:
        same_id, same_vector = Window.partitionBy("id_hash"), Window.partitionBy("id_hash", F.xxhash64("vector"))
        id_rows, first_key = F.count("*").over(same_id), F.min("key").over(same_id)
        facts = {
            "shares_id": first_key != F.max("key").over(same_id),
            "id_rows": F.when((id_rows > 1) & (F.col("key") == first_key), id_rows),
            "copies": F.count("*").over(Window.partitionBy("id_hash", "key")),
            "several_labels": F.min("key").over(same_vector) != F.max("key").over(same_vector),
        }
    facts["row_key"] = F.col("key")  # the decoder takes `key` for itself
    return rows.derived(lambda frame: frame.withColumns(facts).where(F.col("copy") == 1).drop("copy"))
