"""The schemas that table readers match files against, and the validated batches that they yield."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array
from bidarena.market.cpu.jit import borrow_array, kernel

type RowLocator = Callable[[int], str]  # Maps a row's index to a text such as "a.csv, line 7".

TRUNCATION_HINT = "The file may be truncated."
DUPLICATE_HINT = "A row or a file may be duplicated."
_SCAN_CHUNK_SIZE = 1024


class Column(NamedTuple):
    """A numeric column, and the constraints on its values."""

    name: str
    minimum: float = 0
    maximum: float = 1e30
    is_integer: bool = False
    nullable: bool = False  # Whether a cell may be empty. It is then read as NaN.
    optional: bool = False  # Whether the column may be absent. Every cell is then NaN.


@dataclass(frozen=True)
class TableSchema:
    """The columns of one type of table.

    Attributes:
        description: A noun phrase for error messages, such as "an AuctionNet log".
        numeric_columns: The columns that are parsed as float64.
        text_column: The name of a column that is passed on unparsed, if any.
    """

    description: str
    numeric_columns: tuple[Column, ...]
    text_column: str | None = None

    @property
    def column_names(self) -> list[str]:
        names = [column.name for column in self.numeric_columns]
        return [*names, self.text_column] if self.text_column else names


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of a file. `batch[name]` is a numeric column."""

    schema: TableSchema
    values: Float64Array  # [column, row], validated against `schema`.
    text: pa.ChunkedArray | None
    locate_row: RowLocator
    metadata: Mapping[bytes, bytes]  # The key-value metadata of a Parquet file.

    def __getitem__(self, name: str) -> Float64Array:
        return self.values[self.schema.column_names.index(name)]


def normalize_name(name: str) -> str:
    """Return a column name in lowercase, without spaces and punctuation."""
    return re.sub(r"[^\w\0]|_", "", name).lower()


def count_matching_columns(header: Sequence[str], schema: TableSchema) -> int:
    return len(set(map(normalize_name, header)) & set(map(normalize_name, schema.column_names)))


def match_header(
    header: Sequence[str], schemas: Sequence[TableSchema], location: str
) -> tuple[TableSchema, dict[str, int]]:
    """Return the schema that matches `header` best, and the index in `header` of each column."""
    schema = max(schemas, key=lambda schema: count_matching_columns(header, schema))
    header_names, indices = list(map(normalize_name, header)), {}
    for name in schema.column_names:
        if (match_count := header_names.count(normalize_name(name))) > 1:
            raise BidarenaError(f"{location}: the header has {match_count} columns named `{name}`.")
        if match_count:
            indices[name] = header_names.index(normalize_name(name))
    satisfied = indices.keys() | {
        column.name for column in schema.numeric_columns if column.optional
    }
    if missing := [f"`{name}`" for name in schema.column_names if name not in satisfied]:
        names = " and ".join(missing)
        raise BidarenaError(f"{location}: {schema.description} must have a column named {names}.")
    return schema, indices


def make_row_batch(schema: TableSchema, table: pa.Table, locate_row: RowLocator) -> RowBatch:
    """Validate `table`, which has the column names of `schema` and float64 numeric columns."""
    values = np.empty((len(schema.numeric_columns), len(table)))
    for cells, column in zip(values, schema.numeric_columns, strict=True):
        if column.name not in table.column_names:
            cells[:] = np.nan
            continue
        chunks = table[column.name].chunks
        np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks], out=cells)
        low, high = float(column.minimum), float(column.maximum)
        if (row := _find_invalid_cell(cells, low, high, column.is_integer, column.nullable)) >= 0:
            value = "an empty cell or NaN" if np.isnan(cells[row]) else f"{cells[row]:g}"
            noun = "an integer" if column.is_integer else "a number"
            constraint = f"`{column.name}` must be {noun} from {low:g} to {high:g}"
            raise BidarenaError(f"{locate_row(row)}: {constraint}, got {value}.")
    text = table[schema.text_column] if schema.text_column else None
    return RowBatch(schema, values, text, locate_row, table.schema.metadata or {})


@kernel
def _find_invalid_cell(
    cells: Float64Array, low: float, high: float, is_integer: bool, nullable: bool
) -> int:
    """Return the index of the first invalid cell, or -1. The branchless inner loop vectorizes."""
    cells = borrow_array(cells)
    for start in range(0, len(cells), _SCAN_CHUNK_SIZE):
        chunk, offset = cells[start : start + _SCAN_CHUNK_SIZE], _SCAN_CHUNK_SIZE
        for i in range(len(chunk)):
            x = chunk[i]
            is_valid = (x >= low) & (x <= high) & ((not is_integer) | (x == np.floor(x)))
            offset = min(offset, _SCAN_CHUNK_SIZE if is_valid | (nullable & (x != x)) else i)
        if offset < _SCAN_CHUNK_SIZE:
            return start + offset
    return -1
