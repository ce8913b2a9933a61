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
# MAGIC The verdict rests on how cheaply a probe learns the labels. The silhouette alone would choose the old model,
# MAGIC since fewer dimensions make any clusters look tighter.

# COMMAND ----------

print(f"{report.verdict}: {report.reason}")
print(f"The silhouette changed by {report['silhouette'].value:+.3f}")
