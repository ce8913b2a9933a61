"""The rows to fix: `rs.find_issues`, and `rs.deduplicate`, which acts on the duplicates."""
