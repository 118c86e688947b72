"""AuctionNet's logs and trajectories keep their values through import, replay and export."""

import csv
import gzip
import re

import numpy as np
import pyarrow.parquet as pq
import pytest

import bidarena
from bidarena import export_dataset, generate_dataset, import_dataset
from tests.support.log_files import assert_trajectories_close
from tests.support.markets import RecordingAgent


def bid_above_mean_value(obs, impressions):
    return impressions.values * (impressions.values > obs.mean_value[:, None]) * 12


@pytest.mark.parametrize("mechanism", ["gsp", "first-price", "second-price:reserve=0.05"])
def test_raw_log_round_trip_preserves_trajectories_and_outcomes(tmp_path, mechanism):
    generated = generate_dataset(
        tmp_path / "generated",
        "tiny",
        ["house", bid_above_mean_value, "constant"],
        mechanism,
        days=2,
        logs=True,
    )
    data = import_dataset(generated.path, tmp_path / "imported").trajectories()
    assert_trajectories_close(data, generated.trajectories(), 1e-5)

    # Replaying each seat's logged bids reproduces its logged outcome.
    log = pq.read_table(generated.get_files("logs")[0]).to_pydict()
    bids = [
        np.array(log["bid"])[np.array(log["timeStepIndex"]) == tick].reshape(8, -1)
        for tick in range(24)
    ]
    result = bidarena.evaluate(RecordingAgent(bids), log=tmp_path / "imported", days=1)
    np.testing.assert_allclose(result.spend[0], data.spend[:8].sum(axis=1), rtol=1e-12)
    np.testing.assert_array_equal(result.conversions[0], data.reward[:8].sum(axis=1))


def test_trajectory_csv_round_trip_preserves_trajectories(tmp_path):
    generated = generate_dataset(tmp_path / "generated", "tiny", days=3)
    reimported = import_dataset(
        export_dataset(generated.path, tmp_path / "out.csv"), tmp_path / "reimported"
    )
    assert_trajectories_close(reimported.trajectories(), generated.trajectories(), 1e-4)


def parse_numbers(row):
    return [[float(x) for x in re.findall(r"(?<!\w)-?\d[\d.]*(?:e-?\d+)?", cell)] for cell in row]


def test_imported_log_matches_reference_trajectories(reference, tmp_path):
    import_dataset(reference / "auctionnet_log.csv.gz", tmp_path / "dataset")
    actual_rows = list(
        csv.reader(
            export_dataset(tmp_path / "dataset", tmp_path / "out.csv").read_text().splitlines()
        )
    )
    text = gzip.decompress((reference / "auctionnet_trajectories.csv.gz").read_bytes()).decode()
    expected_rows = list(csv.reader(text.splitlines()))
    assert (actual_rows[0], len(actual_rows)) == (expected_rows[0], len(expected_rows))
    for actual_row, expected_row in zip(actual_rows[1:], expected_rows[1:], strict=True):
        assert list(map(len, parse_numbers(actual_row))) == list(
            map(len, parse_numbers(expected_row))
        )
        np.testing.assert_allclose(
            np.concatenate(parse_numbers(actual_row)),
            np.concatenate(parse_numbers(expected_row)),
            rtol=0,
            atol=1e-4,
        )


def test_replayed_reference_bids_match_logged_outcomes(reference, tmp_path):
    data = import_dataset(reference / "auctionnet_log.csv.gz", tmp_path / "dataset").trajectories()
    log = np.loadtxt(reference / "auctionnet_log.csv.gz", delimiter=",", skiprows=1)
    bids = [log[log[:, 5] == tick, 10].reshape(-1, 48).T for tick in range(48)]
    # Budgets are doubled, as AuctionNet lets a seat win an unexposed slot that it cannot afford.
    result = bidarena.evaluate(RecordingAgent(bids), log=tmp_path / "dataset", budget_scale=2)
    np.testing.assert_allclose(result.spend[0], data.spend.sum(axis=1), rtol=1e-6)
    np.testing.assert_array_equal(result.conversions[0], data.reward.sum(axis=1))


def test_competition_trajectory_matches_known_totals(reference, tmp_path):
    data = import_dataset(
        reference / "competition_trajectory.csv", tmp_path / "dataset"
    ).trajectories()
    assert (len(data), data.reward.sum()) == (1, 155)
    assert data.spend.sum() == pytest.approx(749.99605)
