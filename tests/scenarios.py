"""Work that test_processes.py runs in other processes. `python -m tests.scenarios NAME FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import repeval_spark as rs
from tests import sessions
from tests.tables import arrow, blobs, figures, weeks, write_delta


def write_inputs(folder):
    columns = weeks(4, 50, [None, None, "split"])
    write_delta(folder / "weeks", new=columns["embedding"][:, :3].copy(), **columns)
    vectors, classes = blobs(45_000, 6, 4, spread=2)
    write_delta(folder / "large", files=2, id=np.arange(45_000), embedding=vectors, label=classes)


def every_feature(spark, folder, **unpinned):
    small, large = str(folder / "weeks"), str(folder / "large")
    frame = spark.read.format("delta").load(large)
    timed = rs.Dataset(small, label="planted", time="day")
    reports = {
        "large": rs.evaluate(rs.Dataset(frame, label="label"), slice_by="label", distance="cosine", **unpinned),
        "all": rs.evaluate(timed, metrics="all", window="7 days", backtest=2, k=[3, 4], probe="linear"),
        "compare": rs.compare(timed, rs.Dataset(small, "new", label="planted", time="day"), metrics="purity"),
        "weekly": rs.evaluate(rs.Dataset(small, time="day"), window="7 days", k=4, slice_by="planted"),
        "rank": rs.rank(rs.Dataset(large, label="label"), compress="binary", decide_by="retrieval_ndcg"),
        "counts": rs.evaluate(rs.Dataset(large, None, cluster="id", label="label")),
    }
    found = {f"{name} {key}": value for name, report in reports.items() for key, value in figures(report).items()}
    found["assignments"] = (
        reports["large"].assignments().selectExpr("sum(id * cluster * silhouette_squared)").first()[0]
    )
    found["join"] = rs.nearest_neighbors(small, small, neighbors=3).selectExpr("sum(neighbor_id * distance)").first()[0]
    out = folder / f"results{len(unpinned)}"
    reports["all"].save(out)
    return found | {"history": rs.history(out).count(), "charts": reports["all"].to_html().count("<img")}


def over_connect(folder):
    spark = sessions.start(folder / "warehouse", connect=True)
    (folder / "connect.json").write_text(json.dumps(every_feature(spark, folder, scratch=str(folder / "scratch"))))


def large_arrow_tables(folder):
    """Together they are more than the plan of one query may hold."""
    sessions.start(folder / "warehouse", connect=True)
    rng, rows = np.random.default_rng(0), np.arange(21_000)
    labels = pa.array(rows % 4, mask=rows >= 400)
    tables = {
        name: arrow(id=rows, y=labels, embedding=rng.standard_normal((21_000, 384), np.float32)) for name in "abcde"
    }
    report = rs.rank({name: rs.Dataset(table, label="y") for name, table in tables.items()}, decide_by="retrieval_ndcg")
    print(list(report.ranking["rows"]))


def save(folder):
    sessions.start(folder / "warehouse")
    saving_run(folder).save(folder / "out")


def saving_run(folder):
    return rs.evaluate(rs.Dataset(str(folder / "large"), None, cluster="id", label="label"), run_id="killed")


if __name__ == "__main__":
    {"over_connect": over_connect, "large_arrow_tables": large_arrow_tables, "save": save}[sys.argv[1]](
        Path(sys.argv[2])
    )
