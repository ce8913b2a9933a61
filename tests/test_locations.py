"""Paths, URIs and names, as sources and as outputs."""

import fcntl
import json
import os
import traceback

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import repeval_spark as rs
from repeval_spark.errors import without_credentials
from tests.tables import arrow, blobs, write_delta

TABLE = arrow(embedding=blobs(30)[0])


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3a://KEY:se/cr+et@bucket/a@b/t", "s3a://bucket/a@b/t"),
        ("ftp://user:p@ss@host:21/t", "ftp://host:21/t"),
        ("https://token@host/t?sv=1&sig=a%2Fb", "https://host/t"),
        ("abfss://box@account.example/t?sig=x", "abfss://box@account.example/t"),
        ("hdfs://node:8020/user/a@b/part-?.parquet", "hdfs://node:8020/user/a@b/part-?.parquet"),
    ],
)
def test_credentials_are_taken_out_of_a_uri(given, shown):
    assert without_credentials(f"Cannot read {given} now") == f"Cannot read {shown} now"


def test_credentials_are_never_shown_or_stored(spark, tmp_path, run, classic_only):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    for authority in ("user:hunter2@vault", "vault"):
        spark.conf.set(f"fs.viewfs.mounttable.{authority}.link./data", tmp_path.as_uri())
    source, outputs = (
        "viewfs://user:hunter2@vault/data/t.parquet",
        ["--output", tmp_path / "out", "--html", tmp_path / "r.html"],
    )
    code, out, err = run("audit", source, "--metrics", "rows", *outputs)
    stored = json.dumps(DeltaTable(str(tmp_path / "out")).to_pyarrow_table().to_pylist(), default=str)
    assert (code, "viewfs://vault/data/t.parquet" in stored) == (None, True)
    said = [out, err, stored, (tmp_path / "r.html").read_text(), repr(rs.Dataset(source, join=source))]
    for bad in (
        source + "x",
        "nope://user:hunter2@host/t",
        "nope://host/t?sig=hunter2",
        "viewfs://user:hunter2@other/t",
    ):
        with pytest.raises(rs.InputError) as caught:
            rs.evaluate(bad)
        said += traceback.format_exception(caught.value, limit=0)
        said += run("audit", bad, "--debug")[1:] + run("history", bad, "--debug")[1:]
    assert "hunter2" not in "".join(said)


@pytest.mark.core
@pytest.mark.quick
@pytest.mark.parametrize("as_uri", [False, True])
def test_an_odd_path_or_its_uri_is_an_ordinary_place(spark, tmp_path, as_uri):
    folder = tmp_path / "run [1] {a}"
    (folder / "rows").mkdir(parents=True)
    pq.write_table(TABLE, folder / "rows" / "part[0].parquet")

    def place(name):
        return (folder / name).as_uri() if as_uri else str(folder / name)

    report = rs.evaluate(place("rows"), metrics="rows")
    for target in (place("rows"), place("rows/inside"), folder / "rows/inside"):
        with pytest.raises(rs.InputError, match=r"already holds files|inside the source"):
            report.save(target)
    assert (report.save(place("new/out")), report.save(folder / "new/out")) == (True, False)
    assert rs.history(place("new/out")).first().value == 30
    copied = rs.evaluate(spark.range(9).selectExpr("array(id) embedding"), scratch=place("copy"), metrics="rows")
    assert (copied["rows"].value, os.listdir(folder / "copy"), os.listdir(folder / "rows")) == (
        9,
        [],
        ["part[0].parquet"],
    )


def test_a_pattern_chooses_files(tmp_path):
    for name in ("a1", "a2", "b1"):
        pq.write_table(TABLE, tmp_path / f"{name}.parquet")
    assert rs.evaluate(f"{tmp_path}/a*.parquet", metrics="rows")["rows"].value == 60


@pytest.mark.parametrize("kind", ["new folder", "uri", "name"])
def test_every_local_table_is_written_under_its_folders_lock(spark, tmp_path, monkeypatch, kind):
    spark.sql(f"CREATE SCHEMA IF NOT EXISTS locked_{kind[0:3]} LOCATION '{tmp_path}/new'")
    target = {"new folder": tmp_path / "new/a/out", "uri": (tmp_path / "new/a/out").as_uri(), "name": "locked_nam.out"}[
        kind
    ]
    locked, real = [], fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda handle, how: locked.append(os.fstat(handle).st_ino) or real(handle, how))
    for _ in range(2):
        rs.evaluate(TABLE, metrics="rows").save(target)
    assert locked == [(tmp_path / ("new" if kind == "name" else "new/a")).stat().st_ino] * 2


def test_a_relative_path_is_refused_where_spark_would_look_elsewhere(spark, tmp_path, monkeypatch, classic_only):
    write_delta(tmp_path / "t", embedding=blobs(30)[0])
    monkeypatch.chdir(tmp_path)
    spark.conf.set("fs.viewfs.mounttable.elsewhere.link./data", tmp_path.as_uri())
    spark.conf.set("fs.defaultFS", "viewfs://elsewhere/")
    try:
        with pytest.raises(rs.InputError, match=f"relative path.*viewfs://elsewhere.*file:{tmp_path}/t"):
            rs.evaluate("./t")
        assert rs.evaluate(f"file:{tmp_path}/t", metrics="rows")["rows"].value == 30
    finally:
        spark.conf.unset("fs.defaultFS")


def test_a_missing_name_in_a_catalog_in_memory_names_the_setting(spark, classic_only):
    with pytest.raises(rs.InputError, match=r"spark\.sql\.catalogImplementation=hive"):
        rs.evaluate("warehouse.products")
