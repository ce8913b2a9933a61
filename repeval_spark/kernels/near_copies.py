"""Near copies: how near two rows must be to count as one thing, and which row then stands for the others."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from repeval_spark.kernels.arrays import frame_of, lifted, members, mirrored, rank_within, spans, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.hashing import content_hash
from repeval_spark.kernels.search import nearest, search

COPY_HASH = "copy_hash"  # the column in which rows with one vector and one label are equal
_TILE = 1_024
_CELL_ROWS = 4_000  # past this, a cell is thinned in parts
_SAMPLED = 2_000
WIDEST = 0.15  # of the radius
_SCALE_GAP = 10
_ROUNDING = 1e-6  # of the radius
_SHRINK = 1.25
_NEIGHBORS = 20
_LEAST_THINGS = _NEIGHBORS + 2
_LARGEST_CROWD = 0.2
_MOST_COPIES = 50  # where most things would have more unequal copies than this, they are clusters
_APART = 1.5  # duplicate distances, from a set of copies to the next row
_CHANCE = 1e-6  # the share of rows that may have a neighbour within the distance by chance


@dataclass(frozen=True)
class DuplicateDistance:
    """The distance between `Block.points` within which two rows are near copies."""

    distance: float
    safe: bool = True  # False where the data gave no distance, so that only rounding is allowed for


def with_copy_hash(block: Block) -> Block:
    """The block with the column `COPY_HASH`."""
    hashes = content_hash(block.vectors) + _label_hashes(block)
    return block.changed(columns=block.columns | {COPY_HASH: pa.array(hashes)})


def leaders(points: np.ndarray, groups: np.ndarray, distance: float) -> np.ndarray:
    """For each point, the first leader of its group within `distance`. A point that has none is a leader itself."""
    origin, scale = frame_of(points)
    rows = lifted(points, origin, scale, np.float64)
    columns, limit = mirrored(rows), (distance * scale) ** 2
    leader = np.arange(len(points))
    for tile in spans(len(points), _TILE):
        places = np.arange(tile.start, tile.stop)
        earlier = np.flatnonzero(leader[: tile.start] == np.arange(tile.start))
        for part in spans(len(earlier), 4 * _TILE):
            chosen = earlier[part]
            close = (rows[places] @ columns[chosen].T <= limit) & (groups[places, None] == groups[chosen])
            led = close.any(axis=1)
            leader[places[led]] = chosen[close[led].argmax(axis=1)]
            places = places[~led]
        close = np.triu((rows[places] @ columns[places].T <= limit) & (groups[places, None] == groups[places]), 1)
        for at in np.flatnonzero(close.any(axis=1)):
            if leader[places[at]] == places[at]:
                followers = places[close[at]]
                leader[followers[leader[followers] == followers]] = places[at]
    return leader


def representatives(rows: Block, cells: np.ndarray, distance: float) -> np.ndarray:
    """The positions of the rows that have no representative with their label, their cell and a smaller key nearby.

    `rows` has the column `COPY_HASH`. A large cell is thinned in parts, so that a few near pairs may both remain.
    """
    order = np.argsort(rows.keys)
    order = order[rank_within(rows.columns[COPY_HASH].to_numpy()[order]) == 0]
    if not distance:
        return order
    labels, kept = _label_hashes(rows), []
    for _, members_of_cell in members(cells[order]):
        cell = order[members_of_cell]
        points = Block(rows.vectors[cell], rows.keys[cell], rows.cosine).points  # one cell at a time spares memory
        for _, part in members(_parts(points, distance)):
            is_leader = leaders(points[part], labels[cell[part]], distance) == np.arange(len(part))
            kept.append(cell[part[is_leader]])
    return np.concatenate(kept)


def thinned(rows: Block, distance: float) -> Block:
    """One row for each set of near copies with one label, in the rows' own order."""
    return rows.take(np.sort(representatives(with_copy_hash(rows), np.zeros(len(rows), int), distance)))


def duplicate_distance(sample: Block, rows: int) -> DuplicateDistance:
    """The widest distance that tells copies from neighbours in a table of so many `rows`, judged on its `sample`."""
    distinct = sample.distinct()
    points = distinct.head(_SAMPLED).points.astype(np.float64)
    sampled_share = len(points) / len(distinct) * len(sample) / rows
    # Features on a far larger scale would hide every difference in the others, so those must agree on their own too.
    distance = min(_widest_safe(each, sampled_share) for each in (points, *_small_features(points)))
    return DuplicateDistance(distance, safe=distance > 0)


def _small_features(points: np.ndarray) -> list[np.ndarray]:
    """The points in their features of small scale, if a twentieth or more lie ten times below all the others."""
    spreads = points.std(axis=0)
    order = np.argsort(spreads)[np.count_nonzero(spreads == 0) :]
    counts = np.flatnonzero(spreads[order[1:]] > _SCALE_GAP * spreads[order[:-1]]) + 1
    if not len(counts := counts[20 * counts >= len(order)]):
        return []
    small = points[:, order[: counts[0]]]
    return [small[np.sort(np.unique(small, axis=0, return_index=True)[1])]]


def _widest_safe(points: np.ndarray, sampled_share: float) -> float:
    """The widest distance that passes every test on these distinct points, or 0."""
    radius = float(np.sqrt(np.median(squared_norms(points - np.median(points, axis=0)))))
    # The whole table is denser than the sample, so more of its rows have a close neighbour by chance.
    chance = _CHANCE * sampled_share
    distance = WIDEST * radius
    while distance > _ROUNDING * radius:
        leader = leaders(points, np.zeros(len(points), int), distance)
        if _are_things(points, leader, distance, sampled_share):
            allowed = _chance_distance(points[np.unique(leader)], chance)
            if allowed >= distance:
                return distance
            # Where no rows were thinned out, no smaller distance would thin them differently.
            if len(np.unique(leader)) == len(points) and allowed > _ROUNDING * radius:
                return allowed
        distance /= _SHRINK
    return 0.0


def _are_things(points: np.ndarray, leader: np.ndarray, distance: float, sampled_share: float) -> bool:
    """Whether the leaders can be things and their followers copies, rather than clusters and their members."""
    sizes = np.bincount(leader)
    if np.count_nonzero(sizes) < _LEAST_THINGS or sizes.max() > _LARGEST_CROWD * len(points):
        return False
    if np.median(sizes[sizes > 0] - 1) > _MOST_COPIES * sampled_share:
        return False
    followers = leader != np.arange(len(points))
    if not followers.any():
        return True
    # A set of copies stands apart. A cluster that the distance has cut into pieces does not.
    to_other_leaders = search(points[leader[followers]], points[~followers], 2)[1][:, 1]
    if np.median(to_other_leaders) < (_APART * distance) ** 2:
        return False
    # Copies agree in every feature. Rows that share only some unscaled features differ in the rest as any rows do.
    gaps = np.mean((points[followers] - points[leader[followers]]) ** 2, axis=0)
    return gaps[gaps > points.var(axis=0)].sum() <= gaps.sum() / 2


def _chance_distance(points: np.ndarray, chance: float) -> float:
    """The distance within which a share `chance` of the points have a neighbour, by their local dimension."""
    distances = np.sqrt(search(points[:500], points, _NEIGHBORS + 1)[1])
    half = distances[:, _NEIGHBORS // 2]
    growth = np.median(distances[:, -1] / half)  # how much farther one must look to find twice the neighbours
    return float(np.quantile(half, 0.25) * growth ** np.log2(chance))


def _parts(points: np.ndarray, distance: float) -> np.ndarray:
    """A part for each point, by its nearest pivot. No two pivots are near copies, so that a crowd stays whole."""
    if len(points) <= _CELL_ROWS:
        return np.zeros(len(points), int)
    pivots = points[: 4 * len(points) // _CELL_ROWS]
    pivots = pivots[np.unique(leaders(pivots, np.zeros(len(pivots), int), 4 * distance))]
    return nearest(points, pivots, 1)[:, 0]


def _label_hashes(rows: Block) -> np.ndarray:
    if "label" not in rows.columns:
        return np.zeros(len(rows), np.uint64)
    return pd.util.hash_array(rows.texts("label"))
