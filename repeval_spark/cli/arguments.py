"""The command line's grammar. The flags of `audit` and `compare` are derived from the settings."""

import argparse
from collections.abc import Sequence
from dataclasses import Field
from typing import Any

from repeval_spark.errors import InputError, unknown
from repeval_spark.options import config, parsing
from repeval_spark.version import VERSION

_POSITIONAL = ("source", "new_source")
_REPEATABLE = (
    "metrics",
    "k",
    "probe",
    "epsilon",
    "at",
    "kinds",
    "show",
    "compress",
    "models",
    "checks",
    "id",
    "join_on",
    "query_id",
    "doc_id",
    "slice_by",
)
_COLUMN_LISTS = ("id", "show", "join_on", "query_id", "doc_id", "slice_by")
_EXIT_CODES = "Exit codes: 0 done, 1 the run broke, 2 bad input or settings, 3 a check failed, 130 or 143 stopped."


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    """Only what was given is present, so that flags can be laid over a settings file."""
    parser, flags = _parser()
    options, extra = parser.parse_known_args(argv)
    if extra and extra[0].startswith("--"):
        raise unknown("option", extra[0].partition("=")[0], flags[options.command])
    if extra:
        raise InputError(f"Unexpected argument {extra[0]!r}. Quote a value that has spaces; join a list with commas.")
    given = {name: value for name, value in vars(options).items() if value is not None}
    for name in given.keys() & set(_COLUMN_LISTS):
        given[name] = [column.strip() for listed in given[name] for column in listed.split(",")]
    return given


def _parser() -> tuple[argparse.ArgumentParser, dict[str, list[str]]]:
    parser = argparse.ArgumentParser(
        "repeval", description="Audit, compare and monitor embeddings on Spark.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=VERSION, dest=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=about, description=about, epilog=_EXIT_CODES, allow_abbrev=False)
        made.add_argument("--json", action="store_true", help="Print a list of rows in place of tables")
        made.add_argument("--quiet", action="store_true", help="Show no progress")
        made.add_argument("--debug", action="store_true", help="Show the stack trace if the run breaks")
        return made

    demo = command("demo", "Audit scikit-learn's handwritten digits, from a Delta table into a Delta table")
    demo.add_argument("folder", nargs="?", default="repeval-demo", help="Where to put them (default: repeval-demo)")
    demo.add_argument("--all", action="store_true", help="Print every figure")
    _add_job(command("audit", "Score one embedding"), "audit")
    _add_job(command("compare", "Say whether a new embedding beats an old one"), "compare")
    _add_job(command("rank", "Rank several models, or compressed copies of one"), "rank")
    _add_job(command("issues", "Find the rows to fix: suspect labels, duplicates, outliers, bad vectors"), "issues")
    history = command("history", "Show the trend of each metric in a results table")
    history.add_argument("table", help="The results table, by name or path")
    history.add_argument("--name", help="Only the audit with this name")
    history.add_argument("--metrics", help="Only these metrics or groups, joined by commas")
    history.add_argument("--runs", default="30", help="How many of each series' latest runs (default: 30)")
    command("metrics", "List the metrics, or explain one").add_argument("name", nargs="?", help="A metric or a group")
    flags = {
        name: [flag for action in each._actions for flag in action.option_strings]
        for name, each in commands.choices.items()
    }
    return parser, flags


def _add_job(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument("--config", metavar="FILE", help="A YAML file of settings; flags override it")
    parser.add_argument("--dry-run", action="store_true", help="Check the settings and the schema, and list the passes")
    for title, fields in config.sections(command).items():
        group = parser.add_argument_group(title)
        for field in fields:
            _add_field(group, field)
    if command != "issues":
        parser.add_argument("--all", action="store_true", help="Print every figure, not only the few that matter most")
        parser.add_argument(
            "--no-baseline", dest="baseline", action="store_const", const=False, help="Skip the baseline"
        )


def _add_field(group: Any, field: Field[Any]) -> None:
    default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    about = field.metadata["about"] + ("" if default in (None, "") else f" (default: {default})")
    flag = f"--{field.name.replace('_', '-')}"
    if field.name in _POSITIONAL:
        group.add_argument(field.name, nargs="?", help=about)
    elif field.metadata["parse"] is parsing.flag:
        group.add_argument(flag, nargs="?", const=True, metavar="BOOL", help=about)
    else:
        flags = (flag[1:], flag) if len(field.name) == 1 else (flag,)
        group.add_argument(*flags, action="append" if field.name in _REPEATABLE else "store", metavar="X", help=about)
