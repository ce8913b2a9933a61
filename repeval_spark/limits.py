"""Size limits and memory budgets. docs/performance.md lists the ones that users meet."""

from repeval_spark.errors import InputError

MB = 2**20

DIMENSIONS = 4_096
CLUSTERS = 16_384
CENTROID_VALUES = 2**23  # clusters x dimensions
SLICES = 1_000
CLASSES = 1_000
NEIGHBORS = 1_000
MODELS = 16
JUDGEMENTS = 2_000_000  # relevant pairs; past this, or `most_queries`, the queries are sampled
REPORTED_CLUSTERS = 10_000

EXACT_ROWS = 20_000  # up to here, every pair of rows is measured
DRIVER_ROWS = 20_000  # up to here, a table is read once and worked on in the driver's memory
DIRECT_ROWS = 40_000  # up to here, checking that the vectors can be read directly costs more than it saves
SAMPLE_BYTES = 256 * MB
CLOSURE_BYTES = 32 * MB  # vectors that may travel inside a Spark plan
PLAN_BYTES = 100 * MB  # all the functions of one job; Spark Connect refuses a plan of 128 MB
RESULT_BYTES = 512 * MB  # what one job sends to the driver; Spark's default limit is 1 GB
SHARD_BYTES = 96 * MB  # reference vectors that one join task holds


def rows_within(budget: int, dimension: int) -> int:
    """How many float32 vectors fit in `budget` bytes."""
    return budget // (4 * dimension)


def sample_rows(dimension: int) -> int:
    """The most rows that one sample or one learnability chunk may hold."""
    return max(EXACT_ROWS, min(1_000_000, rows_within(SAMPLE_BYTES, dimension)))


def most_queries(dimension: int, depth: int) -> int:
    return min(100_000, sample_rows(dimension), 10_000_000 // depth)


def most_clusters(dimension: int) -> int:
    return min(CLUSTERS, CENTROID_VALUES // dimension)


def require_sample(setting: str, rows: int, dimension: int) -> None:
    if rows > sample_rows(dimension):
        raise InputError(
            f"{setting} would hold {rows:,} rows in memory; the limit at {dimension:,} dimensions is "
            f"{sample_rows(dimension):,}. Lower {setting}."
        )
