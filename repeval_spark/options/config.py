"""A job as the command line and a YAML file give it: datasets, settings and where the results go."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, replace
from pathlib import Path
from typing import Any

from repeval_spark.errors import InputError, unknown
from repeval_spark.options import dataset, parsing, yaml_text
from repeval_spark.options.dataset import Dataset
from repeval_spark.options.issues import SHARED, IssueSettings
from repeval_spark.options.parsing import option
from repeval_spark.options.settings import Settings

_MOST_BYTES = 2**20
# The new side of a comparison has flags of its own for these.
_SIDED = {"source", "embedding", "vector_format", "version", "where", "cluster"}


@dataclass(frozen=True)
class Outputs:
    output: str | None = option(None, parsing.text, "The Delta table, by name or path, that the results are added to")
    html: str | None = option(None, parsing.text, "The file for the HTML report")
    assignments: str | None = option(None, parsing.text, "The Delta table that each row's cluster is added to")

    def __post_init__(self) -> None:
        parsing.parse_fields(self)


@dataclass(frozen=True)
class NewSide:
    """How the new side of a comparison differs from the old."""

    new_source: str | None = option(None, parsing.text, "The table with the new embedding (default: the same)")
    new_embedding: Any = option(None, dataset.embedding, "The new embedding's column, expression or columns")
    new_vector_format: str | None = option(None, dataset.VECTOR_FORMAT, "Its vector_format; numbers undoes bits")
    new_version: int | None = option(None, parsing.whole(0), "The new embedding's Delta version (default: the latest)")
    new_where: str | None = option(None, parsing.text, "A SQL filter for the new side, in place of where")
    new_cluster: str | None = option(None, parsing.text, "The new side's cluster column, in place of cluster")

    def __post_init__(self) -> None:
        parsing.parse_fields(self)

    def applied_to(self, old: Dataset, recorded: Mapping[str, Any]) -> Dataset:
        """`recorded` holds the fields in which a recorded comparison's new side differed from its old."""
        changes = {name.removeprefix("new_"): value for name, value in vars(self).items() if value is not None}
        # A recorded version belongs to the recorded table.
        kept = {name: value for name, value in recorded.items() if name != "version" or "source" not in changes}
        changes = kept | changes
        if not changes.keys() - {"cluster"} and old.version is None and not recorded:
            raise InputError("Say what the new side is: a second table, --new-embedding, --new-version or --new-where.")
        # A version names a state of one table. Two of its columns share it; another table, or state, does not.
        same_state = "source" not in changes and bool(changes.keys() - {"cluster"} or recorded)
        return replace(old, **{"version": old.version if same_state else None, **changes})


def _models(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {each: each for each in parsing.several(parsing.text)(value)}


@dataclass(frozen=True)
class Models:
    models: Any = option(None, _models, "The columns to rank; in YAML also a mapping from names to columns")

    def __post_init__(self) -> None:
        parsing.parse_fields(self)

    def applied_to(self, base: Dataset) -> dict[str, Dataset]:
        changes = {
            name: each if isinstance(each, Mapping) else {"embedding": each}
            for name, each in (self.models or {}).items()
        }
        for key in {key for each in changes.values() for key in each} - set(vars(base)):
            raise unknown("field of a model called", key, vars(base))
        return {str(name): replace(base, **each) for name, each in changes.items()} or {dataset.ORIGINAL: base}


@dataclass(frozen=True, eq=False)
class Job:
    command: str
    datasets: dict[str, Dataset]  # one; the old and the new; or the models
    settings: Settings
    outputs: Outputs
    issues: IssueSettings


def sections(command: str) -> dict[str, tuple[Field[Any], ...]]:
    """Every key that a job takes, by heading."""
    if command == "issues":
        shared = [each for each in fields(Settings) if each.name in (*SHARED, "name", "run_id", "scratch")]
        return {
            "the table": fields(Dataset),
            "settings": (*fields(IssueSettings), *shared),
            "outputs": fields(Outputs)[:1],
        }
    own = {"compare": {"the new side": fields(NewSide)}, "rank": {"the models": fields(Models)}}.get(command, {})
    return {"the table": fields(Dataset), **own, "settings": fields(Settings), "outputs": fields(Outputs)}


def load_job(path: str | None, flags: Mapping[str, Any], command: str) -> Job:
    """Flags override the file."""
    values = _read(path) if path else {}
    recorded = values.pop("new", None) if command == "compare" else None  # as the results table holds it
    names = [each.name for section in sections(command).values() for each in section]
    for key in values.keys() - set(names):
        raise unknown(f"setting in {path} called", key, names)
    flagged = {each.name for each in fields(Dataset) if flags.get(each.name) is not None}
    differences = _differences(recorded, values, flagged - _SIDED) if isinstance(recorded, dict) else {}
    if isinstance(recorded, dict) and not differences:  # a recorded side that was the old one in every way
        differences = {"version": recorded.get("version")}
    if values.get("models") and isinstance(values["models"], dict) and "models" not in flags:
        values["models"] = _without_flagged(values["models"], flagged)
    values = {key: value for key, value in (values | dict(flags)).items() if value is not None}

    def built(kind: Any) -> Any:
        return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})

    first = built(Dataset)
    datasets = built(Models).applied_to(first) if command == "rank" else {"old": first}
    if command == "compare":
        datasets["new"] = built(NewSide).applied_to(first, differences)
    return Job(command, datasets, built(Settings), built(Outputs), built(IssueSettings))


def _without_flagged(models: Mapping[str, Any], flagged: set[str]) -> dict[str, Any]:
    """The models of a file, less the flagged fields on which they all agree. What tells them apart stays."""
    models = {name: model if isinstance(model, dict) else {"embedding": model} for name, model in models.items()}
    for key in sorted(flagged):
        if all(key in model for model in models.values()):
            first, *others = (model.pop(key) for model in models.values())
            if any(other != first for other in others):
                raise InputError(
                    f"Each model in the file has its own {key}, so a flag for it would change nothing. Edit the file."
                )
    return models


def _differences(side: Mapping[str, Any], shared: Mapping[str, Any], overridden: set[str]) -> dict[str, Any]:
    """The fields in which a side in a file differs from the file's top level, less those that flags override.

    A run's record spells every side out in full. The fields that it merely repeats must follow the flags.
    """
    names = [each.name for each in fields(Dataset)]
    for key in side.keys() - set(names):
        raise unknown("field of the new side called", key, names)
    own = {key: value for key, value in side.items() if value != shared.get(key) and key not in overridden}
    if "source" in own and "version" in side:  # two tables may be at the same version by chance
        own["version"] = side["version"]
    return own


def _read(path: str) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    if len(content) > _MOST_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit for a settings file. Check that it is the right file.")
    values = yaml_text.load(content, path) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold one 'name: value' a line, with a space after each colon.")
    return values
