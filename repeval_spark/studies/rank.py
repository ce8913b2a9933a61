"""`rs.rank`: several models, or compressed copies of one, on the same rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from repeval_spark import limits
from repeval_spark.errors import InputError
from repeval_spark.metrics import Metric
from repeval_spark.metrics.probe import Curves
from repeval_spark.metrics.registry import named
from repeval_spark.options.dataset import ORIGINAL, Dataset, as_dataset
from repeval_spark.options.settings import Settings, documented
from repeval_spark.report.report import Report
from repeval_spark.results import Result, count
from repeval_spark.spark.failures import explained
from repeval_spark.studies import contest
from repeval_spark.studies.compare import plan_contest
from repeval_spark.studies.contest import Entrant
from repeval_spark.studies.copies import bytes_per_vector
from repeval_spark.studies.study import Conclusion, Study, Subjects, carry_out
from repeval_spark.studies.verdict import Verdict

_BESIDE_ORIGINAL = ("better", ORIGINAL, "same", "inconclusive", "changed", "mixed", "worse")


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
    study = plan_contest(models, own, also, partial(_conclude, models))
    if not study.outline()["roles"].has("label") and settings.relevance is None and not settings.compress:
        raise InputError("Nothing can say which model is better without labels or judgements. Set label, or relevance.")
    if settings.compress and any(each.group == "twin" for each in study.metrics):
        raise InputError("The twin group reads its windows afresh, and cannot score compressed copies. Leave it out.")
    return replace(study, settings=settings, ranking=True)


def _conclude(models: Mapping[str, Dataset], subjects: Subjects, metrics: Sequence[Metric]) -> Conclusion:
    entered, first = contest.entrants(subjects, metrics), next(iter(subjects.values()))

    def conclusion(rows: list[Result], curves: Mapping[str, Curves], settings: Settings) -> list[Result]:
        field = {name: contest.scored(each, name, rows, curves) for name, each in entered.items()}
        # The leader is the best of many, so every pair that could have been shown counts against the level.
        shown = len(field) - 1 if settings.compress else len(field) * (len(field) - 1) // 2

        def versus(old: str, new: str) -> tuple[Verdict, list[Result]]:
            return contest.contest(field[old], field[new], first, settings, names=(old, new), comparisons=shown)

        order = _order(field, partial(contest.contest, first=first, settings=settings, comparisons=shown))
        standard, made = ORIGINAL if settings.compress else order[0], []
        judged = {name: versus(standard, name) for name in order}
        if settings.compress:  # only a copy that is shown to be better stands above the original
            order.sort(key=lambda name: _BESIDE_ORIGINAL.index(name if name == ORIGINAL else judged[name][0].word))
        for place, name in enumerate(order, 1):
            changes = judged[name][1]
            if name == standard:
                itself = Verdict("same", "The others are judged against it.").rows(first["usable"])
                changes = itself + [row for row in changes if row.scope == "overall" and "overlap" in row.metric]
            size = bytes_per_vector(subjects[name], models[name].vector_format if name in models else None)
            own = [
                named(*each)
                for each in (("rank", count(place, first["usable"])), ("bytes_per_vector", count(int(size), 1)))
            ]
            own += [replace(row, variant="observed") for row in field[name].rows]
            made += [replace(row, params=row.with_option("model", name)) for row in own + changes]
        return made + [row for row in rows if row.variant not in field]

    return conclusion


def _order(field: Mapping[str, Entrant], judged: Callable[..., tuple[Verdict, list[Result]]]) -> list[str]:
    """Models that lack rows come last. The rest go by clear wins less clear losses, then by how the evidence leans."""
    scores = {name: [0.0, 0.0, 0.0] for name in field}
    for one, other in combinations(field, 2):
        for old, new in ((one, other), (other, one)):
            verdict, rows = judged(field[old], field[new], brief=True)
            scores[new][0] -= verdict.uncovered
            scores[new][1] += sum((each.word == "better") - (each.word == "worse") for each in verdict.evidence)
            scores[new][2] += sum((each.lean > 0) - (each.lean < 0) + each.lean * 1e-6 for each in verdict.evidence)
            if not verdict.evidence and old == ORIGINAL:  # with nothing to judge by, the most faithful copy leads
                scores[new][2] = next(row.value or 0 for row in rows if row.metric == "neighbor_overlap") - 1
    return sorted(field, key=lambda name: scores[name], reverse=True)
