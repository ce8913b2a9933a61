"""The benchmarks: what is run, against what, and the target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from benchmarks import ours, peers, tables
from benchmarks.measure import Work
from benchmarks.tables import Blobs

_PEER_MEMORY = "8g"  # enough for MLlib to cache everything; repeval runs in 2 GB
_LABELLED = {"label": "label"}
_GIVEN = {"cluster": "label"}
_KMEANS = ["inertia", "silhouette", "silhouette_squared", "purity"]


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    ours: Work
    against: str = ""
    peer: Work | None = None
    target: float | None = None  # the most that our time over the peer's may be


def cases(
    spark: SparkSession, folder: Path, scale: float, real: tuple[str, str, str] | None, wanted: Callable[[str], bool]
) -> Iterator[Case]:
    """`scale` shrinks every large table. Only the tables of the wanted cases are written."""

    def blobs(rows: int, dimension: int = 128, **shape: Any) -> str:
        return Blobs(max(int(rows * scale), min(rows, 25_000)), dimension, **shape).path(spark, folder)

    def audit(path: str, roles: dict[str, Any], repeats: int = 1, **settings: Any) -> Work:
        warm_up = (blobs(100_000), roles, settings | {"k": 10} if "k" in settings else settings)
        return Work(ours.audit, (path, roles, settings), warm_up if scale == 1 else None, repeats)

    def peer(prepare: Any, path: str, *more: Any, repeats: int = 1) -> Work:
        return Work(
            prepare, (path, *more), (blobs(25_000), *more) if scale == 1 else None, repeats, memory=_PEER_MEMORY
        )

    def joins(sides: tuple[str, ...], other: Any, repeats: int) -> tuple[Work, Work]:
        warm_up = (blobs(100_000), blobs(25_000)) if scale == 1 else None
        mine = Work(ours.join, sides, warm_up, repeats, peers.recall)
        return mine, replace(mine, prepare=other, warm_up=None, repeats=min(repeats, 2), memory=_PEER_MEMORY)

    def kmeans(name: str, title: str, path: str, k: int, target: float | None) -> Case:
        mine = audit(path, _LABELLED, 2, k=k, metrics=_KMEANS, baseline=False)
        return Case(
            name,
            f"k-means, silhouettes, purity; {title}",
            mine,
            "MLlib",
            peer(peers.mllib_audit, path, k, True),
            target,
        )

    def whole(name: str, title: str, path: str, target: float | None = None, **settings: Any) -> Case:
        scan = peer(peers.scan, path, repeats=2)
        return Case(name, f"Default audit; {title}", audit(path, _LABELLED, **settings), "Scan", scan, target)

    if wanted("small"):
        path = blobs(2_000)
        mllib = peer(peers.mllib_audit, path, 100, False, repeats=3)
        yield Case("small", "Default audit; 2,000 x 128", audit(path, _LABELLED, 3), "MLlib", mllib, 3)
    if wanted("kmeans"):
        yield kmeans("kmeans", "1M x 128", blobs(10**6), 100, 1 / 5)
    if wanted("squared"):
        path = blobs(10**6)
        mine = audit(path, _GIVEN, 3, metrics="silhouette_squared", baseline=False)
        evaluator = peer(peers.mllib_silhouette, path, repeats=3 if scale == 1 else 1)
        yield Case("squared", "silhouette_squared; 1M x 128", mine, "ClusteringEvaluator", evaluator, 1 / 3)
    if wanted("silhouette"):
        path = blobs(100_000)
        mine = audit(path, _GIVEN, 3, metrics="silhouette", baseline=False)
        yield Case(
            "silhouette",
            "silhouette; 100,000 x 128",
            mine,
            "scikit-learn",
            peer(peers.sklearn_silhouette, path),
            1 / 20,
        )
    if wanted("audit-1m"):
        yield whole("audit-1m", "1M x 128", blobs(10**6))
    if wanted("audit-10m"):
        yield whole("audit-10m", "10M x 128", blobs(10**7), 12)
    if wanted("external"):
        path, small = (tables.entities(spark, folder, rows) for rows in (int(10**8 * scale), 10**6))
        roles = {"cluster": "cluster", "label": "label"}
        mine = Work(ours.audit, (path, roles, {}), (small, roles, {}), 2)
        count = Work(peers.group_by_count, (path,), (small,), 2)  # the same session: memory decides both times
        yield Case("external", "External metrics; 100M rows, 1M clusters", mine, "Group-by count", count, 2)
    if wanted("join"):
        mine, faiss = joins((blobs(500_000, seed=1), blobs(500_000, seed=2)), peers.faiss_join, 2)
        yield Case("join", "Neighbour join; 500,000 x 500,000 x 128", mine, "faiss IVF", faiss, 1.5)
    if real and wanted("real-join"):
        mine, lsh = joins(real[1:], peers.lsh_join, 5)
        yield Case("real-join", "Neighbour join; real, 3,000 x 10,000", mine, "MLlib LSH", lsh, 1 / 10)
    if real and wanted("real-kmeans"):
        yield kmeans("real-kmeans", "real", real[0], 77, None)
    corners: dict[str, tuple[str, Callable[[], str], dict[str, Any]]] = {
        "wide": ("1M x 768", lambda: blobs(10**6, 768), {}),
        "dimensions": ("100,000 x 3,072", lambda: blobs(100_000, 3_072), {}),
        "clusters": ("1M x 128, k = 4,096", lambda: blobs(10**6), {"k": 4_096}),
        "files": ("200,000 x 128 in 2,000 files", lambda: blobs(200_000, files=2_000), {}),
    }
    for name, (title, table, settings) in corners.items():
        if wanted(name):
            yield whole(name, title, table(), **settings)
    if wanted("skew"):
        path = blobs(10**6, dominant=0.99)
        title = "Default audit; 1M x 128, 99% in one cluster"
        yield Case("skew", title, audit(path, _GIVEN | _LABELLED), "Scan", peer(peers.scan, path, repeats=2))
