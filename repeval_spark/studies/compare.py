"""`rs.compare`: whether a new embedding beats an old one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from repeval_spark.errors import InputError
from repeval_spark.metrics import Metric
from repeval_spark.metrics.probe import Curves
from repeval_spark.metrics.selection import check_names, select_metrics
from repeval_spark.options.dataset import Dataset, as_dataset
from repeval_spark.options.settings import Settings, documented
from repeval_spark.report.report import Report
from repeval_spark.results import Result
from repeval_spark.spark import sides
from repeval_spark.spark.failures import explained
from repeval_spark.spark.snapshot import session_for
from repeval_spark.studies import contest, similarity
from repeval_spark.studies.study import Conclusion, Study, Subjects, carry_out


@explained()
@documented
def compare(old: Dataset | Any, new: Dataset | Any, **settings: Any) -> Report:
    """Score two embeddings of the same rows, and give a verdict."""
    return carry_out(plan_comparison(as_dataset(old), as_dataset(new), Settings.of(settings)))


def plan_comparison(old: Dataset, new: Dataset, settings: Settings) -> Study:
    if settings.compress:
        raise InputError("compress belongs to a ranking. Use rank.")
    return replace(plan_contest({"old": old, "new": new}, settings, similarity.NEEDS), conclude=_conclude)


def plan_contest(datasets: Mapping[str, Dataset], settings: Settings, also: Sequence[str]) -> Study:
    """Pin the sources, and check the settings against their schemas."""
    check_names(settings, comparing=True)
    if settings.twin is not None:
        raise InputError("A ready twin sample belongs to one embedding. Use window, or audit each side on its own.")
    if settings.cluster_table:
        raise InputError("cluster_table follows one embedding from run to run. Use it in an audit.")
    frames = sides.read_sides(session_for(*datasets.values()), list(datasets.values()), settings)
    both = sides.joined(frames)
    roles = {name: both.roles(at) for at, name in enumerate(datasets)}
    if not all(each.has("vector") for each in roles.values()):
        raise InputError("A comparison needs vectors on every side. Set embedding to the columns that hold them.")
    deciding = contest.deciding(both.has("label"), settings)
    metrics = [select_metrics(each, settings, deciding) for each in roles.values()][-1]
    # The sides are each other's reference. The baseline, and the slower probe, run only when asked for.
    baseline = any("beats_baseline" in rule.tests for rule in settings.checks)
    probed = any(each.group == "probe" for each in select_metrics(both.roles(), settings))
    working = replace(settings, baseline=baseline, probe=settings.probe or (None if probed else ("linear",)))
    return Study(list(datasets.values()), frames, roles, settings, working, metrics, also)


def _conclude(subjects: Subjects, metrics: Sequence[Metric]) -> Conclusion:
    entered = contest.entrants(subjects, metrics)

    def conclusion(rows: list[Result], curves: Mapping[str, Curves], settings: Settings) -> list[Result]:
        old, new = (contest.scored(each, name, rows, curves) for name, each in entered.items())
        return rows + contest.contest(old, new, old.subject, settings)[1] + contest.unpaired(subjects)

    return conclusion
