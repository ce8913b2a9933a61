"""Reading vectors straight from Parquet files, for rows whose places Spark has given."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from repeval_spark.errors import first_line
from repeval_spark.kernels.arrays import runs

FILE, ROW = "place_file", "place_row"

Stored = Mapping[str, tuple[str, pa.DataType]]  # for each side's `vector`: its column in the files, and its numbers


def with_vectors(stored: Stored, rows: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches of at most `rows` rows, with vectors in place of `FILE` and `ROW`."""
    cursor = None
    for batch in (whole.slice(start, rows) for whole in batches for start in range(0, len(whole), rows)):
        columns, found = dict(zip(batch.schema.names, batch.columns, strict=True)), list[dict[str, pa.Array]]()
        files, places = columns.pop(FILE), columns.pop(ROW).to_numpy()
        changes = pc.not_equal(files[1:], files[:-1]).to_numpy(zero_copy_only=False) | (np.diff(places) <= 0)
        for _, part in runs(np.append(0, changes.cumsum())):
            path = unquote(files[part.start].as_py())
            try:
                cursor = cursor if cursor and cursor.path == path else _Cursor(path, stored, rows)
                found += cursor.take(places[part])
            except (pa.ArrowException, OSError) as error:
                raise OSError(f"[UNREADABLE_FILE] {path}: {first_line(error)}") from None
        for role in stored:
            columns[role] = found[0][role] if len(found) == 1 else pa.concat_arrays([each[role] for each in found])
        yield pa.RecordBatch.from_pydict(columns)


def obstacle(stored: Stored, paths: Iterable[str]) -> str | None:
    """Why this process would not find in these files what Spark does."""
    try:
        for at, path in enumerate(paths):
            cursor = _Cursor(path, stored, 1)
            for role, name in cursor.names.items():
                kind = cursor.file.schema_arrow.field(name).type
                if not isinstance(kind, pa.ListType | pa.LargeListType) or kind.value_type != stored[role][1]:
                    return f"a file holds {name!r} as {kind}"
            if not at and cursor.ends[-1]:
                list(cursor.take(np.zeros(1, int)))
    except (pa.ArrowException, OSError, KeyError) as error:
        return f"the Python workers cannot read the files ({first_line(error).rstrip('.')})"
    return None


class _Cursor:
    """Decodes a file's vectors forwards, a batch at a time, and skips the row groups that hold no wanted row."""

    def __init__(self, path: str, stored: Stored, rows: int) -> None:
        self.path, self.stored, self.rows = path, stored, rows
        self.file = pq.ParquetFile(re.sub("^file:/+", "/", re.sub("^s3[an]:", "s3:", path)), buffer_size=2**20)
        metadata, held = self.file.metadata, {name.lower(): name for name in self.file.schema_arrow.names}
        # A file that was written before the column was added has only nulls in it.
        self.names = {role: held[name.lower()] for role, (name, _) in stored.items() if name.lower() in held}
        self.ends = np.cumsum([0, *(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))])
        self.start = self.stop = self.group_end = 0

    def take(self, places: np.ndarray) -> Iterator[dict[str, pa.Array]]:
        """`places` ascend."""
        while len(places):
            taken = len(places)
            if self.names:
                self._reach(int(places[0]))
                taken = int(np.searchsorted(places, self.stop))
            yield {role: self._column(role, places[:taken] - self.start) for role in self.stored}
            places = places[taken:]

    def _reach(self, place: int) -> None:
        if not self.start <= place < self.group_end:
            group = int(np.searchsorted(self.ends, place, "right")) - 1
            self.stop, self.group_end = self.ends[group : group + 2]
            self.batches = self.file.iter_batches(self.rows, [group], list({*self.names.values()}), use_threads=False)
        while place >= self.stop:
            self.batch = next(self.batches)
            self.start, self.stop = self.stop, self.stop + len(self.batch)

    def _column(self, role: str, rows: np.ndarray) -> pa.Array:
        kind = pa.list_(self.stored[role][1])
        if role not in self.names:
            return pa.nulls(len(rows), kind)
        column = self.batch[self.names[role]].cast(kind)
        return column.slice(rows[0], len(rows)) if rows[-1] - rows[0] < len(rows) else column.take(rows)
