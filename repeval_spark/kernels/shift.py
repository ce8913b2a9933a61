"""How well a classifier can tell two samples apart."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.probes import standardised
from repeval_spark.kernels.search import nearest
from repeval_spark.kernels.threads import side_by_side
from repeval_spark.results import Result, estimate, undefined

_ROWS = 5_000
_VOTERS = 15


def shift_auc(training: Block, twin: Block) -> Result:
    """Two-fold AUC of summed log-odds: a linear model sees a drift, and a vote of neighbours sees local change."""
    rows = min(len(training), len(twin), _ROWS)
    both = Block.concat([training.head(rows).bare(), twin.head(rows).bare()])
    is_twin = np.arange(2 * rows) >= rows
    # Folds go by content, so that a classifier never meets a vector that it was trained on.
    first = hashing.deal(hashing.content_hash(both.vectors), 2, "shift") == 0
    if min(np.count_nonzero((first == fold) & (is_twin == side)) for fold in (0, 1) for side in (0, 1)) < 3:
        return undefined("too few distinct vectors", 2 * rows)
    points = standardised(both.points)

    def area(fit: np.ndarray) -> float:
        linear = LogisticRegression(max_iter=200).fit(points[fit], is_twin[fit]).decision_function(points[~fit])
        voters = min(_VOTERS, int(fit.sum()))
        votes = is_twin[fit][nearest(points[~fit], points[fit], voters)].sum(axis=1)
        return roc_auc_score(is_twin[~fit], linear + np.log((votes + 8) / (voters - votes + 8)))

    areas = side_by_side(area, (first, ~first))
    # Hanley and McNeil's error at 0.5 for one fold. The folds train on each other, so they do not count twice.
    return estimate(float(np.mean(areas)), np.sqrt((rows + 1) / (3 * rows**2)), 2 * rows)
