"""Running the passes on in-memory rows, for the many tests that need no JVM."""

import numpy as np
import pyarrow as pa

from repeval_spark.data.table import MemoryTable
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import FromColumn
from repeval_spark.metrics import METRICS, needs_of
from repeval_spark.passes import partitions
from repeval_spark.passes.fitting import Fitted
from repeval_spark.runs import scoring
from repeval_spark.settings import Settings


def block(vectors, seed=0, cosine=False, **columns):
    vectors = np.asarray(vectors)
    vectors = vectors.astype(np.float32 if vectors.dtype == np.float32 else np.float64).reshape(len(vectors), -1)
    keys = hashing.draw(np.arange(len(vectors), dtype=np.uint64), seed)
    texts = {name: pa.array([str(value) for value in values]) for name, values in columns.items()}
    return Block(vectors, keys, cosine, texts)


def score(vectors, clusters, names=("internal",), seed=0, **settings):
    """{(metric, key): result} for a given clustering."""
    settings = Settings(**settings)
    metrics = [each for each in METRICS.values() if {each.name, each.group} & set(names)]
    table = MemoryTable(None, block(vectors, seed, settings.cosine, cluster=clusters))
    fits, needs = [Fitted(FromColumn("cluster", sorted(set(map(str, clusters)))), "given")], needs_of(metrics)
    measured = partitions.refine(
        table, fits, scoring.strata_for(needs, table.rows, settings.cosine, ()), settings.cosine
    )
    scored = scoring.score(partitions.coded(table, fits), measured, [needs], settings)[0]
    return {row.metric if row.key is None else (row.metric, row.key): row for row in scored.results(metrics)}
