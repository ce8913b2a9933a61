"""How well the rows to fix are found in a real table, as it is and with planted faults.

`python -m benchmarks.issue_trials FILE EMBEDDING [--label LABEL] [--distance cosine]` prints one row of the table in
docs/fixing-rows.md.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors

import repeval_spark as rs

PLANTED = 0.05  # the share of rows that get a wrong label, or a near copy
JUNK_ROWS = 50
COPY_GAP = 0.05  # a near copy's distance from its original, as a share of the median distance to the nearest row


@dataclass(frozen=True)
class Trial:
    """One table, and the seed of the faults that are planted in it."""

    vectors: np.ndarray
    labels: np.ndarray | None
    distance: str
    seed: int

    def issues(self, kind: str, vectors: np.ndarray, labels: np.ndarray | None = None) -> pd.DataFrame:
        """Every row's finding of this kind, by row number."""
        table = pd.DataFrame({"id": np.arange(len(vectors)), "embedding": list(vectors), "label": labels})
        data = rs.Dataset(table, label=None if labels is None else "label")
        found = rs.find_issues(data, kinds=kind, distance=self.distance, every_row=True, seed=self.seed)
        return pd.DataFrame(found.toPandas()).set_index("id").sort_index()

    def duplicates(self) -> list[str]:
        """The rows flagged as they are, equal and unequal; and the share of planted near copies that are found."""
        rng, rows = np.random.default_rng(self.seed), len(self.vectors)
        clean = self.issues("near_duplicate", self.vectors)
        gaps = self.vectors[clean.index] - self.vectors[clean["duplicate_of"].astype(int)]
        equal = int(np.count_nonzero(np.abs(gaps).max(axis=1, initial=0) <= 1e-6 * np.abs(self.vectors).max()))
        originals = rng.choice(rows, round(PLANTED * rows), replace=False)
        nearest = NearestNeighbors(n_neighbors=2).fit(self.vectors).kneighbors(self.vectors[originals])[0][:, 1]
        noise = rng.normal(size=self.vectors[originals].shape) * self.vectors.std(axis=0)
        noise *= COPY_GAP * np.median(nearest) / np.linalg.norm(noise, axis=1, keepdims=True)
        flagged = self.issues("near_duplicate", np.vstack([self.vectors, self.vectors[originals] + noise])).index
        found = np.isin(originals, flagged) | np.isin(rows + np.arange(len(originals)), flagged)
        return [f"{equal:,}", f"{len(clean) - equal:,}", f"{found.mean():.0%}"]

    def outliers(self) -> list[str]:
        """The share of real rows that are flagged, and of junk rows: random directions of the usual length."""
        junk = np.random.default_rng(self.seed).normal(size=(JUNK_ROWS, self.vectors.shape[1]))
        junk *= np.median(np.linalg.norm(self.vectors, axis=1)) / np.linalg.norm(junk, axis=1, keepdims=True)
        flagged = self.issues("outlier", np.vstack([self.vectors, junk]))["flagged"]
        is_junk = flagged.index >= len(self.vectors)
        return [f"{flagged[~is_junk].mean():.1%}", f"{flagged[is_junk].mean():.0%}"]

    def suspect_labels(self) -> list[str]:
        """The share flagged as they are; and for flipped labels, the share found and the average precision.

        The last figure is the average precision when every row is stored twice.
        """
        if self.labels is None:
            return ["", "", "", ""]
        clean, (labels, flipped) = self.issues("suspect_label", self.vectors, self.labels), self._flipped()
        once = self.issues("suspect_label", self.vectors, labels)
        twice = self.issues("suspect_label", np.tile(self.vectors, (2, 1)), np.tile(labels, 2))
        precisions = [
            average_precision_score(flipped[each.index % len(labels)], each["score"]) for each in (once, twice)
        ]
        found = once["flagged"][flipped[once.index]].mean()
        return [f"{clean['flagged'].mean():.1%}", f"{found:.0%}", *(f"{each:.3f}" for each in precisions)]

    def _flipped(self) -> tuple[np.ndarray, np.ndarray]:
        """Labels with some changed, half to the class with the nearest mean and half at random; and which they are."""
        assert self.labels is not None
        rng, (names, codes) = np.random.default_rng(self.seed), np.unique(self.labels, return_inverse=True)
        means = np.stack([self.vectors[codes == code].mean(axis=0) for code in range(len(names))])
        similar = NearestNeighbors(n_neighbors=1, metric=self.distance).fit(means).kneighbors()[1][:, 0]
        other = (codes + rng.integers(1, len(names), len(codes))) % len(names)
        flipped = rng.random(len(codes)) < PLANTED
        wrong = np.where(rng.random(len(codes)) < 0.5, similar[codes], other)
        return names[np.where(flipped, wrong, codes)], flipped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="A Parquet file")
    parser.add_argument("embedding")
    parser.add_argument("--label")
    parser.add_argument("--distance", default="euclidean")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = pd.read_parquet(options.file)
    labels = table[options.label].to_numpy() if options.label else None
    trial = Trial(np.stack(table[options.embedding]), labels, options.distance, options.seed)
    print("|", " | ".join([options.file, *trial.duplicates(), *trial.outliers(), *trial.suspect_labels()]), "|")


if __name__ == "__main__":
    main()
