"""A results table's series, as `repeval history` shows them: the checks, then what moved most."""

from collections.abc import Iterator

import pandas as pd

from repeval_spark.report.checks import WARNS
from repeval_spark.report.console import Grid
from repeval_spark.report.grids import REPEATED
from repeval_spark.report.lookup import figure
from repeval_spark.results import Result, number

_SPARKS = "▁▂▃▄▅▆▇█"


def trend_grids(trend: pd.DataFrame) -> Iterator[Grid]:
    for (name, series), rows in trend.fillna({"where": ""}).groupby(["name", "series"]):
        runs = rows.groupby(["as_of", "run_id", "where"])
        columns = {
            "as of": [f"{as_of:%Y-%m-%d}" for (as_of, _, _), _ in runs],
            "run": [run_id[:16] for (_, run_id, _), _ in runs],
            "where": [where for (_, _, where), _ in runs],
            "outcome": [_outcome(each[each["scope"] == "check"]) for _, each in runs],
        }
        yield Grid.of(f"{name} (series {series}): {len(runs)} runs", columns)
        yield _movements(rows[rows["scope"] == "overall"])


def _outcome(checks: pd.DataFrame) -> str:
    missed = checks[checks["value"] == 0]
    told = {"FAILED": missed[missed["params"] != WARNS], "warning": missed[missed["params"] == WARNS]}
    parts = [f"{word}: {', '.join(rows['key'])}" for word, rows in told.items() if len(rows)]
    return "; ".join(parts) or ("passed" if checks["value"].notna().any() else "no check was judged")


def _movements(overall: pd.DataFrame) -> Grid:
    lines = []
    for (metric, params, variant), rows in overall.groupby(["metric", "params", "variant"]):
        if metric in REPEATED or metric == "verdict_reason":
            continue
        values = rows["value"]
        ends = [
            Result(None if pd.isna(row.value) else row.value, kind=row.kind) for row in (rows.iloc[0], rows.iloc[-1])
        ]
        texts = list(rows["text"].iloc[[0, -1]]) if metric == "verdict" else [figure(each) for each in ends]
        valued = len(rows) > 1 and metric != "verdict" and all(each.kind in ("exact", "estimate") for each in ends)
        change = values.iloc[-1] - values.iloc[0]
        title = " ".join(filter(None, (metric, params, "" if variant == "observed" else f"({variant})")))
        cells = [
            title,
            *texts,
            ("+" * int(change > 0) + number(change)) if valued else "",
            rows["better"].iloc[-1] or "",
        ]
        lines.append((-_moved(values), [*cells, _sparkline(values)]))
    headers = "metric", "first", "latest", "change", "better", "trend"
    columns = zip(*(cells for _, cells in sorted(lines)), strict=True)
    return Grid.of("What moved most in the latest run", dict(zip(headers, map(list, columns), strict=False)))


def _moved(values: pd.Series) -> float:
    """The latest value's distance from the earlier ones, against their own spread. Losing its value comes first."""
    earlier, latest = values.iloc[:-1].dropna(), values.iloc[-1]
    if earlier.empty or pd.isna(latest):
        return 0.0 if earlier.empty else float("inf")
    usual = earlier.median()
    return abs(latest - usual) / ((earlier - usual).abs().max() + 0.05 * max(abs(usual), abs(latest)) or 1)


def _sparkline(values: pd.Series) -> str:
    low, span = values.min(), values.max() - values.min()
    flat = not span > 1e-9 * values.abs().max()
    return "".join("·" if pd.isna(each) else _SPARKS[3 if flat else round(7 * (each - low) / span)] for each in values)
