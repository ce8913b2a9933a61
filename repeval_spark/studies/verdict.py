"""The one-word answer for a new embedding against an old one, and its reason."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scipy.special import stdtrit

from repeval_spark import limits
from repeval_spark.metrics import METRICS
from repeval_spark.metrics.losses import certain_losses
from repeval_spark.metrics.registry import named
from repeval_spark.metrics.retrieval import LEAST_ERROR
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, listed, number, percent
from repeval_spark.studies.coverage import Coverage
from repeval_spark.studies.differences import REPLICATES

SAME_OVERLAP = 0.95
SAME_DISPLACED = 0.005
_LARGE_LOSS = 0.1  # of nDCG, in one slice or label
# A margin is never taken on less. The two sums of errors get as much as 200 labels at the least error.
_LEAST_SCALES = {"retrieval_ndcg": LEAST_ERROR, "probe_loss": LEAST_ERROR, "sdl": 10.0, "mdl": 10.0}
_VALUES = {"better": 1.0, "worse": -1.0}
_NAMED = 3
_PHRASES = {
    "worse": "is worse at",
    "better": "is better at",
    "same": "is as good at",
    "inconclusive": "shows no clear difference in",
}


@dataclass(frozen=True)
class Evidence:
    title: str  # in plain words, with the figures
    word: str  # better, worse, same or inconclusive
    lean: float = 0.0  # the gain, in margins
    rows: int = 0  # that it rests on
    may_be_within_margin: bool = False  # whether its interval at least reaches into the margin


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str
    evidence: Sequence[Evidence] = ()
    uncovered: bool = False

    def rows(self, scored: int) -> list[Result]:
        row = Result(_VALUES.get(self.word, 0.0), n_rows=scored, variant="difference")
        return [named("verdict", replace(row, text=self.word)), named("verdict_reason", replace(row, text=self.reason))]


def judge(
    old: Sequence[Result],
    new: Sequence[Result],
    changes: Sequence[Result],
    coverage: Coverage,
    settings: Settings,
    labelled: bool,
    names: tuple[str, str] = ("the old embedding", "The new embedding"),
    comparisons: int = 1,
) -> Verdict:
    """`comparisons` is how many such verdicts a reader is shown, any of which could be wrong by chance."""
    if labelled or settings.relevance is not None:
        old, new, overall = ([row for row in rows if row.scope == "overall"] for rows in (old, new, changes))
        pieces = list(_pieces(old, new, overall, settings))
        evidence = [_weighed(*each, settings.margin, comparisons * len(pieces)) for each in pieces]
        word = _combined(evidence)
        why = _lost(changes, word) or _advice(word, evidence, settings)
        if word == "inconclusive" and (unchanged := _unchanged(evidence, changes, settings)):
            word, why = "same", unchanged
        if word in ("better", "same") and (harmed := _harmed(changes, settings)):
            word, why = "mixed", harmed
        sentences = [_compared(evidence, names), why]
    else:
        evidence, (word, *sentences) = [], _by_overlap(changes)
    if not coverage.falls_short(settings.max_missing):
        return Verdict(word, " ".join(filter(None, sentences)), evidence)
    return for_missing_rows(Verdict(word, sentences[0], evidence), coverage, settings, names)


def for_missing_rows(on_the_rest: Verdict, coverage: Coverage, settings: Settings, names: tuple[str, str]) -> Verdict:
    """The verdict on a new side that lacks too many rows, given the verdict on the rows that it has."""
    word = "inconclusive" if on_the_rest.word in ("better", "same") else on_the_rest.word
    lacking = f"lacks {percent(coverage.broken + coverage.absent, coverage.rows)}"
    if coverage.broken > settings.max_missing * coverage.rows:
        word, lacking = "worse", f"has no usable vector for {percent(coverage.broken, coverage.rows)}"
    places = f", above all in {listed(coverage.places[:_NAMED])}" if coverage.places else ""
    told = f"{names[1]} {lacking} of the rows of {names[0]}{places}. On the rest: {on_the_rest.reason}"
    fix = "To judge a partial backfill on purpose, keep both sides to the filled rows with where, or raise max_missing."
    return Verdict(word, f"{told} {fix}", on_the_rest.evidence, True)


def _pieces(
    old: Sequence[Result], new: Sequence[Result], changes: Sequence[Result], settings: Settings
) -> Iterator[tuple[str, Result, Result, Result]]:
    def rows_of(name: str) -> list[Result]:
        own = [row for row in old if row.metric == name]
        own = [row for row in own if row.options.get("probe") == "linear"] or own
        return [row for rows in (old, new, changes) for row in rows if own and row.place == own[0].place]

    few = "mdl" if any(row.kind == "lower_bound" for row in rows_of("sdl")[:2]) else "sdl"
    titles = {few: "learning from few labels", "probe_loss": "learning from many labels", "retrieval_ndcg": "search"}
    if settings.decide_by or settings.relevance is not None:
        name = settings.decide_by or "retrieval_ndcg"
        titles = {name: titles.get(name, name)}
    for name, title in titles.items():
        if len(rows := rows_of(name)) == 3:
            yield title, rows[0], rows[1], rows[2]


def _weighed(title: str, old: Result, new: Result, change: Result, margin: float, tests: int) -> Evidence:
    if old.value is None or new.value is None or change.value is None:
        return Evidence(f"{title} (undefined: {change.text})", "inconclusive")
    group, name = METRICS[old.metric].group, old.metric
    scale = max(1 - old.value if name == "retrieval_ndcg" else abs(old.value), _LEAST_SCALES.get(name, 0.0))
    gain, margin = change.value if change.better == "higher" else -change.value, margin * scale
    unit = {"retrieval_ndcg": "nDCG ", "probe_loss": "error ", "sdl": "total error ", "mdl": "total error "}.get(
        name, ""
    )
    title = f"{title} ({unit}{number(new.value)} against {number(old.value)}"
    if not change.std_error and group != "health" and (gain or change.std_error is None):
        return Evidence(f"{title}, with no way to tell that from chance)", "inconclusive")
    freedom = (
        max((change.n_rows or 0) // (5 if group == "probe" else 1) - 1, 1)
        if group == "retrieval" or name == "probe_loss"
        else REPLICATES - 1
    )
    # Any one piece can make a verdict better or worse, so each is held to a stricter level. `same` needs them all.
    strict, plain = (float(stdtrit(freedom, 1 - 0.025 / many)) * (change.std_error or 0.0) for many in (tests, 1))
    provable = {"lower_bound": change.value > 0, "upper_bound": change.value < 0}.get(change.kind, True)
    word = "same" if abs(gain) + plain <= margin and "bound" not in change.kind else "inconclusive"
    if provable and abs(gain) > max(strict, margin):
        word = "better" if gain > 0 else "worse"
    return Evidence(f"{title})", word, gain / (margin or 1e-12), change.n_rows or 0, abs(gain) - plain <= margin)


def _combined(evidence: Sequence[Evidence]) -> str:
    words = {each.word for each in evidence}
    if "worse" in words:
        return "mixed" if "better" in words else "worse"
    # One clear gain does not outweigh a loss that matters if it is real.
    if "better" in words and all(each.lean > -1 for each in evidence):
        return "better"
    return "same" if words == {"same"} else "inconclusive"


def _compared(evidence: Sequence[Evidence], names: tuple[str, str]) -> str:
    clauses = [
        f"{phrase} {listed(titles)}"
        for word, phrase in _PHRASES.items()
        if (titles := [each.title for each in evidence if each.word == word])
    ]
    return f"{names[1]} {'; it '.join(clauses)}." if clauses else "Nothing that could decide was measured."


def _unchanged(evidence: Sequence[Evidence], changes: Sequence[Result], settings: Settings) -> str:
    """A sentence saying that the rows keep their neighbours, if they do and the labels show nothing against that.

    Without labels such a pair is `same`, and labels that are too coarse to tell must not make that less sure.
    Judged queries have vectors of their own, of which the rows' neighbours say nothing.
    """
    measured = any(row.metric == "displaced_share" for row in changes)
    if not measured or settings.relevance is not None or not all(each.may_be_within_margin for each in evidence):
        return ""
    word, sentence, *_ = _by_overlap(changes)
    return sentence if word == "same" else ""


def _harmed(changes: Sequence[Result], settings: Settings) -> str:
    """A sentence on the slices and labels in which search is far worse, which a mean over all rows can hide."""
    if settings.decide_by not in (None, "retrieval_ndcg"):
        return ""
    searches = [row for row in changes if row.metric == "retrieval_ndcg"]
    places = [
        f"{scope} {str(row.key)[:60]} (nDCG {number(row.value or 0)})"
        for scope in ("slice", "label")
        for row in certain_losses(searches, scope, _LARGE_LOSS)[:_NAMED]
    ]
    return f"But its search is far worse in {listed(places)}. Look at those rows before you switch." if places else ""


def _lost(changes: Sequence[Result], word: str) -> str:
    places = {scope: [row.key for row in certain_losses(changes, scope)] for scope in ("slice", "label")}
    if word in ("worse", "mixed"):
        places["query"] = [row.key for row in changes if row.scope == "query"]
    told = [f"{title} {listed([str(key)[:60] for key in keys[:_NAMED]])}" for title, keys in places.items() if keys]
    return f"It lost most in {', and in '.join(told)}." if told else ""


def _advice(word: str, evidence: Sequence[Evidence], settings: Settings) -> str:
    more = "More labelled rows"
    if settings.relevance is not None:
        more = "More judged queries"
    elif max((each.rows for each in evidence), default=0) >= min(settings.probe_rows, limits.EXACT_ROWS):
        more = "A larger probe_rows, or judged queries,"  # the samples are full, so a larger table adds nothing
    return {
        "same": f"Every difference is within the margin of {settings.margin * 100:g}%.",
        "inconclusive": f"{more} could settle it, or a margin wider than {settings.margin * 100:g}%.",
        "mixed": "Choose by what you use it for, and say so with decide_by.",
    }.get(word, "")


def _by_overlap(changes: Sequence[Result]) -> list[str]:
    overlap, displaced = (
        next(row.value or 0.0 for row in changes if (row.metric, row.scope) == (name, "overall"))
        for name in ("neighbor_overlap", "displaced_share")
    )
    kept = f"Rows keep {percent(overlap, 1)} of their ten nearest neighbours"
    if overlap >= SAME_OVERLAP and displaced < SAME_DISPLACED:
        return ["same", f"{kept}."]
    kept += f", but {percent(displaced, 1)} of rows keep one or none" if overlap >= SAME_OVERLAP else ""
    slices = [str(row.key) for row in certain_losses(changes, "slice") if (row.value or 0) < overlap - 0.05][:_NAMED]
    where = f" The change is largest in {listed(slices)}." if slices else ""
    return [
        "changed",
        f"{kept}.{where}",
        "Without labels or judgements, nothing can say whether that is for better or for worse.",
    ]
