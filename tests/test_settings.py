"""Settings as keywords, YAML and flags."""

import json
from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import pytest
from sklearn.cluster import DBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from repeval_spark import Dataset, InputError
from repeval_spark.cli import arguments
from repeval_spark.metrics import METRICS
from repeval_spark.metrics.selection import check_names
from repeval_spark.options import estimators
from repeval_spark.options.config import load_job, sections
from repeval_spark.options.settings import Settings, recorded, series_of

ROOT = Path(__file__).parent.parent
CLEAN = """source: shop.products
label: catégorie
k: [5, 10]
max_invalid: 0.001
baseline: false
window: 14 days
until: 2025-03-01
run_id: "007"
clusterer: {class: sklearn.cluster.KMeans, params: {tol: 0.001, n_init: 2}}
checks:
  - {metric: purity, min: 0.8}
"""
TYPED = """source:   shop.products
label: "catégorie"
k: "10, 5"
max_invalid: 1e-3
baseline: No
window: 2 weeks
until: "2025-03-01T01:00:00+01:00"
run_id: 007
cluster:
clusterer:
  class: sklearn.cluster.KMeans
  params: {tol: 1e-3, n_init: "2"}
checks:
- metric: purity
  min: "0.8"
"""


def load(tmp_path, content, flags=None):
    (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    job = load_job(str(tmp_path / "job.yaml"), flags or {}, "audit")
    return recorded(job.settings, *job.datasets.values())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    clean = load(tmp_path, CLEAN)
    assert (clean["k"], clean["label"], clean["max_invalid"], clean["run_id"]) == ([5, 10], "catégorie", 0.001, "007")
    assert clean["clusterer"] == {"class": "sklearn.cluster.KMeans", "params": {"tol": 0.001, "n_init": 2}}
    assert load(tmp_path, TYPED.replace("\n", "\r\n").encode(encoding)) == clean
    assert load(tmp_path, CLEAN.replace("label: ", "label:\xa0").encode(encoding)) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("source: t\nchunkrows: 5", "Did you mean 'chunk_rows'"),
        ("source: t\nk: 5\nk: 6", "line 3: the key 'k' is repeated"),
        ("source: t\nmax_invalid: 0,01", "max_invalid must be a number"),
        ("source: t\nlabel: é".encode("cp1252"), "Save it as UTF-8"),
        ("source:t", "a space after each colon"),
        ("source: t\nclusterer: {class: subprocess.Popen}", "sklearn or pyspark.ml"),
        ("source: t\nclusterer: {class: sklearn.cluster.KMeans, params: {n_cluster: 2}}", "Did you mean 'n_clusters'"),
        ("source: !!python/object/apply:os.getcwd []", "line 1"),
        ("k: 5", "No source"),
    ],
)
def test_bad_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_flags_override_the_file(tmp_path):
    flags = arguments.parse(
        ["audit", "other", "--k", "3,4", "--baseline", "--noise", "-1", "--id", "a,b", "--slice-by", "c"]
    )
    found = load(tmp_path, CLEAN, flags)
    expected = {"source": "other", "k": [3, 4], "baseline": True, "noise": "-1", "id": ["a", "b"], "window": "14 days"}
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"metrics": "silhoutte"}, "Did you mean 'silhouette'"),
        ({"distanse": "cosine"}, "Did you mean 'distance'"),
        ({"label": "y"}, "pass it to Dataset"),
        ({"k": 2.5}, "whole number"),
        ({"k": 100_000}, "16,384"),
        ({"window": 7}, "with its unit"),
        ({"window": "3 days", "season": "7 days"}, "shorter than season"),
        ({"backtest": 3}, "needs window"),
        ({"window": "1 day", "until": "03/04/2025"}, "ISO 8601"),
        ({"checks": [{"metric": "purity", "minimum": 1}]}, "Did you mean 'min'"),
        ({"checks": [{"metric": "inertia", "max_drop": 1}]}, "neither better higher nor better lower"),
        ({"decide_by": "dimension"}, "cannot be decide_by"),
    ],
)
def test_bad_settings(given, message):
    with pytest.raises(InputError, match=message):
        check_names(Settings.of(given), comparing=False)


def test_a_series_follows_the_settings_that_affect_results():
    def series(where=None, source="t", **settings):
        return series_of("n", json.loads(json.dumps(recorded(Settings(**settings), Dataset(source, where=where)))))

    assert series(source="/exports/monday") == series(source="/exports/tuesday")
    assert series(window="7 days") == series(window=timedelta(7), until="2025-01-01", run_id="r", seed=0)
    assert series("x > 1", name="n") == series(name="n") == series() != series("x > 1")
    assert series(clusterer=KMeans(3)) == series(clusterer="{class: sklearn.cluster.KMeans, params: {n_clusters: 3}}")
    assert len({series(), series(k=3), series(distance="cosine"), series(clusterer=KMeans(3)), series(seed=1)}) == 5


@pytest.mark.parametrize(
    ("flags", "versions"),
    [
        ({"new_embedding": "e"}, (3, 3)),
        ({}, (3, None)),
        ({"new_source": "u"}, (3, None)),
        ({"new_version": "4"}, (3, 4)),
    ],
)
def test_which_version_the_new_side_reads(flags, versions):
    job = load_job(None, {"source": "t", "version": "3", **flags}, "compare")
    assert tuple(each.version for each in job.datasets.values()) == versions


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_in_conf_load(path):
    assert load_job(str(path), {}, path.stem if path.stem in ("compare", "rank") else "audit").outputs.output


def test_the_docs_cover_every_setting_and_metric():
    settings, metrics = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "metrics.md"))
    assert [
        each.name
        for section in (sections("compare") | sections("rank") | {"issues": sections("issues")["settings"]}).values()
        for each in section
        if f"`{each.name}`" not in settings
    ] == []
    named = [name for name in METRICS if name.removeprefix("twin_") not in METRICS or not name.startswith("twin_")]
    assert [name for name in named if f"`{name}`" not in metrics] == []
    assert all(each.metadata["about"] for each in fields(Settings))


def test_k_reaches_only_the_last_step_of_a_pipeline():
    fitted = estimators.configured(make_pipeline(PCA(3), GaussianMixture()), 5, 0, keep_seed=True)
    assert (fitted[0].n_components, fitted[1].n_components) == (3, 5)
    with pytest.raises(InputError, match="finds its own number"):
        estimators.configured(make_pipeline(PCA(3), DBSCAN()), 5, 0, keep_seed=True)
