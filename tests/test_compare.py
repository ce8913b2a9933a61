import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

import repeval_spark as rs
from tests.tables import assert_same_figures, blobs, rotated, weeks, write_delta

ROWS = 1_500
RNG = np.random.default_rng(0)
VECTORS, CLASSES = blobs(ROWS, 10, 5, spread=1.5, apart=1.5)
VECTORS = VECTORS.round()  # with many equal distances, which a rotation's rounding must not turn into change
SHOPS = np.array(["a", "b", "c", "d"])[np.arange(ROWS) % 4]
DAMAGED = np.where((SHOPS == "c")[:, None], RNG.permutation(VECTORS), VECTORS)
TIGHT = blobs(ROWS, 3, 6, spread=0.05, seed=9)[0]


@pytest.fixture(scope="module")
def table(delta):
    turned = (7 * rotated(VECTORS)).astype(np.float32)
    return delta(
        id=np.arange(ROWS), label=CLASSES, shop=SHOPS, old=VECTORS, turned=turned, damaged=DAMAGED, tight=TIGHT
    )


def compared(table, old, new, label="label", **settings):
    return rs.compare(rs.Dataset(table, old, label=label), rs.Dataset(table, new, label=label), **settings)


@pytest.mark.core
@pytest.mark.quick
def test_a_rotated_and_rescaled_copy_is_the_same(table):
    report = compared(table, "old", "turned")
    assert report.verdict == "same"
    assert (report["cka"].value, report["neighbor_overlap"].value) == pytest.approx((1, 1))
    assert report.get("rankme", "old").value == pytest.approx(report.get("rankme", "new").value)
    assert compared(table, "old", "turned", None, metrics="rows").verdict == "same"


def test_tight_blobs_are_worse_with_labels_and_only_changed_without(table):
    assert compared(table, "old", "tight", metrics="rows").verdict == "worse"
    report = compared(table, "old", "tight", None, k=6, decide_by="silhouette")
    assert report.verdict == "changed"
    assert report["silhouette"].value > 10 * report["silhouette"].std_error > 0
    assert "dimensions in use fell" in str(report)


def test_damage_in_one_slice_is_named_first(table):
    report = compared(table, "old", "damaged", slice_by="shop", metrics="silhouette")
    assert report.verdict == "worse"
    assert "It lost most in slice shop=c" in report.reason
    moved = [int(row.key) for row in report.results if row.scope == "row"]
    assert len(moved) == 20
    assert set(SHOPS[moved]) == {"c"}
    assert f"total error {report.get('mdl', 'new').value:,.0f}" in report.with_epsilon(1e-4).reason
    assert "largest in shop=c" in compared(table, "old", "damaged", None, slice_by="shop", metrics="rows").reason


def test_the_verdict_can_rest_on_a_cluster_metric(table):
    report = compared(table, "damaged", "old", decide_by="v_measure", metrics="rows")
    assert (report.verdict, "sdl" in report) == ("better", False)
    assert compared(table, "damaged", "old", decide_by="v_measure", metrics="rows", margin=5).verdict == "same"


def test_two_tables_and_two_versions_pair_by_id(delta, table):
    settings = {"metrics": ["purity", "null_vectors"], "decide_by": "purity", "slice_by": "shop"}
    order = RNG.permutation(np.arange(100, ROWS))
    vectors = [None if at < 150 else DAMAGED[at].tolist() for at in order] + TIGHT[:30].repeat(4, axis=1)[
        :, :10
    ].tolist()
    other = delta(
        id=np.append(order, np.arange(5_000, 5_030)).astype(np.int32),
        embedding=vectors,
        shop=[*SHOPS[order], *"a" * 30],
    )
    report = rs.compare(rs.Dataset(table, "old", label="label"), rs.Dataset(other, label="label"), **settings)
    assert (report["only_in_old"].value, report["only_in_new"].value, report.get("null_vectors", "new").value) == (
        150,
        30,
        50,
    )
    assert "1,350 rows usable on both sides: 90% of the old" in str(report)
    shared = {"id": np.arange(150, ROWS), "label": CLASSES[150:], "shop": SHOPS[150:]}
    versions = write_delta(
        delta(embedding=VECTORS[150:], **shared), mode="overwrite", embedding=DAMAGED[150:], **shared
    )
    by_version = rs.compare(
        rs.Dataset(versions, version=0, label="label"), rs.Dataset(versions, label="label"), **settings
    )
    assert_same_figures(report, by_version, skip=("only_in_old", "only_in_new", "null_vectors"))
    assert by_version.to_pandas().groupby("variant")["source_version"].max().to_dict() == {
        "old": 0,
        "new": 1,
        "difference": 1,
    }


def test_a_large_table_with_no_id(frame):
    old = blobs(22_000, 6, 4)[0]
    new = (old[:, :5] + 0.3 * RNG.normal(size=(22_000, 5))).astype(np.float32)
    report = compared(frame(old=old, new=new), "old", "new", None, metrics="clusters", k=4)
    lists = [NearestNeighbors(n_neighbors=10).fit(each).kneighbors(return_distance=False) for each in (old, new)]
    overlap = report["neighbor_overlap"]
    assert abs(overlap.value - (lists[0][:, :, None] == lists[1][:, None]).sum() / 220_000) < 3.5 * overlap.std_error
    x, y = (each - each.mean(axis=0, dtype=float) for each in (old, new))
    assert report["cka"].value == pytest.approx(
        np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y)
    )
    assert report["cluster_agreement"].value > 0.95


def test_windows_and_a_sweep(frame):
    columns = weeks(4, 40, [None, None])
    table = frame(new=(2 * columns["embedding"]), **columns)
    report = rs.compare(
        rs.Dataset(table, time="day"), rs.Dataset(table, "new", time="day"), window="7 days", k=[3, 4, 5]
    )
    assert (report.verdict, report.get("twin_held", "new").value, report.get("suggested_k", "old").value) == (
        "same",
        1,
        4,
    )
    assert report.get("rows", "old").value == 160


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [-1, -2, -3]}, "no ids in common"),
        ({"id": [1, 1, 2]}, "do not pair one to one"),
        ({"sku": [1, 2, 3]}, "has none"),
    ],
)
def test_tables_that_cannot_be_paired(frame, table, columns, message):
    with pytest.raises(rs.InputError, match=message):
        rs.compare(rs.Dataset(table, "old"), frame(embedding=VECTORS[:3], **columns))


def test_a_half_filled_column_over_windows_and_one_sided_clusters(frame):
    columns = weeks(4, 40, [None, None])
    new = [vector.tolist() if at % 2 else None for at, vector in enumerate(columns["embedding"])]
    table = frame(new=new, **columns)
    sides = rs.Dataset(table, time="day"), rs.Dataset(table, "new", time="day", cluster="planted")
    settings = {"window": "7 days", "clusterer": "kmeans", "metrics": ["clusters", "twin_adjusted_rand"]}
    report = rs.compare(*sides, **settings)
    assert [report.get("clusters", side).value for side in ("old", "new")] == [4, 4]
    assert [report.get("twin_adjusted_rand", side).n_rows for side in ("old", "new")] == [80, 80]


def test_a_new_table_with_one_window_and_no_slice_column(frame):
    columns = weeks(4, 40, [None, None])
    new = frame(**{name: columns[name][160:] for name in ("id", "embedding", "day")})
    sides = rs.Dataset(frame(**columns), time="day"), rs.Dataset(new, time="day")
    report = rs.compare(*sides, window="7 days", k=4, slice_by="planted", metrics="twin_adjusted_rand")
    assert (report.verdict, report.get("twin_adjusted_rand", "new").kind) == ("same", "undefined")


def test_sparse_labels_cannot_decide_by_noise(frame, monkeypatch):
    monkeypatch.setattr("repeval_spark.studies.differences._HALF_ROWS", 100)
    table = frame(old=VECTORS, new=DAMAGED, label=[int(each) if at < 40 else None for at, each in enumerate(CLASSES)])
    report = compared(table, "old", "new", metrics="davies_bouldin", decide_by="purity")
    assert (report.verdict, report["davies_bouldin"].std_error > 0) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("lost", "place"),
    [(np.arange(ROWS) % 3 == 0, "33.3% of the rows"), (CLASSES < 2, "above all in label")],
    ids=["a third", "classes"],
)
def test_a_new_column_with_holes_is_worse(frame, lost, place):
    table = frame(
        old=VECTORS,
        new=[None if gone else each for gone, each in zip(lost, VECTORS.tolist(), strict=True)],
        label=CLASSES,
    )
    report = compared(table, "old", "new", metrics="rows", checks={"verdict": ["better", "same"]})
    assert (report.verdict, place in report.reason, "max_missing" in report.reason, report.checks[0].value) == (
        "worse",
        True,
        True,
        0,
    )
    assert compared(table, "old", "new", metrics="rows", max_missing=0.5).verdict == "same"


def test_rows_absent_from_the_new_table_leave_it_inconclusive(frame, table):
    part = frame(id=np.arange(1_200), embedding=VECTORS[:1_200])
    report = rs.compare(rs.Dataset(table, "old", label="label"), part, metrics="rows")
    assert (report.verdict, "lacks 20% of the rows" in report.reason) == ("inconclusive", True)


def test_a_constant_column_is_worse(frame):
    report = compared(frame(old=VECTORS, new=np.ones((ROWS, 4)), label=CLASSES), "old", "new")
    assert (report.verdict, report.get("retrieval_precision", "new").value) == ("worse", pytest.approx(0.2, abs=0.03))


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_a_slice_of_zeros_is_worse_and_named(frame, distance):
    table = frame(old=VECTORS, new=VECTORS * (SHOPS != "c")[:, None], label=CLASSES, shop=SHOPS)
    report = compared(table, "old", "new", metrics="rows", slice_by="shop", distance=distance)
    assert (report.verdict, "slice shop=c" in report.reason) == ("worse", True)


def test_an_error_of_zero_decides_nothing(frame):
    noise = RNG.normal(size=(400, 6))
    table = frame(old=noise, new=noise + 0.3 * RNG.normal(size=noise.shape), label=np.arange(400) % 7)
    report = compared(table, "old", "new", decide_by="pair_tp", metrics="rows")
    assert (report.verdict, report["pair_tp"].value != 0) == ("inconclusive", True)


@pytest.mark.parametrize("copies", [12, 150], ids=["on the driver", "on Spark"])
def test_copies_do_not_pass_for_neighbours(frame, copies):
    old, other = RNG.normal(size=(2, 300, 8)).repeat(copies, axis=1)
    table = frame(id=np.arange(len(old)), old=old, other=other, near=old + 1e-6 * RNG.normal(size=old.shape))
    assert [compared(table, "old", each, None, metrics="rows").verdict for each in ("other", "near")] == [
        "changed",
        "same",
    ]


def test_a_few_shuffled_rows_are_a_change_and_a_rotation_needs_a_new_index(frame):
    old = blobs(3_000, 12, 20)[0]
    new = np.vstack([old[:30][::-1], old[30:]])
    table = frame(old=old, new=new, turned=rotated(old))
    shuffled, turned = (compared(table, "old", each, None, metrics="rows") for each in ("new", "turned"))
    assert (shuffled.verdict, shuffled["neighbor_overlap"].value > 0.95, shuffled["cross_overlap"].value > 0.95) == (
        "changed",
        True,
        True,
    )
    assert (
        turned.verdict,
        turned["cross_overlap"].value < 0.1,
        "cannot share an index" in " ".join(str(turned).split()),
    ) == ("same", True, True)
