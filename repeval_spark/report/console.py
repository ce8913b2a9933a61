"""Tables for a terminal. Everything goes through `Text`, so that users' words are never read as markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import StringIO

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from repeval_spark.progress import printable

WIDTH = 100  # where there is no terminal to ask
_WORDS = (
    "better",
    "labels",
    "central rows",
    "verdict",
    "run",
    "where",
    "note",
    "outcome",
    "trend",
    "group",
)


@dataclass(frozen=True)
class Grid:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]

    @staticmethod
    def of(title: str, columns: dict[str, list[str]]) -> "Grid":
        """Without the columns that are empty throughout."""
        kept = {header: cells for header, cells in columns.items() if any(cells)}
        return Grid(title, list(kept), list(zip(*kept.values(), strict=True)))

    def is_text(self, column: int) -> bool:
        return column == 0 or self.headers[column] in _WORDS or self.headers[column].startswith("what")


def tables(shown: Iterable[Grid]) -> RenderableType:
    parts: list[RenderableType] = []
    for grid in shown:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column, header in enumerate(grid.headers):
            wraps = (
                header in ("note", "outcome", "labels", "central rows")
                or header.startswith("what")
                or any(len(cells[column]) > 45 for cells in grid.rows)
            )
            table.add_column(
                Text(header), justify="left" if grid.is_text(column) else "right", overflow="fold", no_wrap=not wraps
            )
        for cells in grid.rows:
            table.add_row(*(Text(printable(cell)) for cell in cells))
        parts += [*([Text(printable(grid.title), style="bold")] if grid.title else []), table, ""]
    return Group(*parts)


def as_text(shown: RenderableType) -> str:
    text = StringIO()
    Console(file=text, width=WIDTH, force_terminal=False, force_jupyter=False).print(shown)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
