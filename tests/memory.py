"""Running the passes on in-memory rows, for the many tests that need no JVM."""

import numpy as np
import pyarrow as pa

from repeval_spark.engine.planner import Subject, measure
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.table import MemoryTable
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.metrics import METRICS, needs_of
from repeval_spark.metrics.registry import results_of
from repeval_spark.options.settings import Settings


def block(vectors, seed=0, cosine=False, **columns):
    vectors = np.asarray(vectors)
    vectors = vectors.astype(np.float32 if vectors.dtype == np.float32 else np.float64).reshape(len(vectors), -1)
    keys = hashing.draw(np.arange(len(vectors), dtype=np.uint64), seed)
    texts = {name: pa.array([str(value) for value in values]) for name, values in columns.items()}
    return Block(vectors, keys, cosine, texts)


def measured(names, rows, **settings):
    """A subject of one block, with these summaries."""
    roles = Roles(frozenset({"vector", *rows.columns}))
    subject = Subject(names, table=MemoryTable(rows), roles=roles, settings=Settings(**settings), platform=None)
    measure([subject])
    return subject


def score(vectors, clusters, names=("internal",), seed=0, **settings):
    """{(metric, key): result} for a given clustering."""
    metrics = [each for each in METRICS.values() if {each.name, each.group} & set(names)]
    rows = block(vectors, seed, settings.get("distance") == "cosine", cluster=clusters)
    results = results_of(measured(needs_of(metrics), rows, **settings), metrics)
    return {row.metric if row.key is None else (row.metric, row.key): row for row in results}
