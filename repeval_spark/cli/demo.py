"""`repeval demo`: scikit-learn's handwritten digits, from a Delta table into a Delta table."""

from pathlib import Path

from pyspark.sql import SparkSession
from sklearn.datasets import load_digits

from repeval_spark.errors import InputError
from repeval_spark.spark.locations import Location

_COLUMNS = ["id", "digit", "embedding"]


def write_digits(spark: SparkSession, folder: Path) -> str:
    """The path of the digits table, which is written unless an earlier demo left it there."""
    location = Location.at(spark, str(folder / "digits"))
    if location.version(spark) is not None and location.read_delta(spark).columns == _COLUMNS:
        return str(folder / "digits")
    if location.exists(spark):
        raise InputError(f"{location} already holds something else. Give the demo another folder.")
    pixels, digits = load_digits(return_X_y=True)
    rows = list(zip(range(len(digits)), digits.tolist(), pixels.tolist(), strict=True))
    frame = spark.createDataFrame(rows, "id long, digit int, embedding array<float>")
    frame.write.format("delta").save(location.text)
    return str(folder / "digits")
