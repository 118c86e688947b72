"""Every dialect of an AuctionNet file imports identically, and errors name their location."""

import csv
import gzip
import io
import json
import random
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena import BidarenaError, import_dataset
from tests.support.log_files import assert_trajectories_close, encode_csv


def encode_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_parquet(rows, metadata=None):
    columns = [
        [cell if name.endswith("state") else float(cell) for cell in cells]
        for name, *cells in zip(*rows, strict=True)
    ]
    pq.write_table(pa.table(columns, rows[0], metadata=metadata), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def shuffle_rows(rows):
    return [rows[0], *random.Random(0).sample(rows[1:], len(rows) - 1)]


def use_decimal_commas(rows):
    return [[cell if "(" in cell else cell.replace(".", ",") for cell in row] for row in rows]


FILE_VARIANTS = {
    "semicolons.csv": lambda rows: encode_csv(rows, delimiter=";"),
    "decimal commas.csv": lambda rows: encode_csv(use_decimal_commas(rows), delimiter=";"),
    "tabs.tsv": lambda rows: encode_csv(rows, delimiter="\t"),
    "bom.csv": lambda rows: b"\xef\xbb\xbf" + encode_csv(rows),
    "crlf.CSV": lambda rows: encode_csv(rows, lineterminator="\r\n"),
    "cr.csv": lambda rows: encode_csv(rows, lineterminator="\r"),
    "quoted.csv": lambda rows: encode_csv(rows, quoting=csv.QUOTE_ALL),
    "upper.csv": lambda rows: encode_csv([[name.upper() for name in rows[0]], *rows[1:]]),
    "reordered.csv": lambda rows: encode_csv(row[::-1] for row in rows),
    "extra.csv": lambda rows: encode_csv([i or "", *row, "a, b"] for i, row in enumerate(rows)),
    "shuffled.csv": lambda rows: encode_csv(shuffle_rows(rows)),
    "blank lines.csv": lambda rows: encode_csv(rows).replace(b"\n", b"\n\n \n"),
    "empty rows.csv": lambda rows: encode_csv([*rows[:9], [""] * len(rows[0]), *rows[9:]]),
    "title.csv": lambda rows: encode_csv([["Logs, week 1"], [], *rows]),
    "joined.csv": lambda rows: encode_csv([*rows[:20], rows[0], *rows[20:]]),
    "no last newline.csv": lambda rows: encode_csv(rows)[:-1],
    "compressed.csv.gz": lambda rows: gzip.compress(encode_csv(rows)),
    "compressed.zip": lambda rows: encode_zip(
        {
            "a/1.csv": encode_csv(rows[:30]),
            "a/2.csv": encode_csv([rows[0], *rows[30:]]),
            "__MACOSX/a/._1.csv": "x",
            "README.md": "x",
        }
    ),
    "table.parquet": lambda rows: encode_parquet(shuffle_rows(rows)),
}


@pytest.fixture(name="import_bytes")
def make_importer(tmp_path, monkeypatch):
    """Return a function that imports bytes, and checks that a failure leaves no output."""
    # Small blocks make each file span several of them.
    monkeypatch.setattr("bidarena.data.tabular.csv._BLOCK_BYTES", 5000)

    def import_bytes(content, name="log.csv"):
        (tmp_path / name).write_bytes(content)
        try:
            return import_dataset(tmp_path / name, tmp_path / "out").trajectories()
        except BidarenaError:
            assert [path.name for path in tmp_path.iterdir()] == [name]
            raise

    return import_bytes


@pytest.mark.parametrize("file_type", ["raw", "trajectories"])
@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variants_import_identically(sample_files, import_bytes, file_type, name):
    rows, expected = sample_files[file_type]
    assert_trajectories_close(import_bytes(FILE_VARIANTS[name](rows), name), expected)


def replace_cell(rows, line, column, cell):
    rows = [list(row) for row in rows]
    rows[line - 1][rows[0].index(column)] = cell
    return encode_csv(rows)


def test_empty_bid_is_read_as_zero(sample_files, import_bytes):
    rows, expected = sample_files["raw"]
    bid_index = rows[0].index("bid")
    blanked = [
        [*row[:bid_index], "", *row[bid_index + 1 :]] if row[bid_index] == "0.0" else row
        for row in rows
    ]
    assert blanked != rows
    assert_trajectories_close(import_bytes(encode_csv(blanked)), expected)


def test_state_accepts_numpy_scalar_reprs(sample_files, import_bytes):
    rows, expected = sample_files["trajectories"]
    wrapped = [
        [re.sub(r"([\d.e-]+)([,)])", r"np.float64(\1)\2", cell) for cell in row] for row in rows
    ]
    assert "np.float64(1)" in wrapped[1][8]
    assert_trajectories_close(import_bytes(encode_csv(wrapped)), expected)


@pytest.mark.parametrize(
    ("file_type", "corrupt_rows", "message"),
    [
        (
            "raw",
            lambda rows: encode_csv(row[:8] + row[9:] for row in rows),
            ", line 1: .*column named `pValue`",
        ),
        (
            "raw",
            lambda rows: encode_csv(row + row[8:9] for row in rows),
            ", line 1: .*2 columns named `pValue`",
        ),
        (
            "raw",
            lambda rows: replace_cell(rows, 500, "cost", "abc"),
            ", line 500: `cost` .* got 'abc'",
        ),
        (
            "raw",
            lambda rows: replace_cell(rows, 500, "cost", "1,234"),
            ", line 500: `cost` .* got '1,234'",
        ),
        (
            "raw",
            lambda rows: b"\n\n" + replace_cell(rows, 500, "cost", "").replace(b"\n", b"\n\n", 5),
            ", line 507: `cost` .* got an empty cell",
        ),
        (
            "raw",
            lambda rows: replace_cell(rows, 9, "deliveryPeriodIndex", ""),
            ", line 9: `deliveryPeriodIndex` .* got an empty cell",
        ),
        (
            "raw",
            lambda rows: replace_cell(rows, 300, "pValue", "1.5"),
            ", line 300: `pValue` .* got 1.5",
        ),
        ("raw", lambda rows: replace_cell(rows, 300, "bid", "inf"), ", line 300: `bid` .* got inf"),
        (
            "raw",
            lambda rows: replace_cell(rows, 300, "adSlot", "1.5"),
            ", line 300: `adSlot` must be an integer",
        ),
        (
            "raw",
            lambda rows: replace_cell(rows, 3, "budget", "77"),
            ", line 3: `budget` is 77, but an earlier row",
        ),
        ("raw", lambda rows: encode_csv(rows)[:-30], ", line 721 has .* truncated"),
        ("raw", lambda rows: encode_csv(rows[:-2]), ", period 1, tick 4 has .* truncated"),
        (
            "raw",
            lambda rows: encode_csv([rows[0], *(row for row in rows[1:] if float(row[5]) < 3)]),
            ", period 0 stops early, at tick 2",
        ),
        (
            "raw",
            lambda rows: encode_csv(row for row in rows if row[5] != "1.0"),
            ", period 0 has no rows for tick 1",
        ),
        ("raw", lambda rows: encode_csv(rows + rows[1:]), ", period 0, tick 0 .* duplicated"),
        (
            "raw",
            lambda rows: encode_csv([*rows[:2], rows[1], *rows[3:]]),
            ", period 0, tick 0 has two rows",
        ),
        (
            "raw",
            lambda rows: encode_csv([rows[0], *(row for row in rows[1:] if float(row[7]) % 2)]),
            ", period 0: .*Impressions may be missing",
        ),
        (
            "raw",
            lambda rows: encode_csv(
                [rows[0], *([*row[:6], 0, *row[7:-1], 1] for row in rows[1:] if row[5] == "0.0")]
            ),
            ", period 0 stops early, at tick 0",
        ),
        ("raw", lambda rows: encode_csv(rows[:1]), " contains no rows"),
        ("raw", lambda rows: b"", ": no header"),
        ("raw", lambda rows: encode_csv(rows).decode().encode("utf-16"), ".*UTF-8"),
        (
            "trajectories",
            lambda rows: replace_cell(rows, 7, "state", "(1, 2)"),
            ", line 7: `state` must be a tuple of 16",
        ),
        (
            "trajectories",
            lambda rows: replace_cell(rows, 7, "state", "(" + "1, " * 15 + "exit())"),
            ", line 7: `state` .* got 'exit",
        ),
        (
            "trajectories",
            lambda rows: replace_cell(rows, 7, "state", "(" + "1, " * 15 + "nan)"),
            ", line 7: `state` .* got nan",
        ),
        (
            "trajectories",
            lambda rows: encode_csv(rows[:-1]),
            ": period 1, advertiser 5 stops at tick 3",
        ),
        (
            "trajectories",
            lambda rows: encode_csv(rows[:2] + rows[3:]),
            ": period 0, advertiser 0 has no row for tick 1",
        ),
        (
            "trajectories",
            lambda rows: encode_csv(rows + rows[1:]),
            ": period 0, advertiser 0 has tick 0 twice",
        ),
    ],
)
def test_invalid_file_error_names_location_and_leaves_no_output(
    sample_files, import_bytes, file_type, corrupt_rows, message
):
    with pytest.raises(BidarenaError, match="log.csv" + message):
        import_bytes(corrupt_rows(sample_files[file_type].rows))


@pytest.mark.parametrize("name", ["compressed.csv.gz", "compressed.zip", "table.parquet"])
def test_truncated_archive_is_rejected(sample_files, import_bytes, name):
    with pytest.raises(BidarenaError, match=f"{name} is corrupt or truncated"):
        import_bytes(FILE_VARIANTS[name](sample_files["raw"].rows)[:-100], name)


@settings(max_examples=150)
@given(
    st.sampled_from(["raw", "trajectories"]),
    st.floats(0, 1),
    st.integers(0, 200),
    st.text(',;"\n\r.-e09x\0é', max_size=4),
)
def test_corrupted_file_imports_or_raises_bidarena_error(
    sample_files, tmp_path_factory, file_type, position, length, inserted_text
):
    content, directory = encode_csv(sample_files[file_type].rows), tmp_path_factory.mktemp("fuzz")
    offset = int(position * len(content))
    end = offset + length % 3 * length
    (directory / "log.csv").write_bytes(content[:offset] + inserted_text.encode() + content[end:])
    try:
        data = import_dataset(directory / "log.csv", directory / "out").trajectories()
    except BidarenaError as error:
        assert "log.csv" in str(error)
    else:
        assert np.isfinite(data.state).all()


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"ticks": 0}, "ticks"),
        ({"reach": [float("nan")]}, "reach"),
        ({"rule": {"slots": 1, "reserve": "0", "first_price": False}}, "rule.reserve"),
        ({"rule": {"slots": 2, "reserve": 0, "first_price": False}}, "rule.slots"),
    ],
)
def test_invalid_parquet_metadata_error_names_field(sample_files, import_bytes, change, field):
    metadata = {"bidarena": json.dumps({"ticks": 5, "reach": [1], "rule": None} | change)}
    with pytest.raises(BidarenaError, match=f"metadata of .*log.parquet is corrupt: .*{field}"):
        import_bytes(encode_parquet(sample_files["raw"].rows, metadata), "log.parquet")


def test_mixed_file_types_are_rejected(sample_files, import_bytes):
    members = {f"{name}.csv": encode_csv(sample.rows) for name, sample in sample_files.items()}
    with pytest.raises(BidarenaError, match="Import the two types separately"):
        import_bytes(encode_zip(members), "mixed.zip")
