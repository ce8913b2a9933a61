"""The table of each run's clusters and centres, which the series' next run starts from."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from repeval_spark.clustering.fitting import SavedCentres
from repeval_spark.report import store
from repeval_spark.report.record import Run
from repeval_spark.results import Result
from repeval_spark.spark.locations import Location

_TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("name", "series", "run_id"), pa.string()),
        **dict.fromkeys(("run_at", "as_of"), _TIME),
        **dict.fromkeys(("started_from", "cluster"), pa.string()),
        "size": pa.int64(),
        **dict.fromkeys(("share", "silhouette", "growth", "novel_share"), pa.float64()),
        "labels": pa.string(),
        **dict.fromkeys(("central_ids", "central_rows"), pa.list_(pa.string())),
        "centre": pa.list_(pa.float64()),
    }
)


def checked(run: Run) -> tuple[Location, bool]:
    assert run.settings.cluster_table
    return store.check_target(run.spark, run.settings.cluster_table, run.sources, SCHEMA.names)


def saved_centres(run: Run) -> SavedCentres:
    """Those of the series' latest run up to this one's date. A retry passes over its own, and so starts as it did."""
    location, exists = checked(run)
    if not exists:
        return SavedCentres()
    frame = location.read_delta(run.spark).where((F.col("name") == run.name) & (F.col("run_id") != run.run_id))
    frame = frame.where(F.unix_micros("as_of") <= store.micros(run.as_of))
    own = (F.col("series") == run.series).alias("own")
    last = frame.select(own, "as_of", "run_at", "run_id", "series", F.unix_micros("run_at").alias("at"))
    for found in last.orderBy(*map(F.desc, ("own", "as_of", "run_at"))).take(1):
        same = (
            (F.col("run_id") == found.run_id)
            & (F.col("series") == found.series)
            & (F.unix_micros("run_at") == found.at)
        )
        rows = sorted(frame.where(same).select("cluster", "centre").collect(), key=lambda row: (len(row[0]), row[0]))
        return SavedCentres(found.run_id, np.array([row.centre for row in rows]), found.own)
    return SavedCentres()


def save(run: Run, results: list[Result], clusters: pd.DataFrame, started_from: str | None) -> tuple[bool, Location]:
    location = checked(run)[0]
    shared = {name: getattr(run, name) for name in ("name", "series", "run_id", "run_at", "as_of")}
    rows = clusters.assign(**shared, started_from=started_from, cluster=clusters["cluster"].astype(str))
    rows["central_ids"] = [list(map(str, each)) for each in rows["central_ids"]]
    rows = rows.assign(**{name: None for name in SCHEMA.names if name not in rows})
    table = pa.Table.from_pandas(rows[SCHEMA.names], SCHEMA, preserve_index=False)
    return store.append(store.as_frame(run.spark, table), location, run, store.identity(run, results)), location
