"""The user's own SQL, in `where` and `embedding`, made to give the same answer in every pass."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import count

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|--[^\n]*"""
_CALLS = re.compile(
    _QUOTED + r"|(?<![\w.])(?:(?P<name>\w+)\s*\(\s*(?P<seed>-?\d*)L?\s*\)|(?P<bare>current_(?:date|timestamp))\b)",
    re.IGNORECASE,
)
_CLOCKS = {
    **dict.fromkeys(("now", "current_timestamp", "getdate"), "{}"),
    **dict.fromkeys(("current_date", "curdate"), "to_date({})"),
    "localtimestamp": "cast({} AS timestamp_ntz)",
    "unix_timestamp": "unix_seconds({})",
}
# Another table, which is not pinned, or a clock that is not a function.
_MOVING = re.compile(r"\bselect\b|\b(?:date|timestamp)\s*'(?:now|today|yesterday|tomorrow)'", re.IGNORECASE)


def frozen(frame: DataFrame, sql: str, now: datetime, hashed: Sequence[str], paired: bool) -> tuple[Column, bool]:
    """The clock stopped at `now`, and rand() as a hash of the SQL in `hashed`. Also says whether that steadies it.

    Calls of rand() with no seed are told apart by their place in the text. The filters of `paired` tables may differ
    in their other words, so there the calls are numbered instead.
    """
    numbers = count()
    instant, columns = f"timestamp_micros({round(now.timestamp() * 1e6)})", {name.lower() for name in frame.columns}

    def steady(call: re.Match[str]) -> str:
        name = (call["name"] or call["bare"] or "").lower()
        if name in _CLOCKS and not call["seed"] and not (call["bare"] and name in columns):
            return _CLOCKS[name].format(instant)
        if name in ("rand", "random") and hashed:
            place = next(numbers) if paired else call.start()
            salt = f"'{call['seed']}'" if call["seed"] else place
            return f"(pmod(xxhash64({salt}, {', '.join(hashed)}), {2**53}) / {2**53}D)"
        return call[0]

    expression = F.expr(_CALLS.sub(steady, sql))
    _ = frame.select(expression).schema  # Spark Connect resolves lazily
    try:
        _ = frame.agg(F.count(expression)).schema  # Spark allows nothing random in an aggregate
    except AnalysisException as error:
        return expression, "NONDETERMINISTIC" not in str(error).upper().replace("-", "")
    return expression, not _MOVING.search(sql)
