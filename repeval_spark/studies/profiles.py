"""What is in each cluster, for `report.clusters()`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from repeval_spark.clustering.fitting import coded_block
from repeval_spark.engine import Subject
from repeval_spark.kernels.arrays import members, squared_distances
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.clusterings import Centres, FromColumn
from repeval_spark.results import Result, percent
from repeval_spark.studies.views import sample_of

_CENTRAL = 3
_LABELS = 3
_FIGURES = {
    "silhouette": ("silhouette", "silhouette_squared"),
    "growth": ("cluster_growth",),
    "novel_share": ("novel_share",),
}


def profiles(subject: Subject, results: Sequence[Result]) -> pd.DataFrame:
    """Sizes and figures cover every row. Labels and central rows come from the sample, which is a small table whole."""
    measured = subject["measured"]
    clustering, moments = measured.fitted.clustering, measured.moments
    rows = coded_block(sample_of(subject), [measured.fitted], subject["platform"]).assigned()
    gaps = squared_distances(rows.points, moments.means, rows.clusters())
    inside = {code: places[np.lexsort((rows.keys[places], gaps[places]))] for code, places in members(rows.clusters())}
    given = isinstance(clustering, FromColumn) and measured.fitted.model is None
    columns: dict[str, Any] = {
        "cluster": clustering.names if given else list(map(int, clustering.names)),
        "size": moments.sizes,
        "share": moments.sizes / max(moments.rows, 1),
    }
    own = {
        (row.metric, row.key): row.value
        for row in results
        if row.scope == "cluster" and row.variant in ("observed", "new")
    }
    for column, metrics in _FIGURES.items():
        if metric := next((each for each in metrics if any(name == each for name, _ in own)), None):
            columns[column] = np.array([own.get((metric, name)) for name in clustering.names], float)
    places = [inside.get(code, np.zeros(0, int)) for code in range(len(clustering.names))]
    if "label" in rows.columns and not (subject.get("labels") and subject["labels"].continuous):
        columns["labels"] = [_leading(rows, each) for each in places]
    ids = rows.columns.get("id")
    columns["central_ids"] = [[] if ids is None else ids.take(each[:_CENTRAL]).to_pylist() for each in places]
    if "show" in rows.columns:
        columns["central_rows"] = [rows.columns["show"].take(each[:_CENTRAL]).to_pylist() for each in places]
    columns["centre"] = list(clustering.centres if isinstance(clustering, Centres) else moments.means)
    return pd.DataFrame(columns)


def _leading(rows: Block, places: np.ndarray) -> str:
    labels = Counter(rows.columns["label"].take(places).drop_null().to_pylist())
    top = sorted(labels.items(), key=lambda each: (-each[1], each[0]))[:_LABELS]
    return ", ".join(
        f"{name[:60]} {percent(many, labels.total())}"
        for at, (name, many) in enumerate(top)
        if not at or many >= 0.1 * labels.total()
    )
