"""Reports for people: findings in words, terminal tables, HTML and charts."""
