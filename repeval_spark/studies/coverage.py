"""Rows that one side has and another lacks. They are scored on neither, so a verdict must weigh them itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from repeval_spark import limits
from repeval_spark.engine import Fold, Scan, Slicing, Steps, Subject, Table, summary, supplied
from repeval_spark.engine.decode import ABSENT, side_column
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.health import Fault

USABLE, ZEROS, BROKEN, LACKING = "uzbl"  # a vector of zeros is scored, but counts against its side as a broken one does
# How many rows have each pattern: a letter for each side, then a scope and a key.
Patterns = Counter[tuple[str, str, str | None]]

supplied("shared_table", "sides")


@dataclass(frozen=True)
class Coverage:
    """Of the old side's usable rows."""

    rows: int = 1
    broken: int = 0  # the new vector is null, corrupt, or newly all zeros
    absent: int = 0
    places: Sequence[str] = ()  # the slices and labels that lack at least half their rows

    @staticmethod
    def of(patterns: Patterns, old: int, new: int) -> "Coverage":
        had, lost = Counter[tuple[str, str | None]](), Counter[tuple[str, str | None]]()
        totals = Counter[str]()
        for (sides, scope, key), rows in patterns.items():
            if sides[old] == USABLE:
                had[scope, key] += rows
                lost[scope, key] += rows * (sides[new] != USABLE)
                totals[sides[new]] += rows * (scope == "overall")
        worst = sorted(lost, key=lambda place: (place[0] != "slice", -lost[place], str(place[1])))
        places = [f"{scope} {key}" for scope, key in worst if key and 2 * lost[scope, key] >= max(had[scope, key], 5)]
        return Coverage(max(totals.total(), 1), totals[BROKEN] + totals[ZEROS], totals[LACKING], places)

    def falls_short(self, max_missing: float) -> bool:
        """Whether the new side lacks more of the rows than may be overlooked."""
        return self.broken + self.absent > max_missing * self.rows


class UnequalRows(Exception):
    """The sides are not usable in the same rows, so one side's gaps would hide rows from the others."""

    def __init__(self, patterns: Patterns) -> None:
        self.patterns = patterns


def sides_by_rows(patterns: Patterns) -> list[list[int]]:
    """The sides, in sets that can be scored on exactly the same rows."""
    words = [word for word, scope, _ in patterns if scope == "overall"]
    sets: dict[tuple[bool, ...], list[int]] = {}
    for side in range(len(words[0])):
        sets.setdefault(tuple(word[side] in (USABLE, ZEROS) for word in words), []).append(side)
    return list(sets.values())


@summary
def equal_rows(patterns: Patterns) -> None:
    """Stops a run whose sides are not usable in the same rows, after its first pass."""
    if len(sides_by_rows(patterns)) > 1:
        raise UnequalRows(patterns)


@summary(doing="checks the vectors")
def patterns(shared_table: Table, sides: int, slicings: Sequence[Slicing], subject: Subject) -> Steps[Patterns]:
    labels = subject.get("labels")
    listed = bool(labels and labels.values and not labels.continuous and len(labels.values) <= limits.CLASSES)
    columns = {each.column: ("slice", f"{each.title}=") for each in slicings} | (
        {"label": ("label", "")} if listed else {}
    )
    return (yield Scan(shared_table, Fold(partial(_patterns, sides, columns, subject["settings"].dot), True)))


def _patterns(sides: int, columns: dict[str, tuple[str, str]], dot: bool, block: Block) -> Patterns:
    """Under the dot product a vector of zeros is ordinary: it is how a cold item is written."""
    zeros = np.column_stack([~each.any(axis=1) for each in (block.vectors, *block.others)])
    found = _counted(np.where(zeros & (not dot), ZEROS, USABLE), block.columns, columns)
    if block.rejected is not None:
        faults = np.column_stack([block.rejected[side_column("fault", at)].to_numpy() for at in range(sides)])
        letters = np.select([faults == Fault.UNPAIRED, faults == ABSENT], [USABLE, LACKING], BROKEN)
        found += _counted(letters, block.rejected, columns)
    return found


def _counted(
    letters: np.ndarray, rows: dict[str, pa.Array] | pa.Table, columns: dict[str, tuple[str, str]]
) -> Patterns:
    words = np.ascontiguousarray(letters).view(f"U{letters.shape[1]}")[:, 0].tolist()
    found: Patterns = Counter({(word, "overall", None): many for word, many in Counter(words).items()})
    for column, (scope, prefix) in columns.items():
        for (word, key), many in Counter(zip(words, rows[column].to_pylist(), strict=True)).items():
            found[word, scope, key and prefix + key] += many
    return found
