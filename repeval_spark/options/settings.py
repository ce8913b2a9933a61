"""Every setting, defined once. The keywords, the YAML keys and the flags all come from here."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np

from repeval_spark import limits
from repeval_spark.errors import InputError, unknown
from repeval_spark.options import estimators, parsing, rules
from repeval_spark.options.compress import compression
from repeval_spark.options.dataset import Dataset, checked_source, source_name
from repeval_spark.options.parsing import number, one_of, option, several, text, whole

# The built-in clusterer, under either of two names; or MLlib's.
KMEANS = ("kmeans", "sklearn", "mllib")
PROBES = ("linear", "mlp")
F = TypeVar("F")


def _name(value: Any) -> str:
    return text(value).lower()


def _clusterer(value: Any) -> Any:
    return value if isinstance(value, str) and value in KMEANS else estimators.parse(value)


def _probe(value: Any) -> Any:
    if isinstance(value, str) and "." not in value:
        return one_of(*PROBES)(value)
    estimator = estimators.parse(value)
    if estimators.is_mllib(estimator):
        raise ValueError("'linear', 'mlp' or a scikit-learn estimator")
    return estimator


def _probes(value: Any) -> tuple[Any, ...]:
    listed = value if isinstance(value, list | tuple) else [value]
    return several(_probe, split=not any(isinstance(item, str) and "{" in item for item in listed))(value)


def _twin(value: Any) -> Any:
    return Dataset(**value) if isinstance(value, Mapping) else value


def _queries(value: Any) -> Any:
    if isinstance(value, Mapping) and "source" not in value:
        return {str(name): _queries(each) for name, each in value.items()}
    return _twin(value) if isinstance(value, Mapping | Dataset) else checked_source(value)


def _grade(value: Any) -> str | bool:
    return False if str(value).lower() == "false" else text(value)


def _epsilon(value: Any) -> float | str:
    return "auto" if str(value).lower() == "auto" else number(0, open_low=True)(value)


EPSILONS = several(_epsilon)


@dataclass(frozen=True, eq=False)
class Settings:
    """docs/settings.md describes every field."""

    metrics: tuple[str, ...] | None = option(None, several(_name), "Metric or group names, or all")
    k: tuple[int, ...] | None = option(None, several(whole(1, limits.CLUSTERS)), "Clusters; a list sweeps them")
    distance: str = option("euclidean", one_of("euclidean", "cosine", "dot"), "euclidean, cosine, or for searches dot")
    clusterer: Any = option(None, _clusterer, "kmeans, sklearn, mllib, or an estimator as {class: ..., params: {...}}")
    fit_rows: int | None = option(None, whole(2), "The rows that the clusterer is fitted on")
    seed: int = option(0, whole(-(2**53)), "Decides every sample, split and order")
    noise: str | bool | None = option(
        None, parsing.marker, "The cluster value that means unassigned; false: there is none"
    )
    unassigned: str = option(
        "singletons",
        one_of("singletons", "drop"),
        "How the external metrics take rows in no cluster: singletons or drop",
    )
    max_invalid: float = option(0.01, number(0, 1), "The largest share of corrupt vectors before the run refuses")
    baseline: bool = option(True, parsing.flag, "Score random vectors beside the real ones")
    chunk_rows: int = option(10_000, whole(2), "The chunk size of cluster learnability")
    neighbors: int = option(1, whole(1, 100), "The neighbours that vote in cluster learnability")
    window: timedelta | None = option(None, parsing.duration, "The length of the twin window, such as '7 days'")
    train_window: timedelta | None = option(None, parsing.duration, "The length of the training window")
    season: timedelta | None = option(None, parsing.duration, "The data's longest cycle; no window may be shorter")
    until: datetime | None = option(None, parsing.instant, "Where the latest window ends")
    backtest: int = option(1, whole(1, 1_000), "How many of the latest pairs of windows to score")
    twin: Any = option(None, _twin, "A ready twin sample, in place of a window")
    twin_rows: int = option(200_000, whole(20), "How many twin rows are joined to the training rows")
    recall: float = option(0.95, number(0, 1, open_low=True), "The neighbour join's recall; 1 is exact")
    probe: tuple[Any, ...] | None = option(None, _probes, "linear, mlp, or a scikit-learn estimator (default: both)")
    probe_rows: int = option(20_000, whole(50), "The labelled rows that the probes draw on")
    epsilon: tuple[float | str, ...] = option(("auto",), EPSILONS, "The loss, or losses, that count as learnt")
    task: str | None = option(None, one_of("classification", "regression"), "classification or regression")
    queries: Any = option(None, _queries, "The table of queries; a mapping gives one for each model")
    relevance: Any = option(None, checked_source, "The table of judgements or clicks: query_id, doc_id, relevance")
    query_id: tuple[str, ...] | None = option(
        None, several(text, False), "The column, or columns, of relevance that name the query"
    )
    doc_id: tuple[str, ...] | None = option(
        None, several(text, False), "The column, or columns, of relevance that name the row"
    )
    grade: str | bool | None = option(
        None, _grade, "The column of relevance that holds the grades; false: every pair is relevant"
    )
    exclude_self: bool | None = option(
        None, parsing.flag, "Whether a query passes over the row with its own id (default: from the data)"
    )
    at: tuple[int, ...] = option(
        (10,), several(whole(1, limits.NEIGHBORS)), "The depth, or depths, of the search metrics"
    )
    compress: tuple[str, ...] = option(
        (), lambda v: several(compression)(v) if v else (), "Copies to rank, such as int8,pca:64"
    )
    rescore: int = option(4, whole(1, 100), "How many times at candidates of a copy the full vectors rescore")
    max_missing: float = option(0.02, number(0, 1), "The share of the old side's rows that the new side may lack")
    decide_by: str | None = option(None, _name, "The metric that a comparison's verdict rests on")
    margin: float = option(0.02, number(0), "The relative difference that matters to the verdict")
    slice_by: tuple[str, ...] = option(
        (), lambda v: several(text, False)(v) if v else (), "Columns to break scores down by"
    )
    checks: tuple[rules.Rule, ...] = option((), rules.parse, "Conditions, such as '{metric: purity, min: 0.8}'")
    scratch: str | None = option(
        None, text, "A folder or schema for a copy of a source that cannot be pinned or cached"
    )
    reader: str = option("auto", one_of("auto", "spark", "direct"), "What reads the vectors: auto, spark or direct")
    cluster_table: str | None = option(
        None, text, "A Delta table for the clusters, whose centres the next run starts from"
    )
    name: str | None = option(None, text, "Which audit this is (default: source:embedding)")
    run_id: str | None = option(None, text, "Which run this is; a scheduler's retry should repeat it")
    as_of: datetime | None = option(None, parsing.instant, "The date of the data (default: the window's end, else now)")

    def __post_init__(self) -> None:
        parsing.parse_fields(self)
        if self.k:
            object.__setattr__(self, "k", tuple(sorted(self.k)))
        object.__setattr__(self, "at", tuple(sorted(self.at)))
        if self.queries is not None and self.relevance is None:
            raise InputError("queries needs relevance, the table that says what each should find.")
        for name in ("query_id", "doc_id", "grade", "exclude_self"):
            if getattr(self, name) is not None and self.relevance is None:
                raise InputError(f"{name} needs relevance, the table that says what each query should find.")
        if self.compress and self.rescore * self.at[0] > limits.NEIGHBORS:
            raise InputError(f"rescore times at is over {limits.NEIGHBORS:,}, the limit. Lower either.")
        if self.k and len(self.k) > 64:
            raise InputError(f"k lists {len(self.k)} values; the limit is 64. Sweep fewer, farther apart.")
        if self.window is None:
            given = {"train_window": self.train_window, "season": self.season, "until": self.until}
            for name in [name for name, value in given.items() if value] + ["backtest"] * (self.backtest > 1):
                raise InputError(f"{name} needs window, such as window='7 days'.")
        elif self.twin is not None:
            raise InputError("Give either window or twin: both say what the twin sample is.")
        for name, length in (("window", self.window), ("train_window", self.train_window)):
            if length and self.season and length < self.season:
                raise InputError(
                    f"{name} ({duration_text(length)}) is shorter than season ({duration_text(self.season)}), so the "
                    f"cycle itself would look like change. Make {name} at least as long as the season."
                )

    @staticmethod
    def of(given: Mapping[str, Any]) -> Settings:
        names = [each.name for each in fields(Settings)]
        for key in given.keys() - set(names):
            if key in {each.name for each in fields(Dataset)}:
                raise InputError(
                    f"{key} describes the table: pass it to Dataset(...), as in Dataset(source, {key}=...)."
                )
            raise unknown("setting", key, names)
        return Settings(**{key: value for key, value in given.items() if value is not None})

    @property
    def cosine(self) -> bool:
        return self.distance == "cosine"

    @property
    def dot(self) -> bool:
        return self.distance == "dot"

    @property
    def passes_over_self(self) -> bool | None:
        """Whether a query never finds the row with its own id. None where the data must decide."""
        return True if self.exclude_self is None and self.queries is None else self.exclude_self

    @property
    def built_in(self) -> bool:
        return self.estimator is None and self.clusterer != "mllib"

    def fits_side_by_side(self, dimension: int) -> bool:
        """A user's estimator may not be safe in threads. Wide fits keep BLAS busy alone, and take much memory."""
        return self.built_in and dimension <= 1_024

    @property
    def estimator(self) -> Any:
        """The user's own clusterer, or None for the built-in k-means."""
        return None if isinstance(self.clusterer, str) else self.clusterer


def documented(function: F) -> F:
    """Add every setting to a docstring, for `help`."""
    lines = [
        f"    {each.name}: {each.metadata['about']}"
        + ("" if each.default in (None, ()) else f" (default: {each.default!r})")
        for each in fields(Settings)
    ]
    function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Settings:", *lines])
    return function


def duration_text(length: timedelta) -> str:
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))
    unit, seconds = next((each for each in units if length.total_seconds() % each[1] == 0), units[-1])
    many = length.total_seconds() / seconds
    return f"{many:g} {unit}{'' if many == 1 else 's'}"


def recorded(settings: Settings, *datasets: Dataset, models: Sequence[str] = ()) -> dict[str, Any]:
    """The settings as plain JSON values. A comparison's second dataset is `new`, and a ranking's are `models`."""
    if named := dict(zip(models, datasets, strict=False)):
        return {**_plain(named[min(named)]), **_plain(settings), "models": _plain(named)}
    record = {**_plain(datasets[0]), **_plain(settings)}
    return record | {"new": _plain(datasets[1])} if len(datasets) > 1 else record


def series_of(name: object, record: Mapping[str, Any]) -> str:
    """A hash of what makes runs comparable.

    Only settings that differ from their default count, so that a release with a new setting starts no new series.
    """
    defaults = _plain(Settings()) | _plain(Dataset("any"))
    aside = {"source", "join", "version", "join_version", "until"}
    aside |= {"name", "run_id", "as_of", "checks", "scratch", "reader", "metrics", "backtest", "show", "cluster_table"}
    # Under a name, which rows are read may change from run to run, as with dated folders and filters.
    aside |= {"where", "queries", "relevance"} if record["name"] else set()

    def kept(values: Mapping[str, Any]) -> dict[str, Any]:
        changed = {key: value for key, value in values.items() if key not in aside and value != defaults.get(key)}
        return {
            key: kept(value) if key != "clusterer" and isinstance(value, dict) else value
            for key, value in changed.items()
        }

    return digest([name, kept(record)])[:16]


def digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _named(source: Any) -> Any:
    if isinstance(source, Mapping):
        return {name: _named(each) for name, each in source.items()}
    return source if isinstance(source, Dataset) else source_name(source)


def _plain(value: Any) -> Any:
    if isinstance(value, Settings | Dataset):
        values = {each.name: getattr(value, each.name) for each in fields(value)}
        places = [
            key
            for key in ("source", "join", "scratch", "cluster_table", "queries", "relevance")
            if values.get(key) is not None
        ]
        return _plain(values | {key: _named(values[key]) for key in places})
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, rules.Rule):
        return _plain(value.as_mapping())
    if isinstance(value, timedelta):
        return duration_text(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(type(value), "fit") or estimators.is_mllib(value):
        return _plain(estimators.describe(value))
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)
