"""The passes over a table. Each yields a summary whose size does not grow with the rows."""
