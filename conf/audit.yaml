# repeval audit --config conf/audit.yaml
source: shop.products
embedding: vector
id: sku
label: category
distance: cosine
slice_by: [country]
output: ml.audits
html: audit.html
