"""The scoring pass: everything that needs the finished clusters, for any number of clusterings, in one scan."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from repeval_spark import limits, progress
from repeval_spark.data.scan import Part
from repeval_spark.data.table import MemoryTable, Table
from repeval_spark.kernels.block import Block
from repeval_spark.metrics import Metric, apply
from repeval_spark.passes import fitting, partitions
from repeval_spark.passes.contingency import Contingency, Scoped
from repeval_spark.passes.distances import Distances, needs_pairs
from repeval_spark.passes.learning import Learnability
from repeval_spark.passes.partitions import Measured
from repeval_spark.passes.slices import Slicing
from repeval_spark.results import Result
from repeval_spark.settings import Settings


@dataclass(frozen=True, eq=False)
class Scored:
    """One clustering's summaries."""

    summaries: dict[str, Any]
    counts: Scoped

    def results(self, metrics: Sequence[Metric]) -> list[Result]:
        rows = apply(metrics, self.summaries | ({"counts": self.counts[None]} if self.counts else {}))
        for key in sorted(key for key in self.counts if key is not None):
            rows += apply(metrics, {"counts": self.counts[key].unnamed()}, scope="slice", key=key)
        return rows


def strata_for(needs: frozenset[str], rows: int, cosine: bool, slicings: Sequence[Slicing]) -> list[Slicing | None]:
    """Which stratified samples the scoring pass will want."""
    if rows <= limits.EXACT_ROWS or not (needs_pairs(needs, cosine) or "sequence" in needs):
        return []
    return [None, *(slicings if "silhouettes" in needs and not cosine else ())]


def score(
    table: Table,
    measured: Sequence[Measured],
    needs: Sequence[frozenset[str]],
    settings: Settings,
    slicings: Sequence[Slicing] = (),
    labels: Sequence[str] | None = None,
    precise: bool = True,
) -> list[Scored]:
    """`table` is coded by the measured clusterings, and `needs` has an entry for each."""
    whole = table.block if isinstance(table, MemoryTable) and table.rows <= limits.EXACT_ROWS else None
    workers: list[list[Any]] = []
    for which, (each, wanted) in enumerate(zip(measured, needs, strict=True)):
        workers.append(
            [
                Distances(each, which, wanted, slicings, settings.cosine, whole, precise),
                Learnability(each, which, wanted, settings.chunk_rows, settings.neighbors, whole),
                *([Contingency(table, which, each.partition.names, labels, slicings)] if "counts" in wanted else []),
            ]
        )
    parts: dict[Hashable, Part] = {
        (which, name): part
        for which, team in enumerate(workers)
        for worker in team
        for name, part in worker.parts().items()
    }
    progress.step("Scoring the clusters", table.rows)
    found: dict[Any, Any] = table.scan(parts) if parts else {}
    scored = []
    for which, (distances, learnability, *contingency) in enumerate(workers):
        own = {name: summary for (index, name), summary in found.items() if index == which}
        summaries = {"partition": measured[which].partition} | distances.summaries(own) | learnability.summaries(own)
        scored.append(Scored(summaries, contingency[0].counts(own) if contingency else {}))
    return scored


def cluster_and_score(
    spark: SparkSession, block: Block, ks: Sequence[int | None], needs: frozenset[str], settings: Settings, repeat: int
) -> list[Scored]:
    """Cluster in-memory rows afresh at each k, and put them through the same passes as a table."""
    fits = [fitting.fit(spark, block, k, settings, repeat) for k in ks]
    table = fitting.predicting(MemoryTable(spark, block.bare()), fits)
    measured = partitions.refine(table, fits, strata_for(needs, len(block), settings.cosine, ()), settings.cosine)
    table = partitions.coded(table, [each.fitted for each in measured])
    return score(table, measured, [needs] * len(ks), settings, precise=False)
