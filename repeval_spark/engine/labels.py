"""The label's values, and whether they are classes or a quantity."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from repeval_spark import limits
from repeval_spark.engine.planner import Scan, Steps, Subject, summary
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.samples import drawn
from repeval_spark.engine.scan import Fold
from repeval_spark.engine.table import Table
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels.block import Block
from repeval_spark.options.settings import Settings

MOST_LABELS = 20_000  # past this, the labels are never listed on the driver
_FEW_WHOLE_VALUES = 100  # a floating-point label with so few values, all whole, holds classes
_NAMED = 3


@dataclass(frozen=True, eq=False)
class Labels:
    values: Sequence[str] | None = None  # None: there is no label, or it has too many values to list
    continuous: bool = False

    def remarks(self, name: str) -> Iterator[str]:
        """What a reader should know about the classes before trusting a score against them."""
        values = () if self.continuous else self.values or ()
        if len(values) == 1:
            yield f"The label {name!r} has only one class, {values[0][:60]!r}, so scores against it say nothing."
        spellings = defaultdict(list)
        for value in values:
            spellings[" ".join(value.casefold().split())].append(repr(value[:60]))
        if alike := [" and ".join(each[:5]) for each in spellings.values() if len(each) > 1]:
            more = f"; and {len(alike) - _NAMED:,} more sets" if len(alike) > _NAMED else ""
            yield (
                f"Some labels differ only in letter case or spaces, and count as different classes: "
                f"{'; '.join(alike[:_NAMED])}{more}."
            )


@summary
def labels(table: Table, roles: Roles, settings: Settings) -> Labels:
    if not roles.has("label"):
        return Labels()
    values = table.distinct("label", MOST_LABELS)
    if settings.task or not roles.fractional_label:
        return Labels(values, settings.task == "regression")
    if values is None or len(values) > limits.CLASSES or any(float(each) % 1 != 0 for each in values):
        return Labels(values, True)
    if len(values) > _FEW_WHOLE_VALUES:
        raise InputError(
            f"The label {roles.label!r} holds {len(values):,} whole numbers as floats, which could be classes (pandas "
            "makes them floats when one is missing) or a quantity. Set task='classification' or task='regression'."
        )
    return Labels(values)


@summary(doing="counts the labels")
def labelled(table: Table, roles: Roles, subject: Subject) -> Steps[int]:
    """How many usable rows have a label."""
    rows = yield Scan(table, Fold(lambda block: len(block) - block.columns["label"].null_count))
    yield [(subject, "usable")]
    if not rows:
        raise TooFewRows(f"No usable row has a label in {roles.label!r}. Check the column, and any join.")
    return rows


@summary(doing="counts the labels")
def class_sizes(table: Table, labels: Labels) -> Steps[Counter[str]]:
    """Empty unless the labels are classes that can be listed."""
    if labels.continuous or not labels.values:
        return Counter()
    return (yield Scan(table, Fold(_class_sizes)))


@summary(doing="draws a labelled sample")
def labelled_sample(table: Table, settings: Settings, needs: frozenset[str], subject: Subject) -> Steps[Block]:
    limits.require_sample("probe_rows", min(settings.probe_rows, table.rows), table.dimension)
    rows = max(settings.probe_rows * ("curves" in needs), limits.EXACT_ROWS * ("rankings" in needs))
    rows, among = rows or settings.probe_rows, table.non_null("label")
    if among == table.rows and "sample" in needs and rows <= limits.EXACT_ROWS:
        return (yield [(subject, "sample")])[0].head(rows)
    return (yield from drawn(table.mapped(with_label), rows, among))


def with_label(block: Block) -> Block:
    return (
        block
        if not block.columns["label"].null_count
        else block.take(block.columns["label"].is_valid().to_numpy(zero_copy_only=False))
    )


def _class_sizes(block: Block) -> Counter[str]:
    counts = block.columns["label"].drop_null().value_counts()
    return Counter(dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True)))
