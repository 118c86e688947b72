"""The export to Minari."""

import dataclasses

import numpy as np
import pytest

from bidarena import BidarenaError, export_dataset, generate_dataset, import_dataset, load_scenario


def test_minari_loads_exported_dataset(tmp_path, monkeypatch):
    import minari

    data = generate_dataset(tmp_path / "generated", "tiny", days=2).trajectories()
    export_dataset(
        tmp_path / "generated", tmp_path / "root" / "bidding-v0", "minari:final_observation=true"
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    loaded = minari.load_dataset("bidding-v0")
    assert list(minari.list_local_datasets()) == ["bidding-v0"]
    with pytest.raises(BidarenaError, match="named like bidding-v0"):
        export_dataset(tmp_path / "generated", tmp_path / "root" / "unversioned", "minari")
    assert loaded.total_episodes == 16
    for index, episode in enumerate(loaded):
        step_count = len(episode.rewards)
        assert episode.rewards.sum() == data.reward[index].sum()
        assert episode.terminations.tolist() == [False] * (step_count - 1) + [True]
        assert (
            len(episode.observations) == step_count + 1
            and episode.observations[-1] in loaded.observation_space
        )
        np.testing.assert_array_equal(episode.observations[:-1], data.state[index, :step_count])
        np.testing.assert_array_equal(episode.actions[:, 0], data.action[index, :step_count])


def export_to_minari(dataset, directory):
    import minari

    return minari.MinariDataset(export_dataset(dataset, directory / "out-v0", "minari") / "data")


def test_recovered_env_reproduces_episodes(tmp_path):
    scenario = dataclasses.replace(load_scenario("tiny"), reserve=0.02)
    options = {"days": 1, "seed": 3, "noise": 0, "budget_scales": (1, 1), "split": "validation"}
    dataset = generate_dataset(tmp_path / "data", scenario, ["pid"], "first-price", **options)
    loaded = export_to_minari(dataset, tmp_path)
    env = loaded.recover_environment()
    for seat, episode in enumerate(loaded):
        observation, _ = env.reset(seed=3, options={"seat": seat})
        for expected, action, expected_reward in zip(
            episode.observations, episode.actions, episode.rewards, strict=True
        ):
            np.testing.assert_allclose(observation, expected, rtol=1e-3, atol=1e-5)
            observation, reward, _, truncated, _ = env.step(action)
            assert (reward, truncated) == (expected_reward, False)


def bid_target_cpa(obs):
    return obs.target_cpa


@pytest.mark.parametrize(
    ("origin", "note"),
    [
        ("page", "market that generated"),
        ("custom agent", "house replaces the agents"),
        ("raw logs", "replays the imported log"),
        ("trajectory file", "substitute"),
    ],
)
def test_every_origin_recovers_described_env(tmp_path, origin, note):
    scenario = load_scenario("tiny")
    if origin == "page":
        scenario = dataclasses.replace(load_scenario("search"), impressions=500)
    agents = [bid_target_cpa] if origin == "custom agent" else None
    dataset = generate_dataset(tmp_path / "a", scenario, agents, days=1, logs=origin == "raw logs")
    if origin == "raw logs":
        dataset = import_dataset(dataset.path, tmp_path / "b")
    elif origin == "trajectory file":
        dataset = import_dataset(export_dataset(dataset, tmp_path / "a.csv"), tmp_path / "b")
    loaded = export_to_minari(dataset, tmp_path)
    assert note in loaded.storage.metadata["description"]
    env = loaded.recover_environment()
    assert env.reset(seed=0)[0] in loaded.observation_space
    terminations = [env.step(loaded[0].actions[0])[2] for _ in range(scenario.ticks)]
    assert terminations[-1] and sum(terminations) == 1
