"""Seeded 64-bit hashes. Every sample, split, order and tie comes from these, so none depends on layout."""

from functools import cache
from hashlib import blake2b

import numpy as np

TOP = 2**64 - 1
_HALF = np.uint64(32)


def mix(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: a bijection of uint64 under which nearby inputs land far apart."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def salt(*purpose: object) -> int:
    """A 64-bit number that depends only on the text of `purpose`."""
    return int.from_bytes(blake2b("/".join(map(str, purpose)).encode(), digest_size=8).digest(), "little")


def draw(keys: np.ndarray, *purpose: object) -> np.ndarray:
    """A uniform uint64 for each key, independent between purposes."""
    return mix(keys ^ np.uint64(salt(*purpose)))


def deal(keys: np.ndarray, hands: int | np.ndarray, *purpose: object) -> np.ndarray:
    """A uniform integer below `hands` for each key."""
    return (draw(keys, *purpose) % np.asarray(hands, dtype=np.uint64)).astype(np.intp)


def small_seed(*purpose: object) -> int:
    """A seed that scikit-learn, MLlib and NumPy all accept."""
    return salt(*purpose) % 2**31


def content_hash(vectors: np.ndarray) -> np.ndarray:
    """One uint64 a row that depends on its values alone, not on their type or the sign of a zero."""
    rows, dimension = vectors.shape
    single = np.zeros((rows, dimension + dimension % 2), np.float32)
    with np.errstate(over="ignore"):
        np.add(vectors, 0.0, out=single[:, :dimension], casting="unsafe")
    if vectors.dtype == np.float32:
        return mix(_fold(single.view(np.uint64), "single"))
    # What float32 cannot hold. A row that it holds in full adds zero, so both types hash alike.
    rest = np.where(vectors == single[:, :dimension], 0.0, vectors).astype(np.float64, order="C")
    return mix(_fold(single.view(np.uint64), "single") + _fold(rest.view(np.uint64), "rest"))


def _fold(words: np.ndarray, purpose: str) -> np.ndarray:
    """Hash each row of `words`, which is overwritten. The shifts keep two flipped signs from cancelling."""
    inner, outer = _multipliers(words.shape[1], purpose)
    words ^= words >> _HALF
    words *= inner
    words ^= words >> _HALF
    return np.einsum("ij,j->i", words, outer)


@cache
def _multipliers(width: int, purpose: str) -> np.ndarray:
    return (draw(np.arange(2 * width, dtype=np.uint64), purpose) | np.uint64(1)).reshape(2, width)
