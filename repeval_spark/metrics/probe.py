"""Group `probe`: how many labels it takes to learn the task from the embedding (Whitney et al., 2020)."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from repeval_spark.engine import supplied
from repeval_spark.kernels.ranks import keyed_subsets
from repeval_spark.metrics.registry import group, metric
from repeval_spark.results import Result, bound, estimate, exact, mean_error, undefined

AUTO_SHARE = 0.25  # of the loss of predicting without the embedding

Epsilon = float | str  # a loss, or "auto"

group("probe", requires=("label", "vector"), default=lambda *_: False, resampled=False)
supplied("curves", doing="fits the probes on the labelled sample, as Spark tasks")


@dataclass(frozen=True, eq=False)
class Curve:
    """One probe's held-out losses."""

    probe: str
    sizes: np.ndarray
    losses: np.ndarray  # (sizes, seeds, held-out rows)
    hits: np.ndarray | None = None  # (seeds, held-out rows), at the largest size; None for a continuous label
    macro: Mapping[str, np.ndarray] = field(default_factory=dict)  # (seeds,), at the largest size
    refined: Mapping[int, np.ndarray] = field(default_factory=dict)  # (seeds, rows) at sizes between the grid's

    @property
    def means(self) -> np.ndarray:
        return self.losses.mean(axis=(1, 2))

    @property
    def steps(self) -> np.ndarray:
        return np.diff(self.sizes, prepend=0)

    def description(self) -> np.ndarray:
        """(seeds, rows) terms whose mean is the minimum description length."""
        return np.tensordot(self.steps, self.losses, 1)

    def surplus(self, epsilon: float) -> np.ndarray:
        """(seeds, rows) terms whose mean is the surplus description length."""
        return np.tensordot(self.steps * (self.means > epsilon), self.losses - epsilon, 1)

    def reaching(self, epsilon: float) -> int | None:
        """The smallest size measured at which the loss is at most `epsilon`."""
        measured = {**dict(zip(self.sizes.tolist(), self.losses, strict=True)), **self.refined}
        return min((size for size, losses in measured.items() if losses.mean() <= epsilon), default=None)


@dataclass(frozen=True, eq=False)
class Curves:
    """Every probe's curve on one embedding."""

    probes: Sequence[Curve]
    blind_loss: float  # the label's entropy; 1 for a continuous label
    epsilons: Sequence[Epsilon]
    rows: int
    groups: Mapping[tuple[str, int], np.ndarray] = field(default_factory=dict)  # (scope, n): each held-out row's key

    def level(self, epsilon: Epsilon) -> float:
        return AUTO_SHARE * self.blind_loss if isinstance(epsilon, str) else epsilon

    def subsets(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """Scope, key and held-out rows of each label and slice."""
        return keyed_subsets(self.groups)


def params_of(probe: str, epsilon: Epsilon | None = None) -> str:
    return f"probe={probe}" if epsilon is None else f"epsilon={epsilon_text(epsilon)},probe={probe}"


def epsilon_text(epsilon: Epsilon) -> str:
    return epsilon if isinstance(epsilon, str) else f"{epsilon:.12g}"


def from_terms(terms: np.ndarray, rows: int) -> Result:
    """The mean of (seeds, held-out rows) terms. Its error covers the choice of training rows and of held-out rows."""
    by_seed, by_row = mean_error(terms.mean(axis=1)), mean_error(terms.mean(axis=0))
    return estimate(float(terms.mean()), None if by_row is None else float(np.hypot(by_seed or 0.0, by_row)), rows)


def paired_terms(curves: Curves) -> Iterator[tuple[tuple[str, str, str, str | None], np.ndarray]]:
    """Each row of the report that is a mean over seeds and held-out rows: its place, and its terms."""
    for curve in curves.probes:
        params = params_of(curve.probe)
        yield ("mdl", params, "overall", None), curve.description()
        yield ("probe_mutual_info", params, "overall", None), -curve.losses[-1]
        yield ("probe_r2", params, "overall", None), -curve.losses[-1]
        for epsilon in curves.epsilons:
            yield ("sdl", params_of(curve.probe, epsilon), "overall", None), curve.surplus(curves.level(epsilon))
        for size, losses in zip(curve.sizes, curve.losses, strict=True):
            yield ("probe_loss", params, "size", str(size)), losses
        for name, terms in (("probe_loss", curve.losses[-1]), ("probe_accuracy", curve.hits)):
            if terms is not None:
                yield (name, params, "overall", None), terms
                yield from (((name, params, scope, key), terms[:, rows]) for scope, key, rows in curves.subsets())


@metric("probe", "lower")
def probe_loss(curves: Curves) -> Iterator[Result]:
    """Held-out cross-entropy in nats, or squared error over the label's variance. By size, it is the curve."""
    return _rows_of("probe_loss", curves)


@metric("probe", "lower", "never")
def probe_loss_refined(curves: Curves) -> Iterator[Result]:
    """The loss at the extra sizes that pin `sample_complexity` down. MDL and SDL do not use them."""
    for curve in curves.probes:
        for size, losses in sorted(curve.refined.items()):
            yield replace(from_terms(losses, curves.rows), params=params_of(curve.probe), scope="size", key=str(size))


@metric("probe", "lower")
def mdl(curves: Curves) -> Iterator[Result]:
    """Minimum description length: the area under the loss-data curve. It grows with `probe_rows`."""
    return _rows_of("mdl", curves)


@metric("probe", "lower")
def sdl(curves: Curves) -> Iterator[Result]:
    """Surplus description length: the area of the curve above epsilon. A lower bound if it never gets there."""

    def figure(curve: Curve, level: float) -> Result:
        row = from_terms(curve.surplus(level), curves.rows)
        return replace(row, kind="lower_bound", text=_unreached(curve)) if curve.means[-1] > level else row

    return _by_epsilon(curves, figure)


@metric("probe", "lower")
def sample_complexity(curves: Curves) -> Iterator[Result]:
    """The fewest labelled rows measured that bring the loss down to epsilon. A lower bound if none does."""

    def figure(curve: Curve, level: float) -> Result:
        size = curve.reaching(level)
        if size is None:
            return bound(curve.sizes[-1], "lower_bound", curves.rows, _unreached(curve))
        # The loss's own error, carried along the curve's slope, and half the step to the size below.
        at = min(int(np.searchsorted(curve.sizes, size)), len(curve.sizes) - 1)
        below = max((each for each in [*curve.sizes, *curve.refined] if each < size), default=0)
        fall = curve.means[at - 1] - curve.means[at] if at else np.inf
        noise = (from_terms(curve.losses[at], 0).std_error or 0.0) * curve.steps[at] / max(fall, 1e-12)
        return estimate(size, float(np.hypot(noise, (size - below) / 2)), curves.rows)

    return _by_epsilon(curves, figure)


@metric("probe", baseline="never")
def epsilon(curves: Curves) -> Iterator[Result]:
    """The loss that counts as having learnt the task. `auto` is a quarter of the loss without the embedding."""
    for each in curves.epsilons:
        yield replace(exact(curves.level(each), curves.rows), params=f"epsilon={epsilon_text(each)}")


@metric("probe", "higher", only="classes")
def probe_accuracy(curves: Curves) -> Iterator[Result]:
    """The share of held-out rows classified right at the largest size."""
    return _rows_of("probe_accuracy", curves)


@metric("probe", "higher", only="classes")
def probe_precision(curves: Curves) -> Iterator[Result]:
    """Precision at the largest size, averaged over classes."""
    return _macro_rows("precision", curves)


@metric("probe", "higher", only="classes")
def probe_recall(curves: Curves) -> Iterator[Result]:
    """Recall at the largest size, averaged over classes."""
    return _macro_rows("recall", curves)


@metric("probe", "higher", only="classes")
def probe_f1(curves: Curves) -> Iterator[Result]:
    """F1 at the largest size, averaged over classes."""
    return _macro_rows("f1", curves)


@metric("probe", "higher", only="classes")
def probe_auc(curves: Curves) -> Iterator[Result]:
    """One-against-the-rest AUC at the largest size, averaged over classes."""
    return _macro_rows("auc", curves)


@metric("probe", "higher", only="quantity")
def probe_r2(curves: Curves) -> Iterator[Result]:
    """The share of a continuous label's variance explained at the largest size."""
    for curve in curves.probes:
        if curve.hits is None:
            yield replace(from_terms(1 - curve.losses[-1], curves.rows), params=params_of(curve.probe))


@metric("probe", "higher")
def probe_mutual_info(curves: Curves) -> Iterator[Result]:
    """The label's entropy less the final loss: a lower bound on what the embedding knows of the label, in nats."""
    for curve in curves.probes:
        row = undefined("a continuous label has no entropy; see probe_r2", curves.rows)
        if curve.hits is not None:
            row = from_terms(curves.blind_loss - curve.losses[-1], curves.rows)
            row = replace(row, kind="lower_bound", text="a better probe could find more")
        yield replace(row, params=params_of(curve.probe))


def _rows_of(name: str, curves: Curves) -> Iterator[Result]:
    for (found, params, scope, key), terms in paired_terms(curves):
        if found == name:
            rows = curves.rows if scope in ("overall", "size") else terms.shape[1]
            yield replace(from_terms(terms, rows), params=params, scope=scope, key=key)


def _by_epsilon(curves: Curves, figure: Callable[[Curve, float], Result]) -> Iterator[Result]:
    for curve in curves.probes:
        for each in curves.epsilons:
            yield replace(figure(curve, curves.level(each)), params=params_of(curve.probe, each))


def _macro_rows(name: str, curves: Curves) -> Iterator[Result]:
    for curve in curves.probes:
        if curve.hits is not None:
            values, held = curve.macro[name], curve.hits.shape[1]
            mean = float(values.mean())
            error = np.hypot(mean_error(values) or 0.0, np.sqrt(max(mean * (1 - mean), 0) / held))
            row = estimate(mean, error, curves.rows) if np.isfinite(mean) else undefined("one class is held out")
            yield replace(row, params=params_of(curve.probe))


def _unreached(curve: Curve) -> str:
    return f"the loss is still above epsilon at {curve.sizes[-1]:,} rows"
