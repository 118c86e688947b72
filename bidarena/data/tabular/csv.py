"""Streams a CSV file in blocks. Arrow parses them, and Python only filters rows or finds errors."""

import csv
import re
from collections.abc import Iterator, Sequence
from io import Reader

import pyarrow as pa
from pyarrow import csv as arrow_csv

from bidarena.data.tabular import schema as table_schema
from bidarena.data.tabular.schema import RowBatch, TableSchema, normalize_name
from bidarena.errors import BidarenaError

_BLOCK_BYTES = 16 * 2**20
_SAMPLE_BYTES = 2**18  # The prefix of a file in which its header and dialect are detected.
_MAX_HEADER_LINE = 50
_MIN_MATCHING_COLUMNS = 3
_DELIMITERS = ",;\t|"
_NULL_VALUES = ["", "NA", "N/A", "NaN", "nan", "null", "NULL", "None"]


def read_csv_batches(
    stream: Reader[bytes], name: str, schemas: Sequence[TableSchema]
) -> Iterator[RowBatch]:
    """Yield the rows of `stream`, whose header selects one of `schemas`. `name` labels errors."""
    data = stream.read(_BLOCK_BYTES)
    parser = _CsvParser(data[:_SAMPLE_BYTES].splitlines(keepends=True), name, schemas)
    data, line_number = data[parser.data_offset :], parser.header_line_number + 1
    newline = b"\r" if b"\r" in data and b"\n" not in data else b"\n"
    while data:
        next_block = stream.read(_BLOCK_BYTES)
        end = data.rfind(newline) + 1 if next_block else len(data)
        if not end and len(data) > _BLOCK_BYTES:
            raise BidarenaError(f"{name}, line {line_number:,} exceeds {_BLOCK_BYTES >> 20} MiB.")
        if batch := parser.parse_block(memoryview(data)[:end], line_number):
            yield batch
        line_number += data.count(newline, 0, end)
        data = data[end:] + next_block


def read_csv_schema(
    stream: Reader[bytes], name: str, schemas: Sequence[TableSchema]
) -> TableSchema:
    """Return the one of `schemas` that the header of `stream` selects, without parsing a row."""
    return _CsvParser(stream.read(_SAMPLE_BYTES).splitlines(keepends=True), name, schemas).schema


def _split_cells(line: bytes, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line.decode(errors="replace")], delimiter=delimiter))
    except csv.Error:
        return []


def _find_header(lines: list[bytes], name: str, schemas: Sequence[TableSchema]) -> tuple[int, str]:
    """Return the index and the delimiter of the first line that matches the most column names."""
    candidates = (
        (table_schema.count_matching_columns(_split_cells(line, delimiter), s), -index, delimiter)
        for index, line in enumerate(lines[:_MAX_HEADER_LINE])
        for delimiter in _DELIMITERS
        for s in schemas
    )
    match_count, negated_index, delimiter = max(candidates, default=(0, 0, ","))
    if match_count < _MIN_MATCHING_COLUMNS:
        raise BidarenaError(
            f"{name}: no header in the first {_MAX_HEADER_LINE} lines. The file must be UTF-8 text "
            f"with the columns of {' or '.join(schema.description for schema in schemas)}."
        )
    return -negated_index, delimiter


class _CsvParser:
    """Parses the blocks of one file, with the header and dialect detected in its first `lines`."""

    def __init__(self, lines: list[bytes], name: str, schemas: Sequence[TableSchema]) -> None:
        header_index, self._delimiter = _find_header(lines, name, schemas)
        self._name, self._header = name, _split_cells(lines[header_index], self._delimiter)
        self.header_line_number = start = header_index + 1
        self.data_offset = sum(map(len, lines[:start]))
        location = f"{name}, line {start}"
        self.schema, self._indices = table_schema.match_header(self._header, schemas, location)
        self._numeric_indices = self._indices.copy()
        self._numeric_indices.pop(self.schema.text_column or "", None)
        # A comma is the decimal mark only if no number has a point, so 1,234 next to 0.5 is an
        # error. The sample's last line may be incomplete.
        rows = (_split_cells(line, self._delimiter) for line in lines[start:-1] or lines[start:])
        full_rows = (row for row in rows if len(row) == len(self._header))
        sample = " ".join(row[i] for row in full_rows for i in self._numeric_indices.values())
        self._decimal_mark = "," if "," in sample and "." not in sample else "."

    def parse_block(self, data: memoryview, first_line_number: int) -> RowBatch | None:
        """Parse complete lines. Return None if they contain no data row."""

        def locate_row(row: int) -> str:
            return f"{self._name}, line {self._filter_lines(data, first_line_number)[row][0]:,}"

        try:
            table = self._parse_table(data)
            needs_filtering = table.column(0).null_count > 0  # Empty rows parse as nulls.
        except pa.ArrowInvalid:
            needs_filtering = True
        if needs_filtering:
            lines = self._filter_lines(data, first_line_number)
            try:
                table = self._parse_table(b"\n".join(line for _, line in lines)) if lines else []
            except pa.ArrowInvalid as error:
                raise BidarenaError(self._describe_error(lines)) from error
        return table_schema.make_row_batch(self.schema, table, locate_row) if len(table) else None

    def _parse_table(self, data: bytes | memoryview) -> pa.Table:
        names = [f"ignored {index}" for index in range(len(self._header))]
        types = {}
        for name, index in self._indices.items():
            names[index] = name
            types[name] = pa.float64() if name in self._numeric_indices else pa.string()
        convert_options = arrow_csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_NULL_VALUES,
            decimal_point=self._decimal_mark,
        )
        read_options = arrow_csv.ReadOptions(column_names=names, block_size=2**20)
        parse_options = arrow_csv.ParseOptions(delimiter=self._delimiter)
        source = pa.BufferReader(data)
        return arrow_csv.read_csv(source, read_options, parse_options, convert_options)

    def _filter_lines(self, data: memoryview, first_line_number: int) -> list[tuple[int, bytes]]:
        """Number the lines, and drop blank lines, rows of empty cells and repeated headers."""
        padding, header = f' \t"{self._delimiter}'.encode(), normalize_name("".join(self._header))
        starts_with_digit = re.compile(rb'[\s"]*\d').match
        return [
            (line_number, line)
            for line_number, line in enumerate(bytes(data).splitlines(), first_line_number)
            if starts_with_digit(line)
            or (line.strip(padding) and normalize_name(line.decode(errors="replace")) != header)
        ]

    def _describe_error(self, lines: list[tuple[int, bytes]]) -> str:
        """Find by bisection the first of `lines` that Arrow rejects, and return the reason."""
        while len(lines) > 1:
            first_half = lines[: len(lines) // 2]
            try:
                self._parse_table(b"\n".join(line for _, line in first_half))
                lines = lines[len(first_half) :]
            except pa.ArrowInvalid:
                lines = first_half
        line_number, line = lines[0]
        cells, location = _split_cells(line, self._delimiter), f"{self._name}, line {line_number:,}"
        if len(cells) != (column_count := len(self._header)):
            hint = f" {table_schema.TRUNCATION_HINT}" if len(cells) < column_count else ""
            return f"{location} has {len(cells)} cells, but the header has {column_count}.{hint}"
        mark = re.escape(self._decimal_mark)
        number = re.compile(rf"[ \t]*[-+]?(?=.?\d)\d*{mark}?\d*([eE][-+]?\d+)?[ \t]*", re.ASCII)
        for name, index in self._numeric_indices.items():
            if cells[index] not in _NULL_VALUES and not number.fullmatch(cells[index]):
                return f"{location}: `{name}` must be numeric, got {cells[index][:40]!r}."
        return f"{location} is not valid UTF-8 CSV."
