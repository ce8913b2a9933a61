"""`python -m repeval_spark`."""

from repeval_spark.cli import main

main()
