"""Objects survive being cut into rows, however the rows are then batched."""

import numpy as np
import pyarrow as pa
import pytest

from repeval_spark.engine import Message
from repeval_spark.spark import wire


@pytest.mark.parametrize("seed", range(6))
def test_messages_come_back_whole(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([0, 9_000_000, *range(2_020, 2_050), *rng.integers(50_000, size=20)])
    sent = [Message(int(rng.integers(2)), int(rng.integers(2)), rng.bytes(size)) for size in sizes]
    batches = list(wire.packed(sent))
    assert max(each.nbytes for each in batches) < 9 * 2**20
    rows = pa.Table.from_batches(batches).combine_chunks()
    if seed % 2:  # as under spark.sql.execution.arrow.useLargeVarTypes
        rows = rows.set_column(4, "data", rows["data"].cast(pa.large_binary()))
    assert list(wire.unpacked(rows.to_batches(int(rng.integers(1, 300))))) == sent
