"""NumPy on blocks of rows, and the mergeable summaries that come out. No Spark here."""
