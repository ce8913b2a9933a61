"""What an audit leaves to be asked for later: the per-row assignments, and a map of its sample."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from repeval_spark import limits
from repeval_spark.clustering.fitting import coded_block
from repeval_spark.engine import Subject, measure
from repeval_spark.engine.decode import side_column
from repeval_spark.kernels import label_votes
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import text_codes
from repeval_spark.kernels.health import examples
from repeval_spark.metrics.geometry import NEIGHBORHOOD_ROWS
from repeval_spark.report.record import Map
from repeval_spark.spark.assignments import assignments
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.table import SparkTable

_MAP_ROWS = 1_500


def assignments_of(subject: Subject, rows: SourceFrame, side: int) -> Callable[[], DataFrame] | None:
    if not subject.get("measured") or not subject.get("clustered_table"):
        return None
    column = side_column("cluster", side)
    kind = rows.type_of(column) if rows.has(column) else T.IntegerType()
    return partial(assignments, rows, subject["clustered_table"], subject["measured"], kind)


def sample_of(subject: Subject) -> Block:
    """Drawn now, from the run's snapshot, if the run itself needed none."""
    if not subject.get("sample"):
        table = subject["table"].afresh() if isinstance(subject["table"], SparkTable) else subject["table"]
        given = {name: subject[name] for name in ("roles", "settings")}
        measure([later := Subject(["sample"], table=table, sample_rows=limits.EXACT_ROWS, **given)])
        subject.known["sample"] = later["sample"]
    return subject["sample"]


def maps_of(subjects: Mapping[str, Subject]) -> dict[str, Callable[[], Map]]:
    return {
        variant: cache(partial(_map, each))
        for variant, each in subjects.items()
        if each.get("usable") and each.get("sample")
    }


def contradicted(subject: Subject) -> float:
    labels, near = subject.get("labels"), subject.get("neighborhoods")
    if not labels or not near or not labels.values or labels.continuous:
        return 0.0
    rows = subject["sample"].head(NEIGHBORHOOD_ROWS).distinct()
    return label_votes.contradicted(text_codes(rows.columns["label"], labels.values), near.index)


def _map(subject: Subject) -> Map:
    earlier, colourings = subject.get("earlier_rows"), {}
    rows = subject["sample"].head(_MAP_ROWS - len(earlier or ()))
    windows = ["latest"] * len(rows) + ["previous"] * len(earlier or ())
    if earlier:
        shared = rows.columns.keys() & earlier.columns.keys()
        rows = Block.concat(
            [replace(each, columns={name: each.columns[name] for name in shared}) for each in (rows, earlier)]
        )
    if measured := subject.get("measured"):
        names = [*measured.fitted.clustering.names, "none"]
        coded = coded_block(rows, [measured.fitted], subject["platform"])
        by_key = dict(zip(coded.keys.tolist(), coded.clusters().tolist(), strict=True))
        colourings["cluster"] = [names[by_key[key]] for key in rows.keys.tolist()]
    columns = {f"slice_{at}": title for at, title in enumerate(subject["roles"].slices[:4])}
    if "label" in rows.columns and not (subject.get("labels") and subject["labels"].continuous):
        columns = {"label": "label"} | columns
    colourings |= {title: [(each or "none")[:40] for each in rows.texts(column)] for column, title in columns.items()}
    colourings |= {"window": windows} if earlier else {}
    return Map(_laid_out(rows.points), examples(rows, 120) or [""] * len(rows), colourings)


def _laid_out(points: np.ndarray) -> np.ndarray:
    """By t-SNE. Two principal axes hold a few percent of a text embedding's variance, and show one cloud."""
    from sklearn.manifold import TSNE
    from sklearn.utils.extmath import randomized_svd

    from repeval_spark.kernels.probes import standardised

    left, values, _ = randomized_svd(np.pad(standardised(points), ((0, 0), (0, 1))), 50, random_state=0)
    flat = reduced = left * values
    if len(np.unique(points, axis=0)) > 15:
        model = TSNE(perplexity=min(30, len(points) / 4), init="pca", angle=0.8, random_state=0)
        steps = "max_iter" if "max_iter" in model.get_params() else "n_iter"  # its name before scikit-learn 1.5
        flat = model.set_params(**{steps: 500}).fit_transform(reduced)
    flat = flat[:, :2] - flat[:, :2].min(axis=0)
    return flat / np.maximum(flat.max(axis=0), 1e-6)
