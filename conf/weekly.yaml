# repeval audit --config conf/weekly.yaml --run-id <the scheduler's run id>
name: products-weekly
source: shop.products
embedding: vector
id: sku
time: updated_at
distance: cosine
k: 4
window: 7 days
season: 7 days
checks:
  - {metric: data_age_days, max: 8}
  - {metric: null_vectors, max: 0}
  # Something broke: rows that are unlike any of the week before.
  - {metric: novel_share, max: 0.05}
  # Topics change in most real weeks. These are worth knowing, and no reason to wake anyone.
  - {metric: twin_held, min: 1, severity: warn}
  - {metric: silhouette, max_drop: 0.05, beats_baseline: true, severity: warn}
output: ml.audits
# To keep each cluster's number from week to week:
# cluster_table: ml.audit_clusters
