"""How often `twin_held` is right, on drawn topics (even seeds) and on parts of a real table (odd seeds)."""

import numpy as np

from benchmarks.trials import Real, as_block, real_rows, tabulate, topics
from repeval_spark.engine import MemoryTable, Roles, Subject
from repeval_spark.metrics import METRICS
from repeval_spark.options.settings import Settings
from repeval_spark.spark.join_plan import Side
from repeval_spark.studies.twin import score_pair
from repeval_spark.studies.twin_sample import Period

ROWS = 1_000  # a window
_METRICS = [METRICS["twin_held"], METRICS["novel_share"]]


def trial(seed: int, real: Real) -> dict[str, str]:
    rng = np.random.default_rng(seed)
    if seed % 2:
        vectors, labels = real_rows(real)
        new = rng.choice(np.flatnonzero((np.bincount(labels) >= ROWS // 20) & (np.bincount(labels) < len(labels) / 5)))
        usual, foreign = rng.permutation(vectors[labels != new])[: 2 * ROWS], rng.permutation(vectors[labels == new])
    else:
        classes = int(rng.integers(8, 31))
        draw = topics(rng, classes + 1, 64)
        usual, foreign = (
            draw(rng.choice(classes, 2 * ROWS, p=rng.dirichlet([3] * classes))),
            draw(np.full(ROWS, classes)),
        )
    old, steady = np.array_split(usual, 2)
    k, settings = int(rng.choice([4, 10, 31])), Settings.of({"distance": "cosine", "window": "7 days"})

    def with_copies(rows: np.ndarray) -> np.ndarray:
        copies = rows[: len(rows) // 10]
        return np.vstack([rows[: -len(copies)], copies + 0.03 * rows.std(axis=0) * rng.normal(size=copies.shape)])

    def scored(*windows: np.ndarray) -> tuple[str, str]:
        blocks = [as_block(each, 2 * seed + at) for at, each in enumerate(windows)]
        periods = [Period(Side(MemoryTable(each), len(each), each), k, settings, None, 1) for each in blocks]  # type: ignore[arg-type]
        subject = Subject([], roles=Roles(frozenset()), settings=settings, k=k)
        held, novel = (
            row.value for row in score_pair(periods[0], periods[1], _METRICS, False, subject) if row.scope == "overall"
        )
        return {1.0: "held", 0.0: "alarm", None: "undefined"}[held], "over 0.05" if (
            novel or 0
        ) > 0.05 else "within 0.05"

    part, tenth = len(steady) // 20, len(steady) // 10
    turned = steady[:tenth] @ np.linalg.qr(rng.normal(size=(old.shape[1],) * 2))[0]
    cases = {
        "Steady": scored(old, steady),
        "Steady, 20% of rows in near-identical pairs": scored(with_copies(old), with_copies(steady)),
        "A new topic of 5%": scored(old, np.vstack([steady[part:], foreign[:part]])),
        "10% of rows rotated": scored(old, np.vstack([steady[tenth:], turned])),
    }
    return {f"{each.name}: {case}": found[at] for at, each in enumerate(_METRICS) for case, found in cases.items()}


if __name__ == "__main__":
    tabulate(trial, __doc__)
