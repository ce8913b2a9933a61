"""Merged summaries equal those of the whole, and hashes depend on values alone."""

import numpy as np
import pytest

from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block
from repeval_spark.kernels.moments import Comoments, GroupMoments
from repeval_spark.kernels.strata import StratifiedSample
from tests.memory import block


def parts(rng, rows):
    return np.split(rng.permutation(rows), np.sort(rng.integers(rows, size=4)))


@pytest.mark.parametrize("seed", range(8))
def test_moments_merge(seed):
    rng = np.random.default_rng(seed)
    offset = 10.0 ** rng.integers(9)
    points, codes = offset + rng.normal(size=(300, 3)), rng.integers(5, size=300)
    pieces = [GroupMoments.of(points[rows], codes[rows], 6) for rows in parts(rng, 300)]
    merged, small = sum(pieces[1:], pieces[0]), points - offset
    assert merged.sizes.tolist() == np.bincount(codes, minlength=6).tolist()
    assert merged.within == pytest.approx(
        sum(small[codes == c].var(axis=0).sum() * (codes == c).sum() for c in range(5))
    )
    assert merged.within + merged.between == pytest.approx(300 * small.var(axis=0).sum())


@pytest.mark.parametrize("seed", range(8))
def test_comoments_merge(seed):
    rng = np.random.default_rng(seed)
    left, right = 1e6 + rng.normal(size=(200, 3)), rng.normal(size=(200, 2))
    pieces = [Comoments.of(left[rows], right[rows]) for rows in parts(rng, 200)]
    expected = 199 * np.cov(left - 1e6, right, rowvar=False)[:3, 3:]
    np.testing.assert_allclose(sum(pieces[1:], pieces[0]).products, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_quotas_merge_and_miss_no_stratum(seed):
    from dataclasses import replace

    rng = np.random.default_rng(seed)
    strata = np.append(rng.integers(3, size=499), 3)
    rows = replace(block(rng.normal(size=500)), codes=strata[:, None])
    pieces = [StratifiedSample.of(rows.take(each), strata[each], 20, 4) for each in parts(rng, 500)]
    merged = sum(pieces[1:], pieces[0])
    assert merged.rows.keys.tolist() == StratifiedSample.of(rows, strata, 20, 4).rows.keys.tolist()
    assert (np.bincount(merged.strata) >= [4, 4, 4, 1]).all()


def test_content_hash_ignores_type_and_the_sign_of_zero():
    vectors = np.float32([[0.0, 1.5, -3], [0.1, 2, 7]])
    same = vectors.astype(np.float64)
    same[0, 0] = -0.0
    assert hashing.content_hash(vectors).tolist() == hashing.content_hash(same).tolist()


def test_content_hash_tells_close_and_sign_flipped_vectors_apart():
    signs = (2.0 * ((np.arange(2**17)[:, None] >> np.arange(17)) & 1) - 1).astype(np.float32)
    assert len(set(hashing.content_hash(signs).tolist())) == 2**17
    assert len(set(hashing.content_hash(1e8 + np.arange(1000)[:, None] / 1000).tolist())) == 1000


@pytest.mark.parametrize("seed", range(6))
def test_updating_in_place_equals_starting_afresh(seed):
    rng = np.random.default_rng(seed)
    rows, strata = Block(5 + rng.normal(size=(900, 3)), rng.permutation(900).astype(np.uint64)), rng.geometric(0.3, 900)
    sizes = [(40, 3), (0, 5), (30, 0)][seed % 3]
    first, *later = np.split(np.arange(900), np.sort(rng.choice(np.arange(1, 900), 5, replace=False)))
    sample, scatter = StratifiedSample.of(rows.take(first), strata[first], *sizes), Comoments.of(rows.vectors[first])
    for part in later:
        sample, scatter = sample.updated(rows.take(part), strata[part]), scatter.updated(rows.vectors[part])
    assert sample.rows.keys.tolist() == StratifiedSample.of(rows, strata, *sizes).rows.keys.tolist()
    assert scatter.products == pytest.approx(899 * np.cov(rows.vectors.T))
