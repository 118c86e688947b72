"""Small raw logs and trajectory files in AuctionNet's CSV formats."""

import csv
import io
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bidarena import Scenario, export_dataset, generate_dataset, import_dataset
from bidarena.data.trajectories import Trajectories

SMALL_SCENARIO = Scenario(
    advertisers=6,
    ticks=5,
    impressions=60,
    base_value=0.1,
    budgets=(3, 9, 1, 20, 6, 40),
    target_cpas=4,
)


class SampleFile(NamedTuple):
    rows: list[list[str]]  # The header, followed by the data rows.
    trajectories: Trajectories  # The result of importing the rows.


def assert_trajectories_close(actual, expected, tolerance=0.0):
    """Compare every field except `policy` and `noise`, which AuctionNet's files do not store."""
    for name in {field.name for field in fields(actual)} - {"policy", "noise"}:
        np.testing.assert_allclose(
            getattr(actual, name), getattr(expected, name), tolerance, tolerance, err_msg=name
        )


def encode_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module", name="sample_files")
def make_sample_files(tmp_path_factory):
    """Return a valid `SampleFile` of two days for each file type: `raw` and `trajectories`."""
    directory = tmp_path_factory.mktemp("samples")
    dataset = generate_dataset(directory / "generated", SMALL_SCENARIO, days=2, logs=True)
    table = pa.concat_tables(map(pq.read_table, dataset.get_files("logs"))).drop_columns(
        "offeredBid"
    )
    raw_rows = [[repr(float(value)) for value in row.values()] for row in table.to_pylist()]
    exported_lines = export_dataset(dataset, directory / "exported.csv").read_text().splitlines()
    file_rows = {
        "raw": [table.column_names, *raw_rows],
        "trajectories": list(csv.reader(exported_lines)),
    }
    samples = {}
    for file_type, rows in file_rows.items():
        (path := directory / f"{file_type}.csv").write_bytes(encode_csv(rows))
        imported = import_dataset(path, directory / file_type)
        samples[file_type] = SampleFile(rows, imported.trajectories())
    return samples
