"""The rows that a sweep over k and a comparison add. They cannot be selected on their own."""

import numpy as np

from repeval_spark.kernels.moments import Comoments
from repeval_spark.kernels.neighbors import Neighbors
from repeval_spark.metrics.registry import register
from repeval_spark.results import Result, ratio

OVERLAP_NEIGHBORS = 10

register(
    "gap", "sweep", "higher", "never", "How much more variance k clusters explain than in random vectors, as a log."
)
register(
    "hartigan_rule", "sweep", None, "never", "The gain from k to k + 1. It grows with rows; do not choose k by it."
)
register("suggested_k", "sweep", None, "never", "The k whose silhouette most exceeds that of random vectors.")
register(
    "started_from",
    "sweep",
    None,
    "never",
    "1 if k-means started from the centres of the run in the text; else 0, and why.",
)
register("default_k", "sweep", None, "never", "The k that the run settled on, where the settings left it open.")
register("verdict", "compare", None, "never", "better, worse, mixed, same, inconclusive or changed, in the text.")
register("verdict_reason", "compare", None, "never", "The sentence behind the verdict, in the text.")
register("cka", "compare", None, "never", "Linear centred kernel alignment: 1 if only rotation and scale differ.")
register("neighbor_overlap", "compare", None, "never", "The share of a row's ten nearest that both embeddings give.")
register("displaced_share", "compare", None, "never", "The share of rows that keep one of their ten nearest, or none.")
register(
    "cross_overlap", "compare", None, "never", "The share of a row's ten nearest old vectors that its new one finds."
)
register("rescored_overlap", "compare", None, "never", "A copy's overlap once the full vectors rescore its candidates.")
register("rank", "compare", None, "never", "A model's place in a ranking, from 1.")
register(
    "bytes_per_vector", "compare", None, "never", "What one vector of a model or a compressed copy takes to store."
)
register("cluster_agreement", "compare", None, "never", "The adjusted Rand index of the old and the new clusters.")
register("only_in_old", "compare", "lower", "never", "Rows with a usable old vector and no usable new one.")
register("only_in_new", "compare", None, "never", "Rows with a usable new vector and no usable old one.")


def cka(old: Comoments, new: Comoments, cross: Comoments) -> Result:
    """Kornblith et al., 2019."""
    scale = np.linalg.norm(old.products) * np.linalg.norm(new.products)
    return ratio(float(np.linalg.norm(cross.products) ** 2), float(scale), cross.rows, "one side has no variance")


def overlaps(
    queries: np.ndarray, old: Neighbors, new: Neighbors, k: int = OVERLAP_NEIGHBORS, among: int = 0
) -> np.ndarray:
    """For each query key, the share of its k nearest others on the old side that are `among` the new side's nearest.

    The old lists run past the k-th place. Rows tied with the k-th count as in, since rounding orders them.
    """
    before, after = (np.isfinite(each.squared) & (each.keys != queries[:, None]) for each in (old, new))
    wanted = np.minimum(before.sum(axis=1), k)
    last = np.where(before & (before.cumsum(axis=1) <= k), old.squared, -np.inf).max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        before &= old.squared <= last + 2e-5 * np.abs(last)
    after &= (after.cumsum(axis=1) <= (among or k)) | before[:, -1:]  # unless the ties run past the old list's end
    shared = np.zeros(len(queries))
    for place in np.flatnonzero(before.any(axis=0)):
        shared += before[:, place] & (after & (new.keys == old.keys[:, place, None])).any(axis=1)
    return np.divide(np.minimum(shared, wanted), wanted, out=np.ones(len(queries)), where=wanted > 0)
