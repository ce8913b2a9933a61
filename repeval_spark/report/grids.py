"""A report's tables as plain text cells, which the terminal and the HTML page both show."""

from collections.abc import Iterator, Sequence

from repeval_spark.metrics import GROUPS, METRICS
from repeval_spark.metrics.losses import worst_first
from repeval_spark.report.console import Grid
from repeval_spark.report.lookup import Lookup, figure
from repeval_spark.report.record import Run
from repeval_spark.results import Result

_MOST_ROWS = 12
# The twin group repeats every external metric. These stand for the rest, unless one is asked for by name.
_TWIN_SHOWN = ("adjusted_rand", "pair_f1", "pair_jaccard")
REPEATED = {f"twin_{name}" for name, each in METRICS.items() if each.group == "external" and name not in _TWIN_SHOWN}


def grids(run: Run, found: Lookup) -> list[Grid]:
    """Every figure."""
    others = [] if run.models else [*changes(found), slices(found), windows(found), sweep(found)]
    return [grid for grid in (*groups(run, found), *others) if grid.rows]


def title(row: Result) -> str:
    options = [
        {"epsilon": "ε=", "at": "at "}.get(name, "") + value
        for name, value in reversed(row.options.items())
        if value != "auto"
    ]
    return f"{row.metric} ({', '.join(options)})" if options else row.metric


def groups(run: Run, found: Lookup) -> Iterator[Grid]:
    hidden = (REPEATED - set(run.settings.metrics or ())) | {"verdict", "verdict_reason"}
    variants = {"old": "old", "new": "new", "difference": "difference"} if run.comparing else {"value": "observed"}
    variants |= {"same window": "same_window", "random": "random"}
    for group in ("compare", *GROUPS):
        lead = "difference" if group == "compare" else found.main
        names = [name for name, each in METRICS.items() if each.group == group and name not in hidden]
        rows = [row for name in names for row in found.all(name, variant=lead)]
        columns = {group: [title(row) for row in rows]}
        for header, variant in ({"value": lead} if group == "compare" else variants).items():
            error = variant in ("observed", "difference", "same_window")
            columns[header] = [figure(found.beside(row, variant), error) for row in rows]
        columns["better"] = [row.better or "" for row in rows]
        columns["note"] = [row.text or "" if row.value is None and row.metric != "twin_held" else "" for row in rows]
        yield Grid.of("", columns)


def checks(found: Lookup) -> Grid:
    rows = [row for row in found.results if row.scope == "check"]
    return Grid.of("", {"check": [row.key or "" for row in rows], "outcome": [row.text or "" for row in rows]})


def changes(found: Lookup) -> Iterator[Grid]:
    for scope in ("slice", "label") if found.comparing else ():
        rows = worst_first([row for row in found.results if row.variant == "difference"], scope)[:_MOST_ROWS]
        columns = {scope: [row.key or "" for row in rows], "rows": [f"{row.n_rows:,}" for row in rows]}
        columns |= {side: [figure(found.beside(row, side), error=False) for row in rows] for side in ("old", "new")}
        columns["difference" if any(columns["old"]) else "value"] = [figure(row) for row in rows]
        yield Grid.of(f"By {scope}, worst first: {title(rows[0])}" if rows else "", columns)
    rows = found.all("retrieval_ndcg", "query", "difference")
    yield Grid.of(
        "The queries that lost most", {"query": [row.key or "" for row in rows], "nDCG": [figure(row) for row in rows]}
    )
    rows = found.all("neighbor_overlap", "row", "difference")[:_MOST_ROWS]
    columns = {"id": [row.key or "" for row in rows], "neighbor_overlap": [figure(row) for row in rows]}
    yield Grid.of("The rows whose neighbours changed most", columns)


def _by_key(found: Lookup, scope: str, metrics: Sequence[str], variant: str | None = None) -> dict[str, list[str]]:
    cells = {
        name: {row.key or "": figure(row) for row in reversed(found.all(name, scope, variant))} for name in metrics
    }
    keys = list(dict.fromkeys(row.key or "" for name in metrics for row in found.all(name, scope, variant)))
    return {scope: keys} | {name: [cells[name].get(key, "") for key in keys] for name in metrics}


def slices(found: Lookup) -> Grid:
    grid = Grid.of(
        "",
        _by_key(
            found,
            "slice",
            ("rows", "null_vectors", "novel_share", "silhouette", "purity", "retrieval_ndcg", "probe_accuracy"),
        ),
    )
    scores = {row.key: row.value for row in found.all("silhouette", "slice") if row.value is not None}
    rows = sorted(grid.rows, key=lambda cells: scores.get(cells[0], -2))
    heading = (
        "Slices"
        + (" of the new embedding" if found.comparing else "")
        + (", lowest silhouette first" if scores else "")
    )
    more = f" ({2 * _MOST_ROWS} of {len(rows)})" if len(rows) > 2 * _MOST_ROWS else ""
    return Grid(heading + more, grid.headers, rows[: 2 * _MOST_ROWS])


def windows(found: Lookup) -> Grid:
    columns = _by_key(found, "window", ("novel_share", "twin_adjusted_rand", "twin_held"))
    sizes = {row.key: f"{row.n_rows:,}" for row in found.all("twin_adjusted_rand", "window") if row.n_rows}
    notes = {row.key: row.text or "" for row in found.all("twin_held", "window")}
    within = {row.key: figure(row) for row in found.all("twin_adjusted_rand", "window", "same_window")}
    keys = columns.pop("window")
    shown = {
        "window from": [key.replace("T00:00:00+00:00", "") for key in keys],
        "rows": [sizes.get(key, "") for key in keys],
    }
    shown |= {
        "novel": columns["novel_share"],
        "adjusted Rand": columns["twin_adjusted_rand"],
        "same window": [within.get(key, "") for key in keys],
    }
    shown |= {"held": columns["twin_held"], "note": [notes.get(key, "") for key in keys]}
    return Grid.of("Backtest", shown if len(keys) > 1 else {})


def sweep(found: Lookup) -> Grid:
    columns = _by_key(found, "k", ("gap", "silhouette_squared", "inertia", "v_measure", "hartigan_rule"))
    return Grid.of("Sweep over k", columns)
