"""A file for each group: its summaries and its formulas. Importing this package declares them all."""

from repeval_spark.clustering import choosing  # noqa: F401, I001
from repeval_spark.engine import survey  # noqa: F401
from repeval_spark.metrics import health, geometry, internal, external, learnability, retrieval, twin, probe, derived  # noqa: F401
from repeval_spark.metrics.registry import GROUPS, METRICS, Metric, apply, find, needs_of

__all__ = ["GROUPS", "METRICS", "Metric", "apply", "find", "needs_of"]
