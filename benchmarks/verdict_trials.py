"""How often the verdict is right, on drawn topics (even seeds) and on parts of a real table (odd seeds)."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from benchmarks.trials import Real, as_block, real_rows, tabulate, topics
from repeval_spark.engine import MemoryTable, Roles, Subject, measure
from repeval_spark.kernels.compression import Compression
from repeval_spark.metrics import METRICS
from repeval_spark.metrics.registry import results_of
from repeval_spark.options.compress import stages_of
from repeval_spark.options.settings import Settings
from repeval_spark.studies import contest, probing, similarity

ROWS = 2_000
_METRICS = [METRICS[name] for name in ("retrieval_ndcg", "sdl", "mdl", "probe_loss")]


def trial(seed: int, real: Real) -> dict[str, str]:
    rng = np.random.default_rng(seed)
    if seed % 2:
        vectors, labels = real_rows(real)
        kept = np.flatnonzero(np.isin(labels, rng.permutation(np.flatnonzero(np.bincount(labels) >= 60))[:20]))
        kept = rng.permutation(kept)[:ROWS]
        vectors, labels = vectors[kept], labels[kept]
    else:
        classes = int(rng.integers(8, 21))
        vectors = topics(rng, classes, 64)(labels := rng.integers(classes, size=ROWS))
    moved, spread = rng.choice(len(vectors), round(0.03 * len(vectors)), False), vectors.std(axis=0).mean()
    shuffled = vectors.copy()
    shuffled[moved] = vectors[np.roll(moved, 1)]
    made = {"old": vectors, "shuffled": shuffled}
    made |= {name: vectors + 0.5 * spread * rng.normal(size=vectors.shape) for name in ("noisy", "as noisy")}
    blocks = {name: as_block(each, seed, label=labels) for name, each in made.items()}
    origin = similarity.with_origin(blocks["old"]).columns["origin"]
    blocks = {name: each.changed(columns=each.columns | {"origin": origin}) for name, each in blocks.items()}
    for name, text in (("int8", "int8"), ("pca", f"pca:{vectors.shape[1] // 6}")):
        blocks[name] = Compression.fitted(stages_of(text), blocks["old"])(blocks["old"])

    settings = Settings(distance="cosine", probe=("linear",), baseline=False)
    given = {
        "roles": Roles(frozenset({"vector", "label"})),
        "settings": settings,
        "platform": SimpleNamespace(spark=None),
    }
    names = ["rankings", "curves", "labels", "slicings", "neighbor_lists"]
    subjects = {
        name: Subject(names, False, table=MemoryTable(each), sides=len(blocks), patterns=Counter(), **given)
        for name, each in blocks.items()
    }
    measure(list(subjects.values()))
    curves = probing.probe_curves(subjects, _METRICS, settings)
    rows = probing.probe_results(curves, subjects, _METRICS)
    rows += [replace(row, variant=name) for name, each in subjects.items() for row in results_of(each, _METRICS)]
    field = {name: contest.scored(each, name, rows, curves) for name, each in contest.entrants(subjects, ()).items()}

    def verdict(old: str, new: str, **changes: object) -> str:
        return contest.contest(field[old], field[new], subjects["old"], replace(settings, **changes))[0].word  # type: ignore[arg-type]

    return {
        "Equally noisy": verdict("noisy", "as noisy"),
        "Equally noisy, by search alone with no margin": verdict(
            "noisy", "as noisy", margin=0, decide_by="retrieval_ndcg"
        ),
        "PCA to a sixth of the dimensions": verdict("old", "pca"),
        "3% of vectors shuffled": verdict("old", "shuffled"),
        "int8": verdict("old", "int8"),
    }


if __name__ == "__main__":
    tabulate(trial, __doc__)
