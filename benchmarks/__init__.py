"""Benchmarks against stock Spark, scikit-learn and faiss. Run `python -m benchmarks --help`."""
