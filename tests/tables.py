"""Test data, written by the deltalake package and not by Spark."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake

MONDAY = date(2025, 1, 6)
LARGE = 45_000  # well past both the rows that the driver works on alone and the default sample


def arrow(**columns):
    """A matrix becomes a column of arrays."""

    def column(values):
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return pa.ListArray.from_arrays(
                np.arange(len(values) + 1, dtype=np.int32) * values.shape[1], values.ravel()
            )
        return values if isinstance(values, pa.Array) else pa.array(values)

    return pa.table({name: column(values) for name, values in columns.items()})


def write_delta(path, files=1, mode="append", **columns):
    table = arrow(**columns)
    for rows in np.array_split(np.arange(len(table)), files):
        write_deltalake(str(path), table.take(pa.array(rows, pa.int64())), mode=mode)
    return str(path)


def blobs(rows, dimension=8, k=4, spread=1.0, seed=0, apart=4.0):
    """float32 vectors and their planted classes. The centres depend on `k` and `dimension` alone."""
    centres = np.random.default_rng([k, dimension]).normal(size=(k, dimension)) * apart
    rng = np.random.default_rng(seed)
    classes = rng.integers(k, size=rows)
    return (centres[classes] + spread * rng.normal(size=(rows, dimension))).astype(np.float32), classes


def texts(rows, seed=0, topics=40, dimension=96):
    """Unit vectors shaped as text embeddings are, with a falling spectrum and loose topics; and their topics."""
    spectrum = np.arange(1, dimension + 1) ** -0.3
    centres = np.random.default_rng([topics, dimension]).normal(size=(topics, dimension))
    rng = np.random.default_rng(seed)
    classes = rng.integers(topics, size=rows)
    vectors = (centres[classes] + 0.9 * rng.normal(size=(rows, dimension))) * spectrum
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), classes


def near_copies(vectors, copies, cosine_distance=0.0014, seed=0):
    """So many noisy copies of each unit vector, at about this distance from each other."""
    repeated = vectors.repeat(copies, axis=0)
    noise = np.random.default_rng(seed).normal(size=repeated.shape) * np.sqrt(cosine_distance / vectors.shape[1])
    return (repeated + noise).astype(np.float32)


def factors(items=1_500, users=900, dimension=24, seed=0):
    """Item factors from the SVD of simulated purchases, and each item's purchases. Popular items have long vectors."""
    rng = np.random.default_rng(seed)
    taste = rng.normal(size=(users, 6)) @ rng.normal(size=(6, items)) * 0.6
    odds = np.exp(taste + 1.6 * rng.normal(size=items) + 0.7 * rng.normal(size=(users, 1)) - 5)
    bought = rng.random((users, items)) < odds / (1 + odds)
    bought = bought[:, bought.any(axis=0)]
    _, values, axes = np.linalg.svd(bought.astype(float), full_matrices=False)
    return (axes[:dimension].T * values[:dimension]).astype(np.float32), bought.sum(axis=0)


def week(k, rows_each, seed, event=None, dimension=16):
    """Planted clusters. An event strikes cluster 0; in a merge, cluster 1 too."""
    centres = np.random.default_rng(k).normal(size=(k, dimension)) * 5
    rng = np.random.default_rng(seed)
    classes = rng.integers(1 if event == "vanish" else 0, k, size=k * rows_each)
    vectors = centres[classes] + rng.normal(size=(len(classes), dimension))
    if event == "merge":
        vectors[classes < 2] += centres[:2].mean(axis=0) - centres[classes[classes < 2]]
    if event == "split":
        vectors[classes == 0, 0] += rng.choice([-6, 6], size=np.count_nonzero(classes == 0))
    return vectors.astype(np.float32), classes


def weeks(k, rows_each, events, start=MONDAY):
    """Columns for one week after another."""
    parts = [week(k, rows_each, seed, event) for seed, event in enumerate(events)]
    days = [start + timedelta(7 * number + row % 7) for number, part in enumerate(parts) for row in range(len(part[1]))]
    vectors, classes = (np.concatenate(each) for each in zip(*parts, strict=True))
    return {"id": np.arange(len(days)), "embedding": vectors, "planted": classes, "day": days}


def rotated(vectors, seed=0):
    return vectors @ np.linalg.qr(np.random.default_rng(seed).normal(size=(vectors.shape[1],) * 2))[0]


def figures(report, skip=()):
    rows = (row for row in report.results if row.metric not in (*skip, "data_age_days"))  # which moves with the clock
    return {" ".join(map(str, (row.variant, *row.place))): row.value for row in rows}


def assert_same_figures(left, right, skip=()):
    left, right = (each if isinstance(each, dict) else figures(each, skip) for each in (left, right))
    assert left.keys() == right.keys(), sorted(left.keys() ^ right.keys())
    left, right = ({key: np.nan if value is None else value for key, value in each.items()} for each in (left, right))
    close = {key: pytest.approx(value, rel=1e-6, abs=1e-6, nan_ok=True) for key, value in right.items()}
    assert left == close, {key: (value, right[key]) for key, value in left.items() if value != close[key]}
