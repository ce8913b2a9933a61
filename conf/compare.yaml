# repeval compare --config conf/compare.yaml
# Exits 3 unless the new embedding is at least as good as the old.
source: shop.products
embedding: vector
new_embedding: vector_v2
id: sku
label: category
distance: cosine
slice_by: [country]
checks:
  - verdict: [better, same]
output: ml.audits
