"""A ranking as a table and in words."""

from collections.abc import Iterator

import pandas as pd

from repeval_spark.options.dataset import ORIGINAL
from repeval_spark.report.console import Grid
from repeval_spark.report.lookup import Lookup, figure
from repeval_spark.report.record import Run
from repeval_spark.results import Result

OWN = ("rank", "bytes_per_vector")  # of the group `compare`, those that describe one model
_SEARCH = ("retrieval_ndcg", "retrieval_recall", "retrieval_precision", "retrieval_mrr")
_HEADLINE = (*_SEARCH, "probe_accuracy", "probe_r2", "probe_loss", "sdl", "neighbor_overlap", "rescored_overlap")
_PRINTED = {"retrieval_ndcg": "nDCG", "probe_accuracy": "accuracy", "probe_r2": "R²"}
_PRINTED |= {"neighbor_overlap": "overlap", "rescored_overlap": "rescored"}

_ABSENT = Result(None)
Models = dict[str, dict[str, Result]]


def by_model(found: Lookup) -> Models:
    """Best first, each with its first overall row of each metric."""
    models: Models = {row.options["model"]: {} for row in sorted(found.all("rank"), key=lambda row: row.value or 0)}
    for variant in ("observed", "difference"):
        for row in found.results:
            if (row.variant, row.scope) == (variant, "overall"):
                models[row.options["model"]].setdefault(row.metric, row)
    return models


def has(models: Models, metric: str) -> bool:
    """Whether any model has this metric."""
    return any(metric in rows for rows in models.values())


def scored(models: Models) -> Models:
    """Without the models that have too few rows to be scored."""
    return {name: rows for name, rows in models.items() if "bytes_per_vector" in rows}


def on_equal_rows(found: Lookup) -> bool:
    """Whether every model's figures are for the same number of rows."""
    return len({row.n_rows for row in found.all("rank")}) == 1


def frame(found: Lookup) -> pd.DataFrame:
    models = by_model(found)
    columns = {
        "model": list(models),
        "rank": [rows["rank"].exact_count for rows in models.values()],
        "verdict": [rows["verdict"].text for rows in models.values()],
        "bytes_per_vector": [rows.get("bytes_per_vector", _ABSENT).exact_count for rows in models.values()],
        "rows": [rows["rank"].n_rows for rows in models.values()],
    }
    scores = {
        name: [rows.get(name, _ABSENT).value for rows in models.values()] for name in _HEADLINE if has(models, name)
    }
    return pd.DataFrame(columns | scores | {"reason": [rows["verdict_reason"].text for rows in models.values()]})


def grid(found: Lookup) -> Grid:
    models = by_model(found)
    columns = {"model": list(models), "verdict": [rows["verdict"].text or "" for rows in models.values()]}
    if not on_equal_rows(found):
        columns["rows"] = [f"{rows['rank'].n_rows:,}" for rows in models.values()]
    titles = {"bytes_per_vector": "bytes", **_PRINTED}
    columns |= {title: [figure(rows.get(name), False) for rows in models.values()] for name, title in titles.items()}
    return Grid.of("Best first", columns)


def choice(run: Run, found: Lookup) -> str:
    """Which to use."""
    models = by_model(found)
    verdicts = {name: rows["verdict"].text for name, rows in models.items()}
    sizes = {name: rows["bytes_per_vector"].value or 0 for name, rows in scored(models).items()}
    if run.settings.compress:
        sound = [name for name in run.settings.compress if verdicts[name] in ("same", "better")]
        if not sound:
            return "No compressed copy is shown to be as good as the original."
        least = min(sound, key=lambda name: sizes[name])
        return (
            f"{least} is the smallest copy that is as good as the original: {sizes[least]:,.0f} bytes a vector in "
            f"place of {sizes[ORIGINAL]:,.0f}."
        )
    leader, *others = models
    if close := [name for name in others if verdicts[name] != "worse"]:
        return f"{leader} leads, but is not clearly better in every way than {', '.join(close)}."
    return f"{leader} is the best: every other model is clearly worse."


def reasons(run: Run, found: Lookup) -> Iterator[str]:
    models = by_model(found)
    standard = ORIGINAL if run.settings.compress else next(iter(models))
    for name, rows in models.items():
        if name != standard:
            yield f"{name} against {standard}: {rows['verdict'].text}. {rows['verdict_reason'].text}"
