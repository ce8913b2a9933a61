"""The nearest rows to a fixed set of queries, as blocks stream past."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from repeval_spark.kernels.arrays import members, rank_within
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import TOP, content_hash
from repeval_spark.kernels.search import Products, Shortlist, nearest_of_groups, search

_COPY_ROUNDS = 8


@dataclass(frozen=True)
class Neighbors:
    """Equal distances go to the smaller key."""

    squared: np.ndarray  # (queries, k) distances, ascending; infinite where absent
    keys: np.ndarray  # (queries, k)
    codes: np.ndarray  # (queries, k, the references' columns of codes)
    dot: bool = False  # `squared` holds negated inner products
    repeats: bool = False  # references may share a key, and the nearest then stands for them all

    @staticmethod
    def of(
        queries: Block, references: Block, k: int, earlier: bool = False, dot: bool = False, repeats: bool = False
    ) -> Neighbors:
        """With `earlier`, a query sees only the references with a smaller key."""
        codes = _codes(references)
        if not len(references):
            return Neighbors.empty(len(queries), k, codes.shape[1], dot, repeats)
        keys, order = (
            np.unique(references.keys, return_index=True)
            if repeats
            else (np.sort(references.keys), np.argsort(references.keys))
        )
        visible = np.searchsorted(keys, queries.keys) if earlier else None
        index, squared = search(queries.points, references.points[order], k, visible, dot)
        found = Neighbors(squared, keys[index], codes[order[index]], dot, repeats)
        rest = np.delete(np.arange(len(references)), order)
        # The nearest of the other copies need not be among the k nearest rows, so they come in rounds of one each.
        for number, rows in members(rank_within(references.keys[rest]).clip(max=_COPY_ROUNDS)):
            copies = references.take(rest[rows])
            found = found.updated(queries, copies) if number < _COPY_ROUNDS else found._with_groups(queries, copies)
        return found

    @staticmethod
    def empty(queries: int, k: int, columns: int, dot: bool = False, repeats: bool = False) -> Neighbors:
        """Lists that hold nothing yet, for references with so many columns of codes."""
        shape = queries, k
        return Neighbors(
            np.full(shape, np.inf), np.full(shape, TOP, np.uint64), np.zeros((*shape, columns), int), dot, repeats
        )

    def updated(self, queries: Block, references: Block, apart_by: str | None = None) -> Neighbors:
        """The same as adding these references' own lists, but quicker: only rows that beat a list are measured.

        No query finds a reference with its own value in the integer column `apart_by`.
        """
        k, order = self.squared.shape[1], np.argsort(references.keys)
        if self.repeats and not np.diff(references.keys[order]).all():
            return self + Neighbors.of(queries, references, k, dot=self.dot, repeats=True)
        groups = None
        if apart_by:
            groups = queries.columns[apart_by].to_numpy(), references.columns[apart_by].to_numpy()[order]
        products = Products(references.points[order], np.float32, self.dot)
        shortlist = Shortlist(queries.points, products, k, self.squared[:, -1], groups)
        shortlist.consider(np.arange(len(queries)), slice(0, len(references)))
        query, found, squared = shortlist.nearest()
        return self._with(query, squared, references.keys[order[found]], _codes(references)[order[found]])

    def __add__(self, other: Neighbors) -> Neighbors:
        query, place = np.nonzero((other.squared <= self.squared[:, -1:]) & np.isfinite(other.squared))
        return self._with(query, other.squared[query, place], other.keys[query, place], other.codes[query, place])

    def head(self, queries: int) -> Neighbors:
        return replace(self, squared=self.squared[:queries], keys=self.keys[:queries], codes=self.codes[:queries])

    @staticmethod
    def concat(parts: Sequence[Neighbors]) -> Neighbors:
        """The lists of further queries."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in parts]) for name in ("squared", "keys", "codes")
        }
        return replace(parts[0], **joined)

    def _with_groups(self, queries: Block, references: Block) -> Neighbors:
        """Add references of which any number share a key."""
        # One row stands for its key's equal vectors. `unique` also brings each key's rows together.
        pairs = np.column_stack([references.keys, content_hash(references.vectors)])
        references = references.take(np.unique(pairs, axis=0, return_index=True)[1])
        starts, merged = np.unique(references.keys, return_index=True)[1], self
        for query, row, squared in nearest_of_groups(
            queries.points, references.points, starts, self.keys.shape[1], self.dot
        ):
            merged = merged._with(query, squared, references.keys[row], _codes(references)[row])
        return merged

    def _with(self, query: np.ndarray, squared: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> Neighbors:
        hit, k = np.unique(query), self.squared.shape[1]
        query = np.append(np.repeat(hit, k), query)
        squared, keys = np.append(self.squared[hit], squared), np.append(self.keys[hit], keys)
        codes = np.vstack([self.codes[hit].reshape(len(hit) * k, codes.shape[1]), codes])
        if self.repeats:
            order = np.lexsort((squared, keys, query))
            squared[order[1:][(np.diff(query[order]) == 0) & (np.diff(keys[order]) == 0)]] = np.inf
        order = np.lexsort((keys, squared, query))
        best = order[rank_within(query[order]) < k].reshape(-1, k)
        merged = replace(self, squared=self.squared.copy(), keys=self.keys.copy(), codes=self.codes.copy())
        merged.squared[hit], merged.keys[hit], merged.codes[hit] = squared[best], keys[best], codes[best]
        return merged


def _codes(block: Block) -> np.ndarray:
    return np.zeros((len(block), 0), int) if block.codes is None else block.codes
