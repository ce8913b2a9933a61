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
  - {metric: twin_held, min: 1}
  - {metric: silhouette, max_drop: 0.05, beats_baseline: true}
output: ml.audits
