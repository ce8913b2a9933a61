"""The benchmarks: what is run, against what, and the target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from benchmarks import before, ours, peers, tables
from benchmarks.measure import Work, session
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
    against: str
    peer: Work
    target: float | None = None  # the most that our time over the peer's may be


def prepared_cases(folder: Path, scale: float, real: Sequence[str] | None, names: Sequence[str]) -> list[Case]:
    """The named cases, or all, with their tables written."""
    spark = session()
    paths = tables.real(spark, folder, *real) if real else None
    return list(_cases(spark, folder, scale, paths, lambda name: not names or name in names))


def _cases(
    spark: SparkSession, folder: Path, scale: float, real: tuple[str, str, str] | None, wanted: Callable[[str], bool]
) -> Iterator[Case]:
    """`scale` shrinks every large table. Only the tables of the wanted cases are written."""

    def blobs(rows: int, dimension: int = 128, **shape: Any) -> str:
        return Blobs(max(int(rows * scale), min(rows, 25_000)), dimension, **shape).path(spark, folder)

    def audit(path: str, roles: dict[str, Any], repeats: int = 1, **settings: Any) -> Work:
        return Work(ours.audit, (path, roles, settings), repeats=repeats)

    def peer(prepare: Any, path: str, *more: Any, repeats: int = 1) -> Work:
        return Work(prepare, (path, *more), repeats=repeats, memory=_PEER_MEMORY)

    def joins(sides: tuple[str, ...], other: Any, repeats: int) -> tuple[Work, Work]:
        mine = Work(ours.join, sides, repeats=repeats, judge=peers.recall)
        return mine, replace(mine, prepare=other, repeats=min(repeats, 2), memory=_PEER_MEMORY)

    def kmeans(name: str, title: str, path: str, k: int, target: float | None) -> Case:
        mine = audit(path, _LABELLED, 2, k=k, metrics=_KMEANS, baseline=False)
        mllib = peer(peers.mllib_audit, path, k, True)
        return Case(name, f"k-means, silhouettes, purity; {title}", mine, "MLlib", mllib, target)

    def whole(name: str, title: str, path: str, target: float | None = None, repeats: int = 1, **settings: Any) -> Case:
        mine, scan = audit(path, _LABELLED, repeats, **settings), Work(peers.scan, (path,), repeats=repeats)
        return Case(name, f"Default audit; {title}", mine, "Scan", scan, target)

    def against_before(name: str, title: str, mine: Work, times: float) -> Case:
        return Case(name, title, mine, "0.1.0", replace(mine, code=before.checkout(folder)), 1 / times)

    # The first case of each session repeats, and so warms it for the rest.
    if wanted("small"):
        path = blobs(2_000)
        mllib = peer(peers.mllib_audit, path, 100, False, repeats=5)
        yield Case("small", "Default audit; 2,000 x 128", audit(path, _LABELLED, 5), "MLlib", mllib, 3)
    if wanted("audit-1m"):
        yield whole("audit-1m", "1M x 128", blobs(10**6), 7, 2)
    if wanted("audit-1m-spark"):
        yield whole("audit-1m-spark", "1M x 128, Spark's reader", blobs(10**6), 10, 2, reader="spark")
    if wanted("audit-10m"):
        yield whole("audit-10m", "10M x 128", blobs(10**7), 4)
    if wanted("squared"):
        path = blobs(10**6)
        mine = audit(path, _GIVEN, 3, metrics="silhouette_squared", baseline=False)
        evaluator = peer(peers.mllib_silhouette, path, repeats=2)
        yield Case("squared", "silhouette_squared; 1M x 128", mine, "ClusteringEvaluator", evaluator, 1 / 3)
    if wanted("kmeans"):
        yield kmeans("kmeans", "1M x 128", blobs(10**6), 100, 1 / 15)
    if wanted("silhouette"):
        path = blobs(100_000)
        mine, exact = audit(path, _GIVEN, 3, metrics="silhouette", baseline=False), peer(peers.sklearn_silhouette, path)
        yield Case("silhouette", "silhouette; 100,000 x 128", mine, "scikit-learn", exact, 1 / 20)
    if wanted("external"):
        path, small = (tables.entities(spark, folder, rows) for rows in (int(10**8 * scale), 10**6))
        roles = {"cluster": "cluster", "label": "label"}
        mine = Work(ours.audit, (path, roles, {}), (small, roles, {}))
        count = Work(peers.group_by_count, (path,), (small,))  # the same session: memory decides both times
        yield Case("external", "External metrics; 100M rows, 1M clusters", mine, "Group-by count", count, 2)
    if real and wanted("real-kmeans"):
        yield kmeans("real-kmeans", "real", real[0], 77, None)
    on_catalogue: dict[str, tuple[str, dict[str, Any], dict[str, Any], float]] = {
        "audit": ("Default audit", _LABELLED, {}, 3),
        "weekly": ("Weekly audit", _LABELLED | {"time": "day"}, {"window": "7 days"}, 3),
        "sweep": ("Sweep over five k", _LABELLED, {"k": [10, 25, 50, 75, 100]}, 3),
        "probes": ("The probes", _LABELLED, {"metrics": "probe"}, 2),
        "compare": ("Comparison", {}, {}, 3),
    }
    for name, (title, roles, settings, times) in ((name, each) for name, each in on_catalogue.items() if wanted(name)):
        path, small = (tables.catalogue(spark, folder, rows) for rows in (max(int(200_000 * scale), 25_000), 1_000))
        mine = Work(ours.audit, (path, roles, settings), (small, roles, settings))
        mine = Work(ours.comparison, (path,), (small,)) if name == "compare" else mine
        yield against_before(name, f"{title}; 200,000 x 384", mine, times)
    for name, rows, dimension in (("wide", 10**6, 768), ("dimensions", 100_000, 3_072)):
        if wanted(name):
            mine = Work(ours.audit, (blobs(rows, dimension), _LABELLED, {}), (blobs(2_000), _LABELLED, {}))
            yield against_before(name, f"Default audit; {rows:,} x {dimension:,}", mine, 3)
    if real and wanted("cold"):
        yield against_before("cold", "The command from cold; real", Work(ours.command, real[:1], repeats=2), 2)
    if wanted("retrieval"):
        path, queries = blobs(10**6), blobs(1_000, seed=1)
        mine = Work(ours.retrieval, (path, queries, tables.judgements(int(10**6 * scale), 1_000)), repeats=2)
        search = peer(peers.faiss_search_and_two_scans, path, queries, repeats=2)
        yield Case("retrieval", "Retrieval; 1,000 queries, 1M x 128", mine, "faiss and two scans", search, 1)
    corners: dict[str, tuple[str, Callable[[], str], dict[str, Any]]] = {
        "clusters": ("1M x 128, k = 4,096", lambda: blobs(10**6), {"k": 4_096}),
        "files": ("200,000 x 128 in 2,000 files", lambda: blobs(200_000, files=2_000), {}),
    }
    for name, (title, table, settings) in corners.items():
        if wanted(name):
            yield whole(name, title, table(), **settings)
    if wanted("skew"):
        path = blobs(10**6, dominant=0.99)
        title = "Default audit; 1M x 128, 99% in one cluster"
        yield Case("skew", title, audit(path, _GIVEN | _LABELLED), "Scan", Work(peers.scan, (path,)))
    if wanted("issues"):
        path = blobs(200_000, 384)
        mine, datalab = Work(ours.issues, (path,), (blobs(2_000),)), peer(peers.cleanlab_issues, path)
        yield Case("issues", "Rows to fix; 200,000 x 384", mine, "cleanlab", replace(datalab, limit=300), 1 / 3)
    if wanted("issues-1m"):
        path = blobs(10**6)
        yield Case("issues-1m", "Rows to fix; 1M x 128", Work(ours.issues, (path,)), "Scan", Work(peers.scan, (path,)))
    # Last, since judging recall loads both tables into the driver, whose memory would then be overstated.
    if real and wanted("real-join"):
        mine, lsh = joins(real[1:], peers.lsh_join, 5)
        yield Case("real-join", "Neighbour join; real, 3,000 x 10,000", mine, "MLlib LSH", lsh, 1 / 10)
    if wanted("small-join"):
        mine = joins((blobs(25_000, seed=1), blobs(25_000, seed=2)), None, 3)[0]
        yield against_before("small-join", "Neighbour join; 25,000 x 25,000 x 128", mine, 4)
    if wanted("join"):
        mine, faiss = joins((blobs(500_000, seed=1), blobs(500_000, seed=2)), peers.faiss_join, 1)
        yield Case("join", "Neighbour join; 500,000 x 500,000 x 128", mine, "faiss IVF", faiss, 0.6)
