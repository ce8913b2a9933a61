"""The direct read gives the rows that Spark's reader gives, or is not used."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import repeval_spark as rs
from repeval_spark import limits
from repeval_spark.engine import files
from repeval_spark.spark.locations import Location
from tests.tables import LARGE, MONDAY, arrow, assert_same_figures, blobs

ROWS = 600
DIRECT = "The vectors were read directly from the table's files."
pytestmark = pytest.mark.quick  # and `make test-slow` repeats them over Spark Connect


@pytest.fixture(autouse=True)
def _on_spark(monkeypatch):
    monkeypatch.setattr(limits, "DRIVER_ROWS", 10)
    monkeypatch.setattr(limits, "DIRECT_ROWS", 10)


def products(rows=ROWS, first=0):
    ids, (vectors, classes) = first + np.arange(rows), blobs(rows, 4, seed=first)
    listed = [None if at % 97 == 0 else [1.0] if at == 5 else each for at, each in enumerate(vectors.tolist())]
    return arrow(
        id=ids,
        embedding=pa.array(listed, pa.list_(pa.float32())),
        c=classes,
        shop=np.array(["a", "b", None], object)[ids % 3],
        day=[MONDAY + timedelta(int(at) % 2 * 7) for at in ids],
    )


def how_it_was_read(source, window=None, **roles):
    """Both readers' figures must agree. Those by cluster and slice need each vector beside its own row."""
    data = rs.Dataset(str(source), cluster="c", **roles)
    settings = {"metrics": "rows,null_vectors,norm_mean,inertia,mean_cosine", "slice_by": "shop", "baseline": False}
    auto, spark = (rs.evaluate(data, reader=reader, window=window, **settings) for reader in ("auto", "spark"))
    assert_same_figures(auto, spark)
    assert "The vectors were read by Spark's reader, since reader is spark." in spark.findings
    return next(each for each in auto.findings if each.startswith("The vectors were read"))


def test_filters_partitions_and_an_odd_path(tmp_path):
    path = tmp_path / "50% [of] it+é"
    write_deltalake(str(tmp_path / "t"), products(), partition_by=["shop", "day"])
    (tmp_path / "t").rename(path)
    assert how_it_was_read(path, "7 days", time="day", where="id % 5 > 0 and (shop = 'a' or shop is null)") == DIRECT


def test_partition_values_that_a_folders_name_escapes(tmp_path):
    write_deltalake(str(tmp_path), products().append_column("k", pa.array(["a b%20"] * ROWS)), partition_by=["k"])
    assert "folders' names" in how_it_was_read(tmp_path, where="k = 'a b%20'")


def test_deletion_vectors_and_an_added_column(spark, tmp_path):
    pq.write_table(products(), tmp_path / "rows.parquet")
    rows, table = spark.read.parquet(str(tmp_path / "rows.parquet")), f"delta.`{tmp_path}/t`"
    first = rows.selectExpr("id + 1000 AS id", "c", "shop", "day").limit(3)
    first.write.format("delta").option("delta.enableDeletionVectors", "true").save(f"{tmp_path}/t")
    rows.write.format("delta").mode("append").option("mergeSchema", True).save(f"{tmp_path}/t")
    spark.sql(f"DELETE FROM {table} WHERE id % 7 = 1")
    assert list(tmp_path.glob("t/deletion_vector*"))
    assert how_it_was_read(tmp_path / "t", where="id < 100 or id > 200") == DIRECT


def test_column_mapping_with_swapped_names(spark, tmp_path):
    write_deltalake(str(tmp_path), products().append_column("other", products(first=1)["embedding"]))
    changes = ["SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')", "RENAME COLUMN embedding TO spare"]
    for change in [*changes, "RENAME COLUMN other TO embedding"]:
        spark.sql(f"ALTER TABLE delta.`{tmp_path}` {change}")
    assert "column mapping" in how_it_was_read(tmp_path)
    with pytest.raises(rs.InputError, match="reader is direct, but Delta lists its features only for the latest"):
        rs.evaluate(rs.Dataset(str(tmp_path), version=0), reader="direct")


def test_a_widened_type(spark, tmp_path):
    write_deltalake(str(tmp_path), products().set_column(2, "c", products()["c"].cast(pa.int16())))
    spark.sql(f"ALTER TABLE delta.`{tmp_path}` SET TBLPROPERTIES ('delta.enableTypeWidening' = 'true')")
    change = "c TYPE int" if spark.version < "4" else "embedding.element TYPE double"  # all that Delta 3 can widen
    spark.sql(f"ALTER TABLE delta.`{tmp_path}` ALTER COLUMN {change}")
    assert "typeWidening" in how_it_was_read(tmp_path)


def test_row_groups_split_between_tasks_and_odd_file_names(spark, tmp_path):
    rows = products(5 * LARGE)
    rows = rows.append_column("padding", pa.array(np.random.default_rng(0).random(len(rows))))
    pq.write_table(rows, tmp_path / "a b%20#[1]+é.parquet", row_group_size=17_000, compression="none")
    pq.write_table(rows.slice(0, 0), tmp_path / "empty.parquet")
    split = spark.read.parquet(str(tmp_path)).selectExpr("_metadata.file_block_start").distinct()
    assert split.count() > 1
    assert how_it_was_read(tmp_path, where="id < 20000 or (id > 60000 and id % 11 > 0)") == DIRECT


@pytest.mark.parametrize(
    "guard",
    [
        lambda frame: frame.where("id % 2 = 0"),
        lambda frame: frame.withColumn("embedding", frame["embedding"].cast("array<int>").cast("array<float>")),
    ],
    ids=["row filter", "column mask"],
)
def test_a_guard_is_never_got_around(tmp_path, monkeypatch, guard):
    """As a catalog's plug-in does it: the table is Delta and allows time travel, but its plan has been rewritten."""
    write_deltalake(str(tmp_path), products())
    real = Location.read_delta
    monkeypatch.setattr(Location, "read_delta", lambda *given: guard(real(*given)))
    assert "row filter or a column mask" in how_it_was_read(tmp_path)


def test_what_cannot_be_read_directly_and_the_dry_run(tmp_path, run):
    rows = products().filter(products()["embedding"].is_valid()).slice(10)
    fixed = rows.set_column(1, "embedding", pa.array(rows["embedding"].to_pylist(), pa.list_(pa.float32(), 4)))
    for name, table in {"fixed": fixed, "twice": rows.set_column(0, "id", pa.array(np.arange(len(rows)) // 2))}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    assert "fixed_size_list" in how_it_was_read(tmp_path / "fixed.parquet")
    assert "shuffled" in how_it_was_read(tmp_path / "twice.parquet", time="day")
    said = [
        " ".join(run("audit", tmp_path / "twice.parquet", "--dry-run", "--embedding", embedding)[1].split())
        for embedding in ("embedding", "slice(embedding, 1, 2)")
    ]
    assert ["would be read directly" in each for each in said] == [True, False]
    assert "cannot read the files" in files.obstacle({"vector": ("embedding", pa.float32())}, [f"file:{tmp_path}/gone"])


@pytest.mark.parametrize("seed", range(5))
def test_any_places_give_their_own_vectors(tmp_path, seed):
    rng, vectors = np.random.default_rng(seed), np.arange(2_000, dtype=np.float32).reshape(2, 500, 2)
    for at, each in enumerate(vectors):
        pq.write_table(arrow(V=each), tmp_path / f"{at}", row_group_size=int(rng.integers(20, 200)))
    file = rng.integers(2, size=6).repeat(150)
    places = np.concatenate([np.sort(rng.choice(rng.integers(150, 500), 150, replace=False)) for _ in range(6)])
    given = pa.table({files.FILE: [f"file:{tmp_path}/{at}" for at in file], files.ROW: places})
    read = files.with_vectors({"vector": ("v", pa.float32())}, 37, given.to_batches(int(rng.integers(50, 400))))
    assert pa.Table.from_batches(read)["vector"].to_pylist() == vectors[file, places].tolist()
