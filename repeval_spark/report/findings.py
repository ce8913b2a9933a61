"""What a run found, in sentences, most urgent first."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import repeat

from repeval_spark.kernels.health import Fault, examples, norms_of
from repeval_spark.report import change, ranking
from repeval_spark.report.checks import beats
from repeval_spark.report.lookup import Lookup, figure
from repeval_spark.report.record import Run
from repeval_spark.results import Result, number, percent

_NAMED = 3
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


def findings(run: Run, found: Lookup) -> list[str]:
    sections = [_verdict, change.cause, _coverage, _times, _checks, _remarks, _unsearched]
    sections += [] if run.models else [_losses, _sweep, _search, _clusters, _labels, change.topics, _probes]
    return [sentence for section in sections for sentence in section(run, found)]


def _verdict(run: Run, found: Lookup) -> Iterator[str]:
    verdict, reason = found.one("verdict", "difference"), found.one("verdict_reason", "difference")
    if run.models:
        yield ranking.choice(run, found)
        yield from ranking.reasons(run, found)
    elif verdict and reason:
        yield f"Verdict: {verdict.text}. {reason.text}"


def _coverage(run: Run, found: Lookup) -> Iterator[str]:
    if run.models:
        most = max(each.rows for each in run.healths)
        usable = run.healths[0].usable
        yield f"Scored on the {usable:,} rows that are usable for every model ({percent(usable, most)} of {most:,})."
    elif run.comparing:
        old, new = run.healths
        yield (
            f"Scored on the {old.usable:,} rows usable on both sides: {percent(old.usable, old.rows)} of the old "
            f"side's {old.rows:,} rows and {percent(new.usable, new.rows)} of the new side's {new.rows:,}."
        )
    elif run.healths:
        health, where = run.healths[0], " in the window" if run.window else ""
        reasons = {"have no vector (null)": health.faults[Fault.NULL], "have a corrupt vector": health.corrupt}
        left_out = " and ".join(f"{rows:,} {reason}" for reason, rows in reasons.items() if rows)
        if left_out:
            share = percent(health.usable, health.rows)
            yield f"Scored on only {health.usable:,} of {health.rows:,} rows{where} ({share}): {left_out}."
        else:
            dimension = found.value("dimension")
            size = f" of {dimension:,.0f} dimensions" if dimension else ""
            yield f"Scored {'the' if run.window or run.superseded else 'all'} {health.usable:,} rows{size}{where}."
    if run.superseded:
        yield f"Only each id's latest row counts; {run.superseded:,} earlier rows were left out."
    if noise := found.value("noise_rows"):
        yield f"{noise:,.0f} rows are in no cluster, and take no part in the cluster scores."
    nulls = [row for row in found.all("null_vectors", "slice") if row.value and row.n_rows]
    if nulls:
        nulls.sort(key=lambda row: -(row.value or 0) / (row.n_rows or 1))
        told = ", ".join(f"{row.key} ({percent(row.value or 0, row.n_rows or 1)})" for row in nulls[:_NAMED])
        yield f"Vectors are missing most in {told}."


def _times(run: Run, _: Lookup) -> Iterator[str]:
    sides = [f"{name}: " for name in run.models or ("Old side", "New side")] if len(run.timelines) > 1 else [""]
    for side, (timeline, outside) in zip(sides, run.timelines, strict=False):
        reasons = {"have no time": timeline.undated, "are dated more than a day in the future": timeline.future}
        reasons |= {"are from before or after it": outside if run.window else 0}
        if told := ", ".join(f"{rows:,} {reason}" for reason, rows in reasons.items() if rows):
            fate = "these are not in the window" if run.window else "these count, though no window could hold them"
            yield f"{side}Of the source's {timeline.rows:,} rows, {fate}: {told}."
        if timeline.latest and timeline.age and timeline.age > max(run.settings.window or _STALE, timedelta(days=2)):
            yield f"{side}The data is {timeline.age.days:,} days old. Its latest row: {timeline.latest:%Y-%m-%d}."


def _remarks(run: Run, _: Lookup) -> Iterator[str]:
    yield from run.remarks
    for side, health in zip((" old", " new") if run.comparing else ("",), run.healths, strict=False):
        if len(far := health.far_rows.head(_NAMED)):
            told = ", ".join(
                f"{name} ({norm:.3g})"
                for name, norm in zip(examples(far) or repeat("a row"), norms_of(far), strict=False)
            )
            yield (
                f"Some{side} vectors are far longer than the usual {health.usual_norm:.3g}, and dominate the figures "
                f"that measure spread, such as rankme: {told}. Check them, or leave them out with where."
            )


def _checks(run: Run, found: Lookup) -> Iterator[str]:
    yield from (f"Check {row.key} {row.text}." for row in found.results if row.scope == "check" and row.value == 0)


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
        yield f"The effective rank fell from {number(old)} to {number(new)}. Collapse alone can raise cluster scores."


def _unsearched(_: Run, found: Lookup) -> Iterator[str]:
    reasons = {
        "queries_without_vector": "judged queries are missing or have no usable vector, and score 0",
        "relevant_missing": "relevant pairs name a row that is missing or unusable, and count as not found",
        "queries_left_out": "queries have nothing relevant, and were left out",
    }
    for name, reason in reasons.items():
        if (row := max(found.all(name), key=lambda row: row.value or 0, default=None)) and row.value:
            yield f"{row.value:,.0f} of {row.n_rows:,} {reason}."


def _search(run: Run, found: Lookup) -> Iterator[str]:
    if not run.comparing and (row := found.one("retrieval_ndcg")):
        yield f"In a search, at {row.options.get('at')}: {_against_random(row, found)}"


def _sweep(run: Run, found: Lookup) -> Iterator[str]:
    if row := found.one("suggested_k", "old" if run.comparing else None):
        yield f"Choice of k{', on the old side and for both' if run.comparing else ''}: {row.text}."


def _clusters(run: Run, found: Lookup) -> Iterator[str]:
    if run.comparing:
        return
    if (clusters := found.one("clusters")) and clusters.value is not None:
        yield f"{figure(clusters)} clusters, from {clusters.text}."
    if (start := found.one("started_from")) and not start.value:
        yield f"The clusters were fitted afresh, since {start.text}, so their numbers match no earlier run's."
    if row := found.one("silhouette") or found.one("silhouette_squared"):
        yield _against_random(row, found)
    if (row := found.one("cluster_learnability")) and row.value is not None:
        rank, dimension = found.value("rankme"), found.value("dimension")
        beside = "Collapse would raise it too, so read it beside rankme."
        if rank and dimension:
            beside = f"The vectors use {rank:,.1f} of {dimension:,.0f} dimensions (rankme)"
            beside += ": so few that collapse alone may explain the score." if rank < min(10, dimension / 10) else "."
        yield f"{_against_random(row, found)} {beside}"


def _labels(run: Run, found: Lookup) -> Iterator[str]:
    if not run.comparing and (row := found.one("v_measure") or found.one("purity")):
        partly = run.healths and (row.n_rows or 0) < run.healths[0].usable
        rows = f" (on the {row.n_rows:,} rows with a label and a cluster)" if partly else ""
        yield f"Against the labels{rows}, {_against_random(row, found)}"


def _probes(run: Run, found: Lookup) -> Iterator[str]:
    for row in [] if run.comparing else found.all("sample_complexity"):
        if row.value is None:
            continue
        level = next((each.value for each in found.all("epsilon") if row.has_options(each.options)), None)
        goal = f"a loss of {number(level)}" if level else f"epsilon {row.options['epsilon']}"
        outcome = f"has not reached {goal} at" if row.kind == "lower_bound" else f"reaches {goal} with about"
        yield f"The {row.options['probe']} probe {outcome} {row.value:,.0f} labelled rows."


def _against_random(row: Result, found: Lookup) -> str:
    random = found.beside(row, "random")
    if row.value is None:
        return f"{row.metric} is undefined: {row.text}."
    if random is None or random.value is None:
        return f"{row.metric} is {figure(row)}."
    relation = "above" if beats(row, random)[0] else "not clearly above"
    return f"{row.metric} is {figure(row)}, {relation} the {figure(random, error=False)} of random vectors."
