"""The table of each run's clusters and centres, which the series' next run starts from."""

from datetime import datetime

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
        "failed": pa.bool_(),
    }
)
REQUIRED = [name for name in SCHEMA.names if name != "failed"]  # the first save adds it to a table that lacks it


def checked(run: Run) -> tuple[Location, bool]:
    assert run.settings.cluster_table
    return store.check_target(run.spark, run.settings.cluster_table, run.sources, REQUIRED)


def saved_centres(run: Run) -> SavedCentres:
    """The centres of the series' latest run up to this one's date, of those that failed no check.

    If every run failed, the latest serves, so that a check that always fails does not renumber the clusters each time.
    A retry passes over its own centres, and so starts as it did before.
    """
    location, exists = checked(run)
    if not exists:
        return SavedCentres()
    frame = location.read_delta(run.spark).where((F.col("name") == run.name) & (F.col("run_id") != run.run_id))
    frame = frame.where(F.unix_micros("as_of") <= store.micros(run.as_of))
    own = (F.col("series") == run.series).alias("own")
    passed = ~F.col("failed").eqNullSafe(True) if "failed" in frame.columns else F.lit(True)
    last = frame.select(
        own, passed.alias("passed"), "as_of", "run_at", "run_id", "series", F.unix_micros("run_at").alias("at")
    )
    for found in last.orderBy(*map(F.desc, ("own", "passed", "as_of", "run_at"))).take(1):
        same = (
            (F.col("run_id") == found.run_id)
            & (F.col("series") == found.series)
            & (F.unix_micros("run_at") == found.at)
        )
        rows = sorted(frame.where(same).select("cluster", "centre").collect(), key=lambda row: (len(row[0]), row[0]))
        return SavedCentres(found.run_id, np.array([row.centre for row in rows]), found.own)
    return SavedCentres()


def save(
    run: Run, results: list[Result], clusters: pd.DataFrame, started_from: str | None, failed: bool
) -> tuple[datetime | None, Location]:
    """Append the run's clusters. Returns what `store.append` does, and the table."""
    location = checked(run)[0]
    shared = {name: getattr(run, name) for name in ("name", "series", "run_id", "run_at", "as_of")}
    rows = clusters.assign(**shared, started_from=started_from, failed=failed, cluster=clusters["cluster"].astype(str))
    rows["central_ids"] = [list(map(str, each)) for each in rows["central_ids"]]
    rows = rows.assign(**{name: None for name in SCHEMA.names if name not in rows})
    table = pa.Table.from_pandas(rows[SCHEMA.names], SCHEMA, preserve_index=False)
    return store.append(store.as_frame(run.spark, table), location, run, store.identity(run, results)), location


def mark_failed(run: Run) -> None:
    """Record that a run whose clusters are already saved has since failed a check."""
    # Delta's UPDATE takes no parameters. The series is a hash and the time a number, so neither needs quoting.
    this_run = f"series = '{run.series}' AND unix_micros(run_at) = {store.micros(run.run_at)}"
    store.update(run.spark, checked(run)[0], f"SET failed = true WHERE {this_run}")
