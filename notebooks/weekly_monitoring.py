# Databricks notebook source
# MAGIC %md
# MAGIC # Weekly monitoring
# MAGIC Four synthetic weeks of six clusters, one of which stops in the third week. To monitor your own table, replace
# MAGIC `events` with its name and `RESULTS` with a table such as `"ml.audits"`, and schedule the notebook.
# MAGIC On Databricks, `RESULTS` must be such a name, or a path that the cluster can write.

# COMMAND ----------

import numpy as np
import pandas as pd

import repeval_spark as rs

RESULTS = "./repeval-demo/weekly"

rng = np.random.default_rng(0)
days, topics = rng.integers(28, size=2_400), rng.integers(6, size=2_400)
topics = np.where((days >= 14) & (topics == 0), rng.integers(1, 6, size=2_400), topics)
vectors = 4 * rng.normal(size=(6, 16))[topics] + rng.normal(size=(2_400, 16))
dates = (pd.Timestamp("2025-01-06") + pd.to_timedelta(days, "D")).date
events = pd.DataFrame({"id": range(2_400), "day": dates, "embedding": list(vectors)})

# COMMAND ----------

# MAGIC %md
# MAGIC The latest week is scored against the one before it. The backtest does the same for earlier weeks.

# COMMAND ----------

report = rs.evaluate(
    rs.Dataset(events, time="day"),
    name="events-weekly",
    window="7 days",
    backtest=3,
    k=6,
    checks=[{"metric": "novel_share", "max": 0.05}, {"metric": "twin_held", "min": 1, "severity": "warn"}],
)
report.save(RESULTS)
report

# COMMAND ----------

for row in report.results:
    if (row.metric, row.scope) == ("twin_held", "window"):
        print(f"Week of {row.window_start:%d %B}: {row.text}")

rs.history(RESULTS).where("metric = 'silhouette' and scope = 'overall'").select("as_of", "variant", "value").show()

# COMMAND ----------

# MAGIC %md
# MAGIC A failed check fails the notebook, and so the scheduled job. The results are already saved by then.

# COMMAND ----------

report.raise_for_checks()
