"""Fitting one probe on n rows and scoring it on the held-out rows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import precision_recall_fscore_support

from repeval_spark.kernels import hashing
from repeval_spark.kernels.arrays import far_rows, squared_norms, unit_rows
from repeval_spark.kernels.network import BATCH, Network


@dataclass(frozen=True, eq=False)
class Problem:
    """Standardised rows with targets: class codes if `classes` is not zero, else standardised numbers."""

    train: np.ndarray
    train_targets: np.ndarray
    train_keys: np.ndarray
    held: np.ndarray
    held_targets: np.ndarray
    held_half: np.ndarray  # which of the two calibration halves each held-out row is in
    classes: int


@dataclass(frozen=True)
class Job:
    probe: str
    size: int
    seed: int
    estimator: Any = field(default=None, compare=False)  # the user's own; else `probe` is "linear" or "mlp"
    summarise: bool = field(default=False, compare=False)

    def cost(self, problem: Problem) -> float:
        """Roughly proportional to the time that the job takes."""
        if self.probe == "linear":
            return (self.size + 500) * max(problem.classes, 8)
        return 3 * max(15 * self.size, 200 * min(self.size, BATCH), 15_000)


@dataclass(frozen=True, eq=False)
class Outcome:
    losses: np.ndarray  # for each held-out row
    hits: np.ndarray | None = None
    macro: dict[str, float] = field(default_factory=dict)


def standardised(points: np.ndarray) -> np.ndarray:
    """Centred, with a root-mean-square row norm of one: what is left ignores shift, scale and rotation.

    A far row would shrink all the others to a point, so it is drawn in to the edge of the rest.
    """
    far = far_rows(points, len(points) // 100 + 1)
    centred = points - points.mean(axis=0, dtype=np.float64, where=~far[:, None])
    if far.any():
        centred[far] = unit_rows(centred[far]) * np.sqrt(squared_norms(centred[~far]).max())
    return (centred / (np.sqrt(squared_norms(centred).mean()) or 1.0)).astype(np.float32)


def run(problem: Problem, job: Job) -> Outcome:
    rows = np.sort(np.argsort(hashing.draw(problem.train_keys, "probe", job.seed))[: job.size])
    targets = problem.train_targets[rows]
    gain = np.float32(min(np.sqrt(problem.train.shape[1]), 4) if job.probe == "mlp" else 1)
    model = None
    if np.ptp(targets):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the number of steps is part of the recipe
            warnings.filterwarnings("ignore", "The number of unique classes")  # as expected at small sizes
            model = _model(job, problem).fit(problem.train[rows] * gain, targets)
    if not problem.classes:
        guesses = np.zeros(len(problem.held)) if model is None else model.predict(problem.held * gain)
        return Outcome(_squared_errors(guesses - targets.mean(), problem.held_targets - targets.mean(), problem))
    prior = (np.bincount(targets, minlength=problem.classes) + 1) / (len(targets) + problem.classes)
    if model is None:
        odds = np.tile(prior, (len(problem.held), 1))
    else:
        odds = _calibrated(_logits(model, problem.held * gain), model.classes_, prior, problem)
    truth = problem.held_targets
    losses = -np.log(odds[np.arange(len(truth)), truth])
    return Outcome(losses, odds.argmax(axis=1) == truth, _macro(odds, truth)) if job.summarise else Outcome(losses)


def _model(job: Job, problem: Problem) -> Any:
    seed = hashing.small_seed("probe", job.seed, job.size)
    if job.estimator is not None:
        model = clone(job.estimator)
        return model.set_params(**{name: seed for name in model.get_params() if name.endswith("random_state")})
    if job.probe == "linear":
        # The tolerance is on the mean gradient. scikit-learn's default stops early enough to depend on rotation.
        return LogisticRegression(C=10, max_iter=300, tol=5e-5) if problem.classes else Ridge(alpha=0.1)
    return Network(bool(problem.classes), seed)


def _logits(model: Any, points: np.ndarray) -> np.ndarray:
    if hasattr(model, "decision_function"):
        scores = np.asarray(model.decision_function(points), np.float64)
        return np.column_stack([-scores / 2, scores / 2]) if scores.ndim == 1 else scores
    return np.log(np.asarray(model.predict_proba(points), np.float64).clip(1e-30))


def _calibrated(logits: np.ndarray, seen: np.ndarray, prior: np.ndarray, problem: Problem) -> np.ndarray:
    """(1 - w) softmax(logits / T) + w prior, with T and w fitted on the other half of the held-out rows."""
    column = np.full(len(prior), -1)
    column[seen] = np.arange(len(seen))
    logits = logits - logits.max(axis=1, keepdims=True)
    odds = np.empty((len(logits), len(prior)))
    for half in (problem.held_half, ~problem.held_half):
        truth = problem.held_targets[~half]
        sharpness, weight = _temper(logits[~half], column[truth], prior[truth])
        odds[half] = weight * prior
        odds[np.ix_(half, seen)] += (1 - weight) * special.softmax(logits[half] * sharpness, axis=1)
    return odds


def _temper(logits: np.ndarray, columns: np.ndarray, priors: np.ndarray) -> tuple[float, float]:
    """1/T and w. `columns` locates each row's true class among the logits, or is -1 for an unseen class."""
    rows, known = np.arange(len(logits)), columns >= 0
    own = logits[rows, columns]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, weight = np.exp(point[0]), special.expit(point[1])
        raised = np.exp(logits * sharpness)
        totals = raised.sum(axis=1)
        model = known * raised[rows, columns] / totals
        mixed = (1 - weight) * model + weight * priors
        by_sharpness = (1 - weight) * model * sharpness * (own - np.einsum("ij,ij->i", raised, logits) / totals)
        by_weight = (priors - model) * weight * (1 - weight)
        return -np.log(mixed).mean(), -np.array([(by_sharpness / mixed).mean(), (by_weight / mixed).mean()])

    # w stays above 1 / rows: so many rows cannot vouch for more confidence than that.
    bounds = [(-4.0, 4.0), (-np.log(len(logits) + 1), 8.0)]
    best = optimize.minimize(loss, [0.0, -1.0], jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(np.exp(best[0])), float(special.expit(best[1]))


def _squared_errors(guesses: np.ndarray, truth: np.ndarray, problem: Problem) -> np.ndarray:
    """The counterpart of calibration for numbers: shrink towards the training mean as the other half suggests."""
    errors = np.empty(len(truth))
    for half in (problem.held_half, ~problem.held_half):
        trust = np.clip(guesses[~half] @ truth[~half] / (guesses[~half] @ guesses[~half] or 1.0), 0, 1)
        errors[half] = (trust * guesses[half] - truth[half]) ** 2
    return errors


def _macro(odds: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Averages over the classes that the held-out rows have."""
    present, sizes = np.unique(truth, return_counts=True)
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, odds.argmax(axis=1), labels=present, average="macro", zero_division=0
    )
    ranks = stats.rankdata(odds[:, present], axis=0)
    wins = (ranks * (truth[:, None] == present)).sum(axis=0) - sizes * (sizes + 1) / 2
    auc = np.mean(wins / (sizes * (len(truth) - sizes))) if len(present) > 1 else np.nan
    return {"precision": precision, "recall": recall, "f1": f1, "auc": float(auc)}
