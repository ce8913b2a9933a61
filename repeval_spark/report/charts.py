"""The HTML report's charts. Each is drawn only where the run has what it shows."""

import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repeval_spark.options.rules import STANDARDS
from repeval_spark.progress import printable
from repeval_spark.report import ranking
from repeval_spark.report.lookup import Lookup
from repeval_spark.report.record import Run
from repeval_spark.results import Z95, Result

_COLOURS = {"observed": "#1f5fbf", "new": "#1f5fbf", "old": "#d97706", "same_window": "#0f9d8a", "random": "#8b929c"}
_ALERT = "#c62828"
_STYLE = {
    "text.parse_math": False,  # a label such as $x$ stays text
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MARKERS = "os^vD<>PX*phd+x1"  # one for each model
_BARS = 24
_TRENDS = (
    "silhouette",
    "cluster_learnability",
    "v_measure",
    "purity",
    "twin_adjusted_rand",
    "rankme",
    "probe_accuracy",
)

Drawn = tuple[str, str, Axes]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    image: str  # a data URL


def charts(run: Run, found: Lookup, trend: pd.DataFrame | None) -> list[Chart]:
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not")  # the browser brings the fonts
        kinds = [_silhouettes(found), _learnability(found), _loss_curves(found), _backtest(found)]
        kinds += [_sweep(found), _singular_values(found), _trend(trend)]
        kinds = [_sizes(found)] if run.models else kinds
        return [Chart(title, caption, _data_url(axes)) for kind in kinds for title, caption, axes in kind]


def _axes(x: str, y: str, log_x: bool = False) -> Axes:
    axes = Figure(figsize=(5.2, 3.3), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
    return axes


def _data_url(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0] and not axes.get_legend():
        axes.legend()
    image = BytesIO()
    axes.figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"


def _lines(axes: Axes, found: Lookup, metric: str, scope: str, params: str = "") -> bool:
    """Each variant's values by key, with a 95% band. Says whether there were any."""
    for variant, colour in _COLOURS.items():
        rows = [row for row in found.all(metric, scope, variant) if row.params == params]
        if any(row.value is not None for row in rows):
            x, y = _positions(rows), np.array([row.value for row in rows], float)
            reach = Z95 * np.array([row.std_error or 0.0 for row in rows])
            axes.plot(
                x,
                y,
                "--." if variant == "random" else "-o",
                color=colour,
                markersize=3,
                label=variant.replace("_", " "),
            )
            axes.fill_between(x, y - reach, y + reach, color=colour, alpha=0.15, linewidth=0)
    return bool(axes.lines)


def _positions(rows: Sequence[Result]) -> np.ndarray:
    return np.array([dates.date2num(row.window_start) if row.scope == "window" else int(row.key or 0) for row in rows])


def _date_axis(axes: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=2, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _sizes(found: Lookup) -> Iterator[Drawn]:
    models = ranking.by_model(found)
    for metric in [
        name
        for name in ("retrieval_ndcg", "probe_accuracy", "probe_r2", "neighbor_overlap")
        if ranking.has(models, name)
    ][:2]:
        axes = _axes("bytes a vector", metric, log_x=True)
        for at, (name, rows) in enumerate(models.items()):
            if metric not in rows or "bytes_per_vector" not in rows:
                continue
            x, row, verdict = rows["bytes_per_vector"].value or 0, rows[metric], rows["verdict"].text or ""
            colour = (
                _COLOURS["observed"]
                if verdict in ("same", "better", *STANDARDS)
                else _ALERT
                if verdict == "worse"
                else _COLOURS["old"]
            )
            axes.errorbar(x, row.value or 0, Z95 * (row.std_error or 0), color=colour, alpha=0.4)
            axes.plot(x, row.value or 0, _MARKERS[at], color=colour, label=f"{at + 1}. {printable(name)[:18]}")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        axes.margins(0.15)
        axes.tick_params(axis="x", labelrotation=60)
        axes.set_xticks(sorted({rows["bytes_per_vector"].value or 0 for rows in ranking.scored(models).values()}))
        yield (
            f"Quality against size: {metric}",
            "Up and to the left is better. Blue is the same or better, red is worse, and amber is neither.",
            axes,
        )


def _silhouettes(found: Lookup) -> Iterator[Drawn]:
    metric = "silhouette" if found.all("silhouette", "cluster") else "silhouette_squared"
    rows = sorted(found.all(metric, "cluster"), key=lambda row: row.value or 0.0)
    if not rows:
        return
    shown = rows if len(rows) <= _BARS else rows[: _BARS // 2] + rows[-_BARS // 2 :]
    axes, values = _axes(metric, "cluster (rows)"), [row.value or 0.0 for row in shown]
    errors = [Z95 * (row.std_error or 0.0) for row in shown]
    colours = [_ALERT if value < 0 else _COLOURS["observed"] for value in values]
    axes.barh(range(len(shown)), values, xerr=errors if any(errors) else None, color=colours)
    axes.set_yticks(
        range(len(shown)), [f"{printable(row.key or '')[:28]} ({row.n_rows:,})" for row in shown], fontsize=7
    )
    if (random := found.value(metric, "random")) is not None:
        axes.axvline(random, color=_COLOURS["random"], linestyle="--", label="random, overall")
    part = f" The {_BARS // 2} best and worst of {len(rows):,} are shown." if len(shown) < len(rows) else ""
    yield "Silhouette by cluster", f"A cluster near or below zero overlaps its neighbours.{part}", axes


def _learnability(found: Lookup) -> Iterator[Drawn]:
    axes = _axes("rows seen", "share predicted right", log_x=True)
    if _lines(axes, found, "cluster_learnability", "size"):
        axes.set_ylim(0, 1.02)
        yield "Cluster learnability", "The sooner the curve rises above random, the clearer the clusters.", axes


def _loss_curves(found: Lookup) -> Iterator[Drawn]:
    for row in (row for row in found.all("probe_loss") if row.value is not None):
        axes = _axes("labelled rows", "held-out loss", log_x=True)
        _lines(axes, found, "probe_loss", "size", row.params)
        for level in found.all("epsilon"):
            axes.axhline(level.value or 0.0, color=_ALERT, linewidth=0.8, linestyle=":", label=level.params)
        yield (
            f"Loss-data curve: {row.options['probe']} probe",
            "Lower is better. The dotted line is the error that counts as having learnt the labels.",
            axes,
        )


def _backtest(found: Lookup) -> Iterator[Drawn]:
    axes = _axes("start of the window", "agreement with the window before")
    if len(found.all("twin_adjusted_rand", "window")) > 1 and _lines(axes, found, "twin_adjusted_rand", "window"):
        for at, start in enumerate(_positions([row for row in found.all("twin_held", "window") if row.value == 0])):
            axes.axvline(start, color=_ALERT, linewidth=1, label=None if at else "clusters changed")
        _date_axis(axes)
        yield (
            "Window by window",
            "The score shows whether the clustering can be reproduced; red lines mark change.",
            axes,
        )


def _sweep(found: Lookup) -> Iterator[Drawn]:
    axes = _axes("k", "silhouette_squared")
    if _lines(axes, found, "silhouette_squared", "k"):
        axes.axvline(found.value("suggested_k") or 0, color=_ALERT, linewidth=0.8, linestyle=":", label="reported k")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        yield "Sweep over k", "The widest gap between the lines marks the k with the most structure.", axes


def _singular_values(found: Lookup) -> Iterator[Drawn]:
    axes = _axes("rank", "singular value, over the largest")
    if _lines(axes, found, "singular_value", "size"):
        axes.set_yscale("log")
        axes.set_ylim(max(axes.get_ylim()[0], 1e-6), 1.5)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        yield "Singular values", "A cliff means that the dimensions beyond it go unused.", axes


def _trend(trend: pd.DataFrame | None) -> Iterator[Drawn]:
    if trend is None or trend["run_id"].nunique() < 2:
        return
    trend = trend[
        (trend["scope"] == "overall")
        & (trend["variant"] != "difference")
        & trend["kind"].isin(["exact", "estimate"])
        & trend["better"].notna()
    ]
    present = list(trend["metric"].unique())
    for metric in ([name for name in _TRENDS if name in present] or present)[:4]:
        axes = _axes("as of", metric)
        for params, rows in trend[trend["metric"] == metric].groupby("params"):
            x, reach = dates.date2num(rows["as_of"]), Z95 * rows["std_error"].astype(float).fillna(0)
            axes.errorbar(x, rows["value"], reach, fmt="-o", markersize=3, label=params or None)
        _date_axis(axes)
        yield f"Trend: {metric}", "The saved runs of this series.", axes
