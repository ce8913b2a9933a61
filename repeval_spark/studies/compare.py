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
from repeval_spark.studies import similarity
from repeval_spark.studies.differences import differences, probe_errors, resampling_errors
from repeval_spark.studies.study import Conclusion, Study, Subjects, carry_out
from repeval_spark.studies.verdict import verdict_rows

_DECIDING = ("sdl", "mdl", "epsilon", "probe_loss", "probe_accuracy", "probe_r2")


@explained()
@documented
def compare(old: Dataset | Any, new: Dataset | Any, **settings: Any) -> Report:
    """Score two embeddings of the same rows, and give a verdict."""
    return carry_out(plan_comparison(as_dataset(old), as_dataset(new), Settings.of(settings)))


def plan_comparison(old: Dataset, new: Dataset, settings: Settings) -> Study:
    check_names(settings, comparing=True)
    if settings.twin is not None:
        raise InputError("A ready twin sample belongs to one embedding. Use window, or audit each side on its own.")
    frames = sides.read_sides(session_for(old, new), [old, new], settings)
    both = sides.joined(frames)
    roles = {"old": both.roles(0), "new": both.roles(1)}
    if not all(each.has("vector") for each in roles.values()):
        raise InputError("A comparison needs vectors on both sides. Set embedding to the columns that hold them.")
    deciding = (settings.decide_by,) if settings.decide_by else _DECIDING if both.has("label") else ()
    metrics = [select_metrics(each, settings, deciding) for each in roles.values()][-1]
    # The sides are each other's reference. The baseline, and the slower probe, run only when asked for.
    baseline = any("beats_baseline" in rule.tests for rule in settings.checks)
    probed = any(each.group == "probe" for each in select_metrics(roles["old"], settings))
    working = replace(settings, baseline=baseline, probe=settings.probe or (None if probed else ("linear",)))
    return Study([old, new], frames, roles, settings, working, metrics, similarity.NEEDS, _conclude)


def _conclude(subjects: Subjects, metrics: Sequence[Metric], results: list[Result]) -> Conclusion:
    alike = similarity.similarity(subjects["old"], subjects["new"])
    errors, labelled = resampling_errors(subjects, metrics, results), subjects["old"]["roles"].has("label")

    def conclusion(rows: list[Result], curves: Mapping[str, Curves], settings: Settings) -> list[Result]:
        rows = rows + differences(rows, errors | probe_errors(curves)) + alike
        return verdict_rows(rows, settings, labelled) + rows

    return conclusion
