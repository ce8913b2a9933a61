"""The report: its checks, its store, and how it is shown."""
