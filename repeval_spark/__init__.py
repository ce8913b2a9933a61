"""Audit, compare and monitor embeddings in Delta tables, on Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repeval_spark.errors import CheckFailed, InputError
from repeval_spark.version import VERSION as __version__

if TYPE_CHECKING:
    from repeval_spark.options.dataset import Dataset
    from repeval_spark.report.report import Report
    from repeval_spark.report.store import history
    from repeval_spark.spark.session import local_session
    from repeval_spark.studies.audit import evaluate
    from repeval_spark.studies.compare import compare
    from repeval_spark.studies.evaluator import Evaluator
    from repeval_spark.studies.issues.deduplicate import deduplicate
    from repeval_spark.studies.issues.find import find_issues
    from repeval_spark.studies.neighbors import nearest_neighbors
    from repeval_spark.studies.rank import rank

__all__ = [
    "CheckFailed",
    "Dataset",
    "Evaluator",
    "InputError",
    "Report",
    "__version__",
    "compare",
    "deduplicate",
    "evaluate",
    "find_issues",
    "history",
    "local_session",
    "nearest_neighbors",
    "rank",
]

# Loaded on first use: every Python worker imports this package, and needs only its kernels.
_HOMES = {
    "Dataset": "options.dataset",
    "Evaluator": "studies.evaluator",
    "find_issues": "studies.issues.find",
    "deduplicate": "studies.issues.deduplicate",
    "Report": "report.report",
    "compare": "studies.compare",
    "evaluate": "studies.audit",
    "history": "report.store",
    "local_session": "spark.session",
    "nearest_neighbors": "studies.neighbors",
    "rank": "studies.rank",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
