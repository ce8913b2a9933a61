"""The rows that a sweep over k and a comparison add. They cannot be selected on their own."""

import numpy as np

from repeval_spark.kernels.moments import Comoments
from repeval_spark.kernels.search import Neighbors
from repeval_spark.metrics.registry import register
from repeval_spark.results import Result, ratio

OVERLAP_NEIGHBORS = 10

register(
    "gap", "sweep", "higher", "never", "How much more variance k clusters explain than in random vectors, as a log."
)
register(
    "hartigan_rule", "sweep", None, "never", "The gain from k to k + 1. It grows with rows; do not choose k by it."
)
register("suggested_k", "sweep", None, "never", "The k of the largest gap. The text says whether it shows structure.")
register("default_k", "sweep", None, "never", "The k that the run settled on, where the settings left it open.")
register("verdict", "compare", None, "never", "better, worse, same, inconclusive or changed, in the text.")
register("verdict_reason", "compare", None, "never", "The sentence behind the verdict, in the text.")
register("cka", "compare", None, "never", "Linear centred kernel alignment: 1 if only rotation and scale differ.")
register("neighbor_overlap", "compare", None, "never", "The share of a row's ten nearest that both embeddings give.")
register("cluster_agreement", "compare", None, "never", "The adjusted Rand index of the old and the new clusters.")
register("only_in_old", "compare", "lower", "never", "Rows with a usable old vector and no usable new one.")
register("only_in_new", "compare", None, "never", "Rows with a usable new vector and no usable old one.")


def cka(old: Comoments, new: Comoments, cross: Comoments) -> Result:
    """Kornblith et al., 2019."""
    scale = np.linalg.norm(old.products) * np.linalg.norm(new.products)
    return ratio(float(np.linalg.norm(cross.products) ** 2), float(scale), cross.rows, "one side has no variance")


def overlaps(queries: np.ndarray, old: Neighbors, new: Neighbors, others: int) -> np.ndarray:
    """For each query key, the share of its nearest others that both sides have.

    The lists run past the tenth place. Rows tied with the tenth count as in, since rounding orders them.
    """
    k = min(OVERLAP_NEIGHBORS, others)

    def close(found: Neighbors) -> np.ndarray:
        gaps = np.where(found.keys == queries[:, None], np.inf, found.squared)
        return gaps <= np.sort(gaps, axis=1)[:, k - 1, None] * (1 + 2e-5)

    shared = (old.keys[:, :, None] == new.keys[:, None, :]) & close(old)[:, :, None] & close(new)[:, None, :]
    return np.minimum(shared.sum(axis=(1, 2)), k) / k
