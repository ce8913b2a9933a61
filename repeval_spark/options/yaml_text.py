"""YAML with every scalar kept as text, so that each setting decides what `no`, `007` or `1e-3` means."""

import re
from typing import Any

import yaml

from repeval_spark.errors import InputError

# A line up to its value. Text pasted from a web page has no-break spaces there.
_LAYOUT = re.compile(r"^[ \xa0-]*(\w+:[ \xa0]*)?", re.MULTILINE)


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load(content: str | bytes, where: str) -> Any:
    try:
        text = yaml.reader.Reader(content).buffer.rstrip("\0")
        return yaml.load(_LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"In {where}{line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"Cannot read {where} as text. Save it as UTF-8.") from None
