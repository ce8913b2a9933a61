"""Users' own estimators: building one from `{class, params}`, describing it, and seeding a copy."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from repeval_spark.errors import InputError, first_line, unknown
from repeval_spark.options import yaml_text

# A settings file must not be able to run any code it likes.
_PACKAGES = ("sklearn.", "pyspark.ml.")
_COUNT_PARAMETERS = ("n_clusters", "n_components", "k")


def parse(value: Any) -> Any:
    """An estimator, or a mapping that names one. Those of pyspark.ml stay mappings until there is a session."""
    if isinstance(value, str):
        value = yaml_text.load(value, "the estimator") if "{" in value else {"class": value.strip()}
    if not isinstance(value, Mapping):
        if isinstance(value, type) or not (is_mllib(value) or (hasattr(value, "fit") and hasattr(value, "get_params"))):
            raise ValueError("a scikit-learn or pyspark.ml estimator, or {class: ..., params: {...}}")
        return value
    for key in value.keys() - {"class", "params"}:
        raise unknown("estimator key", key, ["class", "params"])
    if not isinstance(value.get("params") or {}, Mapping):
        raise ValueError("{class: ..., params: {name: value}}")
    spec = {"class": str(value.get("class")), "params": _typed(value.get("params") or {})}
    known = inspect.signature(_class_named(spec["class"])).parameters
    for key in spec["params"].keys() - known.keys():
        raise unknown(f"{spec['class']} parameter", key, known)
    return spec if is_mllib(spec) else built(spec)


def built(estimator: Any) -> Any:
    if not isinstance(estimator, Mapping):
        return estimator
    try:
        params = {
            key: list(map(built, value)) if key == "stages" else value for key, value in estimator["params"].items()
        }
        return _class_named(estimator["class"])(**params)
    except TypeError as error:
        raise InputError(f"{estimator['class']} cannot be made from these params: {first_line(error)}.") from None


def is_mllib(estimator: Any) -> bool:
    if isinstance(estimator, Mapping):
        return estimator["class"].startswith("pyspark.")
    return hasattr(estimator, "extractParamMap")


def name_of(estimator: Any) -> str:
    return estimator["class"].rpartition(".")[2] if isinstance(estimator, Mapping) else type(estimator).__name__


def describe(estimator: Any) -> dict[str, Any]:
    """`{class, params}` with the parameters that differ from the defaults, the same in every process."""
    if isinstance(estimator, Mapping):
        return dict(estimator)
    kind = type(estimator)
    if is_mllib(estimator):
        params = {param.name: estimator.getOrDefault(param) for param in estimator.params if estimator.isSet(param)}
        params |= {"stages": stages(estimator)} if stages(estimator) != [estimator] else {}
        if hasattr(estimator, "clusterCenters"):  # another fit is another clustering
            params["centres"] = sha256(np.array(estimator.clusterCenters()).tobytes()).hexdigest()[:16]
    else:
        defaults = inspect.signature(kind).parameters
        given = estimator.get_params(deep=False).items()
        params = {
            key: value for key, value in given if key not in defaults or repr(value) != repr(defaults[key].default)
        }
    module = ".".join(part for part in kind.__module__.split(".") if not part.startswith("_")) or kind.__module__
    return {"class": f"{module}.{kind.__name__}", "params": params}


def configured(estimator: Any, k: int | None, seed: int, keep_seed: bool) -> Any:
    """An unfitted copy with `k` clusters, if given, and `seed`; with `keep_seed`, a seed of its own stays."""
    from sklearn.base import clone

    estimator = built(estimator)
    if is_fitted(estimator):
        if k not in (None, own_count(estimator)):
            raise InputError(f"The clusterer is already fitted, with {own_count(estimator)} clusters. Leave k out.")
        return estimator
    if (steps := stages(estimator)) != [estimator]:
        made = [configured(each, k if each is steps[-1] else None, seed, keep_seed) for each in steps]
        return type(estimator)(stages=made)
    own, changes = describe(estimator)["params"], dict[str, Any]()
    if k is not None:
        name = count_parameter(estimator)
        if name is None:
            raise InputError(f"{name_of(estimator)} finds its own number of clusters. Leave k out.")
        changes[name] = k
    changes |= {name: seed for name in seed_parameters(estimator) if not (keep_seed and name in own)}
    return estimator.copy().setParams(**changes) if is_mllib(estimator) else clone(estimator).set_params(**changes)


def is_fitted(estimator: Any) -> bool:
    return is_mllib(estimator) and not isinstance(estimator, Mapping) and not hasattr(estimator, "fit")


def stages(estimator: Any) -> list[Any]:
    """Those of a pyspark.ml pipeline, fitted or not; else the estimator alone."""
    if hasattr(estimator, "getStages"):
        return estimator.getStages()
    return estimator.stages if is_mllib(estimator) and hasattr(estimator, "stages") else [estimator]


def count_parameter(estimator: Any) -> str | None:
    params = list(_parameters(estimator))
    if "steps" in params:  # in a pipeline, only the last step clusters; a PCA before it has n_components too
        params = [name for name in params if name.startswith(f"{estimator.steps[-1][0]}__")]
    named = (name for wanted in _COUNT_PARAMETERS for name in reversed(params) if name.rpartition("__")[2] == wanted)
    return next(named, None)


def own_count(estimator: Any) -> int | None:
    if estimator is None:
        return None
    name = count_parameter(estimator)
    value = None if name is None else _parameters(estimator)[name]
    return value if isinstance(value, int) else None


def seed_parameters(estimator: Any) -> list[str]:
    return [name for name in _parameters(estimator) if name == "seed" or name.endswith("random_state")]


def _parameters(estimator: Any) -> dict[str, Any]:
    if is_mllib(estimator):
        return {param.name: value for param, value in stages(built(estimator))[-1].extractParamMap().items()}
    return estimator.get_params()


def _class_named(path: str) -> type:
    module, _, name = path.rpartition(".")
    if not path.startswith(_PACKAGES) or any(part.startswith("_") or "test" in part for part in module.split(".")):
        raise InputError(
            f"The estimator class {path!r} must be a public one of sklearn or pyspark.ml, such as "
            "sklearn.cluster.HDBSCAN. In Python, pass any estimator itself."
        )
    try:
        # `describe` leaves out a path's private parts, and what remains may name no module. Its package has the class.
        found = vars(import_module(module if find_spec(module) or module.count(".") < 2 else module.rpartition(".")[0]))
    except ImportError:
        raise InputError(f"There is no module {module!r}. Check the estimator's class.") from None
    classes = {
        key: value for key, value in found.items() if isinstance(value, type) and {"fit", "transform"} & set(dir(value))
    }
    if name not in classes:
        raise unknown(f"estimator in {module}", name, classes)
    return classes[name]


def _typed(value: Any) -> Any:
    """Settings files hold only text; estimators want numbers and booleans."""
    if isinstance(value, Mapping) and "class" in value:  # as in a pipeline's steps
        return parse(value)
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str):
        for convert in (int, float):
            with suppress(ValueError):
                return convert(value)
        return {"true": True, "false": False}.get(value.lower(), value)
    return value
