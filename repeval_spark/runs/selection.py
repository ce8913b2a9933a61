"""Which metrics a run computes, and whether the dataset can supply them."""

from collections.abc import Sequence

from pyspark.sql import types as T

from repeval_spark import estimators
from repeval_spark.data.rows import Rows
from repeval_spark.errors import InputError
from repeval_spark.metrics import GROUPS, METRICS, Metric
from repeval_spark.metrics.registry import Only
from repeval_spark.settings import Settings

_DEFAULT = ("health", "geometry", "internal", "learnability")
_LACKS: dict[Only, str] = {
    "time": "it needs time, the column that says when each row arrived.",
    "window": "it needs window, such as window='7 days'.",
    "classes": "it needs classes, and this label is a continuous quantity. Use probe_r2, or set "
    "task='classification' to count each value as a class.",
    "quantity": "it needs a continuous label, and this one holds classes. Use probe_accuracy, or set "
    "task='regression' if it is a quantity.",
}


def select_metrics(rows: Rows, settings: Settings, also: tuple[str, ...] = ()) -> list[Metric]:
    """In the registry's order. What a check names, and `also`, are computed whether selected or not."""
    _check_combination(rows, settings)
    obstacles = {group: _obstacle(group, rows, settings) for group in GROUPS}
    possible = [group for group in GROUPS if not obstacles[group]]
    if settings.metrics is None:
        names = {*_DEFAULT} if rows.has("vector") else set()
        names |= {"external"} if not names or (rows.has("label") and settings.task != "regression") else set()
        names |= {"twin"} if rows.has("vector") and (settings.window or settings.twin is not None) else set()
    else:
        names = {*settings.metrics, *(possible if "all" in settings.metrics else ())}
    names |= {*also, *(rule.metric for rule in settings.checks)}
    chosen = [each for each in METRICS.values() if each.formula and {each.name, each.group} & names]
    chosen = chosen if rows.has("time") else without("time", chosen, settings)
    chosen = chosen if settings.window else without("window", chosen, settings)
    for each in chosen:
        if obstacles[each.group]:
            raise InputError(f"{each.name if each.name in names else each.group} {obstacles[each.group]}")
    if not chosen:
        raise InputError(f"Nothing can be computed: external {obstacles['external']}")
    return chosen


def check_rules(settings: Settings, comparing: bool) -> None:
    """Refuse checks that this run could never judge."""
    for rule in settings.checks:
        group = METRICS[rule.metric].group
        if group == "compare" and not comparing:
            raise InputError(f"A check on {rule.metric} needs a comparison. Use compare, or remove the check.")
        if group == "sweep" and rule.metric != "default_k" and len(settings.k or ()) < 2:
            raise InputError(f"A check on {rule.metric} needs a sweep. Give k as a list, or remove the check.")
        if "beats_baseline" in rule.tests and not settings.baseline:
            raise InputError("A beats_baseline check needs the baseline. Set baseline to true, or remove the check.")


def without(lacking: Only, metrics: Sequence[Metric], settings: Settings) -> list[Metric]:
    """Drop the metrics that need what the table lacks. An error if the user asked for one, or for a group of them."""
    asked = {*(settings.metrics or ()), *(rule.metric for rule in settings.checks), settings.decide_by}
    kept = [each for each in metrics if each.only != lacking]
    groups = {each.group for each in kept}
    for each in metrics:
        if each.only == lacking and (each.name in asked or each.group in asked - groups):
            raise InputError(f"{each.name if each.name in asked else each.group} does not apply: {_LACKS[lacking]}")
    return kept


def fractional_label(rows: Rows) -> bool:
    kind = rows.type_of("label")
    return isinstance(kind, T.FractionalType) and getattr(kind, "scale", 1) > 0


def _obstacle(group: str, rows: Rows, settings: Settings) -> str | None:
    if group in ("external", "probe") and not rows.has("label"):
        return "needs ground truth. Set label to the column that holds it."
    if not rows.has("vector") and (group != "external" or not rows.has("cluster")):
        return "needs vectors. Set embedding to the column that holds them."
    if group == "twin" and rows.has("cluster") and settings.clusterer is None:
        return (
            "clusters the twin sample afresh, and cannot know how the cluster column was made. Set clusterer to that "
            "method (kmeans for the built-in one), or choose metrics without twin."
        )
    return None


def require_time(rows: Rows, settings: Settings) -> None:
    if settings.window and not rows.has("time"):
        raise InputError("window needs time, the column that says when each row arrived.")


def _check_combination(rows: Rows, settings: Settings) -> None:
    require_time(rows, settings)
    if rows.has("cluster") and len(settings.k or ()) > 1:
        raise InputError("A list of k fits new clusters, and cluster judges existing ones. Give only one of them.")
    if settings.estimator is not None and settings.k:
        estimators.configured(settings.estimator, settings.k[0], 0, keep_seed=True)
