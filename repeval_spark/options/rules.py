"""The `checks` setting: what a run must satisfy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from repeval_spark.errors import InputError, unknown
from repeval_spark.options import parsing, yaml_text
from repeval_spark.options.dataset import ORIGINAL

LEADER = "leader"
STANDARDS = (LEADER, ORIGINAL)  # in a ranking, the verdict of the model that the others are judged against
VERDICTS = ("better", "same", "worse", "mixed", "inconclusive", "changed", *STANDARDS)
_TESTS: dict[str, parsing.Parser] = {
    "min": parsing.number(),
    "max": parsing.number(),
    "max_drop": parsing.number(0),
    "beats_baseline": parsing.flag,
    "verdict": parsing.several(parsing.one_of(*VERDICTS)),
}
_SELECTORS = ("variant", "scope", "key", "probe", "epsilon", "at", "model")


@dataclass(frozen=True)
class Rule:
    metric: str
    tests: Mapping[str, Any]
    selectors: Mapping[str, str]  # which of the metric's rows; by default the overall ones
    warns: bool = False  # a failure is reported and saved, but does not fail the job

    def as_mapping(self) -> dict[str, Any]:
        return {"metric": self.metric, **self.tests, **self.selectors} | ({"severity": "warn"} if self.warns else {})


def parse(value: Any) -> tuple[Rule, ...]:
    """One check or a list of them, each a mapping or YAML text."""
    if isinstance(value, str):
        return parse(yaml_text.load(value, "checks") if ":" in value else None)
    if isinstance(value, list | tuple):
        return tuple(rule for item in value for rule in parse(item))
    if isinstance(value, Rule):
        return (value,)
    if not isinstance(value, Mapping):
        raise ValueError("a list such as [{metric: purity, min: 0.8}]")
    for key in value.keys() - {"metric", "severity", *_TESTS, *_SELECTORS}:
        raise unknown("check key", key, ["metric", "severity", *_TESTS, *_SELECTORS])
    name = value.get("metric", "verdict" if "verdict" in value else None)
    tests = {key: parsing.parse_as(key, value[key], read) for key, read in _TESTS.items() if key in value}
    if tests.get("beats_baseline") is False:
        del tests["beats_baseline"]
    if name is None or not tests:
        raise InputError(f"The check {dict(value)} needs a metric and one of {', '.join(_TESTS)}.")
    if ("verdict" in tests) != (name == "verdict") or ("verdict" in tests and len(tests) > 1):
        raise InputError("A verdict check stands alone, as in {verdict: [better, same]}.")
    severity = parsing.parse_as("severity", value.get("severity", "error"), parsing.one_of("error", "warn"))
    return (Rule(str(name), tests, {key: str(value[key]) for key in _SELECTORS if key in value}, severity == "warn"),)
