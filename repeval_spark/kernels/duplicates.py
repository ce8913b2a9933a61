"""Deciding which rows are duplicates, so that dropping them all loses nothing.

Rows come one at a time, in the order of their keys. A row is a duplicate only of a row that has already been kept, that
has the same label and that lies within the duplicate distance. So no chain of near rows can be dropped whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False, slots=True)
class Row:
    """What the decision needs to know of a row."""

    key: int
    copy_hash: int  # equal for rows with one vector and one label
    label: str | None
    id_hash: int
    shares_id: bool  # other rows, with another vector or label, have its id
    support: int  # the rows that it stands for: itself, its identical rows, and the duplicates that it has gained
    label_score: float  # how suspect its label is; 0 if that was not checked
    shown: Any  # whatever the caller needs in order to report it


@dataclass(frozen=True, slots=True)
class Pair:
    """A row, and the kept row that it is near."""

    row: Row
    kept: Row
    distance: float


class Deduplicator:
    """The rows kept so far. A row that it never sees is never named as the original of another, which is safe."""

    def __init__(self) -> None:
        self._by_key: dict[int, Row] = {}
        self._by_copy_hash: dict[int, Row] = {}
        self._disagreements: list[Pair] = []

    def add(self, row: Row, near_keys: Sequence[int], distances: Sequence[float]) -> Pair | None:
        """Keep the row, or return the kept row that it repeats. The near rows come nearest first."""
        near = [
            Pair(row, self._by_key[key], distance)
            for key, distance in zip(near_keys, distances, strict=True)
            if key in self._by_key
        ]
        if equal := self._by_copy_hash.get(row.copy_hash):
            near.insert(0, Pair(row, equal, 0.0))
        for pair in near:
            # People drop rows by id. An id that also names other rows must not be dropped for another id's sake.
            if pair.kept.label == row.label and (not row.shares_id or pair.kept.id_hash == row.id_hash):
                pair.kept.support += row.support
                return pair
        self._by_key[row.key] = row
        self._by_copy_hash.setdefault(row.copy_hash, row)
        if row.label is not None:
            self._disagreements += [pair for pair in near if pair.kept.label not in (None, row.label)]
        return None

    def conflicts(self) -> Iterator[Pair]:
        """Each kept row that is near a kept row with another, better supported label.

        The best supported row of a set is never among these, so dropping them all still leaves one.
        """
        strongest: dict[int, Pair] = {}
        for pair in self._disagreements:
            weaker, stronger = sorted((pair.row, pair.kept), key=_strength)
            if weaker.id_hash == stronger.id_hash and weaker.support == stronger.support:
                continue  # one thing with several labels, as a film has genres
            if weaker.key not in strongest or _strength(stronger) > _strength(strongest[weaker.key].kept):
                strongest[weaker.key] = Pair(weaker, stronger, pair.distance)
        return iter(strongest.values())


def _strength(row: Row) -> tuple[int, float, int]:
    return row.support, -row.label_score, -row.key
