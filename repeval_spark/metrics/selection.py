"""Which metrics a run computes, and whether the dataset can supply them."""

from collections.abc import Sequence

from repeval_spark.engine import Roles
from repeval_spark.errors import InputError, unknown
from repeval_spark.metrics import GROUPS, METRICS, Metric, find
from repeval_spark.metrics.registry import Group, Only
from repeval_spark.options import estimators
from repeval_spark.options.settings import Settings

_LACKS: dict[Only, str] = {
    "time": "it needs time, the column that says when each row arrived.",
    "window": "it needs window, such as window='7 days'.",
    "classes": "it needs classes, and this label is a continuous quantity. Use probe_r2, or set "
    "task='classification' to count each value as a class.",
    "matches": "by label it needs classes, and this label is a continuous quantity. Set relevance, or "
    "task='classification' to count each value as a class.",
    "quantity": "it needs a continuous label, and this one holds classes. Use probe_accuracy, or set "
    "task='regression' if it is a quantity.",
}
_COLUMNS = {
    "label": "needs ground truth. Set label to the column that holds it.",
    "vector": "needs vectors. Set embedding to the column that holds them.",
}


def check_names(settings: Settings, comparing: bool) -> None:
    """Refuse metrics that do not exist, and checks that this run could never judge. This needs no table."""
    selectable = [*GROUPS, "all", *(each.name for each in METRICS.values() if each.formula)]
    for name in (name for name in (*(settings.metrics or ()), settings.decide_by) if name and name not in selectable):
        if name not in METRICS:
            raise unknown("metric", name, selectable)
        source = "k is a list" if METRICS[name].group == "sweep" else "embeddings are compared or ranked"
        raise InputError(f"{name} is reported whenever {source}. Leave it out of metrics.")
    if settings.decide_by and find(settings.decide_by).better is None:
        raise InputError(f"{settings.decide_by} is neither better higher nor better lower, so it cannot be decide_by.")
    for rule in settings.checks:
        metric = find(rule.metric)
        if metric.better is None and rule.tests.keys() & {"max_drop", "beats_baseline"}:
            raise InputError(f"{metric.name} is neither better higher nor better lower. Check it with min or max.")
        if metric.baseline == "never" and "beats_baseline" in rule.tests:
            raise InputError(f"{metric.name} has no random baseline. Check it with min, max or max_drop.")
        if metric.group == "compare" and not comparing:
            raise InputError(f"A check on {rule.metric} needs a comparison. Use compare, or remove the check.")
        if metric.group == "sweep" and rule.metric not in ("default_k", "started_from") and len(settings.k or ()) < 2:
            raise InputError(f"A check on {rule.metric} needs a sweep. Give k as a list, or remove the check.")
        if "beats_baseline" in rule.tests and not settings.baseline:
            raise InputError("A beats_baseline check needs the baseline. Set baseline to true, or remove the check.")


def select_metrics(roles: Roles, settings: Settings, also: Sequence[str] = ()) -> list[Metric]:
    """In the registry's order. What a check names, and `also`, are computed whether selected or not."""
    if roles.has("cluster") and len(settings.k or ()) > 1:
        raise InputError("A list of k fits new clusters, and cluster judges existing ones. Give only one of them.")
    if settings.estimator is not None and settings.k:
        estimators.configured(settings.estimator, settings.k[0], 0, keep_seed=True)
    obstacles = {name: _obstacle(each, roles, settings) for name, each in GROUPS.items()}
    if settings.metrics is None:
        names = {
            name
            for name, each in GROUPS.items()
            if all(map(roles.has, each.requires)) and each.default(roles, settings)
        }
    else:
        names = {*settings.metrics, *(name for name in GROUPS if "all" in settings.metrics and not obstacles[name])}
    names |= {*also, *(rule.metric for rule in settings.checks)}
    chosen = [each for each in METRICS.values() if each.formula and {each.name, each.group} & names]
    chosen = chosen if roles.has("time") else without("time", chosen, settings)
    chosen = chosen if settings.window else without("window", chosen, settings)
    for each in chosen:
        if obstacles[each.group]:
            raise InputError(f"{each.name if each.name in names else each.group} {obstacles[each.group]}")
    if not chosen:
        raise InputError(f"Nothing can be computed: external {obstacles['external']}")
    return chosen


def without(lacking: Only, metrics: Sequence[Metric], settings: Settings) -> list[Metric]:
    """Drop the metrics that need what the table lacks. An error if the user asked for one, or for a group of them."""
    asked = {*(settings.metrics or ()), *(rule.metric for rule in settings.checks), settings.decide_by}
    kept = [each for each in metrics if each.only != lacking]
    groups = {each.group for each in kept}
    for each in metrics:
        if each.only == lacking and (each.name in asked or each.group in asked - groups):
            raise InputError(f"{each.name if each.name in asked else each.group} does not apply: {_LACKS[lacking]}")
    return kept


def _obstacle(group: Group, roles: Roles, settings: Settings) -> str | None:
    lacking = [_COLUMNS.get(column, f"needs {column}. Set it.") for column in group.requires if not roles.has(column)]
    return lacking[0] if lacking else group.obstacle(roles, settings)
