"""`repeval issues` for spark-submit. It takes the same arguments."""

import sys

from repeval_spark.cli import main

if __name__ == "__main__":
    main(["issues", *sys.argv[1:]])
