"""The order of a ranking, and each model's verdict against the leader.

Two models are always judged on the rows that both have, so that a third model's gaps change nothing between them.
Nearly always all the models have the same rows, and one run scores them together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import permutations
from typing import Any

from repeval_spark import progress
from repeval_spark.errors import InputError
from repeval_spark.metrics import Metric
from repeval_spark.metrics.probe import Curves
from repeval_spark.metrics.registry import named
from repeval_spark.options.dataset import ORIGINAL
from repeval_spark.options.rules import LEADER
from repeval_spark.options.settings import Settings
from repeval_spark.report.record import Run
from repeval_spark.results import Result, count
from repeval_spark.spark.keeper import Keeper
from repeval_spark.spark.sides import Sides
from repeval_spark.studies import contest
from repeval_spark.studies.contest import Entrant
from repeval_spark.studies.copies import bytes_per_vector
from repeval_spark.studies.coverage import Coverage, Patterns, UnequalRows, sides_by_rows
from repeval_spark.studies.study import Conclusion, Study, Subjects, score
from repeval_spark.studies.verdict import Verdict, for_missing_rows

_ORDER = ("better", ORIGINAL, LEADER, "same", "inconclusive", "changed", "mixed", "worse")
_LEADING_SCORES = ("retrieval_ndcg", "probe_loss", "neighbor_overlap")

Judgement = tuple[Verdict, list[Result]]


@dataclass(frozen=True, eq=False)
class Heat:
    """Models that were scored together, on the rows that they all have."""

    run: Run
    entrants: Mapping[str, Entrant]
    curves: Mapping[str, Curves]
    comparisons: int  # how many verdicts the whole ranking could show, any of which could be wrong by chance

    def under(self, settings: Settings) -> Heat:
        """The heat with its figures worked out for these settings, of which only `epsilon` may be new."""
        rows = self.run.figures(settings)
        curves = {name: replace(each, epsilons=settings.epsilon) for name, each in self.curves.items()}
        entrants = {name: contest.scored(each, name, rows, curves) for name, each in self.entrants.items()}
        return replace(self, run=replace(self.run, settings=settings), entrants=entrants)

    def judged(self, old: str, new: str, brief: bool = False) -> Judgement:
        """The verdict on `new` against `old`, and the differences behind it."""
        first = next(iter(self.entrants.values())).subject
        settings = replace(first["settings"], epsilon=self.run.settings.epsilon)
        pair = self.entrants[old], self.entrants[new]
        return contest.contest(*pair, first, settings, brief, names=(old, new), comparisons=self.comparisons)

    def winner(self) -> str:
        """Of the models that lack no rows, the one with most clear wins less losses. The evidence breaks a tie."""
        scores = {name: [0.0, 0.0, 0.0] for name in self.entrants}
        for old, new in permutations(self.entrants, 2):
            verdict = self.judged(old, new, brief=True)[0]
            scores[new][0] -= verdict.uncovered
            scores[new][1] += sum((each.word == "better") - (each.word == "worse") for each in verdict.evidence)
            scores[new][2] += sum((each.lean > 0) - (each.lean < 0) + each.lean * 1e-6 for each in verdict.evidence)
        return max(scores, key=lambda name: scores[name])


@dataclass(frozen=True, eq=False)
class Standing:
    """Where one model's figures and its verdict come from."""

    figures: Heat | None  # None if it has too few rows to be scored
    verdict: Heat | Verdict  # the heat that it shares with the leader, or the verdict if they share too few rows


def score_ranking(study: Study, sides: Sides, keeper: Keeper) -> Run:
    """Score the models in as few runs as their rows allow, and put them in order."""
    names = [*study.roles, *study.settings.compress]
    try:
        # Two models alone are simply scored on the rows that they share.
        whole = _heat(replace(study, guards=["equal_rows"] if len(names) > 2 else []), sides, keeper, len(names))
    except UnequalRows as unequal:
        progress.step("The models differ in the rows that they have, so each pair is scored on the rows that it shares")
        return _Tournament(study, sides, keeper, unequal.patterns).run()

    def figures(settings: Settings) -> list[Result]:
        heat = whole.under(settings)
        leader = ORIGINAL if settings.compress else heat.winner()
        others = [row for row in heat.run.figures(settings) if row.variant not in names]
        return _ranking_rows(study, leader, dict.fromkeys(names, Standing(heat, heat))) + others

    return replace(whole.run, figures=figures)


class _Tournament:
    """A ranking of models that differ in the rows that they have."""

    def __init__(self, study: Study, sides: Sides, keeper: Keeper, patterns: Patterns) -> None:
        self.study, self.sides, self.keeper, self.patterns = study, sides, keeper, patterns
        self.models = list(study.roles)
        sets = [tuple(self.models[side] for side in each) for each in sides_by_rows(patterns)]
        self.alike = {name: each for each in sets for name in each}  # the models that have the same rows as this one
        self._heats: dict[frozenset[str], Heat | InputError] = {}

    def run(self) -> Run:
        """Find the leader by a knockout, and then hold every other model against it."""
        settings = self.study.settings
        leader = ORIGINAL if settings.compress else reduce(self._better_of, self._contenders())
        verdicts = {name: self._against(leader, name) for name in self.models if name != leader}
        # A model's figures come from the models with its rows, if any, and else from its pair with the leader.
        figures = {name: self._own_heat(name) or verdicts.get(name) for name in self.models}
        fullest = sorted(verdicts, key=lambda name: self._lacked(leader, name))
        heats = [each for each in (figures[leader], *map(verdicts.get, fullest)) if isinstance(each, Heat)]
        if not heats:
            raise next(error for error in self._heats.values() if isinstance(error, InputError))
        main = verdicts[leader] = figures[leader] = heats[0]
        for copy in settings.compress:
            verdicts[copy] = figures[copy] = main

        def rows(settings: Settings) -> list[Result]:
            now = {heat: heat.under(settings) for heat in self._heats.values() if isinstance(heat, Heat)}
            standings = {
                name: Standing(
                    now[own] if isinstance(own, Heat) else None, now[shared] if isinstance(shared, Heat) else shared
                )
                for name, own in figures.items()
                for shared in [verdicts[name]]
            }
            others = [row for row in main.run.figures(settings) if row.variant not in figures]
            return _ranking_rows(self.study, leader, standings) + others

        whole: dict[str, Any] = {"sources": self.study.sources, "timelines": self.sides.timelines}
        return replace(main.run, models=tuple(figures), figures=rows, **whole)

    def _contenders(self) -> list[str]:
        """The best model of each set with the same rows, the fullest set first."""
        sets = sorted(dict.fromkeys(self.alike.values()), key=lambda each: -self._coverage(each[0], each[0]).rows)
        return [heat.winner() if (heat := self._own_heat(each[0])) else each[0] for each in sets]

    def _better_of(self, holder: str, challenger: str) -> str:
        heat = None if self._falls_short(holder, challenger) else self._heat((holder, challenger))
        return heat.winner() if isinstance(heat, Heat) else holder

    def _against(self, leader: str, name: str) -> Heat | Verdict:
        heat = self._heat(self.alike[leader] if name in self.alike[leader] else (leader, name))
        if isinstance(heat, Heat):
            return heat
        if not self._falls_short(leader, name):
            raise heat
        unscored = Verdict("inconclusive", f"Nothing could be scored. {heat}")
        return for_missing_rows(unscored, self._coverage(leader, name), self.study.settings, (leader, name))

    def _own_heat(self, name: str) -> Heat | None:
        """The heat of the models with this one's rows, if it has any such company and they can be scored."""
        has_copies = name == ORIGINAL and self.study.settings.compress
        heat = self._heat(self.alike[name]) if len(self.alike[name]) > 1 or has_copies else None
        if isinstance(heat, InputError) and has_copies:
            raise heat
        return heat if isinstance(heat, Heat) else None

    def _heat(self, names: Sequence[str]) -> Heat | InputError:
        """Score these models together, once. The error is kept, since it may only mean that one has too few rows."""
        if frozenset(names) not in self._heats:
            names, study = sorted(names, key=self.models.index), self.study
            with_copies = set(names) == set(self.alike.get(ORIGINAL, ()))
            part = study.only(names, working=study.working if with_copies else replace(study.working, compress=()))
            sides = self.sides.only([self.models.index(name) for name in names], self.keeper)
            try:
                found: Heat | InputError = _heat(
                    part, sides, self.keeper, len(self.models) + len(study.settings.compress)
                )
            except InputError as error:
                found = error
            self._heats[frozenset(names)] = found
        return self._heats[frozenset(names)]

    def _coverage(self, old: str, new: str) -> Coverage:
        return Coverage.of(self.patterns, self.models.index(old), self.models.index(new))

    def _falls_short(self, old: str, new: str) -> bool:
        return self._coverage(old, new).falls_short(self.study.settings.max_missing)

    def _lacked(self, old: str, new: str) -> int:
        coverage = self._coverage(old, new)
        return coverage.broken + coverage.absent


def _heat(study: Study, sides: Sides, keeper: Keeper, ranked: int) -> Heat:
    """Score the study's models together. `ranked` is how many models and copies the whole ranking has."""
    entrants: dict[str, Entrant] = {}
    curves: dict[str, Curves] = {}

    def conclude(subjects: Subjects, metrics: Sequence[Metric]) -> Conclusion:
        entrants.update(contest.entrants(subjects, metrics))

        def conclusion(rows: list[Result], fitted: Mapping[str, Curves], _: Settings) -> list[Result]:
            curves.update(fitted)
            return rows

        return conclusion

    run = score(replace(study, conclude=conclude), sides, keeper)
    # The leader is the best of many, so every pair that could have been shown counts against the level.
    comparisons = ranked - 1 if study.settings.compress else ranked * (ranked - 1) // 2
    return Heat(run, entrants, curves, comparisons).under(study.settings)


def _ranking_rows(study: Study, leader: str, standings: Mapping[str, Standing]) -> list[Result]:
    """Each model's place, size, figures and differences from the leader, with its name in `params`."""
    judgements = {
        name: _judgement(leader, name, each, bool(study.settings.compress)) for name, each in standings.items()
    }

    def order(name: str) -> tuple[bool, int, float]:
        verdict, differences = judgements[name]
        return verdict.uncovered, _ORDER.index(verdict.word), -_leading_gain(differences, study.settings)

    def order_without_copies(name: str) -> tuple[bool, tuple[bool, int, float]]:
        return name != leader, order(name)

    formats = {name: data.vector_format for name, data in zip(study.roles, study.datasets, strict=True)}
    made = []
    for place, name in enumerate(sorted(standings, key=order if study.settings.compress else order_without_copies), 1):
        rows, heat = judgements[name][1], standings[name].figures
        scored = heat.entrants[name].subject["usable"] if heat else 0
        own = [named("rank", count(place, scored))]
        if heat:
            entrant = heat.entrants[name]
            own.append(named("bytes_per_vector", count(int(bytes_per_vector(entrant.subject, formats.get(name))), 1)))
            own += [replace(row, variant="observed") for row in entrant.rows]
        made += [replace(row, params=row.with_option("model", name)) for row in own + rows]
    return made


def _judgement(leader: str, name: str, standing: Standing, copies: bool) -> Judgement:
    heat = standing.verdict
    if isinstance(heat, Verdict):
        return heat, heat.rows(0)
    verdict, differences = heat.judged(leader, name)
    if name != leader:
        return verdict, differences
    itself = Verdict(ORIGINAL if copies else LEADER, "The others are judged against it.")
    overlaps = [row for row in differences if row.scope == "overall" and "overlap" in row.metric]
    return itself, itself.rows(heat.entrants[name].subject["usable"]) + overlaps


def _leading_gain(differences: Sequence[Result], settings: Settings) -> float:
    """How far a model is ahead of the leader on the first score that the ranking has."""
    for metric in (settings.decide_by, *_LEADING_SCORES):
        for row in differences:
            if (row.metric, row.scope) == (metric, "overall") and row.value is not None:
                return -row.value if row.better == "lower" else row.value
    return 0.0
