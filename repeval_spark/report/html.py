"""The report as one self-contained page, with no script and nothing to fetch."""

from collections.abc import Sequence
from importlib.resources import files

import jinja2
import pandas as pd

from repeval_spark.metrics import METRICS
from repeval_spark.progress import printable
from repeval_spark.report.charts import charts
from repeval_spark.report.findings import findings, heading
from repeval_spark.report.grids import grids
from repeval_spark.report.lookup import Lookup
from repeval_spark.report.record import Run
from repeval_spark.report.terminal import LEGEND
from repeval_spark.results import Result


def page(run: Run, results: Sequence[Result], trend: pd.DataFrame | None) -> str:
    found = Lookup(results, run.comparing)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["printable"] = printable
    template = environment.from_string((files(__package__) / "report.html.j2").read_text(encoding="utf-8"))
    return template.render(
        name=run.name,
        heading=heading(run),
        findings=findings(run, found),
        charts=charts(run, found, trend),
        grids=grids(run, found),
        descriptions={name: each.description for name, each in METRICS.items()},
        legend=LEGEND,
    )
