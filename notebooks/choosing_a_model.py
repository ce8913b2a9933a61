# Databricks notebook source
# MAGIC %md
# MAGIC # Choosing between two models
# MAGIC Two embeddings of scikit-learn's handwritten digits stand in for an old and a new model: 4 principal components
# MAGIC and 32. For your own data, name the table and its two columns.

# COMMAND ----------

import pandas as pd
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import repeval_spark as rs

pixels, digit = load_digits(return_X_y=True)
components = PCA(32, svd_solver="full").fit_transform(pixels)
digits = pd.DataFrame({"id": range(len(digit)), "digit": digit})
digits["old"], digits["new"] = list(components[:, :4]), list(components)

report = rs.compare(rs.Dataset(digits, "old", label="digit"), rs.Dataset(digits, "new", label="digit"))
report

# COMMAND ----------

# MAGIC %md
# MAGIC The verdict rests on how well a search finds rows with the same label, and on how cheaply a small model learns
# MAGIC the labels. The silhouette alone would choose the old model, since fewer dimensions make clusters look tighter.

# COMMAND ----------

print(f"{report.verdict}: {report.reason}")
print(f"The silhouette changed by {report['silhouette'].value:+.3f}")

# COMMAND ----------

# MAGIC %md
# MAGIC ## How small can the winner be?
# MAGIC Each compressed copy is judged against the original. To rank whole models, give `rs.rank` a mapping from their
# MAGIC names to their datasets.

# COMMAND ----------

smaller = rs.rank(rs.Dataset(digits, "new", label="digit"), compress=["float16", "int8", "binary", "truncate:8"])
smaller

# COMMAND ----------

print(smaller.reason)
print(smaller.ranking[["model", "verdict", "bytes_per_vector", "retrieval_ndcg", "rescored_overlap"]])
