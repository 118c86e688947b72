"""Raw logs and imported datasets as sources of days."""

import json

import gymnasium
import numpy as np
import pytest

import bidarena
from bidarena import BidarenaError, generate_dataset, import_dataset
from tests.support.log_files import assert_trajectories_close, encode_csv


def test_evaluate_and_replay_env_accept_logs(sample_files, tmp_path, cli):
    (tmp_path / "log.csv").write_bytes(encode_csv(sample_files["raw"].rows))
    assert cli("dataset", "import", tmp_path / "log.csv", "--out", tmp_path / "dataset")[0] == 0
    outputs = [
        cli("evaluate", "--agents", "constant", "--json", "--log", tmp_path / name)[1]
        for name in ("log.csv", "dataset")
    ]
    assert outputs[0] == outputs[1]
    assert json.loads(outputs[0])[0].items() >= {"protocol": "replay", "days": 2}.items()
    for exact in (True, False):
        env = gymnasium.make(
            "bidarena/Replay-v0", log=str(tmp_path / "log.csv"), seat=5, exact=exact
        )
        env.reset(seed=0)
        info = [env.step([0.0]) for _ in range(5)][-1][4]
        spend = bidarena.evaluate("constant", log=tmp_path / "dataset").spend[
            0, 6 * info["pool_day"] + 5
        ]
        assert info["spend"] == pytest.approx(spend, rel=1e-5)
    for command, message in {
        f"evaluate --log {tmp_path}/dataset --protocol live": "cannot react",
        f"evaluate --log {tmp_path}/dataset {tmp_path}/log.csv": "period 0 twice",
        f"evaluate --log {tmp_path}/dataset --days 3": "contain 2",
        f"evaluate --log {tmp_path}/dataset --scenario dense": "defines the market",
        f"dataset import {tmp_path}/log.csv --out {tmp_path}/dataset": "already exists",
        f"dataset export {tmp_path}/dataset --out {tmp_path}/log.csv": "already exists",
        f"dataset export {tmp_path} --out {tmp_path}/x.csv": "not a dataset",
    }.items():
        status, _, stderr = cli(*command.split())
        assert status == 2 and message in stderr


def test_single_advertiser_log_supports_only_threshold_protocol(sample_files, tmp_path):
    rows = sample_files["raw"].rows
    (tmp_path / "all.csv").write_bytes(encode_csv(rows))
    (tmp_path / "one.csv").write_bytes(
        encode_csv([rows[0], *(row for row in rows if row[1] == "3.0")])
    )
    full_result, single_result = (
        bidarena.evaluate("pid", log=tmp_path / name, protocol="threshold")
        for name in ("all.csv", "one.csv")
    )
    assert single_result.seat.tolist() == [3, 3]
    np.testing.assert_array_equal(
        single_result.spend[0], full_result.spend[0, full_result.seat == 3]
    )
    with pytest.raises(BidarenaError, match="every advertiser's bids"):
        bidarena.evaluate("pid", log=tmp_path / "one.csv")


def test_directories_datasets_and_globs_are_read_in_argument_order(
    sample_files, tmp_path, monkeypatch
):
    (tmp_path / "logs/nested").mkdir(parents=True)
    (tmp_path / "logs/README.txt").write_text("Documentation.")
    (tmp_path / "logs/nested/log.csv").write_bytes(encode_csv(sample_files["raw"].rows))
    (tmp_path / "output").mkdir()
    monkeypatch.chdir(tmp_path / "output")
    imported = import_dataset(tmp_path.glob("logs"), ".")
    assert_trajectories_close(imported.trajectories(), sample_files["raw"].trajectories)
    generated = [
        generate_dataset(tmp_path / str(s), "tiny", seed=s, days=1, logs=True) for s in (0, 1)
    ]
    result = bidarena.evaluate("constant", log=[generated[0], imported, generated[1]], oracle=False)
    assert np.bincount(result.day).tolist() == [8, 6, 6, 8]
    (tmp_path / "logs/more.csv.bz2").write_bytes(b"BZh9")
    with pytest.raises(BidarenaError, match="bz2: no header"):
        import_dataset(tmp_path / "logs", tmp_path / "reimported")
