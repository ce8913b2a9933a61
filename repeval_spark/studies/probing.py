"""The probe group of one or two audited embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from repeval_spark import progress
from repeval_spark.engine import Missing, Subject
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.metrics import METRICS, Metric, apply
from repeval_spark.metrics.probe import Curves
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result
from repeval_spark.spark.session import in_callers_job_group
from repeval_spark.studies.baseline import DRAWS, Gaussian
from repeval_spark.studies.curves import LEAST_ROWS, Split, fit_curves


def probe_curves(subjects: Mapping[str, Subject], metrics: Sequence[Metric], settings: Settings) -> dict[str, Curves]:
    """By variant. All sides share one split; the baseline mimics the last."""
    samples = {variant: each.get("labelled_sample") for variant, each in subjects.items() if "curves" in each["needs"]}
    blocks = {variant: each.head(settings.probe_rows) for variant, each in samples.items() if each}
    if not blocks:
        return {}
    try:
        return _fitted(list(subjects.values())[-1], blocks, settings, METRICS["sample_complexity"] in metrics)
    except InputError as error:
        if (only := next(iter(subjects.values()))).lenient and isinstance(error, TooFewRows):
            only.known["labelled_sample"] = Missing(str(error))
            return {}
        if len(subjects) == 1 or settings.decide_by:
            raise
        raise InputError(
            f"{error} A comparison runs the probes unless decide_by names another metric, such as retrieval_ndcg."
        ) from None


def _fitted(last: Subject, blocks: Mapping[str, Block], settings: Settings, refine: bool) -> dict[str, Curves]:
    sample, label = list(blocks.values())[-1], last["roles"].label
    if len(sample) < LEAST_ROWS:
        raise TooFewRows(
            f"Only {len(sample)} usable rows have a label in {label!r}: too few labelled rows for the probes, which "
            f"need {LEAST_ROWS}. Label more rows, or use the external metrics."
        )
    split, spark = (
        Split.of(
            list(blocks.values())[: len(blocks) - len(settings.compress)],
            label,
            last["labels"].continuous,
            last["slicings"],
        ),
        last["platform"].spark,
    )
    progress.step("Fitting the probes")

    def fitted(variant: str) -> Curves:
        if variant in blocks:
            return fit_curves(spark, split, blocks[variant].points, settings, refine=refine)
        random = Gaussian(sample, settings.seed).draw(len(sample), "probe").points
        return fit_curves(spark, replace(split, groups={}), random, settings, DRAWS, refine=False)

    variants = [*blocks, *["random"] * settings.baseline]
    return dict(
        zip(variants, side_by_side(in_callers_job_group(spark, fitted), variants, spark is not None), strict=True)
    )


def probe_results(
    curves: Mapping[str, Curves], subjects: Mapping[str, Subject], metrics: Sequence[Metric]
) -> list[Result]:
    results, probed = [], [each for each in metrics if "curves" in each.needs]
    for variant, subject in subjects.items():  # where there was nothing to sample, the sample says why
        own = curves.get(variant, subject.known.get("labelled_sample"))
        results += apply(probed, subject.known | {"curves": own}, variant=variant)
    if "random" in curves:
        results += apply(
            [each for each in probed if each.baseline != "never"], {"curves": curves["random"]}, variant="random"
        )
    return results
