"""The report as a terminal shows it."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from repeval_spark.progress import printable
from repeval_spark.report.console import tables
from repeval_spark.report.findings import findings, heading
from repeval_spark.report.grids import grids
from repeval_spark.report.lookup import Lookup
from repeval_spark.report.record import Run
from repeval_spark.results import Result

LEGEND = (
    "± gives a 95% interval; ≥ and ≤ mark bounds; ~ marks a figure for one fit of the clusters, which another "
    "seed would move; other figures are exact. 'random' is the score of Gaussian vectors "
    "with the data's mean and covariance."
)


def report(run: Run, results: Sequence[Result]) -> RenderableType:
    found = Lookup(results, run.comparing)
    points = Table.grid(padding=(0, 1))
    points.add_column()
    points.add_column(overflow="fold")
    for sentence in findings(run, found):
        points.add_row("-", Text(printable(sentence)))
    top = [Text(printable(line), style="bold") for line in heading(run)]
    return Group(*top, "", points, "", tables(grids(run, found)), Text(LEGEND, style="dim"))
