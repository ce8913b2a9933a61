"""Time windows: half-open, in UTC whatever the session's zone, and filtered so that Delta can skip files."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from repeval_spark.errors import InputError
from repeval_spark.metrics.health import Timeline
from repeval_spark.spark.columns import micros
from repeval_spark.spark.frames import SourceFrame

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_MICROSECOND = timedelta(microseconds=1)
_FEW_FILES = 8


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{time_text(self.start)} to {time_text(self.end)}"

    def before(self, length: timedelta) -> Window:
        """The window of this length that ends where this one starts."""
        try:
            return Window(self.start - length, self.start)
        except OverflowError:
            raise InputError("The windows reach back before the year 1. Shorten window or lower backtest.") from None


def time_text(moment: datetime) -> str:
    return moment.date().isoformat() if moment == _midnight(moment) else moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def check_time_text(rows: SourceFrame) -> None:
    if rows.has("time") and isinstance(kind := rows.type_of("time"), T.StringType):
        for row in rows.frame.where((F.trim("time") != "") & micros(kind).isNull()).select("time").take(1):
            raise InputError(
                f"The time column {rows.dataset.time!r} holds {row[0][:60]!r}, which is not ISO 8601 such as "
                "2025-03-01 or 2025-03-01T12:00:00Z. Convert it with to_timestamp in a view or DataFrame."
            )


def within(rows: SourceFrame, window: Window) -> SourceFrame:
    kind = rows.type_of("time")
    return rows.derived(lambda frame: frame.where(_from(kind, window.start) & _before(kind, window.end)))


def read_timeline(rows: SourceFrame, windowed: bool, until: datetime | None) -> Timeline:
    """For windows, Delta's statistics spare the files that hold only old rows."""
    kind, horizon = rows.type_of("time"), max(filter(None, (rows.opened + _DAY, until)))
    time, past = micros(kind), _before(kind, horizon)
    recent = _recent_start(rows, horizon) if windowed else None
    undated = time.isNull() if isinstance(kind, T.StringType) else F.col("time").isNull()
    counts = F.count(F.when(undated, 1)), F.count(F.when(_from(kind, horizon), 1)), F.count("*")
    for frame in ([rows.frame.where(undated | _from(kind, recent))] if recent else []) + [rows.frame]:
        latest, *found, total = frame.agg(F.max(F.when(past, time)), *counts).collect()[0]
        if latest is not None:
            break
    total = total if frame is rows.frame else rows.frame.count()
    return Timeline(total, found[0], found[1], None if latest is None else _moment(latest), rows.opened, horizon)


def default_until(rows: SourceFrame, timeline: Timeline) -> datetime:
    """The midnight after the latest time."""
    if timeline.latest is None:
        what = "a time that is not in the future" if timeline.future else "a time"
        raise InputError(
            f"No row has {what} in {rows.dataset.time!r}. Check the table and any where filter, or set until."
        )
    return _midnight(timeline.latest) + _DAY


def range_text(rows: SourceFrame) -> str:
    """For error messages: this reads the whole time column."""
    time = micros(rows.type_of("time"))
    ends = rows.origin.agg(F.min(time), F.max(time)).collect()[0]
    return "No row has a time." if ends[0] is None else f"The data runs from {Window(*map(_moment, ends))}."


def _moment(microseconds: int) -> datetime:
    """Spark's times reach farther than Python's."""
    ends = [(datetime(year, 1, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND for year in (1, 9999)]
    return _EPOCH + min(max(microseconds, ends[0]), ends[1]) * _MICROSECOND


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def _literal(kind: T.DataType, moment: datetime) -> Column:
    if isinstance(kind, T.TimestampType):
        return F.timestamp_micros(F.lit((moment - _EPOCH) // _MICROSECOND))
    if isinstance(kind, T.DateType):
        return F.lit(_midnight(moment - _MICROSECOND + _DAY).date().isoformat()).cast("date")
    return F.lit(moment.replace(tzinfo=None).isoformat()).cast("timestamp_ntz")


def _from(kind: T.DataType, start: datetime) -> Column:
    if not isinstance(kind, T.StringType):
        return F.col("time") >= _literal(kind, start)
    # ISO text sorts by its local date, which is within a day of the date in UTC. That much reaches the scan.
    near = (F.col("time") >= (start - _DAY).date().isoformat()) | (F.col("time") < "0")  # or it starts with a space
    return near & (micros(kind) >= (start - _EPOCH) // _MICROSECOND)


def _before(kind: T.DataType, end: datetime) -> Column:
    if not isinstance(kind, T.StringType):
        return F.col("time") < _literal(kind, end)
    return (F.col("time") < (end + 2 * _DAY).date().isoformat()) & (micros(kind) < (end - _EPOCH) // _MICROSECOND)


def _recent_start(rows: SourceFrame, horizon: datetime) -> datetime | None:
    """A day shortly before the data's end, found from Delta's file statistics alone, so that no old file is opened."""
    if rows.snapshots[0].version is None or len(rows.snapshots) > 1:
        return None
    today = _midnight(rows.opened)

    def files(days_back: int) -> int:
        return len(within(rows, Window(today - days_back * _DAY, horizon)).frame.inputFiles())

    empty, filled = 0, 1
    while not (found := files(filled)):
        if filled > 50_000:
            return None
        empty, filled = filled, 8 * filled
    while found > _FEW_FILES and filled - empty > 1:
        middle = (empty + filled) // 2
        if many := files(middle):
            filled, found = middle, many
        else:
            empty = middle
    return today - filled * _DAY
