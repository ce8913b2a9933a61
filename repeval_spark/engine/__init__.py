"""Tables, scans, and the planner that works out which scans a set of summaries takes."""

from repeval_spark.engine.labels import MOST_LABELS, Labels, with_label
from repeval_spark.engine.planner import (
    SUMMARIES,
    Missing,
    Scan,
    Steps,
    Subject,
    Summary,
    When,
    measure,
    plan,
    summary,
    supplied,
)
from repeval_spark.engine.roles import Roles
from repeval_spark.engine.scan import Exchange, Fold, Message, Part, Parts, Step, through
from repeval_spark.engine.slices import Slicing, too_many_slices
from repeval_spark.engine.table import MemoryTable, Table
