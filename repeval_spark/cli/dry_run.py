"""What a run would do, said without reading any vector."""

from repeval_spark import limits
from repeval_spark.engine import plan
from repeval_spark.report.console import Grid
from repeval_spark.report.record import Source
from repeval_spark.spark.direct import reader_for
from repeval_spark.spark.frames import SourceFrame
from repeval_spark.spark.sides import joined
from repeval_spark.studies import baseline
from repeval_spark.studies.study import Study


def describe(study: Study) -> list[Grid]:
    metrics: dict[str, list[str]] = {}
    for each in study.metrics:
        metrics.setdefault(each.group, []).append(each.name)
    valid = "The settings and the schema are valid. Nothing was computed or written."
    note = f"Passes. A table of up to {limits.DRIVER_ROWS:,} rows is read once, and the rest runs on the driver."
    return [
        Grid(valid, ["source", "note"], [*map(_source, study.frames), *_reader(study)]),
        Grid("", ["metrics", "note"], [(group, ", ".join(names)) for group, names in metrics.items()]),
        Grid(note, ["pass", "what it does", "what it gives"], _passes(study)),
    ]


def _source(rows: SourceFrame) -> tuple[str, str]:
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


def _reader(study: Study) -> list[tuple[str, str]]:
    rows = joined(study.frames)
    if not rows.has("vector"):
        return []
    reader = reader_for(rows, None, study.settings)
    unless = ", unless the rows are few or some must first be dropped or told apart" * (reader.reason is None)
    return [("the vectors", f"would be read {reader}{unless}")]


def _passes(study: Study) -> list[tuple[str, str, str]]:
    subject = study.outline()
    if not subject["roles"].has("vector"):
        return [("1", "counts rows by cluster and label, in Spark SQL", "scoped_counts")]
    rows = [("first", "counts rows and ids", "census")]
    for number, summaries in enumerate(plan(subject), 1):
        most = max(each.passes for each in summaries.values())
        doing = ", ".join(dict.fromkeys(each.doing for each in summaries.values()))
        rows.append((f"{number}" + f", up to {most} times" * (most > 1), doing, ", ".join(summaries)))
    later: dict[str, list[str]] = {}
    for name in sorted(subject["needs"] - subject.known.keys()):
        if (own := subject.declared(name)).make is None and own.doing:
            later.setdefault(own.doing, []).append(name)
    if study.working.baseline and baseline.fair(study.metrics):
        later["scores random vectors on the driver"] = ["the baseline"]
    return rows + [("after", doing, ", ".join(names)) for doing, names in later.items()]
