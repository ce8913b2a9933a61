"""What is wrong with single rows, from their nearest neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import far_rows, rank_within, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.threads import side_by_side

VOTERS = 20
OUTLIER_NEIGHBORS = 10
SUSPECT = 0.5
OPINIONS = 4  # the probe's likeliest classes that are kept for each row, beside its own
_FOLDS = 5
_SOFTENED = 0.8  # the probe has learnt the wrong labels too, and is surer than it should be
_OUTLYING = 4  # spreads beyond the usual distance
_NEAR = 0.15  # of the root-mean-square radius
_CHANCE_DUPLICATES = 1e-6


@dataclass(frozen=True)
class Scale:
    """The table's own distances, which say what is near and what is far. All are between `Block.points`."""

    usual: float  # the median of a row's mean distance to its ten nearest
    spread: float  # from there to the 84th percentile
    near: float
    outlying: float = _OUTLYING

    @staticmethod
    def of(sample: Block, distances: np.ndarray) -> Scale:
        """`distances` are those of some distinct rows to their nearest others, ascending."""
        points = sample.points[~far_rows(sample.points, len(sample) // 100 + 1)]
        radius = float(np.sqrt(squared_norms(points - points.mean(axis=0, dtype=np.float64)).mean()))
        half = distances[:, (distances.shape[1] - 1) // 2]
        apart = distances[half > radius / 100]  # rows in a crowd of copies say nothing of the spacing
        if len(apart) < max(len(distances) / 10, 1):
            return Scale(radius, radius or 1.0, radius / 100)
        usual, high = np.quantile(apart[:, :OUTLIER_NEIGHBORS].mean(axis=1), [0.5, 0.84])
        # Twice the neighbours within `growth` times the distance gives the local dimension, and so the distance
        # within which only one row in a million has a neighbour by chance.
        half = half[half > radius / 100]
        growth = float(np.median(apart[:, -1] / half))
        near = np.quantile(half, 0.25) * growth ** np.log2(_CHANCE_DUPLICATES)
        spread, unrelated = float(max(high - usual, usual / 20)), np.sqrt(2) * radius
        # Between text embeddings, distances stop at that of unrelated rows. A row whose nearest are nearly that far is
        # an outlier, however few spreads that makes.
        outlying = np.clip((0.75 * unrelated - usual) / spread, 2, _OUTLYING) if usual < 0.65 * unrelated else _OUTLYING
        return Scale(float(usual), spread, float(min(near, _NEAR * radius)), float(outlying))


@dataclass(frozen=True, eq=False)
class FoldedProbe:
    """A linear probe for each fold, fitted on the other folds. Equal vectors share a fold."""

    weights: np.ndarray  # (folds, dimension, classes)
    offsets: np.ndarray  # (folds, classes)
    origin: np.ndarray

    @staticmethod
    def fitted(sample: Block, labels: np.ndarray, classes: int) -> FoldedProbe:
        from sklearn.linear_model import LogisticRegression  # slow to import, and the workers never need it

        kept = ~far_rows(sample.points, len(sample) // 100 + 1)
        origin = sample.points.mean(axis=0, dtype=np.float64, where=kept[:, None])
        scale = np.sqrt(squared_norms(sample.points[kept] - origin).mean()) or 1.0
        rows, folds = ((sample.points[kept] - origin) / scale).astype(np.float32), _folds(sample)[kept]
        weights, offsets = np.zeros((_FOLDS, sample.dimension, classes)), np.zeros((_FOLDS, classes))
        labels = labels[kept]

        def fit(fold: int) -> LogisticRegression:
            return LogisticRegression(C=10, max_iter=300, tol=2e-4).fit(rows[folds != fold], labels[folds != fold])

        learnable = [fold for fold in range(_FOLDS) if len(np.unique(labels[folds != fold])) > 1]
        for fold, model in zip(learnable, side_by_side(fit, learnable), strict=True):
            offsets[fold] = -1e4
            offsets[fold, model.classes_[0]] = 0
            seen = model.classes_[-len(model.coef_) :]  # of two classes, only the second has weights
            weights[fold][:, seen], offsets[fold, seen] = model.coef_.T / scale, model.intercept_
        return FoldedProbe(weights, offsets, origin)

    def opinions(self, block: Block, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's own class and its likeliest others, and their probabilities."""
        odds, folds = np.empty((len(block), self.offsets.shape[1])), _folds(block)
        for fold in range(_FOLDS):
            scores = (block.points[folds == fold] - self.origin) @ self.weights[fold] + self.offsets[fold]
            odds[folds == fold] = special.softmax(_SOFTENED * scores, axis=1)
        own = np.take_along_axis(odds, labels[:, None], 1)
        np.put_along_axis(odds, labels[:, None], 0, 1)
        others = np.argsort(-odds, axis=1)[:, :OPINIONS]
        return np.hstack([labels[:, None], others]), np.hstack([own, np.take_along_axis(odds, others, 1)])


def vote_shares(query: np.ndarray, distances: np.ndarray, scale: Scale) -> np.ndarray:
    """The share of its query's vote that each pair casts."""
    weights = (1 / (distances / scale.usual + 0.3)) ** 5 if scale.usual else np.ones(len(query))
    return weights / np.bincount(query, weights + 1e-300)[query]


def suspicion(
    labels: np.ndarray, opinions: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best other class, and its mean share less the row's own. An opinion is rows, classes and shares."""
    rows, classes, shares = map(np.concatenate, zip(*opinions, strict=True))
    size = int(max(classes.max(initial=0), labels.max(initial=0))) + 1
    cells, places = np.unique(rows * size + classes, return_inverse=True)
    (rows, classes), shares = np.divmod(cells, size), np.bincount(places, shares) / len(opinions)
    own = classes == labels[rows]
    scores, suggested = -np.bincount(rows[own], shares[own], len(labels)).astype(float), labels.copy()
    order = np.flatnonzero(~own)[np.lexsort((-shares[~own], rows[~own]))]
    best = order[rank_within(rows[order]) == 0]
    scores[rows[best]] += shares[best]
    suggested[rows[best]] = classes[best]
    return suggested, scores


def contradicted(labels: np.ndarray, neighbors: np.ndarray) -> float:
    """The share of labelled rows of whose labelled neighbours at least 80% agree on another label."""
    theirs = labels[neighbors]
    agreeing = (
        (theirs[:, :, None] == theirs[:, None, :]).sum(axis=2) * ((theirs >= 0) & (theirs != labels[:, None]))
    ).max(axis=1, initial=0)
    voters = (theirs >= 0).sum(axis=1)
    judged = (labels >= 0) & (voters >= 5)
    return float((agreeing >= 0.8 * voters)[judged].mean()) if judged.any() else 0.0


def _folds(block: Block) -> np.ndarray:
    return hashing.deal(hashing.content_hash(block.vectors), _FOLDS, "folds")
