"""Reading Parquet files in chunks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet as pq

from knn_lab.data.io import limits
from knn_lab.data.io.frame import convert_series
from knn_lab.data.table import ReadOptions, Table

CHUNK_CELLS = 1_000_000


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Table]:
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if not options.is_streaming:
            limits.check_size(path, file.metadata.num_rows, len(names))
        start = 0
        for batch in file.iter_batches(CHUNK_CELLS // _count_row_values(file) + 1, columns=names):
            columns = [_convert_column(batch, index) for index in range(batch.num_columns)]
            yield Table.from_columns(path, names, columns, np.arange(start, start + len(batch)))
            start += len(batch)


def _count_row_values(file: pq.ParquetFile) -> int:
    """Count each element of a list, so that a chunk of vectors is as small as any other."""
    if not file.metadata.num_row_groups:
        return 1
    group = file.metadata.row_group(0)
    value_count = sum(group.column(index).num_values for index in range(group.num_columns))
    return max(1, value_count // max(1, group.num_rows))


def _convert_column(batch: pa.RecordBatch, index: int) -> pa.Array:
    """Restore pandas' periods and intervals, which Parquet stores as integers and structs."""
    field = batch.field(index)
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if not getattr(field.type, "extension_name", extension).startswith("pandas."):
        return batch.column(index)
    return convert_series(batch.select([index]).to_pandas().reset_index()[field.name])
