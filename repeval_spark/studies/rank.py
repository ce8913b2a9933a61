"""`rs.rank`: several models, or compressed copies of one, on the same rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from repeval_spark import limits
from repeval_spark.errors import InputError
from repeval_spark.options.dataset import ORIGINAL, Dataset, as_dataset
from repeval_spark.options.settings import Settings, documented
from repeval_spark.report.report import Report
from repeval_spark.spark.failures import explained
from repeval_spark.studies.compare import plan_contest
from repeval_spark.studies.standings import score_ranking
from repeval_spark.studies.study import Study, carry_out


@explained()
@documented
def rank(models: Mapping[str, Dataset | Any] | Dataset | Any, **settings: Any) -> Report:
    """Rank embeddings of the same rows, given by name; or, with `compress`, one embedding and its smaller copies.

    The report's `ranking` has a row for each, best first.
    """
    given = models if isinstance(models, Mapping) else {ORIGINAL: models}
    return carry_out(plan_ranking({str(name): as_dataset(each) for name, each in given.items()}, Settings.of(settings)))


def plan_ranking(models: Mapping[str, Dataset], settings: Settings) -> Study:
    if settings.compress and len(models) == 1:
        models = {ORIGINAL: next(iter(models.values()))}
    if settings.compress and ORIGINAL not in models:
        raise InputError(f"compress makes copies of one model. Give only that one, or name it {ORIGINAL!r}.")
    models = dict(sorted(models.items(), key=lambda each: not settings.compress or each[0] != ORIGINAL))
    names = [*models, *settings.compress]
    if not 2 <= len(names) <= limits.MODELS:
        raise InputError(
            f"A ranking takes 2 to {limits.MODELS} models and copies, not {len(names)}. Name more, or fewer."
        )
    for name in names:
        if not name.strip() or "," in name or names.count(name) > 1 or name in ("random", "same_window", "difference"):
            raise InputError(f"A model cannot be called {name!r}. Give each a name of its own, without commas.")
    own = replace(settings, metrics=settings.metrics or ("rows", "dimension", "null_vectors"))
    also = ("sample", "slicings", *["neighbor_lists"] * bool(settings.compress))
    study = plan_contest(models, own, also)
    if not study.outline()["roles"].has("label") and settings.relevance is None and not settings.compress:
        raise InputError("Nothing can say which model is better without labels or judgements. Set label, or relevance.")
    if settings.compress and any(each.group == "twin" for each in study.metrics):
        raise InputError("The twin group reads its windows afresh, and cannot score compressed copies. Leave it out.")
    return replace(study, settings=settings, ranking=True, scorer=score_ranking)
