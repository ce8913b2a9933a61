"""A report in the order of a reader's questions. The terminal and the HTML page both show this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from repeval_spark.kernels.health import id_text
from repeval_spark.metrics import METRICS
from repeval_spark.report import checks, findings, grids, ranking
from repeval_spark.report.console import Grid
from repeval_spark.report.lookup import Lookup, figure
from repeval_spark.report.record import Run
from repeval_spark.results import Result, number, percent

LEGEND = (
    "± gives a 95% interval, ≥ and ≤ mark bounds, and ≈ marks a figure that another seed would move; other figures are "
    "exact. 'random' is what vectors with no structure score."
)
_MEANINGS = {
    "novel_share": "the share of the latest rows that are unlike any before; above a few percent, something broke",
    "retrieval_ndcg": "how near the top a search puts the relevant rows; 1 is perfect",
    "retrieval_precision": "the share of a search's first results that are relevant",
    "probe_accuracy": "how often a small model trained on the vectors gets a label right",
    "probe_r2": "how much of the label a small model trained on the vectors explains",
    "neighbor_overlap": "the share of a row's ten nearest that both sides agree on",
    "adjusted_rand": "how well the clusters match the labels; 0 is chance and 1 is perfect",
    "purity": "the share of rows that have their cluster's most common label",
    "silhouette": "how far apart the clusters are, from -1 to 1; good text embeddings score about 0.1",
    "cluster_learnability": "how often a row's nearest neighbour is in its own cluster",
    "rankme": "how many dimensions the vectors really use",
}
_CHECKED = {
    "twin_held": "whether the topics stayed the same",
    "null_vectors": "rows with no vector",
    "data_age_days": "the days since the latest row",
}
_VERDICTS = {"better": "good", "same": "good", "worse": "bad"}
_CLUSTERS = 12


@dataclass(frozen=True, eq=False)
class Page:
    run: Run
    found: Lookup
    tone: str  # good, bad, warn or plain
    status: str
    reasons: Sequence[str]
    problems: Sequence[str]
    notes: Sequence[str]
    scores: Sequence[Grid]  # the few that matter, and those asked for by name
    clusters: pd.DataFrame | None

    @staticmethod
    def of(run: Run, results: Sequence[Result], clusters: pd.DataFrame | None) -> Page:
        found = Lookup(results, run.comparing)
        problems = findings.problems(run, found)
        return Page(
            run,
            found,
            *_status(run, found, bool(problems)),
            problems,
            findings.notes(run, found),
            _scores(run, found),
            clusters,
        )

    @property
    def leading(self) -> int:
        """How many of the scores' tables come before the findings: a ranking's reasons make sense only after it."""
        return int(bool(self.run.models))

    @property
    def heading(self) -> list[str]:
        return findings.heading(self.run)

    @property
    def everything(self) -> list[Grid]:
        return [grid for grid in (grids.checks(self.found), *grids.grids(self.run, self.found)) if grid.rows]

    def cluster_grid(self, most: int = _CLUSTERS) -> Grid:
        """Those with the most new rows first, then the largest."""
        if self.clusters is None or self.clusters.empty:
            return Grid("", [], [])
        novel = (self.clusters.get("novel_share", 0) * self.clusters["size"]).fillna(0)
        order = self.clusters.assign(novel=novel.where(novel > 0.1 * self.clusters["size"], 0))
        shown = order.sort_values(["novel", "size"], ascending=False, kind="stable").head(most)
        columns = {"cluster": list(map(str, shown["cluster"])), "rows": [f"{each:,}" for each in shown["size"]]}
        forms: dict[str, Callable[[float], str]] = {
            "silhouette": number,
            "growth": "{:+.1%}".format,
            "novel_share": lambda share: percent(share, 1),
        }
        for name in (name for name in forms if name in shown):
            columns[name.removesuffix("_share")] = ["" if pd.isna(each) else forms[name](each) for each in shown[name]]
        columns["labels"] = list(shown.get("labels", [""] * len(shown)))
        ids = [", ".join(f"id {id_text(each)}" for each in row) for row in shown["central_ids"]]
        columns["central rows"] = (
            [each[0][:120] if each else "" for each in shown["central_rows"]] if "central_rows" in shown else ids
        )
        part = f": {len(shown)} of {len(order):,}; report.clusters() has them all" if len(shown) < len(order) else ""
        return Grid.of(f"The clusters{part}", columns)


def _status(run: Run, found: Lookup, troubled: bool) -> tuple[str, str, list[str]]:
    outcomes = [row for row in found.results if row.scope == "check"]
    missed = sorted((row for row in outcomes if row.value == 0), key=checks.failed, reverse=True)
    failed, judged = sum(map(checks.failed, outcomes)), sum(row.value is not None for row in outcomes)
    reasons = [f"{row.key}{_about(row.metric)} {row.text}." for row in missed]
    reasons += [f"{row.key} {row.text}." for row in outcomes if row.value is None]
    tone, status = "warn" if troubled else "plain", "No checks were set" + ", and nothing looks wrong" * (not troubled)
    if outcomes:
        warned = f", with {len(missed) - failed} warning{'s' * (len(missed) - failed > 1)}" * (len(missed) > failed)
        tone = "bad" if failed else "warn" if missed or not judged else "good"
        status = (
            f"FAILED {failed} of {judged} checks" if failed else f"PASSED {judged - len(missed)} of {judged} checks"
        ) + warned
        status = status if judged else "No check could be judged yet"
    if run.models:
        answer, own = ranking.choice(run, found).rstrip("."), "plain"
    elif run.comparing:
        word, reason = (found.all(name, variant="difference")[0].text or "" for name in ("verdict", "verdict_reason"))
        answer, own, reasons = f"Verdict: {word}", _VERDICTS.get(word, "warn"), [reason, *reasons]
    else:
        return tone, f"{status}.", reasons
    return (tone, f"{status}. {answer}.", reasons) if outcomes else (own, f"{answer}.", reasons)


def _about(metric: str) -> str:
    meaning = (_MEANINGS | _CHECKED).get(metric) or METRICS[metric].description.split(". ")[0].rstrip(".")
    return "" if metric == "verdict" else f" ({meaning[0].lower()}{meaning[1:].split(';')[0]})" if meaning else ""


def _scores(run: Run, found: Lookup) -> list[Grid]:
    asked = set(run.settings.metrics or ())
    own = [
        name
        for name, each in METRICS.items()
        if each.formula and not str(getattr(each.formula, "__module__", "repeval")).startswith(("repeval", "functools"))
    ]
    names = dict.fromkeys(
        [*_MEANINGS, *(name for name in METRICS if name in asked), *own, *filter(None, [run.settings.decide_by])]
    )
    rows = [row for name in names for row in found.all(name) or found.all(name, variant="difference")]
    columns = {"score": [grids.title(row) for row in rows]}
    variants = {"old": "old", "new": "new", "change": "difference"} if run.comparing else {"value": "observed"}
    for header, variant in (variants | {"random": "random"}).items():
        columns[header] = [figure(found.beside(row, variant), header in ("value", "change")) for row in rows]
    if run.comparing:  # a measure of the pair is no change
        for at in (at for at, row in enumerate(rows) if row.variant == "difference"):
            columns["new"][at], columns["change"][at] = columns["change"][at], ""
    columns["what it means"] = [
        row.text or "" if row.value is None else _MEANINGS.get(row.metric, METRICS[row.metric].description)
        for row in rows
    ]
    made = [ranking.grid(found)] if run.models else [Grid.of("The scores that matter most", columns)]
    made += [grid for grid in grids.groups(run, found) if grid.rows and grid.headers[0] in asked]
    if not run.models:
        made += [
            *(list(grids.changes(found))[:1] if run.comparing else [grids.slices(found)]),
            grids.windows(found),
            grids.sweep(found),
        ]
    return [grid for grid in made if grid.rows]
