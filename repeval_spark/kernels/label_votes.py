"""Whether a row's label is wrong, by the votes of its neighbours and the opinion of a linear probe."""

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
SUSPECT = 0.5
OPINIONS = 4  # the probe's likeliest classes that are kept for each row, beside its own
_FOLDS = 5
_SOFTENED = 0.8  # the probe has learnt the wrong labels too, and is surer than it should be


@dataclass(frozen=True, eq=False)
class FoldedProbe:
    """A linear probe for each fold, fitted on the other folds. Equal vectors share a fold."""

    weights: np.ndarray  # (folds, dimension, classes), in float32, since they travel to every task
    offsets: np.ndarray  # (folds, classes)
    origin: np.ndarray
    scale: float

    @staticmethod
    def fitted(sample: Block, labels: np.ndarray, classes: int) -> FoldedProbe:
        from sklearn.linear_model import LogisticRegression  # slow to import, and the workers never need it

        kept = ~far_rows(sample.points, len(sample) // 100 + 1)
        origin = sample.points.mean(axis=0, dtype=np.float64, where=kept[:, None])
        scale = np.sqrt(squared_norms(sample.points[kept] - origin).mean()) or 1.0
        rows, folds = ((sample.points[kept] - origin) / scale).astype(np.float32), _folds(sample)[kept]
        weights, offsets = np.zeros((_FOLDS, sample.dimension, classes), np.float32), np.zeros((_FOLDS, classes))
        labels = labels[kept]

        def fit(fold: int) -> LogisticRegression:
            return LogisticRegression(C=10, max_iter=300, tol=2e-4).fit(rows[folds != fold], labels[folds != fold])

        learnable = [fold for fold in range(_FOLDS) if len(np.unique(labels[folds != fold])) > 1]
        for fold, model in zip(learnable, side_by_side(fit, learnable), strict=True):
            offsets[fold] = -1e4
            offsets[fold, model.classes_[0]] = 0
            seen = model.classes_[-len(model.coef_) :]  # of two classes, only the second has weights
            weights[fold][:, seen], offsets[fold, seen] = model.coef_.T, model.intercept_
        return FoldedProbe(weights, offsets, origin, float(scale))

    def opinions(self, block: Block, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's own class and its likeliest others, and their probabilities."""
        odds, folds = np.empty((len(block), self.offsets.shape[1])), _folds(block)
        for fold in range(_FOLDS):
            scores = (block.points[folds == fold] - self.origin) / self.scale @ self.weights[fold] + self.offsets[fold]
            odds[folds == fold] = special.softmax(_SOFTENED * scores, axis=1)
        own = np.take_along_axis(odds, labels[:, None], 1)
        np.put_along_axis(odds, labels[:, None], 0, 1)
        others = np.argsort(-odds, axis=1)[:, :OPINIONS]
        return np.hstack([labels[:, None], others]), np.hstack([own, np.take_along_axis(odds, others, 1)])


def vote_shares(query: np.ndarray, distances: np.ndarray, usual: float) -> np.ndarray:
    """The share of its query's vote that each pair casts. `usual` is the usual distance between neighbours."""
    weights = (1 / (distances / usual + 0.3)) ** 5
    return weights / np.bincount(query, weights + 1e-300)[query]


def suspicion(
    labels: np.ndarray, opinions: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], class_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best other class, and that class's mean share less the row's own.

    An opinion is three arrays: rows, classes and shares. A rare class is outvoted wherever it overlaps a common one,
    so its share is multiplied by the root of how many times rarer it is.
    """
    rows, classes, shares = map(np.concatenate, zip(*opinions, strict=True))
    size = int(max(classes.max(initial=0), labels.max(initial=0))) + 1
    cells, places = np.unique(rows * size + classes, return_inverse=True)
    (rows, classes), shares = np.divmod(cells, size), np.bincount(places, shares) / len(opinions)
    own = classes == labels[rows]
    own_share = np.bincount(rows[own], shares[own], len(labels))
    other_share, suggested = np.zeros(len(labels)), labels.copy()
    order = np.flatnonzero(~own)[np.lexsort((-shares[~own], rows[~own]))]
    best = order[rank_within(rows[order]) == 0]
    other_share[rows[best]] = shares[best]
    suggested[rows[best]] = classes[best]
    weighted = own_share * np.sqrt(class_sizes[suggested] / class_sizes[labels]).clip(1)
    return suggested, (other_share - weighted) / (1 + weighted - own_share)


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
