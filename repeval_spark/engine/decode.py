"""The one step from Arrow batches to blocks of usable vectors, and back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from repeval_spark.kernels import hashing
from repeval_spark.kernels.block import Block, block_rows
from repeval_spark.kernels.health import Fault

BITS_A_NUMBER = {"float32": 32, "float64": 64, "float16": 16, "int8": 8, "bits": 1}
_LARGEST = 1e100  # sums of squares of anything larger could overflow a double
ABSENT = -1  # in place of a fault: the side's table does not have the row


def side_column(name: str, which: int) -> str:
    return f"other_{which}_{name}" if which else name


@dataclass(frozen=True)
class Decoder:
    """Reads batches with `key`, a `vector` for each side, and any other columns, which it passes on.

    A row is usable only if every side's vector is.
    """

    dimensions: tuple[int, ...]
    cosine: bool
    seed: int | None  # None: the keys are already final
    by_content: bool = False  # whether the first side's vector helps to key the rows, where ids alone cannot

    def blocks(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
        most = block_rows(max(self.dimensions))
        for batch in batches:
            step = -(-batch.num_rows // max(1, -(-batch.num_rows // most)))
            for start in range(0, batch.num_rows, max(step, 1)):
                yield self._block(batch.slice(start, step))

    def _block(self, batch: pa.RecordBatch) -> Block:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        keys = columns.pop("key").to_numpy().view(np.uint64)
        read = [
            _matrix(columns.pop(side_column("vector", at)), size, self.cosine)
            for at, size in enumerate(self.dimensions)
        ]
        present = [columns.pop(side_column("present", at), None) for at in range(len(read))]
        block = Block(read[0][0], keys, self.cosine, columns, None, tuple(each[0] for each in read[1:]))
        faulty = np.any([faults for _, faults, _ in read], axis=0)
        if len(bad := np.flatnonzero(faulty)):
            about = {name: column.take(bad) for name, column in columns.items()}
            for at, ((_, faults, lengths), has) in enumerate(zip(read, present, strict=True)):
                own = np.where(faults[bad] == Fault.NONE, Fault.UNPAIRED, faults[bad])
                own = (
                    own
                    if has is None
                    else np.where(has.take(bad).is_null().to_numpy(zero_copy_only=False), ABSENT, own)
                )
                about |= {side_column("fault", at): own, side_column("length", at): lengths[bad].astype(np.int64)}
            block = replace(block.take(~faulty), rejected=pa.table(about))
        keys = block.keys ^ hashing.content_hash(block.vectors) if self.by_content else block.keys
        return replace(block, keys=keys if self.seed is None else hashing.draw(keys, self.seed))


def side_of(which: int, block: Block) -> Block:
    """One side alone, with its own vectors, cluster column and faults."""

    def own(names: Iterable[str]) -> dict[str, str]:
        shared = {name: name for name in names if not name.startswith(("other_", "cluster", "fault", "length"))}
        return shared | {
            name: side_column(name, which)
            for name in ("cluster", "fault", "length")
            if side_column(name, which) in names
        }

    rejected = block.rejected
    if rejected is not None:
        rejected = pa.table({name: rejected[source] for name, source in own(rejected.column_names).items()})
        rejected = rejected.filter(rejected["fault"].to_numpy() != ABSENT)
    columns = {name: block.columns[source] for name, source in own(block.columns).items()}
    return Block((block.vectors, *block.others)[which], block.keys, block.cosine, columns, rejected=rejected)


def list_array(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, np.ascontiguousarray(matrix).ravel())


def _matrix(column: pa.Array, dimension: int, cosine: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for every list, each row's fault, and its length. With no fault, the matrix is a view of Arrow's memory."""
    values, lengths = _unpacked(column) if pa.types.is_struct(column.type) else _flat(column)
    starts = np.cumsum(lengths) - lengths
    faults = np.where(lengths == dimension, Fault.NONE, Fault.WRONG_LENGTH).astype(np.int8)
    if not (finite := np.isfinite(values) if values.dtype == np.float32 else np.abs(values) < _LARGEST).all():
        faults[np.searchsorted(starts, np.flatnonzero(~finite), side="right") - 1] = Fault.NON_FINITE
    if column.null_count:
        faults[column.is_null().to_numpy(zero_copy_only=False)] = Fault.NULL
    if faults.any():
        matrix = np.zeros((len(column), dimension), values.dtype)
        matrix[faults == Fault.NONE] = values[np.repeat(faults == Fault.NONE, lengths)].reshape(-1, dimension)
    else:
        matrix = values.reshape(-1, dimension)
    if cosine:
        faults[(faults == Fault.NONE) & ~matrix.any(axis=1)] = Fault.ZERO
    return _narrowed(matrix), faults, lengths


def _flat(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of all the lists, with NaN for a null, and each list's length."""
    offsets = column.offsets.to_numpy()
    return column.values.slice(offsets[0], offsets[-1] - offsets[0]).to_numpy(zero_copy_only=False), np.diff(offsets)


def _unpacked(column: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Like `_flat`, for little-endian bytes or lists of packed bits. The struct's one field names the format."""
    form, packed = column.type[0].name, column.flatten()[0]
    if pa.types.is_list(packed.type):
        numbers, sizes = _flat(packed)
        sound = (numbers >= -128) & (numbers <= 255) & (numbers == np.round(numbers))
        data = np.where(sound, numbers, 0).astype(np.int16).astype(np.uint8)
    else:
        rows = [each or b"" for each in packed.to_pylist()]
        rows = [b"" if len(each) * 8 % BITS_A_NUMBER[form] else each for each in rows]  # cut within a number
        data, sizes = np.frombuffer(b"".join(rows), np.uint8), np.array([len(each) for each in rows])
        sound = np.ones(1, bool)
    if form != "bits":
        values = data.view(np.dtype(form).newbyteorder("<"))
        return values.astype(np.result_type(values, np.float32), copy=False), sizes * 8 // BITS_A_NUMBER[form]
    signs = np.unpackbits(data).astype(np.float32) * 2 - 1
    return signs if sound.all() else np.where(np.repeat(sound, 8), signs, np.float32("nan")), sizes * 8


def _narrowed(matrix: np.ndarray) -> np.ndarray:
    """float32 if that loses nothing, as when a model's output was stored as doubles; else float64."""
    if matrix.dtype == np.float32:
        return matrix
    with np.errstate(over="ignore"):
        single = matrix.astype(np.float32)
    return single if np.array_equal(single, matrix) else matrix.astype(np.float64, copy=False)
