"""Files, frames and vectors as people really store them."""

import base64
import uuid
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from deltalake import DeltaTable
from sklearn.metrics import silhouette_score

import repeval_spark as rs
from tests.tables import LARGE, arrow, blobs, write_delta

VECTORS, CLASSES = blobs(96, 8, 3, spread=3)
VECTORS = VECTORS.astype(np.float16).astype(np.float32)
IDS = np.arange(96)
TABLE = arrow(id=IDS, embedding=VECTORS, c=CLASSES)
UUIDS = [uuid.UUID(int=2**100 + at) for at in range(96)]
NEW_ARROW = pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="PyArrow cannot write this type")


def scored(source, embedding="embedding", vectors=VECTORS, classes=CLASSES, **roles):
    """The report, once its silhouette is seen to be scikit-learn's on the plain vectors."""
    data = rs.Dataset(source, embedding, **{"cluster": "c"} | roles)
    report = rs.evaluate(data, metrics=["silhouette", "rows"], baseline=False)
    assert report["silhouette"].n_rows == len(vectors)
    assert report["silhouette"].value == pytest.approx(silhouette_score(vectors.astype(float), classes))
    return report


def written(folder, files, **options):
    for name, table in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / name, **options)
    return folder


@pytest.mark.parametrize(
    "names",
    [("a.parquet", "backfill/b.parquet"), ("train/0.parquet", "test/0.parquet"), ("x/k=1/part-0", "y/k=2/000_0")],
)
def test_files_at_any_depth_with_notes_beside_them(tmp_path, names):
    written(tmp_path, dict(zip(names, (TABLE[:48], TABLE[48:]), strict=True)))
    for name in ("README.md", "meta.json", "LICENSE", "_SUCCESS"):
        (tmp_path / name).write_text("{}")
    scored(tmp_path)


@pytest.mark.core
@pytest.mark.quick
def test_shards_that_disagree_in_their_types(tmp_path):
    first = arrow(id=IDS[:48].astype(np.int32), embedding=VECTORS[:48], c=CLASSES[:48], unused=IDS[:48])
    later = {"c": CLASSES[48:].astype(float), "unused": ["x"] * 48, "late": ["y"] * 48}
    written(
        tmp_path, {"a.parquet": first, "b.parquet": arrow(id=IDS[48:], embedding=VECTORS[48:].astype(float), **later)}
    )
    scored(tmp_path)
    scored(tmp_path, vectors=VECTORS[48:], classes=CLASSES[48:], where="late = 'y'")
    with pytest.raises(rs.InputError, match="'unused' as bigint and string"):
        scored(tmp_path, cluster="unused")


def test_each_file_has_its_own_time_unit(tmp_path):
    start = datetime(2025, 1, 1)
    files = {
        f"{at}.parquet": arrow(
            embedding=VECTORS[: 10 + at], at=pa.array([start + timedelta(7 * at)] * (10 + at), pa.timestamp(unit))
        )
        for at, unit in enumerate(("ns", "ms", "us"))
    }
    data = rs.Dataset(written(tmp_path, files, version="2.6"), time="at")
    report = rs.evaluate(data, window="7 days", metrics="rows")
    assert (report["rows"].value, report.run.window.end) == (12, datetime(2025, 1, 16, tzinfo=UTC))
    assert rs.evaluate(data, window="7 days", until="2025-01-02", metrics="rows")["rows"].value == 10


@NEW_ARROW
@pytest.mark.core
def test_types_that_spark_lacks(tmp_path):
    odd = {
        "half": VECTORS.astype(np.float16),
        "key": pa.array([each.bytes for each in UUIDS], pa.uuid()),
        "clock": [time(3)] * 96,
    }
    table = arrow(embedding=VECTORS, **odd)
    written(tmp_path, {f"c={each}/0.parquet": table.filter(each == CLASSES) for each in range(3)}, store_schema=False)
    scored(tmp_path)
    ids = scored(tmp_path, "half", id="key").assignments().select("id").collect()
    assert sorted(row.id for row in ids) == list(map(str, UUIDS))


@NEW_ARROW
def test_a_large_table_of_halves(tmp_path):
    halves, classes = blobs(LARGE, 4)
    halves = halves.astype(np.float16)
    written(
        tmp_path, {"0.parquet": arrow(id=np.arange(LARGE), half=halves, single=halves.astype(np.float32), c=classes)}
    )
    half, single = (
        rs.evaluate(rs.Dataset(tmp_path, name, cluster="c"), metrics="silhouette_squared", baseline=False)
        for name in ("half", "single")
    )
    assert half["silhouette_squared"].value == pytest.approx(single["silhouette_squared"].value)


def test_floats_in_byte_stream_split(tmp_path):
    scored(
        written(tmp_path, {"0.parquet": TABLE}, use_dictionary=False, use_byte_stream_split=["embedding.list.element"])
    )
    assert "BYTE_STREAM_SPLIT" in pq.read_metadata(tmp_path / "0.parquet").row_group(0).column(1).encodings


@NEW_ARROW
def test_files_that_only_spark_can_reach(spark, tmp_path, classic_only):
    written(tmp_path / "half", {"0.parquet": arrow(embedding=VECTORS.astype(np.float16), c=CLASSES)})
    written(tmp_path / "plain", {"a.parquet": TABLE[:48], "b/b.parquet": TABLE[48:]})
    spark.conf.set("fs.viewfs.mounttable.lake.link./data", tmp_path.as_uri())
    scored("viewfs://lake/data/half")
    scored("viewfs://lake/data/plain")


@pytest.fixture(scope="module")
def forms(delta):
    packed = np.packbits(VECTORS > 0, axis=1)
    columns = {
        name: [row.astype(name).tobytes() for row in VECTORS] for name in ("float16", "float32", "float64", "int8")
    }
    columns |= {f"e{at}": VECTORS[:, at].copy() for at in range(8)}
    return delta(
        c=CLASSES,
        annotations=[[{"embeddings": row}] for row in VECTORS.tolist()],
        b64=[base64.b64encode(row.tobytes()).decode() for row in VECTORS],
        bits=[row.tobytes() for row in packed],
        ints=packed.view(np.int8),
        printed=[np.array2string(row.astype(float), max_line_width=30, precision=12) for row in VECTORS],
        postgres=["{" + ",".join(map(str, row)) + "}" for row in VECTORS.tolist()],
        **{"flatten(x)": VECTORS, "x": [[[0.0]]] * 96},
        **columns,
    )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("embedding", "form"),
    [
        ("annotations[0].embeddings", None),
        ("flatten(x)", None),  # a column's own name wins
        ([f"e{at}" for at in range(8)], None),
        ("e0,e1,e2,e3,e4,e5,e6,e7", None),
        ("unbase64(b64)", "float32"),
        ("printed", None),
        ("postgres", None),
        *((name, name) for name in ("float16", "float32", "float64", "int8", "bits")),
        ("ints", "bits"),
    ],
)
def test_every_form_of_a_vector(forms, embedding, form):
    plain = {"bits": np.where(VECTORS > 0, 1.0, -1.0), "int8": VECTORS.astype(np.int8)}.get(form, VECTORS)
    scored(forms, embedding, plain, vector_format=form)


@pytest.mark.core
@pytest.mark.parametrize("rows", [200, LARGE])
def test_missing_and_damaged_bytes_are_counted(delta, rows):
    vectors = blobs(rows, 4)[0]
    odd = [None, b"abc", b"abcd", np.float32([np.nan] * 4).tobytes()]
    table = delta(embedding=odd + [row.tobytes() for row in vectors])
    report = rs.evaluate(rs.Dataset(table, vector_format="float32"), metrics="health", max_invalid=0.1)
    assert [report[f"{name}_vectors"].value for name in ("null", "wrong_length", "non_finite")] == [1, 2, 1]
    assert report["norm_mean"].value == pytest.approx(np.linalg.norm(vectors, axis=1).mean())


def test_bytes_against_an_array_in_a_comparison(forms, run):
    flags = "--embedding", "flatten(x)", "--new-embedding", "float16", "--new-vector-format", "float16"
    assert "Verdict: same" in run("compare", forms, *flags, "--metrics", "rows")[1]


@pytest.mark.quick
def test_tables_in_memory():
    scored(TABLE)
    scored(pl.DataFrame({"embedding": VECTORS, "c": pl.Series(CLASSES.astype(str), dtype=pl.Categorical)}))
    scored(VECTORS.astype(np.float16), join=TABLE.select(["id", "c"]))
    frame = pd.DataFrame(
        {"id": UUIDS, "embedding": list(VECTORS), "c": pd.cut(CLASSES, 3), "mixed": [1, "a", (2,)] * 32}
    )
    assert scored(frame).assignments().where(f"id = '{UUIDS[5]}'").count() == 1
    with pytest.raises(rs.InputError, match="Cannot read the column 'mixed'"):
        scored(frame, cluster="mixed")


def test_unsigned_ids_keep_their_values(tmp_path):
    ids = np.uint64(2**63 - 40) + IDS.astype(np.uint64)
    labels = written(tmp_path, {"0.parquet": arrow(id=ids, c=CLASSES)})
    report = scored(pd.DataFrame({"id": ids, "embedding": list(VECTORS)}), join=labels)
    assert sorted(int(row.id) for row in report.assignments().collect()) == ids.tolist()


@pytest.mark.core
def test_what_cannot_be_read_says_why_and_what_to_do(spark, tmp_path, forms):
    written(tmp_path / "brotli", {"0.parquet": TABLE}, compression="brotli")
    written(tmp_path / "cut", {"0.parquet": TABLE})
    (tmp_path / "cut/1.parquet").write_bytes(b"PAR1 and no more")
    for name in ("v.npy", "v.csv", "v.json"):
        (tmp_path / name).write_text("1")
    vacuumed = write_delta(write_delta(tmp_path / "old", embedding=VECTORS), mode="overwrite", embedding=VECTORS[:9])
    DeltaTable(vacuumed).vacuum(0, dry_run=False, enforce_retention_duration=False)
    cases = {
        "Brotli.*compression='zstd'": rs.Dataset(tmp_path / "brotli"),
        "1.parquet is neither.*Repair or move": rs.Dataset(tmp_path / "cut"),
        "Choose a later version": rs.Dataset(vacuumed, version=0),
        "Set vector_format": rs.Dataset(forms, "float32"),
        r"embedding='x\[0\]'": rs.Dataset(forms, "x"),
        "neither a column nor a valid SQL expression": rs.Dataset(forms, "nope(x"),
        "Correct where or the embedding": rs.Dataset(forms, "flatten(x)", where="to_number(b64, '9') > 0"),
        r"numpy\.load": rs.Dataset(tmp_path / "v.npy"),
        "read_csv": rs.Dataset(tmp_path / "v.csv"),
        "read_json": rs.Dataset(tmp_path / "v.json"),
    }
    if pyspark.__version__ >= "4":
        variants = spark.range(3).selectExpr("parse_json(string(id)) id", "array(1.0) embedding")
        cases[r"cast\(id AS string\)"] = rs.Dataset(variants)
    for message, data in cases.items():
        with pytest.raises(rs.InputError, match=message) as caught:
            rs.evaluate(data, metrics="norm_mean")
        assert "\n" not in str(caught.value)


def test_a_delta_table_in_a_parquet_folder_is_not_read_as_files(tmp_path):
    write_delta(written(tmp_path, {"a.parquet": TABLE}) / "deep" / "table", embedding=VECTORS)
    with pytest.raises(rs.InputError, match=f"belong to the Delta table {Path(tmp_path, 'deep/table')}"):
        rs.evaluate(tmp_path)
