"""pyspark.ml's model selection, and MLflow."""

import pytest
from pyspark.ml.clustering import KMeans
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

import repeval_spark as rs
from tests.tables import blobs


def test_the_evaluator_picks_the_planted_k_and_is_saved_with_the_model(spark, tmp_path, classic_only):
    vectors, classes = blobs(240, 6, 3, spread=0.5)
    rows = spark.createDataFrame(
        [(Vectors.dense(each), int(label)) for each, label in zip(vectors, classes, strict=True)], ["features", "y"]
    )
    kmeans = KMeans(seed=0, maxIter=4, initSteps=3)
    grid, evaluator = (
        ParamGridBuilder().addGrid(kmeans.k, [2, 3, 7]).build(),
        rs.Evaluator(metricName="adjusted_rand", labelCol="y"),
    )
    model = CrossValidator(estimator=kmeans, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=0).fit(rows)
    assert (model.bestModel.getK(), model.avgMetrics[1]) == (3, 1)
    model.save(str(tmp_path / "model"))
    loaded = CrossValidatorModel.load(str(tmp_path / "model"))
    assert loaded.getEvaluator().evaluate(loaded.transform(rows)) == 1
    lower = rs.Evaluator(metricName="davies_bouldin")
    assert (lower.isLargerBetter(), 0 < lower.evaluate(loaded.transform(rows)) < 0.5) == (False, True)
    assert lower.evaluate(rows.selectExpr("features", "0 prediction")) == float("inf")
    with pytest.raises(rs.InputError, match="does not say which clusters are better"):
        rs.Evaluator(metricName="rankme")


def test_to_dict_has_only_the_datas_own_overall_figures(frame):
    vectors, classes = blobs(100)
    report = rs.evaluate(
        rs.Dataset(frame(embedding=vectors, y=classes), label="y"),
        metrics=["silhouette", "retrieval_ndcg", "duplicate_ids"],
        k=4,
    )
    assert report.to_dict() == {
        "silhouette": report["silhouette"].value,
        "retrieval_ndcg.at_10": report["retrieval_ndcg"].value,
    }
