"""Scores of ranked lists, as trec_eval computes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from repeval_spark.kernels.arrays import members

MEASURES = ("ndcg", "recall", "precision", "mrr", "map", "hit_rate")


@dataclass(frozen=True, eq=False)
class Rankings:
    """What each query found. Every query has something relevant."""

    gains: np.ndarray  # (queries, the largest depth): the relevance at each rank
    ideal: np.ndarray  # the same, for the best ranking there could be
    relevant: np.ndarray  # (queries,)
    depths: tuple[int, ...]
    candidates: int  # the rows searched
    population: int  # the queries that these are, or were sampled from
    groups: Mapping[tuple[str, int], np.ndarray] = field(default_factory=dict)  # (scope, n): each query's key, or ""
    ids: np.ndarray | None = None  # of judged queries; by label there are none, and the queries are also the rows
    nothing_relevant: int = 0  # queries left out
    without_vector: int = 0  # queries that score 0
    not_found: int = 0  # relevant pairs whose document is missing or unusable
    filtered_out: int = 0  # judged queries that the filter or the window does not select
    passed_over_self: int = 0  # queries whose list held the row with their own id

    @cached_property
    def scores(self) -> dict[tuple[str, int], np.ndarray]:
        """Each query's score, by measure and depth."""
        found: dict[tuple[str, int], np.ndarray] = {}
        for depth in self.depths:
            hits, ranks = self.gains[:, :depth] > 0, np.arange(1, depth + 1)
            discounts, total = 1 / np.log2(ranks + 1), hits.sum(axis=1)
            each = (
                self.gains[:, :depth] @ discounts / (self.ideal[:, :depth] @ discounts),
                total / self.relevant,
                total / depth,
                (total > 0) / (hits.argmax(axis=1) + 1),
                (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / self.relevant,
                (total > 0).astype(float),
            )
            found |= {(name, depth): values for name, values in zip(MEASURES, each, strict=True)}
        return found

    @cached_property
    def subsets(self) -> list[tuple[str, str | None, np.ndarray]]:
        """Scope, key and queries: of all, then of each slice and label."""
        return [("overall", None, np.arange(len(self.gains))), *keyed_subsets(self.groups)]


def keyed_subsets(groups: Mapping[tuple[str, int], np.ndarray]) -> Iterator[tuple[str, str, np.ndarray]]:
    for (scope, _), keys in groups.items():
        names, codes = np.unique(keys, return_inverse=True)
        yield from ((scope, str(names[code]), rows) for code, rows in members(codes) if names[code])
