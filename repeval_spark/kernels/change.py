"""Tests of whether each training cluster is still there in the twin sample, and of whether a topic is new."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import scipy  # its submodules load on first use, and scipy.stats is slow to
from scipy.sparse.csgraph import connected_components

from repeval_spark.kernels.arrays import members, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.kmeans import best_split
from repeval_spark.kernels.moments import GroupMoments
from repeval_spark.kernels.novelty import without_near_copies
from repeval_spark.kernels.search import search
from repeval_spark.kernels.threads import side_by_side

_LEVEL = 0.05  # for all clusters and all three tests together
_UNSTABLE_LEVEL = 1e-4  # where the clusters cannot be reproduced, and nearest rows predict them with a bias
_APPEARED = 0.35
_APPEARED_LEVEL = 0.02
_POOLED_ROWS = 5_000  # of each sample
_CORE = 10
_NEIGHBORHOODS = (20, 30, 45, 70)
_SHRUNK = 0.6
_VANISHED = 0.1
_MOVED_AUC = 0.7
_SPLIT_GAIN = 0.2
_REFERENCES = 20_000  # the distance test measures both samples against these training rows
_QUERIES = 150  # a cluster; enough to see an AUC of 0.7 at any level used


@dataclass(frozen=True)
class Event:
    kind: str  # vanished, shrank, moved, merged or split
    kept: float  # its share of the twin over its share of the training rows
    other: int = -1  # the cluster that it merged with

    def describe(self, names: Sequence[str]) -> str:
        if self.kind == "merged":
            return f"merged with earlier cluster {names[self.other]}"
        return f"shrank to {self.kept:.0%} of its share" if self.kind == "shrank" else self.kind


@dataclass(frozen=True, eq=False)
class Changes:
    events: dict[int, Event]
    testable: np.ndarray  # whether the cluster's complete loss would be significant
    received: np.ndarray  # twin rows, near copies aside, by cluster
    appeared: Sequence[np.ndarray] = ()  # the keys of the twin rows in each new topic, largest first
    pooled: int = 0  # the twin rows that those are among

    @property
    def twin_rows(self) -> int:
        return int(self.received.sum())


def find_changes(training: Block, twin: Block, groups: int, near: float, stable: bool) -> Changes:
    """`training` carries its clusters and `twin` those of its nearest training rows. Both are in sample order.

    The tests take rows for independent, so a row within `near` of an earlier one is left out.
    """
    training, twin = side_by_side(lambda rows: without_near_copies(rows.distinct(), near), (training, twin))
    before, after = (np.bincount(block.clusters() + 1, minlength=groups + 1)[1:] for block in (training, twin))
    level = (_LEVEL if stable else _UNSTABLE_LEVEL) / (4 * max(int(np.count_nonzero(before)), 1))
    kept = after / len(twin) / np.maximum(before, 1) * len(training)
    # Both counts are random. Given their sum, the twin's is binomial when the cluster's share is unchanged.
    twin_share = len(twin) / (len(twin) + len(training))
    shrunk = (kept < _SHRUNK) & (scipy.stats.binom.cdf(after, after + before, twin_share) < level)
    events = {
        int(code): Event("vanished" if kept[code] < _VANISHED else "shrank", kept[code])
        for code in np.flatnonzero(shrunk)
    }
    moved = _moved(training.head(max(_REFERENCES, 30 * groups)), twin.assigned(), level)
    moved = [code for code in moved if kept[code] >= _VANISHED]
    if moved:
        events = _explained(events, moved, training.assigned(), twin.assigned(), kept)
    return Changes(dict(sorted(events.items())), (1 - twin_share) ** before < level, after, *_appeared(training, twin))


def _appeared(training: Block, twin: Block) -> tuple[list[np.ndarray], int]:
    """Twin rows whose neighbourhoods, in both samples together, are nearly all twin rows. Those that touch are a topic.

    Neighbours are found blind to which sample a row is from, so the hypergeometric test holds whatever the user's k.
    """
    training, twin = (replace(each.head(_POOLED_ROWS).bare(), codes=None) for each in (training, twin))
    both = Block.concat([training, twin])  # a tie goes to the training row, and so never towards an alarm
    # From the middle of each row's nearest, which lies in its topic's core where the row itself may lie at the edge.
    around = search(twin.points, both.points, min(_CORE, len(both)))[0]
    cores = sum(both.points[column] for column in around.T) / around.shape[1]
    near = search(cores, both.points, min(_NEIGHBORHOODS[-1] + 1, len(both)))[0] - len(training)
    others = np.argsort(near == np.arange(len(twin))[:, None], axis=1, kind="stable")[:, :-1]
    near = np.take_along_axis(near, others, 1)
    sizes, reach = (near >= 0).cumsum(axis=1), np.zeros(len(twin), int)
    level = _APPEARED_LEVEL / len(twin)  # one row's neighbourhoods of several sizes are nearly one test
    for size in (each for each in reversed(_NEIGHBORHOODS) if each <= near.shape[1]):
        new = np.arange(size + 1)
        rare = (size - new) / len(training) < _APPEARED * new / len(twin)
        sure = scipy.stats.hypergeom.sf(new - 1, len(both) - 1, len(twin) - 1, size) < level
        reach[(rare & sure)[sizes[:, size - 1]]] = size
    centre, place = np.nonzero((np.arange(near.shape[1]) < reach[:, None]) & (near >= 0))
    first = near[np.arange(len(twin)), (near >= 0).argmax(axis=1)]
    links = scipy.sparse.coo_matrix(
        (np.ones(len(centre)), (first[centre], near[centre, place])), (len(twin), len(twin))
    )
    topics = [twin.keys[rows] for _, rows in members(connected_components(links, directed=False)[1]) if len(rows) > 1]
    return sorted(topics, key=len, reverse=True), len(twin)


def _moved(references: Block, twin: Block, level: float) -> list[int]:
    """The clusters whose twin rows lie farther from the training rows than those do from each other."""
    old = {code: rows[:_QUERIES] for code, rows in members(references.clusters())}
    new = {code: rows[:_QUERIES] for code, rows in members(twin.clusters()) if code in old}
    if not new or len(references) < 2:
        return []

    def distances(block: Block, chosen: list[np.ndarray], place: int) -> list[np.ndarray]:
        gaps = search(block.points[np.concatenate(chosen)], references.points, place + 1)[1][:, place]
        return np.split(gaps, np.cumsum([len(rows) for rows in chosen])[:-1])

    usual = distances(references, [old[code] for code in new], 1)  # place 0 is the row itself
    moved = []
    for code, far, near in zip(new, distances(twin, list(new.values()), 0), usual, strict=True):
        test = scipy.stats.mannwhitneyu(far, near, alternative="greater", method="asymptotic")
        if test.pvalue < level and test.statistic / (len(far) * len(near)) > _MOVED_AUC:
            moved.append(code)
    return moved


def _explained(
    shrunk: dict[int, Event], moved: list[int], training: Block, twin: Block, kept: np.ndarray
) -> dict[int, Event]:
    """All the events, with merges and splits told from other moves."""
    old, new = (GroupMoments.of(block.points, block.clusters(), len(kept)) for block in (training, twin))
    present, flagged = (old.sizes > 0) & (kept >= _VANISHED), np.union1d(moved, list(shrunk)).astype(int)
    events, merges = dict(shrunk), []
    for code in moved:
        was, now = (squared_norms(moments.means - moments.means[code]) for moments in (old, new))
        closer = np.divide(now, was, out=np.full(len(kept), np.inf), where=present & (was > 0))
        explained, halves = _two_means(twin, code)
        if pair := _met_at(halves[squared_norms(halves - old.means[code]).argmax()], flagged, old.means):
            merges.append(pair)
        elif closer.min() <= 0.5**2:
            merges.append((code, int(closer.argmin())))
        else:
            split = explained - _two_means(training, code)[0] >= _SPLIT_GAIN
            events[code] = Event("split" if split else "moved", kept[code])
    for one, other in merges:
        events |= {one: Event("merged", kept[one], other), other: Event("merged", kept[other], one)}
    return events


def _met_at(place: np.ndarray, flagged: np.ndarray, means: np.ndarray) -> tuple[int, int] | None:
    """Two flagged clusters that `place` lies midway between.

    The rows of a merge can all be nearest to one of the two, or to a third cluster that did not change at all.
    """
    near = flagged[np.argsort(squared_norms(means[flagged] - place))[:10]].tolist()
    for one, other in combinations(near, 2):
        if np.linalg.norm((means[one] + means[other]) / 2 - place) < np.linalg.norm(means[one] - means[other]) / 4:
            return one, other
    return None


def _two_means(block: Block, code: int) -> tuple[float, np.ndarray]:
    """The share of a cluster's variance that two centres explain, and those centres."""
    points = block.points[block.clusters() == code].astype(np.float64)
    gain, halves = best_split(points)
    return float(gain / (len(points) * points.var(axis=0).sum() or 1)), halves
