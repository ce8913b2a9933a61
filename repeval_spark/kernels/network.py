"""The `mlp` probe: scikit-learn's multilayer perceptron, step for step, with one hidden layer.

scikit-learn spends most of a small step on copies, float64 updates and a loss that nothing here reads.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from repeval_spark.kernels.arrays import spans

BATCH = 200
_UNITS = 128
_RATE = 0.005
_PENALTY = 0.01
_LEAST_EPOCHS, _LEAST_STEPS = 15, 200
_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.999, 1e-8  # Adam's (Kingma and Ba, 2015)


class Network:
    """ReLU units on float32 rows, trained by Adam on cross-entropy or on squared error."""

    def __init__(self, classify: bool, seed: int) -> None:
        self.classify, self.seed = classify, seed

    def fit(self, points: np.ndarray, targets: np.ndarray) -> Network:
        wanted, rng = targets[:, None].astype(np.float32), np.random.RandomState(self.seed)
        if self.classify:
            self.classes_ = np.unique(targets)
            wanted = targets[:, None] == (self.classes_[1:] if len(self.classes_) == 2 else self.classes_)
        # A layer's last row is its bias.
        self.layers = [
            (rng.uniform(-1, 1, (inputs + 1, outputs)) * np.sqrt(6 / (inputs + outputs))).astype(np.float32)
            for inputs, outputs in ((points.shape[1], _UNITS), (_UNITS, wanted.shape[1]))
        ]
        moments = [np.zeros((2, *each.shape), np.float32) for each in self.layers]
        batches, order, step = list(spans(len(points), BATCH)), np.arange(len(points)), 0
        for _ in range(max(_LEAST_EPOCHS, -(-_LEAST_STEPS // len(batches)))):
            rng.shuffle(order)
            for batch in batches:
                step += 1
                gradients = self._gradients(points[order[batch]], wanted[order[batch]])
                for layer, gradient, (mean, square) in zip(self.layers, gradients, moments, strict=True):
                    layer -= _adam(gradient, mean, square, step)
        return self

    def decision_function(self, points: np.ndarray) -> np.ndarray:
        scores = self._forward(points)[1]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    predict = decision_function

    def _forward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = self.layers
        hidden = np.maximum(points @ first[:-1] + first[-1], 0)
        return hidden, hidden @ second[:-1] + second[-1]

    def _gradients(self, points: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
        hidden, scores = self._forward(points)
        if self.classify:
            scores = special.softmax(scores, axis=1) if scores.shape[1] > 1 else special.expit(scores)
        errors = (scores - wanted) / len(points)
        earlier = errors @ self.layers[1][:-1].T * (hidden > 0)
        gradients = [each * (_PENALTY / len(points)) for each in self.layers]
        for gradient, inputs, outputs in zip(gradients, (points, hidden), (earlier, errors), strict=True):
            gradient[:-1] += inputs.T @ outputs
            gradient[-1] = outputs.sum(axis=0)
        return gradients


def _adam(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, step: int) -> np.ndarray:
    """The move, in `gradient`'s memory. `mean` and `square` are decaying sums, and are updated."""
    mean *= _MOMENTUM
    mean += gradient
    square *= _MEMORY
    square += np.square(gradient, out=gradient)
    move, unit = np.sqrt(square, out=gradient), (1 - _MEMORY) ** 0.5
    move += _EPSILON / unit
    np.divide(mean, move, out=move)
    move *= _RATE * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step) * (1 - _MOMENTUM) / unit
    return move
