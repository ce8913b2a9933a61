"""What the statistical trials share: their data, and a table of outcomes."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block

Real = tuple[str, str, str] | None  # a Parquet file, and its embedding and label columns
Trial = Callable[[int, Real], Mapping[str, str]]  # each case's outcome, for one seed


@cache
def real_rows(real: Real) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows of the file, or else scikit-learn's digits."""
    if real is None:
        return load_digits(return_X_y=True)
    table = pq.read_table(real[0], columns=list(real[1:])).drop_null()
    return np.stack(table[real[1]].to_numpy()), np.unique(table[real[2]].to_numpy(), return_inverse=True)[1]


def topics(rng: np.random.Generator, classes: int, dimension: int) -> Callable[[np.ndarray], np.ndarray]:
    """Draws rows of given classes, shaped as text embeddings are: a falling spectrum, subtopics and uneven spreads."""
    spectrum = np.arange(1, dimension + 1) ** -rng.uniform(0.2, 0.5)
    centres = rng.normal(size=(classes, 1, dimension)) + 0.6 * rng.normal(size=(classes, 3, dimension))
    spreads, turn = rng.uniform(0.9, 1.7, classes), np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]

    def draw(labels: np.ndarray) -> np.ndarray:
        noise = (
            rng.normal(size=(len(labels), dimension)) * (spreads[labels] * rng.lognormal(0, 0.15, len(labels)))[:, None]
        )
        return (centres[labels, rng.integers(3, size=len(labels))] + noise) * spectrum @ turn

    return draw


def as_block(vectors: np.ndarray, seed: int, **texts: np.ndarray) -> Block:
    keys = hashing.draw(np.arange(len(vectors), dtype=np.uint64), seed)
    columns = {name: pa.array(values.astype(str)) for name, values in texts.items()}
    return Block(vectors.astype(np.float32), keys, True, columns).ordered("sample")


def tabulate(trial: Trial, about: str | None) -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument(
        "--first", type=int, default=4_000, help="The first seed; thresholds were chosen on those below"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--real", nargs=3, metavar=("PARQUET", "EMBEDDING", "LABEL"), help="In place of the digits")
    options = parser.parse_args()
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        run = partial(trial, real=options.real and tuple(options.real))  # type: ignore[call-arg]
        for found in pool.map(run, range(options.first, options.first + options.trials)):
            for case, outcome in found.items():
                outcomes[case][outcome] += 1
    print(*_lines(outcomes), sep="\n")


def _lines(outcomes: Mapping[str, Counter[str]]) -> Iterator[str]:
    for case, counts in outcomes.items():
        yield f"| {case} | {', '.join(f'{outcome} {many}' for outcome, many in counts.most_common())} |"
