"""The formulas. A metric is a pure function of summaries; importing this package registers them all."""

from repeval_spark.metrics import health, geometry, internal, external, learnability, twin, probe, derived  # noqa: F401, I001
from repeval_spark.metrics.registry import GROUPS, METRICS, Metric, apply, find, needs_of

__all__ = ["GROUPS", "METRICS", "Metric", "apply", "find", "needs_of"]
