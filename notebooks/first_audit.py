# Databricks notebook source
# MAGIC %md
# MAGIC # A first audit
# MAGIC Install the `repeval-spark` wheel on the cluster first. This notebook scores the raw pixels of scikit-learn's
# MAGIC handwritten digits. For your own data, replace `digits` with a table name such as `"shop.products"`.

# COMMAND ----------

import pandas as pd
from sklearn.datasets import load_digits

import repeval_spark as rs

pixels, digit = load_digits(return_X_y=True)
digits = pd.DataFrame({"id": range(len(digit)), "embedding": list(pixels), "digit": digit})

report = rs.evaluate(rs.Dataset(digits, label="digit"))
report

# COMMAND ----------

# MAGIC %md
# MAGIC Read each score beside its `random` baseline, which is what vectors with no structure would get.

# COMMAND ----------

print(f"V-measure {report['v_measure'].value:.3f}, against {report.get('v_measure', 'random').value:.3f} by chance")

# COMMAND ----------

# MAGIC %md
# MAGIC The rows that sit worst in their cluster are the ones to look at.

# COMMAND ----------

report.assignments().orderBy("silhouette_squared").show(5)
