"""From a dataset's rows to a table that passes can scan, window by window."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from repeval_spark.engine import Table
from repeval_spark.errors import TooFewRows
from repeval_spark.metrics.health import Census, Timeline
from repeval_spark.options.settings import Settings
from repeval_spark.spark import times
from repeval_spark.spark.census import take_census, with_keys
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.keeper import Keeper
from repeval_spark.spark.markers import without_markers
from repeval_spark.spark.table import open_table
from repeval_spark.spark.times import Window


def window_pairs(settings: Settings, until: datetime) -> list[tuple[Window, Window]]:
    """Training and twin windows, the latest pair first."""
    assert settings.window is not None
    pairs, twin = [], Window(until, until).before(settings.window)
    for _ in range(settings.backtest):
        pairs.append((twin.before(settings.train_window or settings.window), twin))
        twin = twin.before(settings.window)
    return pairs


def place_in_time(settings: Settings, *sides: SourceFrame) -> tuple[datetime | None, list[Timeline | None]]:
    """Where the latest window ends, if there are windows: for a comparison, where both sides reach."""
    timelines = []
    for rows in sides:
        times.check_time_text(rows)
        timelines.append(times.read_timeline(rows, bool(settings.window), settings.until) if rows.has("time") else None)
    if settings.window is None or settings.until:
        return settings.until, timelines
    return min(times.default_until(*each) for each in zip(sides, filter(None, timelines), strict=True)), timelines


def in_reach(
    rows: SourceFrame, settings: Settings, until: datetime | None, timeline: Timeline | None, keeper: Keeper
) -> SourceFrame:
    """The rows that some window covers, kept if they must be."""
    if until and timeline:
        rows = times.within(rows, Window(window_pairs(settings, until)[-1][0].start, min(until, timeline.horizon)))
    return without_markers(rows.kept(keeper) if rows.has("vector") else rows, settings.noise)


def counted(rows: SourceFrame, window: Window | None, count_ids: bool = True) -> tuple[SourceFrame, Census]:
    rows, census = take_census(times.within(rows, window) if window else rows, count_ids)
    if census.rows < (1 if window else 2) and rows.has("vector"):
        what = "only one row" if census.rows else "no rows"
        if window:
            raise TooFewRows(f"The window {window} has {what}.")
        if rows.dataset.where:
            raise TooFewRows(
                f"The filter {rows.dataset.where!r} matches {what} of {rows.dataset.source_name}. Widen it."
            )
        state = "has only one row" if census.rows else "is empty"
        raise TooFewRows(f"The table {rows.dataset.source_name} {state}. An audit needs at least two rows.")
    return rows, census


def open_window(
    rows: SourceFrame, window: Window | None, settings: Settings, keeper: Keeper, guess: bool = True
) -> Table:
    rows, census = counted(rows, window)
    return open_table(with_keys(rows, census).kept(keeper), census, settings, guess)


@contextmanager
def showing_range(rows: SourceFrame, settings: Settings) -> Iterator[None]:
    """With windows, "too few rows" comes with the data's time range."""
    try:
        yield
    except TooFewRows as error:
        if settings.window is None:
            raise
        raise TooFewRows(f"{error} {times.range_text(rows)} Lengthen window, or move until.") from None
