"""What a run found, in sentences, most urgent first."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import repeat

from repeval_spark.kernels.health import Fault, examples
from repeval_spark.options.settings import Settings
from repeval_spark.report import change, ranking
from repeval_spark.report.checks import beats
from repeval_spark.report.lookup import Lookup, figure
from repeval_spark.report.record import Run
from repeval_spark.results import listed, number, percent

_NAMED = 3
_CONTRADICTED = 0.01
_STALE = timedelta(days=7)  # where no window says how often data should arrive


def heading(run: Run) -> list[str]:
    """What was read."""
    lines = []
    for side, source in zip(
        ("Old: ", "New: ") if run.comparing else [f"{name}: " for name in run.models] or [""], run.sources, strict=False
    ):
        data = source.dataset
        facts = [data.source_name + ("" if source.version is None else f" (version {source.version})")]
        roles = {
            "embedding": data.embedding_name if run.healths else None,
            "label": data.label,
            "cluster": data.cluster,
        }
        facts += [f"{role} {value}" for role, value in (roles | {"where": data.where}).items() if value]
        lines.append(side + ", ".join(facts))
    window = [f"window {run.window}"] if run.window else []
    return [
        *lines,
        ", ".join(
            [
                *window,
                "dot product for searches, euclidean distance for the rest"
                if run.settings.dot
                else f"{run.settings.distance} distance",
                f"run {run.run_id}",
            ]
        ),
    ]


def problems(run: Run, found: Lookup) -> list[str]:
    """What is wrong, and where."""
    sections = [change.cause, _verdict, _left_out, _times, _remarks, _unsearched]
    sections += [] if run.models else [_losses, _weak, change.topics, _fixable]
    return [sentence for section in sections for sentence in section(run, found)]


def notes(run: Run, found: Lookup) -> list[str]:
    """What was done."""
    sections = [_coverage] + ([] if run.models else [_sweep, _clusters, change.steadiness, _probes])
    return [sentence for section in sections for sentence in section(run, found)]


def _verdict(run: Run, found: Lookup) -> Iterator[str]:
    if run.models:
        yield from ranking.reasons(run, found)


def _left_out(run: Run, found: Lookup) -> Iterator[str]:
    if len(run.healths) == 1 and (health := run.healths[0]).usable < health.rows:
        reasons = {"have no vector (null)": health.faults[Fault.NULL], "have a corrupt vector": health.corrupt}
        told = " and ".join(f"{rows:,} {reason}" for reason, rows in reasons.items() if rows)
        where, share = " in the window" * bool(run.window), percent(health.usable, health.rows)
        yield f"Scored on only {health.usable:,} of {health.rows:,} rows{where} ({share}): {told}."
    if nulls := [row for row in found.all("null_vectors", "slice") if row.value and row.n_rows and not run.models]:
        nulls.sort(key=lambda row: -(row.value or 0) / (row.n_rows or 1))
        told = ", ".join(f"{row.key} ({percent(row.value or 0, row.n_rows or 1)})" for row in nulls[:_NAMED])
        yield f"Vectors are missing most in {told}."


def _coverage(run: Run, found: Lookup) -> Iterator[str]:
    if run.models and not ranking.on_equal_rows(found):
        yield (
            "The models differ in the rows that they have. Each verdict is for the rows that the model shares with the "
            "leader, and scores on different rows cannot be compared."
        )
    elif run.models:
        most = max(each.rows for each in run.healths)
        usable = run.healths[0].usable
        yield f"Scored on the {usable:,} rows that are usable for every model ({percent(usable, most)} of {most:,})."
    elif run.comparing:
        old, new = run.healths
        yield (
            f"Scored on the {old.usable:,} rows usable on both sides: {percent(old.usable, old.rows)} of the old "
            f"side's {old.rows:,} rows and {percent(new.usable, new.rows)} of the new side's {new.rows:,}."
        )
    elif run.healths and (health := run.healths[0]).usable == health.rows:
        size = f" of {dimension:,.0f} dimensions" if (dimension := found.value("dimension")) else ""
        which, where = "the" if run.window or run.superseded else "all", " in the window" * bool(run.window)
        yield f"Scored {which} {health.usable:,} rows{size}{where}."
    for timeline, outside in run.timelines[-1:] if run.window else ():
        yield from [f"{outside:,} of the source's {timeline.rows:,} rows are from before or after the window."] * bool(
            outside
        )
    purity = found.one("v_measure") or found.one("purity")
    if purity and purity.value is not None and run.healths and (purity.n_rows or 0) < run.healths[0].usable:
        clustered = " and a cluster" if run.settings.unassigned == "drop" else ""
        yield f"The scores against the labels are for the {purity.n_rows:,} rows with a label{clustered}."
    if run.reader:
        yield f"The vectors were read {run.reader}."
    if run.superseded:
        yield f"Only each id's latest row counts; {run.superseded:,} earlier rows were left out."
    if noise := found.value("noise_rows"):
        yield f"{noise:,.0f} rows are in no cluster, and {_unassigned_fate(run.settings, bool(purity))}."
    if (row := found.one("queries_filtered_out")) and row.value:
        yield f"{row.value:,.0f} of {row.n_rows:,} judged queries lie outside the filter or window, and were left out."
    if found.value("queries_passing_over_self") and run.settings.passes_over_self is None:
        yield (
            "The queries seem to be rows of the table, so each passed over the row with its own id. "
            "To prevent that, set exclude_self to false."
        )


def _unassigned_fate(settings: Settings, labelled: bool) -> str:
    """What becomes of rows in no cluster, as the end of a sentence."""
    if labelled and settings.unassigned == "singletons":
        return "count against the labels as a cluster of one each; they take no part in the other cluster scores"
    return "take no part in the cluster scores"


def _times(run: Run, found: Lookup) -> Iterator[str]:
    sides = [f"{name}: " for name in run.models or ("Old side", "New side")] if len(run.timelines) > 1 else [""]
    for side, (timeline, _) in zip(sides, run.timelines, strict=False):
        reasons = {"have no time": timeline.undated, "are dated more than a day in the future": timeline.future}
        if told := ", ".join(f"{rows:,} {reason}" for reason, rows in reasons.items() if rows):
            fate = "these lie in no window" if run.window else "these count, though no window could hold them"
            yield f"{side}Of the source's {timeline.rows:,} rows, {fate}: {told}."
        if timeline.latest and timeline.age and timeline.age > max(run.settings.window or _STALE, timedelta(days=2)):
            yield f"{side}The data is {timeline.age.days:,} days old. Its latest row: {timeline.latest:%Y-%m-%d}."


def _remarks(run: Run, _: Lookup) -> Iterator[str]:
    yield from run.remarks
    for side, health in zip((" old", " new") if run.comparing else ("",), run.healths, strict=False):
        if len(far := health.far_rows.head(_NAMED)):
            told = ", ".join(
                f"{name} ({norm:.3g})" for name, norm in zip(examples(far) or repeat("a row"), far.norms, strict=False)
            )
            yield (
                f"Some{side} vectors are far longer than the usual {health.usual_norm:.3g}, and dominate the figures "
                f"that measure spread: {told}. Check them, or leave them out with where."
            )


def _losses(run: Run, found: Lookup) -> Iterator[str]:
    if not run.comparing:
        return
    overlap, cross = (found.value(name, "difference") for name in ("neighbor_overlap", "cross_overlap"))
    if cross is not None and overlap is not None and cross < min(0.5, overlap / 2):
        yield (
            f"New vectors find only {percent(cross, 1)} of their neighbours among the old ones, so the two cannot "
            "share an index: embed every row and query again before switching."
        )
    old, new = found.value("rankme", "old"), found.value("rankme")
    if old and new and new < old / 2:
        yield f"The dimensions in use fell from {number(old)} to {number(new)}, which alone can raise cluster scores."


def _unsearched(_: Run, found: Lookup) -> Iterator[str]:
    reasons = {
        "queries_without_vector": "judged queries are missing or have no usable vector, and score 0",
        "relevant_missing": "relevant pairs name a row that is missing or unusable, and count as not found",
        "queries_left_out": "queries have nothing relevant, and were left out",
    }
    for name, reason in reasons.items():
        if (row := max(found.all(name), key=lambda row: row.value or 0, default=None)) and row.value:
            yield f"{row.value:,.0f} of {row.n_rows:,} {reason}."


def _weak(run: Run, found: Lookup) -> Iterator[str]:
    if run.comparing:
        return
    told = {
        "silhouette": "The clusters are not clearly better separated than clusters of random vectors",
        "adjusted_rand": "The clusters match the labels no better than chance",
        "retrieval_ndcg": "A search finds relevant rows no better than chance",
    }
    for name, sentence in told.items():
        row, random = found.one(name), found.one(name, "random")
        if row and row.value is None and name == "silhouette" and run.healths[0].usable > 1:
            yield f"The clusters cannot be scored: {(row.text or '').rstrip('.')}."
        elif row and row.value is not None and random and random.value is not None and not beats(row, random)[0]:
            yield f"{sentence} ({number(row.value)} against {number(random.value)})."
    rank, dimension = found.value("rankme"), found.value("dimension")
    if rank and dimension and rank < min(10, dimension / 10):
        yield f"The vectors use only {rank:,.1f} of {dimension:,.0f} dimensions, which flatters every cluster score."


def _fixable(run: Run, found: Lookup) -> Iterator[str]:
    if run.comparing or not run.healths:
        return
    health, repeats = run.healths[0], found.value("duplicate_vectors") or 0
    causes = {
        f"about {percent(run.contradicted, 1)} of the labels are contradicted by their nearest rows": run.contradicted
        > _CONTRADICTED,
        f"{repeats:,.0f} rows repeat another's vector": repeats,
        f"{health.rows - health.usable:,} rows have no usable vector": health.usable < health.rows,
    }
    if seen := [cause for cause, holds in causes.items() if holds]:
        yield f"There are rows to fix: {listed(seen)}. The command repeval issues, or rs.find_issues, lists them."


def _sweep(run: Run, found: Lookup) -> Iterator[str]:
    if row := found.one("suggested_k", "old" if run.comparing else None):
        yield f"Choice of k{', on the old side and for both' if run.comparing else ''}: {row.text}."


def _clusters(run: Run, found: Lookup) -> Iterator[str]:
    if not run.comparing and (clusters := found.one("clusters")) and clusters.value is not None:
        yield f"{figure(clusters)} clusters, from {clusters.text}."
    if (start := found.one("started_from")) and not start.value:
        yield f"The clusters were fitted afresh, since {start.text}, so their numbers match no earlier run's."


def _probes(run: Run, found: Lookup) -> Iterator[str]:
    for row in [] if run.comparing else found.all("sample_complexity"):
        if row.value is None:
            continue
        goal = (
            "learns the labels"
            if row.options["epsilon"] == "auto"
            else f"gets its error down to {row.options['epsilon']}"
        )
        outcome = (
            f"needs more than {row.value:,.0f} labelled rows before it"
            if row.kind == "lower_bound"
            else f"needs about {row.value:,.0f} labelled rows before it"
        )
        yield f"A small {row.options['probe']} model trained on the vectors {outcome} {goal}."
