"""An exact search of a table, for any number of queries."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from repeval_spark import limits
from repeval_spark.engine.planner import Scan, Steps
from repeval_spark.engine.scan import Fold
from repeval_spark.engine.table import Table
from repeval_spark.kernels.arrays import spans
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.neighbors import Neighbors

_MOST_LISTED = 1_000_000  # queries x k in one task
_LISTED_BYTES = 24  # a neighbour's distance, key and code


def nearest_rows(
    table: Table, queries: Block, k: int, dot: bool, repeats: bool = False, also: Sequence[Fold] = ()
) -> Steps[tuple[Neighbors, list[Any]]]:
    """The queries travel to the rows, in as many scans as keep each task's memory bounded. `also` share the first."""
    most = min(limits.CLOSURE_BYTES * len(queries) // queries.nbytes, _MOST_LISTED // k)
    found: list[dict[Any, Any]] = []
    for part in spans(len(queries), most):
        asking = Block(queries.vectors[part], queries.keys[part], queries.cosine)
        fold = Fold(
            partial(Neighbors.of, asking, k=k, dot=dot, repeats=repeats),
            update=partial(_updated, asking),
            size=_LISTED_BYTES * k * len(asking),
        )
        found.append((yield Scan(table, {"near": fold, **dict(enumerate(() if found else also))})))
    return Neighbors.concat([each["near"] for each in found]), [found[0][at] for at in range(len(also))]


def _updated(queries: Block, found: Neighbors, block: Block) -> Neighbors:
    return found.updated(queries, block)
