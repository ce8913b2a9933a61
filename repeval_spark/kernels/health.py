"""What was read, and what was wrong with it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from repeval_spark.kernels.arrays import group_sums, squared_norms
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.moments import GroupMoments

_EXAMPLES = 3
_LONGEST = 16
_FAR = 100  # times the usual norm


class Fault(IntEnum):
    NONE = 0
    NULL = 1
    NON_FINITE = 2
    WRONG_LENGTH = 3
    ZERO = 4  # counted always; left out only under cosine
    UNPAIRED = 5  # sound, but another side of the comparison is not


CORRUPT = (Fault.NON_FINITE, Fault.WRONG_LENGTH, Fault.ZERO)


@dataclass(frozen=True, eq=False)
class Tally:
    """Rows by fault, and the usable rows' norms, for each group."""

    faults: np.ndarray  # (groups, faults): the rows left out; column NONE holds the usable ones
    kept_zeros: np.ndarray  # (groups,)
    norms: GroupMoments
    log_norms: float  # summed over all groups; their mean is hardly moved by a far row
    longest: Block

    @staticmethod
    def of(block: Block, codes: np.ndarray, rejected_codes: np.ndarray, groups: int) -> Tally:
        norms = block.norms
        faults = np.zeros((groups, len(Fault)), np.int64)
        faults[:, Fault.NONE] = np.bincount(codes, minlength=groups)
        if block.rejected is not None:
            np.add.at(faults, (rejected_codes, block.rejected["fault"].to_numpy()), 1)
        zeros = np.bincount(codes[norms == 0], minlength=groups)
        logs = float(np.log(norms[norms > 0]).sum())
        return Tally(
            faults,
            zeros,
            GroupMoments.of(norms[:, None], codes, groups),
            logs,
            _longest(block.changed(codes=None, others=())),
        )

    def __add__(self, other: Tally) -> Tally:
        sums = self.faults + other.faults, self.kept_zeros + other.kept_zeros, self.norms + other.norms
        both = Block.concat([self.longest, other.longest])
        return Tally(*sums, self.log_norms + other.log_norms, _longest(both))

    def group(self, code: int) -> Health:
        mean, variance = float(self.norms.means[code, 0]), float(self.norms.variances[code])
        usual = float(np.exp(self.log_norms / max(self.norms.rows - self.kept_zeros.sum(), 1)))
        far = self.longest.take(self.longest.norms > _FAR * usual)
        return Health(tuple(self.faults[code].tolist()), int(self.kept_zeros[code]), mean, variance**0.5, usual, far)


@dataclass(frozen=True)
class Health:
    """One group of a `Tally`."""

    faults: tuple[int, ...]
    kept_zeros: int
    norm_mean: float
    norm_std: float
    usual_norm: float  # the whole table's geometric mean
    far_rows: Block  # its longest rows, if they are far beyond that

    @property
    def usable(self) -> int:
        return self.faults[Fault.NONE]

    @property
    def rows(self) -> int:
        return sum(self.faults)

    @property
    def corrupt(self) -> int:
        return sum(self.faults[fault] for fault in CORRUPT)


@dataclass(frozen=True)
class Defects:
    """What a refusal needs to say: the wrong lengths seen, and a few ids of corrupt rows."""

    lengths: Counter[int]
    examples: tuple[str, ...]

    @staticmethod
    def of(block: Block) -> Defects:
        if block.rejected is None:
            return Defects(Counter(), ())
        faults = block.rejected["fault"].to_numpy()
        lengths = Counter(block.rejected["length"].to_numpy()[faults == Fault.WRONG_LENGTH].tolist())
        corrupt = block.rejected.filter(np.isin(faults, CORRUPT))
        ids = corrupt["id"].to_pylist() if "id" in corrupt.column_names else []
        return Defects(lengths, tuple(sorted(map(id_text, ids))[:_EXAMPLES]))

    def __add__(self, other: Defects) -> Defects:
        return Defects(self.lengths + other.lengths, tuple(sorted(self.examples + other.examples)[:_EXAMPLES]))


@dataclass(frozen=True, eq=False)
class Directions:
    """The number and the sum of the unit rows in each group, zero vectors aside."""

    sizes: np.ndarray
    sums: np.ndarray

    @staticmethod
    def of(block: Block, codes: np.ndarray, groups: int) -> Directions:
        norms = block.norms
        weights = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
        return Directions(
            np.bincount(codes[norms > 0], minlength=groups), group_sums(block.vectors, codes, groups, weights)
        )

    def __add__(self, other: Directions) -> Directions:
        return Directions(self.sizes + other.sizes, self.sums + other.sums)

    def mean_cosines(self) -> np.ndarray:
        """Over the pairs in each group; NaN where there is no pair."""
        pairs = self.sizes * (self.sizes - 1.0)
        return np.divide(squared_norms(self.sums) - self.sizes, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)


def _longest(block: Block) -> Block:
    norms = block.norms
    rows = np.flatnonzero(norms >= np.sort(norms)[-_LONGEST:].min(initial=np.inf))
    return block.take(rows[np.lexsort((block.keys[rows], -norms[rows]))[:_LONGEST]])


def id_text(value: object) -> str:
    """An id as reports show it; the parts of a compound id are joined by slashes."""
    return "/".join(map(str, value.values())) if isinstance(value, dict) else str(value)


def examples(rows: Block, length: int = 80) -> list[str]:
    """Each row as a reader can find it: its id, and its `show` columns."""
    ids, shown = (rows.columns[name].to_pylist() if name in rows.columns else None for name in ("id", "show"))
    parts = [[f"id {id_text(each)}" for each in ids or ()], [repr(each[:length]) for each in shown or ()]]
    return [" ".join(each) for each in zip(*filter(None, parts), strict=True)]
