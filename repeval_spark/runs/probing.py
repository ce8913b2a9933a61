"""The probe group of one or two audited embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from repeval_spark import progress
from repeval_spark.errors import InputError
from repeval_spark.metrics import Metric, apply
from repeval_spark.metrics.probe import Curves
from repeval_spark.passes.curves import LEAST_ROWS, Split, fit_curves
from repeval_spark.results import Result
from repeval_spark.runs.audit import Audit
from repeval_spark.runs.baseline import DRAWS, Gaussian
from repeval_spark.settings import Settings


def probe_curves(audits: Mapping[str, Audit], label: str, settings: Settings, refine: bool) -> dict[str, Curves]:
    """By variant. All sides share one split; the baseline mimics the last."""
    blocks = {variant: each.labelled for variant, each in audits.items() if each.labelled is not None}
    if not blocks:
        return {}
    last, sample = list(audits.values())[-1], list(blocks.values())[-1]
    if len(sample) < LEAST_ROWS:
        raise InputError(
            f"Only {len(sample)} usable rows have a label in {label!r}: too few labelled rows for the probes, which "
            f"need {LEAST_ROWS}. Label more rows, or use the external metrics."
        )
    split, spark = Split.of(list(blocks.values()), label, last.labels.continuous, last.slicings), last.table.spark
    curves = {}
    for variant, block in blocks.items():
        progress.step("Fitting the probes" + (f" on the {variant} embedding" if len(blocks) > 1 else ""))
        curves[variant] = fit_curves(spark, split, block.points, settings, refine=refine)
    if settings.baseline:
        progress.step("Fitting the probes on random vectors")
        random = Gaussian(sample, settings.seed).draw(len(sample), "probe").points
        curves["random"] = fit_curves(spark, replace(split, groups={}), random, settings, DRAWS, refine=False)
    return curves


def at_epsilon(curves: Mapping[str, Curves], settings: Settings) -> dict[str, Curves]:
    return {variant: replace(each, epsilons=settings.epsilon) for variant, each in curves.items()}


def probe_results(curves: Mapping[str, Curves], metrics: Sequence[Metric]) -> list[Result]:
    results = []
    for variant, each in curves.items():
        fair = [metric for metric in metrics if variant != "random" or metric.baseline != "never"]
        results += apply(fair, {"curves": each}, variant=variant)
    return results
