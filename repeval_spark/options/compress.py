"""The `compress` setting."""

import re
from typing import Any

from repeval_spark.errors import InputError
from repeval_spark.kernels.compression import BITS, Stage


def stages_of(text: str) -> list[Stage]:
    stages = []
    for part in text.split("+"):
        cut = re.fullmatch(r"(truncate|pca):([1-9]\d*)", part)
        if not cut and part not in BITS:
            raise InputError(
                f"compress has {text!r}. Each entry must be float16, int8, binary, binary:mean, truncate:N or "
                "pca:N, with N dimensions kept; + chains them, as in pca:128+int8."
            )
        stages.append((cut[1], int(cut[2])) if cut else (part, 0))
    if any(name in BITS for name, _ in stages[:-1]):
        raise InputError(f"compress has {text!r}. float16, int8 or binary must come last, as in pca:128+int8.")
    return stages


def compression(value: Any) -> str:
    stages_of(text := "".join(str(value).lower().split()))
    return text
