"""Rankings of models and of compressed copies."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import repeval_spark as rs
from repeval_spark.spark.table import SparkTable
from tests.tables import LARGE, blobs

RNG = np.random.default_rng(0)
VECTORS, CLASSES = blobs(1_200, 24, 6, spread=4, apart=1.5)
VECTORS[:, 5] = 2  # a constant dimension


def test_models_are_ranked_and_real_differences_told_from_others(delta, tmp_path, run):
    noisy = VECTORS + 6 * RNG.normal(size=VECTORS.shape)
    holed = [None if at % 4 == 0 else each for at, each in enumerate((VECTORS + 9 * np.eye(24)[CLASSES]).tolist())]
    table = delta(id=np.arange(1_200), y=CLASSES, good=VECTORS, twin=2 * VECTORS, noisy=noisy, holed=holed)
    models = {name: rs.Dataset(table, name, label="y") for name in ("noisy", "holed", "good", "twin")}
    report = rs.rank(models, checks={"verdict": "same", "model": "noisy"})
    ranking = report.ranking
    assert (set(ranking.model[:2]), list(ranking.model[2:]), list(ranking["rank"])) == (
        {"good", "twin"},
        ["noisy", "holed"],
        [1, 2, 3, 4],
    )
    assert (list(ranking.verdict), list(ranking.bytes_per_vector)) == (
        ["leader", "same", "worse", "worse"],
        [96, 96, 192, 192],
    )
    assert report.get("retrieval_ndcg", model="noisy", at=10).value == ranking.retrieval_ndcg[2]
    assert (report.checks[0].value, "not clearly better" in report.reason, "<img" in report.to_html()) == (
        0,
        True,
        True,
    )
    report.save(tmp_path / "out")
    saved = rs.history(tmp_path / "out").where("metric = 'rank'").collect()
    assert {(row.params, row.embedding) for row in saved} == {(f"model={name}", name) for name in models}
    (tmp_path / "again.yaml").write_text(saved[0].settings)
    code, out, _ = run("rank", "--config", tmp_path / "again.yaml", "--json")
    assert (code, json.loads(out)[0]["series"]) == (3, saved[0].series)
    assert "model=noisy" in run("history", tmp_path / "out")[1]


def test_models_in_three_tables(frame):
    order = RNG.permutation(1_200)
    tables = {
        "a": frame(id=order, embedding=VECTORS[order, :3]),
        "b": frame(id=np.arange(1_200), embedding=VECTORS, y=CLASSES),
    }
    tables["c"] = frame(id=order.astype(str), embedding=RNG.normal(size=(1_200, 4)))
    report = rs.rank({name: rs.Dataset(each, label="y") for name, each in tables.items()}, decide_by="retrieval_ndcg")
    assert list(report.ranking.model) == ["b", "a", "c"]


def test_each_copy_against_numpy(frame):
    x = VECTORS / np.linalg.norm(VECTORS.astype(float), axis=1, keepdims=True)  # as an index for cosine holds them
    low, span = x.min(axis=0), np.ptp(x, axis=0)
    axes = np.linalg.svd(x, full_matrices=False)[2]
    copies = {
        "float16": VECTORS.astype(np.float16),
        "int8": low + np.round((x - low) / np.where(span, span, 1) * 255) / 255 * span,
        "truncate:12": x[:, :12],
        "pca:8": x @ axes[:8].T,
        "pca:16+float16": (x @ axes[:16].T).astype(np.float16),
        "binary": np.where(x > 0, 1.0, -1.0),
        "binary:mean": np.where(x > x.mean(axis=0), 1.0, -1.0),
    }
    report = rs.rank(frame(embedding=VECTORS), compress=list(copies), distance="cosine")
    ranking, true = report.ranking.set_index("model"), np.argsort(cdist(x, x, "cosine"))[:, 1:11]
    for name, copy in copies.items():
        gaps = cdist(copy, copy, "cosine").round(9) + 1e-10 * RNG.random(1_200) + 9 * np.eye(1_200)
        found = (true[:, :, None] == np.argsort(gaps)[:, None, :40]).any(axis=1)
        expected = pytest.approx(
            (found[:, :10].sum() / 12_000, found.sum() / 12_000), abs=0.015 if "binary" in name else 1e-3
        )
        assert (ranking.neighbor_overlap[name], ranking.rescored_overlap[name]) == expected, name
    assert ranking.bytes_per_vector[["original", *copies]].tolist() == [96, 48, 24, 48, 32, 32, 3, 3]
    assert (ranking.index[0], ranking.verdict["pca:8"]) == ("original", "changed")
    assert report.reason.startswith("int8 is the smallest copy")


@pytest.mark.core
@pytest.mark.slow
def test_six_compressions_read_no_more_often_than_a_comparison(delta, monkeypatch):
    vectors, classes = blobs(LARGE, 8, 4, spread=5)
    table = delta(id=np.arange(LARGE), embedding=vectors, new=vectors[:, :2].copy(), y=classes)
    scans, real, data = [], SparkTable.scan, rs.Dataset(table, label="y")
    monkeypatch.setattr(SparkTable, "scan", lambda table, parts: scans.append(1) or real(table, parts))
    settings = {"metrics": "rows", "decide_by": "retrieval_ndcg"}
    compared = rs.compare(data, rs.Dataset(table, "new", label="y"), **settings)
    assert len(scans) == 2
    report = rs.rank(data, compress=["int8", "binary", "float16", "truncate:2", "pca:3", "pca:4+int8"], **settings)
    assert len(scans) == 4
    assert report.get("retrieval_ndcg", model="truncate:2").value == pytest.approx(
        compared.get("retrieval_ndcg", "new").value
    )
    assert report.get("verdict", model="truncate:2").text == compared.verdict == "worse"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compress": "int4"}, "must be float16, int8"),
        ({"compress": "pca:0"}, "must be float16, int8"),
        ({"compress": "int8+pca:4"}, "must come last"),
        ({"compress": "pca:8+truncate:9"}, "only 8 dimensions"),
        ({}, "2 to 16 models"),
        ({"compress": [f"pca:{each}" for each in range(1, 17)]}, "2 to 16 models"),
    ],
)
def test_bad_settings(frame, settings, message):
    with pytest.raises(rs.InputError, match=message):
        rs.rank(frame(embedding=VECTORS), **settings)


def test_models_cannot_be_ranked_without_labels(frame):
    table = frame(a=VECTORS, b=VECTORS)
    with pytest.raises(rs.InputError, match="Set label, or relevance"):
        rs.rank({name: rs.Dataset(table, name) for name in "ab"})
