"""The synthetic Delta tables that every contestant reads. Each is written once and then reused."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

LATENT = 16  # the intrinsic dimension


@dataclass(frozen=True)
class Blobs:
    """Overlapping Gaussian classes in 16 dimensions, mapped linearly into `dimension`, plus a little noise."""

    rows: int
    dimension: int
    seed: int = 0
    files: int = 0  # 0: about 64 MB a file
    dominant: float = 0.0  # the share of rows forced into class 0
    classes: int = 100

    def path(self, spark: SparkSession, folder: Path) -> str:
        target = folder / f"blobs_{self.rows}x{self.dimension}_{self.seed}_{self.files}_{self.dominant}_{self.classes}"
        if not (target / "_delta_log" / f"{0:020}.json").exists():
            files = self.files or 2 * -(-self.rows * self.dimension // 2**25)
            rows = spark.range(self.rows, numPartitions=files)
            made = rows.mapInArrow(self._draw, "id long, label int, embedding array<float>")
            made.write.format("delta").save(str(target))
        return str(target)

    def _draw(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        shape = np.random.default_rng(0)
        centres = shape.normal(size=(self.classes, LATENT)) * 1.5
        basis = shape.normal(size=(LATENT, self.dimension)) / np.sqrt(LATENT)
        for batch in batches:
            for start in range(0, batch.num_rows, 2_000):
                ids = batch.column(0).slice(start, 2_000)
                rng = np.random.default_rng([self.seed, ids[0].as_py()])
                labels = rng.integers(self.classes, size=len(ids), dtype=np.int32) * (
                    rng.random(len(ids)) >= self.dominant
                )
                vectors = (centres[labels] + rng.normal(size=(len(ids), LATENT))) @ basis
                vectors += 0.1 * rng.standard_normal(vectors.shape, dtype=np.float32)
                offsets = np.arange(len(ids) + 1, dtype=np.int32) * self.dimension
                lists = pa.ListArray.from_arrays(offsets, vectors.astype(np.float32).ravel())
                yield pa.RecordBatch.from_arrays([ids, pa.array(labels), lists], ["id", "label", "embedding"])


def catalogue(spark: SparkSession, folder: Path, rows: int) -> str:
    """384 dimensions in 50 classes over two weeks, with a second, noisier model."""
    target = folder / f"catalogue_{rows}"
    if not (target / "_delta_log" / f"{0:020}.json").exists():
        made = spark.read.format("delta").load(Blobs(rows, 384, classes=50).path(spark, folder))
        noisy = "transform(embedding, (x, at) -> cast(x + pmod(xxhash64(id, at), 1000) / 1000 - 0.5 AS float)) AS new"
        made = made.selectExpr("*", noisy, f"date_add(DATE '2025-01-06', int(id * 14 / {rows})) AS day")
        made.write.format("delta").save(str(target))
    return str(target)


def judgements(rows: int, queries: int) -> pd.DataFrame:
    """Five documents for each query. Which they are does not change the work."""
    documents = np.random.default_rng(0).integers(rows, size=5 * queries)
    return pd.DataFrame({"query_id": np.arange(queries).repeat(5), "doc_id": documents})


def entities(spark: SparkSession, folder: Path, rows: int) -> str:
    """An entity-resolution result: 100 rows a cluster, and one label in twenty belongs to the next cluster."""
    target = folder / f"entities_{rows}"
    if not (target / "_delta_log" / f"{0:020}.json").exists():
        cluster = F.pmod(F.xxhash64("id"), F.lit(rows // 100))
        wrong = (F.pmod(F.xxhash64("id", F.lit(1)), F.lit(20)) == 0).cast("long")
        made = spark.range(rows, numPartitions=8).select(cluster.alias("cluster"), (cluster + wrong).alias("label"))
        made.write.format("delta").save(str(target))
    return str(target)


def real(spark: SparkSession, folder: Path, source: str, embedding: str, label: str) -> tuple[str, str, str]:
    """A Parquet or Delta table of real embeddings, whole, then as 3,000 queries and up to 10,000 references."""
    frame = spark.read.format("delta" if Path(source, "_delta_log").exists() else "parquet").load(source)
    frame = frame.select(F.col(embedding).cast("array<float>").alias("embedding"), F.col(label).alias("label"))
    place = F.row_number().over(Window.orderBy(F.xxhash64("embedding", "label")))
    frame = frame.withColumn("id", place.cast("long"))
    parts = {"real": "true", "real_queries": "id <= 3000", "real_references": "id > 3000 and id <= 13000"}
    for name, condition in parts.items():
        writer = frame.where(condition).repartition(2).write.format("delta").mode("overwrite")
        shutil.rmtree(folder / name, ignore_errors=True)
        writer.save(str(folder / name))
    return str(folder / "real"), str(folder / "real_queries"), str(folder / "real_references")


def load(path: str, other: str) -> tuple[np.ndarray, np.ndarray]:
    """One column and the vectors, for the peers that work in memory. These tables have a single version."""
    table = pq.read_table(sorted(Path(path).glob("*.parquet")), columns=[other, "embedding"])
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return table[other].to_numpy(), vectors
