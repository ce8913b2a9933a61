"""What repeval is measured against, each with the best settings that we found for it."""

import time
from collections.abc import Callable, Iterator

import faiss
import numpy as np
import pyarrow as pa
from pyspark.ml.clustering import KMeans
from pyspark.ml.evaluation import ClusteringEvaluator
from pyspark.ml.feature import BucketedRandomProjectionLSH
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import silhouette_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.measure import Quality
from benchmarks.tables import load

_JUDGED_QUERIES = 3_000


def scan(spark: SparkSession, path: str) -> Callable[[], Quality]:
    def drain(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:
            pass
        return iter(())

    def run() -> Quality:
        spark.read.format("delta").load(path).select("embedding").mapInArrow(drain, "nothing int").collect()
        return {}

    return run


def mllib_audit(spark: SparkSession, path: str, k: int, purity: bool) -> Callable[[], Quality]:
    """Block solver, with the vectors and the predictions cached."""

    def run() -> Quality:
        vectors = _features(spark, path, "label").cache()
        model = KMeans(k=k, seed=0, solver="block").fit(vectors)
        predicted = model.transform(vectors).cache()
        quality = {
            "inertia": model.summary.trainingCost,
            "silhouette_squared": ClusteringEvaluator().evaluate(predicted),
        }
        if purity:
            cells = predicted.groupBy("prediction", "label").count()
            clusters = cells.groupBy("prediction").agg(F.max("count").alias("top"), F.sum("count").alias("size"))
            quality["purity"] = clusters.agg(F.sum("top") / F.sum("size")).collect()[0][0]
        spark.catalog.clearCache()
        return quality

    return run


def mllib_silhouette(spark: SparkSession, path: str) -> Callable[[], Quality]:
    def run() -> Quality:
        vectors = _features(spark, path, "label").cache()  # the evaluator reads its input three times
        value = ClusteringEvaluator(predictionCol="label").evaluate(vectors)
        vectors.unpersist(blocking=True)
        return {"silhouette_squared": value}

    return run


def sklearn_silhouette(_: SparkSession, path: str) -> Callable[[], Quality]:
    """On float32 vectors that are already in memory."""
    labels, vectors = load(path, "label")
    return lambda: {"silhouette": float(silhouette_score(vectors, labels))}


def group_by_count(spark: SparkSession, path: str) -> Callable[[], Quality]:
    def run() -> Quality:
        cells = spark.read.format("delta").load(path).groupBy("cluster", "label").count()
        cells.write.format("noop").mode("overwrite").save()
        return {}

    return run


def cleanlab_issues(_: SparkSession, path: str) -> Callable[[], Quality]:
    """Datalab at its defaults, given the vectors in memory."""
    from cleanlab import Datalab

    labels, vectors = load(path, "label")
    kinds = {"label": "suspect_label", "near_duplicate": "near_duplicate", "outlier": "outlier"}

    def run() -> Quality:
        lab = Datalab({"label": labels}, label_name="label", verbosity=0)
        lab.find_issues(features=vectors, issue_types={name: {} for name in kinds})
        return {ours: float(lab.get_issues(name)[f"is_{name}_issue"].sum()) for name, ours in kinds.items()}

    return run


def faiss_join(_: SparkSession, queries: str, references: str) -> Callable[[], np.ndarray]:
    """Train, add and search in memory. The fastest cell count, and the fewest probes for 0.95, are found untimed."""
    (query_ids, asking), (ids, stored) = load(queries, "id"), load(references, "id")
    truth = NearestNeighbors(n_neighbors=1).fit(stored).kneighbors(asking[:_JUDGED_QUERIES])[1]

    def built(cells: int) -> faiss.IndexIVFFlat:
        index = faiss.IndexIVFFlat(faiss.IndexFlatL2(stored.shape[1]), stored.shape[1], cells)
        index.cp.max_points_per_centroid = 64
        index.train(stored)
        index.add(stored)
        return index

    def trial(cells: int) -> tuple[float, int, int]:
        started = time.perf_counter()
        index = built(cells)
        building = time.perf_counter() - started
        while (index.search(asking[:_JUDGED_QUERIES], 1)[1] == truth).mean() < 0.95:
            index.nprobe += 1
        started = time.perf_counter()
        index.search(asking[::20], 1)
        return building + 20 * (time.perf_counter() - started), cells, index.nprobe

    cells, probes = min(trial(cells) for cells in (256, 512, 1_024, 2_048, 4_096) if cells * 39 < len(stored))[1:]

    def run() -> np.ndarray:
        index = built(cells)
        index.nprobe = probes
        return np.column_stack([query_ids, ids[index.search(asking, 1)[1][:, 0]]])

    return run


def faiss_search_and_two_scans(spark: SparkSession, path: str, queries: str) -> Callable[[], Quality]:
    stored, asking = (load(each, "id")[1] for each in (path, queries))

    def run() -> Quality:
        faiss.knn(asking, stored, 10)
        return scan(spark, path)() | scan(spark, path)()

    return run


def lsh_join(spark: SparkSession, queries: str, references: str) -> Callable[[], np.ndarray]:
    """MLlib's radius join, then the nearest for each query. The radius covers 95% of the true nearest neighbours."""
    asking, stored = load(queries, "id")[1], load(references, "id")[1]
    radius = float(np.quantile(NearestNeighbors(n_neighbors=1).fit(stored).kneighbors(asking)[0], 0.95))
    width = 0.5 * radius / np.sqrt(stored.shape[1])

    def run() -> np.ndarray:
        left, right = (_features(spark, path, "id").repartition(2) for path in (queries, references))
        hashing = BucketedRandomProjectionLSH(
            inputCol="features", outputCol="hash", bucketLength=width, numHashTables=4, seed=0
        )
        pairs = hashing.fit(right).approxSimilarityJoin(left, right, radius)
        nearest = pairs.groupBy(F.col("datasetA.id")).agg(F.min_by("datasetB.id", "distCol"))
        return np.array(nearest.collect())

    return run


def recall(pairs: np.ndarray, queries: str, references: str) -> Quality:
    """Of (query id, neighbour id) pairs, against scikit-learn's exact search for the last 3,000 queries."""
    (query_ids, asking), (ids, stored) = load(queries, "id"), load(references, "id")
    query_ids, asking = query_ids[-_JUDGED_QUERIES:], asking[-_JUDGED_QUERIES:]
    true = NearestNeighbors(n_neighbors=1).fit(stored).kneighbors(asking)[1][:, 0]
    found, places = dict(pairs.tolist()), {each: at for at, each in enumerate(ids.tolist())}
    hits = [
        query in found
        and np.linalg.norm(vector - stored[places[found[query]]]) <= np.linalg.norm(vector - stored[best]) * 1.000001
        for query, vector, best in zip(query_ids.tolist(), asking, true, strict=True)
    ]
    return {"recall": float(np.mean(hits))}


def _features(spark: SparkSession, path: str, other: str) -> DataFrame:
    return spark.read.format("delta").load(path).select(array_to_vector(F.col("embedding")).alias("features"), other)
