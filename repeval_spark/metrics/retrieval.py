"""Group `retrieval`: how well an exact search finds what it should, by label or by judgements."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from repeval_spark import limits
from repeval_spark.engine import (
    Fold,
    Missing,
    Roles,
    Slicing,
    Steps,
    Subject,
    Table,
    summary,
    supplied,
    with_label,
)
from repeval_spark.engine.searching import nearest_rows
from repeval_spark.errors import TooFewRows
from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.ranks import Rankings
from repeval_spark.metrics.judged_search import SEARCHING, all_but_one, is_judged
from repeval_spark.metrics.registry import group, metric, register
from repeval_spark.options.settings import Settings
from repeval_spark.results import Result, count, estimate, exact, mean_error

SAMPLED_QUERIES = 2_000
LEAST_ERROR = 0.05  # a margin is never taken on less, or a near-perfect score would make every change matter
_DECISIVE = 4  # standard errors
_DESCRIPTIONS = {
    "ndcg": "How near the top the relevant rows come, from 0 to 1 (normalised discounted cumulative gain).",
    "recall": "The share of a query's relevant rows that are among its first results.",
    "precision": "The share of a query's first results that are relevant.",
    "mrr": "One over the rank of the first relevant result, or 0 if there is none among the first.",
    "map": "Mean average precision: the precision at each relevant result, summed, over all that are relevant.",
    "hit_rate": "The share of queries with a relevant row among their first results.",
}


def _obstacle(roles: Roles, settings: Settings) -> str | None:
    if is_judged(roles, settings):
        return None if roles.has("id") else "matches judgements to rows by id, and the table has none. Set id."
    return None if roles.has("label") else "needs to know what is relevant. Set label, or relevance."


group("retrieval", default=is_judged, obstacle=_obstacle, resampled=False)
supplied("real")


@summary(doing=SEARCHING)
def first_rankings(
    checked_table: Table, labelled_sample: Block, labelled: int, slicings: Sequence[Slicing], settings: Settings
) -> Steps[Rankings]:
    """The search by label: of every labelled row, or above 20,000, of 2,000 sampled ones."""
    queries = labelled_sample.head(labelled if labelled <= limits.EXACT_ROWS else SAMPLED_QUERIES)
    return (yield from _by_label(checked_table, queries, labelled, slicings, settings))


@summary(
    name="rankings", when=lambda _, settings: settings.relevance is None, passes=0, doing="searches with more queries"
)
def by_label(
    first_rankings: Rankings,
    peers: Collection[Subject],
    checked_table: Table,
    labelled_sample: Block,
    labelled: int,
    slicings: Sequence[Slicing],
    settings: Settings,
) -> Steps[Rankings]:
    """Where a small sample cannot tell two models apart, 20,000 queries do, so that more rows never decide less."""
    if labelled <= limits.EXACT_ROWS or len(peers) < 2:
        return first_rankings
    every = yield [(peer, "first_rankings") for peer in peers]
    pairs = [(every[0], each) for each in every[1:]] if settings.compress else combinations(every, 2)
    if all(_is_settled(old, new, settings.margin) for old, new in pairs):
        return first_rankings
    return (yield from _by_label(checked_table, labelled_sample.head(limits.EXACT_ROWS), labelled, slicings, settings))


def _is_settled(old: Rankings, new: Rankings, margin: float) -> bool:
    """Whether the difference in nDCG is so far inside or outside the margin that more queries cannot matter."""
    before, after = (each.scores["ndcg", each.depths[0]] for each in (old, new))
    # Either side may turn out to be the one that the margin is taken on.
    margins = [margin * max(1 - each.mean(), LEAST_ERROR) for each in (before, after)]
    gap, reach = abs((after - before).mean()), _DECISIVE * (mean_error(after - before) or 0.0)
    return bool(gap - reach > max(margins) or gap + reach <= min(margins))


def _by_label(
    table: Table, queries: Block, labelled: int, slicings: Sequence[Slicing], settings: Settings
) -> Steps[Rankings]:
    """A query is a labelled row, and the other rows with its label are relevant."""
    depth = settings.at[-1]
    names = pc.unique(queries.columns["label"]).to_pylist()
    own = text_codes(queries.columns["label"], names)
    table = table.mapped(partial(_coded_by_label, names))
    sizes = Fold(lambda block: np.bincount(block.clusters() + 1, minlength=len(names) + 1)[1:])
    found, (sizes,) = yield from nearest_rows(table, queries, depth + 1, settings.dot, also=[sizes])
    kept = sizes[own] > 1
    if not kept.any():
        raise TooFewRows("No two rows share a label, so a search has nothing to find. Use a coarser label.")
    others = all_but_one((found.keys == queries.keys[:, None]) & np.isfinite(found.squared))
    gains = ((found.codes[:, :, 0] == own[:, None]) & np.isfinite(found.squared))[others].reshape(-1, depth)[kept]
    relevant = sizes[own][kept] - 1
    groups = {
        ("slice", at): np.array(each.keys, object)[each.codes(queries.columns)][kept]
        for at, each in enumerate(slicings)
    }
    groups |= {("label", 0): queries.texts("label")[kept]} if len(names) <= limits.CLASSES else {}
    population = len(gains) if len(queries) == labelled else max(round(labelled * kept.mean()), len(gains) + 1)
    ideal = np.arange(depth) < relevant[:, None]
    left_out = round(labelled * (1 - kept.mean()))
    return Rankings(gains, ideal, relevant, settings.at, labelled - 1, population, groups, nothing_relevant=left_out)


@summary(name="rankings", when=lambda roles, _: roles.random)
def by_chance(real: Subject, repeat: int) -> Rankings | Missing:
    """Random vectors rank the rows at random, which takes no search, and so can be done at the table's own size."""
    if not (like := real.get("rankings")):
        return Missing()
    rng = np.random.default_rng(hashing.salt("rankings", real["settings"].seed, repeat))
    hits = rng.random(like.gains.shape) < like.relevant[:, None] / like.candidates
    hits &= (hits.cumsum(axis=1) <= like.relevant[:, None]) & (np.arange(hits.shape[1]) < like.candidates)
    gains = like.ideal.sum(axis=1) / np.count_nonzero(like.ideal, axis=1)
    return replace(like, gains=hits * gains[:, None], groups={})


def paired_errors(old: Rankings, new: Rankings) -> Iterator[tuple[tuple[str, str, str, str | None], float | None]]:
    """The error of each difference, over the queries that other users might have asked."""
    # By label, a hit lifts both the query and its neighbour, which is a query too if it was sampled. That makes the
    # spread over queries too small by up to 1.5 times (see the trials in docs/comparing.md).
    coupling = 1 if old.ids is not None else np.sqrt(1 + 1.25 * len(old.gains) / old.population)
    for (name, depth), before in old.scores.items():
        change = new.scores[name, depth] - before
        for scope, key, rows in old.subsets:
            error = mean_error(change[rows])
            if error is not None:
                # If every query changed alike, the spread is 0. One more query could still change the other way.
                error = max(error, 2 * abs(change[rows].mean()) / (len(rows) + 1))
            yield (f"retrieval_{name}", f"at={depth}", scope, key), error and error * coupling


def _rows(name: str, rankings: Rankings) -> Iterator[Result]:
    sampled = len(rankings.gains) < rankings.population
    for depth in rankings.depths:
        for scope, key, rows in rankings.subsets:
            values = rankings.scores[name, depth][rows]
            row = estimate(values.mean(), mean_error(values), len(rows)) if sampled else exact(values.mean(), len(rows))
            yield replace(row, params=f"at={depth}", scope=scope, key=key)


for _name, _text in _DESCRIPTIONS.items():
    register(f"retrieval_{_name}", "retrieval", "higher", "always", _text, partial(_rows, _name), "matches")


@metric("retrieval", None, "never", "matches")
def retrieval_queries(rankings: Rankings) -> Result:
    """The queries that were scored."""
    return count(len(rankings.gains), rankings.population)


@metric("retrieval", None, "never", "matches")
def queries_left_out(rankings: Rankings) -> Result:
    """Queries to which nothing is relevant."""
    return count(rankings.nothing_relevant, rankings.population + rankings.nothing_relevant)


@metric("retrieval", "lower", "never", "matches")
def queries_without_vector(rankings: Rankings) -> Result:
    """Judged queries that are missing or have no usable vector. They score 0."""
    return count(rankings.without_vector, len(rankings.gains))


@metric("retrieval", "lower", "never", "matches")
def relevant_missing(rankings: Rankings) -> Result:
    """Relevant pairs whose document is missing or has no usable vector. They count as not found."""
    return count(rankings.not_found, rankings.relevant.sum())


@metric("retrieval", None, "never", "matches")
def queries_filtered_out(rankings: Rankings) -> Result:
    """Judged queries that the filter or the window does not select. They are left out."""
    return count(rankings.filtered_out, rankings.population + rankings.nothing_relevant + rankings.filtered_out)


@metric("retrieval", None, "never", "matches")
def queries_passing_over_self(rankings: Rankings) -> Result:
    """Judged queries that would have found the row with their own id, and passed over it."""
    return count(rankings.passed_over_self, len(rankings.gains))


def _coded_by_label(names: list[str], block: Block) -> Block:
    block = with_label(block)
    return replace(block, codes=text_codes(block.columns["label"], names)[:, None])
