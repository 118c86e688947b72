"""Dataset generation is deterministic, resumable and consistent with `simulate`."""

import json
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest

import bidarena
from bidarena import BidarenaError, generate_dataset, load_dataset
from bidarena.agents import Constant


def has_same_rows(actual, expected):
    return actual.table().to_pydict() == expected.table().to_pydict()


def test_noiseless_trajectories_match_simulate(tmp_path):
    class RecordingPID(bidarena.agents.PID):
        def act(self, obs):
            self.states = [*self.states[: obs.tick], obs.features] if obs.tick else [obs.features]
            return super().act(obs)

    data = generate_dataset(
        tmp_path, "tiny", "pid", "first-price", 5, days=3, noise=0, budget_scales=(0.5, 0.5)
    ).trajectories()
    day = bidarena.simulate(
        "tiny", agent := RecordingPID(), "first-price", 5, day=2, budget_scale=0.5
    )
    is_day_2 = data.day == 2
    np.testing.assert_array_equal(
        data.state[is_day_2], np.stack(agent.states, axis=1).astype(np.float32)
    )
    np.testing.assert_array_equal(data.spend[is_day_2], day.history.spend)
    np.testing.assert_array_equal(data.reward[is_day_2], day.history.conversions)
    np.testing.assert_allclose(data.action[is_day_2], day.history.multiplier, rtol=1e-6)
    np.testing.assert_allclose(
        data.expected_reward[is_day_2], day.history.expected_conversions, rtol=1e-6
    )
    np.testing.assert_array_equal(
        data.done[is_day_2, :-1], (data.state[is_day_2, :-1, 1] * day.budget[:, None]) < 0.1
    )
    assert data.done[:, -1].all() and data.done[:, :-1].any()
    assert (len(data), set(data.policy), data.budget[is_day_2].tolist()) == (
        24,
        {"pid"},
        day.budget.tolist(),
    )


def test_default_behavior_policy_is_diverse_and_keeps_house_price_level(tmp_path):
    data = generate_dataset(tmp_path, "dense", days=20, workers=1).trajectories()
    assert set(data.policy) == {"house", "online-lp", "pacer", "pid", "constant"}
    assert 0.15 < (data.noise == 0).mean() < 0.35
    scales = data.budget / bidarena.load_scenario("dense").budget[data.advertiser]
    assert 0.5 <= scales.min() < 0.55 and 1.45 < scales.max() <= 1.5
    cpa_ratio = (
        data.spend.sum(axis=1)
        / np.maximum(data.expected_reward.sum(axis=1), 1e-9)
        / data.target_cpa
    )
    assert np.quantile(cpa_ratio, 0.1) < 0.75 and np.quantile(cpa_ratio, 0.9) > 1.25
    assert 0.02 < data.done[:, 36].mean() < 0.3
    assert data.state[:, -1, 4].mean() == pytest.approx(0.097, rel=0.15)


def test_parallel_extension_matches_single_run(tmp_path, monkeypatch):
    uninterrupted = generate_dataset(tmp_path / "uninterrupted", "tiny", days=30)
    monkeypatch.setattr("bidarena.data.generate._MAX_PART_ROWS", 4 * 8 * 24)
    generate_dataset(tmp_path / "extended", "tiny", days=10)
    first_part = next((tmp_path / "extended").rglob("*.parquet"))
    modified_time = first_part.stat().st_mtime_ns
    assert has_same_rows(
        uninterrupted, generate_dataset(tmp_path / "extended", "tiny", days=30, workers=2)
    )
    assert first_part.stat().st_mtime_ns == modified_time
    assert (
        uninterrupted.manifest["settings"].items()
        >= {"seed": 0, "split": "train", "house": "house-v1"}.items()
    )


@pytest.mark.slow
def test_generation_resumes_after_sigkill(tmp_path, cli):
    arguments = [
        "dataset",
        "generate",
        "--scenario",
        "tiny",
        "--days",
        "3000",
        "--workers",
        "1",
        "--out",
    ]
    process = subprocess.Popen([sys.executable, "-m", "bidarena", *arguments, tmp_path / "killed"])
    while process.poll() is None and not list(tmp_path.glob("killed/trajectories/days-*")):
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    with pytest.raises(BidarenaError, match="unfinished"):
        load_dataset(tmp_path / "killed")
    (tmp_path / "killed/trajectories/.days-1.parquet.0.partial").write_text("truncated")
    assert (
        json.loads(cli(*arguments, tmp_path / "killed", "--json")[1])[0]["trajectories"] == 24_000
    )
    cli(*arguments, tmp_path / "uninterrupted")
    assert (
        load_dataset(tmp_path / "killed")
        .table()
        .equals(load_dataset(tmp_path / "uninterrupted").table())
    )
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "different `seed`"),
        ({"scenario": "dense"}, "different `scenario`"),
        ({"agents": Constant(1.2)}, "a rerun of days 0 to 2 gives different rows"),
        ({"days": 2}, "`days` must be at least the 3 already in .*, got 2"),
    ],
)
def test_resume_rejects_changed_settings(tmp_path, change, message):
    settings = {"scenario": "tiny", "agents": Constant(0.9), "days": 3}
    original = generate_dataset(tmp_path, **settings)
    with pytest.raises(BidarenaError, match=message):
        generate_dataset(tmp_path, **settings | change)
    assert load_dataset(tmp_path) == original


def test_locked_or_nonempty_directory_is_rejected(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(BidarenaError, match="Another run"):
        generate_dataset(tmp_path, "tiny", days=1)
    (tmp_path / "thesis.tex").write_text("unrelated")
    with pytest.raises(BidarenaError, match="not a dataset"):
        generate_dataset(tmp_path, "tiny", days=1)


def test_interrupted_extension_keeps_dataset_readable(tmp_path):
    def interrupt_after_first_part(parts, total, label):
        yield next(iter(parts))
        raise KeyboardInterrupt

    original = generate_dataset(tmp_path, "tiny", days=2, logs=True).table()
    with pytest.raises(KeyboardInterrupt):
        generate_dataset(tmp_path, "tiny", days=9, logs=True, progress=interrupt_after_first_part)
    assert load_dataset(tmp_path).table().equals(original)
    (tmp_path / "logs/day-00000000.parquet").unlink()
    (tmp_path / "trajectories/days-00000000-00000000 (1).parquet").touch()
    repaired = generate_dataset(tmp_path, "tiny", days=4, logs=True)
    assert (len(repaired.get_files("logs")), len(repaired.trajectories())) == (4, 32)


def test_resume_rejects_irreproducible_agent(tmp_path):
    def bid_randomly(obs):
        return obs.target_cpa * np.random.default_rng().random(len(obs))

    generate_dataset(tmp_path, "tiny", bid_randomly, days=2)
    with pytest.raises(BidarenaError, match="cannot be verified"):
        generate_dataset(tmp_path, "tiny", bid_randomly, days=3)
