"""Streams tables from CSV, gzip, zip and Parquet files."""

import contextlib
import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from bidarena.data.tabular.csv import read_csv_batches, read_csv_schema
from bidarena.data.tabular.schema import RowBatch, TableSchema, make_row_batch, match_header
from bidarena.errors import BidarenaError

_IGNORED_SUFFIXES = (".md", ".pdf", ".html", ".json", ".py", ".ipynb", ".pickle", ".png", ".jpg")
_LFS_POINTER_PREFIX = b"version https://git-lfs.github.com/spec/"
_DECODING_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)
_PARQUET_BATCH_ROWS = 250_000
_MAX_ARCHIVE_DEPTH = 2


def is_table(path: PurePath) -> bool:
    """Return whether to read a file inside a directory or a zip archive.

    A file of unknown type counts as a table, so that it is rejected and not silently skipped.
    """
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    is_documentation = path.stem.lower() in ("readme", "license", "licence", "notice")
    return not (is_hidden or is_documentation or path.suffix.lower() in _IGNORED_SUFFIXES)


def read_schemas(path: Path, schemas: Sequence[TableSchema]) -> dict[str, TableSchema]:
    """Read only the headers of a file, and return the schema of each of its tables, by name.

    Raises:
        BidarenaError: If the file is unreadable, or a header matches none of `schemas`.
    """
    matches = {}
    for name, stream in _open_tables(path):
        with _report_corruption(name):
            if _has_suffix(name, ".parquet"):
                matches[name] = match_header(pq.read_schema(stream).names, schemas, name)[0]
            else:
                matches[name] = read_csv_schema(stream, name, schemas)
    return matches


def read_batches(
    path: Path, schemas: Sequence[TableSchema], table_name: str | None = None
) -> Iterator[RowBatch]:
    """Yield the rows of a file, or only of its table `table_name`. Headers select from `schemas`.

    Raises:
        BidarenaError: If the file is unreadable or invalid. The message names it, and any row.
    """
    for name, stream in _open_tables(path, table_name):
        read_table = _read_parquet if _has_suffix(name, ".parquet") else read_csv_batches
        row_count = 0
        try:
            for batch in read_table(stream, name, schemas):
                row_count += batch.values.shape[1]
                yield batch
        except _DECODING_ERRORS as error:
            message = f"{name} is corrupt or truncated after {row_count:,} rows: {error}"
            raise BidarenaError(message) from error
        if not row_count:
            raise BidarenaError(f"{name} contains no rows.")


def _has_suffix(name: str, suffix: str) -> bool:
    return PurePath(name).suffix.lower() == suffix


@contextlib.contextmanager
def _report_corruption(name: str) -> Iterator[None]:
    try:
        yield
    except _DECODING_ERRORS as error:
        raise BidarenaError(f"{name} is corrupt or truncated: {error}") from error


def _open_tables(path: Path, table_name: str | None = None) -> Iterator[tuple[str, Any]]:
    """Yield the name and the decompressed stream of each table in a file, or of `table_name`."""
    try:
        with path.open("rb") as stream:
            yield from _unpack_stream(stream, str(path), table_name, 0)
    except (FileNotFoundError, PermissionError) as error:
        raise BidarenaError(f"Cannot read {path}: {error.strerror}.") from error


def _unpack_stream(
    stream: Any, name: str, table_name: str | None, depth: int
) -> Iterator[tuple[str, Any]]:
    """Select a decoder by the suffix of `name`. `depth` counts the enclosing archives."""
    if depth > _MAX_ARCHIVE_DEPTH:
        raise BidarenaError(f"{name}: at most {_MAX_ARCHIVE_DEPTH} zip archives may be nested.")
    with _report_corruption(name):
        if stream.peek(len(_LFS_POINTER_PREFIX)).startswith(_LFS_POINTER_PREFIX):
            raise BidarenaError(
                f"{name} is a Git LFS pointer, not the data. Download the file with `git lfs pull`."
            )
        if not _has_suffix(name, ".zip"):
            if table_name in (None, name):
                yield name, gzip.GzipFile(fileobj=stream) if _has_suffix(name, ".gz") else stream
            return
        with zipfile.ZipFile(stream) as archive:
            members = [m for m in archive.infolist() if is_table(PurePath(m.filename))]
            if all(member.is_dir() for member in members):
                raise BidarenaError(f"{name} contains no rows.")
            for member in members:
                member_name = f"{name}/{member.filename}"
                if not member.is_dir() and (table_name or member_name).startswith(member_name):
                    with archive.open(member) as file:
                        yield from _unpack_stream(file, member_name, table_name, depth + 1)


def _read_parquet(file: IO[bytes], name: str, schemas: Sequence[TableSchema]) -> Iterator[RowBatch]:
    def locate_row(row_offset: int, row: int) -> str:
        return f"{name}, row {row_offset + row + 1:,}"

    reader = pq.ParquetFile(file, pre_buffer=False)
    header, metadata, row_offset = reader.schema_arrow.names, reader.schema_arrow.metadata, 0
    schema, indices = match_header(header, schemas, name)
    stored_names = {column: header[index] for column, index in indices.items()}
    for batch in reader.iter_batches(_PARQUET_BATCH_ROWS, columns=list(stored_names.values())):
        locate_batch_row = partial(locate_row, row_offset)
        columns = {column: batch[stored_name] for column, stored_name in stored_names.items()}
        for column in columns.keys() - {schema.text_column}:
            columns[column] = to_float64(columns[column], column, locate_batch_row)
        yield make_row_batch(schema, pa.table(columns, metadata=metadata), locate_batch_row)
        row_offset += len(batch)


def to_float64(cells: pa.Array, column: str, locate_cell: Callable[[int], str]) -> pa.Array:
    """Cast `cells` to float64, or find the first nonnumeric cell by bisection and report it."""
    try:
        return cells.cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        start, stop = 0, len(cells)
        while stop - start > 1:
            middle = (start + stop) // 2
            try:
                cells[start:middle].cast(pa.float64())
                start = middle
            except pa.ArrowException:
                stop = middle
        problem = f"`{column}` must be numeric, got {str(cells[start])[:40]!r}"
        raise BidarenaError(f"{locate_cell(start)}: {problem}.") from error
