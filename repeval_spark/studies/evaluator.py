"""`rs.Evaluator`: any cluster metric, for pyspark.ml's model selection."""

import math
from typing import Any

from pyspark import keyword_only
from pyspark.ml import evaluation
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasFeaturesCol, HasLabelCol, HasPredictionCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from repeval_spark.errors import InputError
from repeval_spark.metrics import GROUPS, Metric, find
from repeval_spark.options.dataset import Dataset
from repeval_spark.studies.audit import evaluate


def _text(name: str, about: str) -> Param[str]:
    return Param(Params._dummy(), name, about, TypeConverters.toString)


class Evaluator(
    evaluation.Evaluator, HasFeaturesCol, HasLabelCol, HasPredictionCol, DefaultParamsReadable, DefaultParamsWritable
):
    """Scores the clusters in `predictionCol`. An undefined score is the worst possible, so that it is never chosen."""

    metricName = _text("metricName", "a metric of the groups internal, external or learnability")
    distance = _text("distance", "euclidean or cosine")
    scratch = _text("scratch", "a folder or schema for a copy of the predictions, where the session cannot cache")

    @keyword_only
    def __init__(
        self,
        *,
        metricName: str = "silhouette",
        featuresCol: str = "features",
        predictionCol: str = "prediction",
        labelCol: str = "label",
        distance: str = "euclidean",
        scratch: str = "",
    ) -> None:
        super().__init__()
        self._setDefault(metricName="silhouette", distance="euclidean", scratch="")
        self._set(**self._input_kwargs)  # type: ignore[attr-defined]
        self._metric()

    def getMetricName(self) -> str:
        return self.getOrDefault(self.metricName)

    def isLargerBetter(self) -> bool:
        return self._metric().better == "higher"

    def _evaluate(self, dataset: DataFrame) -> float:
        metric = self._metric()
        labelled = "label" in GROUPS[metric.group].requires
        roles: dict[str, Any] = {"label": self.getLabelCol(), "unlabelled": False} if labelled else {}
        data = Dataset(
            dataset,
            None if metric.group == "external" else self.getFeaturesCol(),
            cluster=self.getPredictionCol(),
            **roles,
        )
        settings = {name: self.getOrDefault(name) or None for name in ("distance", "scratch")}
        value = evaluate(data, metrics=metric.name, baseline=False, noise=-1, **settings)[metric.name].value
        return value if value is not None else -math.inf if self.isLargerBetter() else math.inf

    def _metric(self) -> Metric:
        metric = find(self.getMetricName())
        if not metric.better or not metric.rests_on_clusters or metric.group in ("twin", "health"):
            raise InputError(
                f"{metric.name} does not say which clusters are better. Choose one such as silhouette or adjusted_rand."
            )
        return metric
