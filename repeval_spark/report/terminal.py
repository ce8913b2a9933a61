"""The report as a terminal shows it."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from repeval_spark.progress import printable
from repeval_spark.report.console import tables
from repeval_spark.report.page import LEGEND, Page

_STYLES = {"good": "bold green", "bad": "bold white on red", "warn": "bold yellow", "plain": "bold"}


def report(page: Page, everything: bool) -> RenderableType:
    parts: list[RenderableType] = [Text(printable(line), style="dim") for line in page.heading]
    parts += ["", Text(printable(page.status), style=_STYLES[page.tone]), *_points(" ", page.reasons)]
    first, rest_of_scores = page.scores[: page.leading], page.scores[page.leading :]
    parts += ["", tables(first)] if first else []
    for title, sentences in (("Findings", page.problems), ("What was scored", page.notes)):
        parts += ["", Text(title, style="bold"), *_points("-", sentences)] if sentences else []
    shown = [*rest_of_scores, page.cluster_grid(), *(page.everything if everything else ())]
    rest = "" if everything else " For every figure, add --all, or call report.to_text(all=True)."
    return Group(*parts, "", tables(grid for grid in shown if grid.rows), Text(LEGEND + rest, style="dim"))


def _points(mark: str, sentences: Sequence[str]) -> list[RenderableType]:
    points = Table.grid(padding=(0, 1))
    points.add_column()
    points.add_column(overflow="fold")
    for sentence in sentences:
        points.add_row(mark, Text(printable(sentence)))
    return [points] if sentences else []
