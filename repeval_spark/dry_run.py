"""What a run would do, said without reading any vector."""

from repeval_spark import limits
from repeval_spark.data.rows import Rows
from repeval_spark.passes.distances import needs_pairs
from repeval_spark.render.console import Grid
from repeval_spark.runs.audit import Request
from repeval_spark.runs.record import Source
from repeval_spark.settings import duration_text


def describe(request: Request, sides: list[Rows], comparing: bool) -> list[Grid]:
    metrics: dict[str, list[str]] = {}
    for each in request.metrics:
        metrics.setdefault(each.group, []).append(each.name)
    note = f"Passes. A table of up to {limits.DRIVER_ROWS:,} rows is read once, and the rest runs on the driver."
    return [
        Grid(
            "The settings and the schema are valid. Nothing was computed or written.",
            ["source", "note"],
            [_source(each) for each in sides],
        ),
        Grid("", ["metrics", "note"], [(group, ", ".join(names)) for group, names in metrics.items()]),
        Grid(note, ["pass", "what it reads", "what it does"], _passes(request, comparing)),
    ]


def _source(rows: Rows) -> tuple[str, str]:
    version = Source.of(rows.dataset, rows).version
    state = (
        f"Delta version {version}"
        if version is not None
        else "as it is now"
        if rows.pinned
        else "not pinned, so cached, copied or checked for change"
    )
    columns = ", ".join(f"{each.name} {each.dataType.simpleString()}" for each in rows.origin.schema)
    return rows.dataset.source_name, f"{state}; {columns}" + (
        f"; where {rows.dataset.where}" if rows.dataset.where else ""
    )


def _passes(request: Request, comparing: bool) -> list[tuple[str, str, str]]:
    rows, settings, needs = request.rows, request.settings, request.needs
    if not rows.has("vector"):
        return [("count", "cluster and label", "counts rows by cluster and label, in Spark SQL")]
    scope = f"the latest {duration_text(settings.window)}" if settings.window else "all rows"
    vectors = f"vectors of {scope}" + (", for each side" if comparing else "")
    scoring = ["closed-form scores"] + ["sampled rows against all rows"] * needs_pairs(needs, settings.cosine)
    scoring += ["learnability chunks"] * ("learning" in needs) + ["counts by label"] * ("counts" in needs)
    twin = f"{settings.backtest + 1} windows" if settings.window else "the training rows and the twin"
    passes = [
        (
            "census",
            "ids and times" if rows.has("id") else "vectors, for want of an id",
            "counts rows and repeats",
            True,
        ),
        ("survey", vectors, "checks every vector and draws the samples", True),
        (
            "refine",
            f"{vectors}, 1 to 3 times",
            "fits clusters on the sample, then assigns all rows",
            request.clustered and not rows.has("cluster"),
        ),
        ("score", vectors, ", ".join(scoring), request.clustered),
        (
            "twin",
            f"vectors of {twin}",
            "clusters each, and joins neighbours",
            bool(request.twin_metrics),
        ),
        ("probes", f"up to {settings.probe_rows:,} sampled rows", "fits the probes as Spark tasks", "curves" in needs),
        ("baseline", "nothing", "scores random vectors on the driver", settings.baseline and request.sampled),
        ("compare", "both vectors", "CKA and neighbour overlap", comparing),
    ]
    return [(name, reads, does) for name, reads, does, runs in passes if runs]
