"""What every subject starts from: its vectors checked, and a sample of them."""

from functools import partial

import numpy as np

from repeval_spark import limits
from repeval_spark.engine import samples
from repeval_spark.engine.planner import Scan, Steps, Subject, summary
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.scan import Fold
from repeval_spark.engine.slices import Slicing
from repeval_spark.engine.table import MemoryTable, Table
from repeval_spark.errors import InputError, TooFewRows
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.health import Defects, Fault, Health, Tally
from repeval_spark.options.settings import Settings


class WrongDimension(Exception):
    """The first rows were the odd ones. The table must be opened again, with every vector measured."""


@summary(doing="checks the vectors")
def health(table: Table, roles: Roles, settings: Settings) -> Steps[Health]:
    """Refuses a table with too many corrupt vectors."""
    found = yield Scan(table, {"tally": Fold(partial(tally, None), True), "defects": Fold(Defects.of, True)})
    if "tally" not in found:
        raise InputError("The source changed while it was being read, and now has no rows. Run again.")
    checked, defects = found["tally"].group(0), found["defects"]
    if table.guessed and max(defects.lengths.values(), default=0) >= max(
        checked.usable + checked.faults[Fault.UNPAIRED], 1
    ):
        raise WrongDimension
    _refuse_corrupt(checked, defects, table.dimension, roles.embedding, settings.max_invalid)
    return checked


@summary
def usable(health: Health, roles: Roles) -> int:
    if health.faults[Fault.NULL] == health.rows:
        raise TooFewRows(
            f"Every vector in {roles.embedding!r} is null or empty. Check the column, and any where filter."
        )
    if health.usable < 2:
        paired = " Only rows that are usable on both sides count." * bool(health.faults[Fault.UNPAIRED])
        raise TooFewRows(
            f"Only {health.usable} of {health.rows:,} rows has a usable vector. An audit needs at least two.{paired}"
        )
    return health.usable


@summary
def far_rows(health: Health) -> Block:
    return health.far_rows


@summary(doing="draws a sample")
def sample(table: Table, sample_rows: int) -> Steps[Block]:
    """The table's first rows in sample order. Every smaller sample is a head of it."""
    return (yield from samples.drawn(table, min(sample_rows, limits.sample_rows(table.dimension)), table.rows))


@summary(passes=0)
def checked_table(table: Table, usable: int, needs: frozenset[str], subject: Subject) -> Steps[Table]:
    """For later passes. It is on the driver if the sample turned out to hold every usable row."""
    if "sample" in needs and not isinstance(table, MemoryTable):
        (rows,) = yield [(subject, "sample")]
        return MemoryTable(rows) if len(rows) == usable else table
    return table


def tally(slicing: Slicing | None, block: Block) -> Tally:
    if slicing:
        return Tally.of(block, slicing.codes(block.columns), slicing.codes(block.rejected), len(slicing.values))
    rejected = 0 if block.rejected is None else len(block.rejected)
    return Tally.of(block, np.zeros(len(block), np.intp), np.zeros(rejected, np.intp), 1)


def _refuse_corrupt(health: Health, defects: Defects, dimension: int, name: str, max_invalid: float) -> None:
    present = health.rows - health.faults[Fault.NULL]
    if health.corrupt <= max_invalid * present:
        return
    if health.corrupt == defects.lengths[0] == present:
        raise TooFewRows(f"Every vector in {name!r} is null or empty. Check the column, and any vector_format.")
    lengths = ", ".join(f"{length} in {rows:,}" for length, rows in sorted(defects.lengths.most_common(5)))
    kinds = {
        Fault.NON_FINITE: "have a NaN, infinite or null element, or are text that is cut short or no array",
        Fault.WRONG_LENGTH: f"do not have the usual length {dimension} (lengths seen: {lengths} rows)",
        Fault.ZERO: "are all zeros, and so have no direction for cosine distance",
    }
    causes = "; ".join(f"{health.faults[fault]:,} {text}" for fault, text in kinds.items() if health.faults[fault])
    examples = f" Example ids: {', '.join(defects.examples)}." if defects.examples else ""
    raise InputError(
        f"{health.corrupt:,} of {present:,} vectors in {name!r} are corrupt, more than max_invalid ({max_invalid:g}) "
        f"allows: {causes}.{examples} Repair them, filter them out with where, or raise max_invalid to leave them out."
    )
