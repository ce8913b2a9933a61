"""The report as one self-contained page, with no script and nothing to fetch."""

from collections import Counter
from importlib.resources import files
from typing import Any
from uuid import uuid4

import jinja2
import pandas as pd

from repeval_spark.metrics import METRICS
from repeval_spark.progress import printable
from repeval_spark.report.charts import charts
from repeval_spark.report.page import LEGEND, Page
from repeval_spark.report.record import Map

_LISTED_CLUSTERS = 200
_KEYED = 12
_GREY = "#b6bcc6"


def page(shown: Page, trend: pd.DataFrame | None) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["printable"] = printable
    template = environment.from_string((files(__package__) / "report.html.j2").read_text(encoding="utf-8"))
    every = shown.cluster_grid(_LISTED_CLUSTERS)
    return template.render(
        page=shown,
        maps=[_drawn(variant, make(), shown.run.comparing) for variant, make in shown.run.maps.items()],
        charts=charts(shown.run, shown.found, trend),
        every_cluster=every if len(every.rows) > len(shown.cluster_grid().rows) else None,
        descriptions={name: each.description for name, each in METRICS.items()},
        legend=LEGEND,
    )


def _drawn(variant: str, sample: Map, comparing: bool) -> dict[str, Any]:
    palettes = {title: _palette(values) for title, values in sample.colourings.items()}
    points = []
    for at, ((x, y), caption) in enumerate(zip(sample.points.tolist(), sample.captions, strict=True)):
        own = {title: values[at] for title, values in sample.colourings.items()}
        colours = "".join(f";--c{place}:{palettes[title][value]}" for place, (title, value) in enumerate(own.items()))
        told = ", ".join(f"{title} {value[:40]}" for title, value in list(own.items())[:3])
        points.append(
            (f"left:{2 + 96 * x:.1f}%;top:{2 + 96 * y:.1f}%{colours}", " · ".join(filter(None, (caption[:160], told))))
        )
    keys = {title: list(palette.items())[:_KEYED] for title, palette in palettes.items()}
    return {"name": uuid4().hex[:12], "side": variant if comparing else "", "points": points, "keys": keys}


def _palette(values: Any) -> dict[str, str]:
    """The most common first. Hues a golden angle apart stay distinct for as long as any can."""
    order = [value for value, _ in Counter(values).most_common()]
    colours = {
        value: f"hsl({(215 + at * 137.5) % 360:.0f},70%,{(45, 33, 58)[at // 5 % 3]}%)" for at, value in enumerate(order)
    }
    return colours | {value: _GREY for value in ("none", "previous") if value in colours}
