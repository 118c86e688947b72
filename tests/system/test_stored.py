"""Files that a release stored must open in every later one. Never regenerate these fixtures."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import bidarena


@pytest.fixture(autouse=True)
def use_version_1_fixtures(tmp_path, monkeypatch, use_released_min_budget):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v1", tmp_path / "1")
    )


def test_version_1_scenario_loads():
    assert bidarena.simulate("scenario.toml").revenue == pytest.approx(13.157498786, rel=1e-5)


@pytest.mark.parametrize("name", ["generated", "imported"])
def test_version_1_dataset_loads(name):
    dataset = bidarena.load_dataset(name)
    spend = sum(table["spend"].to_numpy().sum() for table in dataset.tables())
    assert len(dataset) == 4 and spend == pytest.approx(10.25587159, rel=1e-5)
    (row,) = bidarena.evaluate("constant", log=name, workers=1).rows()
    assert row["spend"] == pytest.approx(2.587216186, rel=1e-5)


def test_version_1_checkpoints_load():
    day = bidarena.simulate("scenario.toml", "agent.safetensors")
    assert day.history.multiplier[0] == pytest.approx([8.25280849, 4.27774597, 0, 0], rel=1e-4)
    pages = replace(bidarena.load_scenario("page"), impressions=200, ticks=2)
    learned, exact = (
        bidarena.simulate(pages, "constant", mechanism, budget_scale=100).liquid_welfare
        for mechanism in ("mechanism.safetensors", "vcg")
    )
    assert learned == pytest.approx(exact, rel=0.25)


def test_version_1_tournament_results_load():
    row = bidarena.Standings("results").rows()[0]
    assert (row["agent"], row["score"], row["days"]) == ("pacer", 0.875, 2)


def test_version_1_leaderboard_loads(cli):
    row, *_ = json.loads(cli("leaderboard", "board.parquet", "--json")[1])
    assert (row["agent"], row["oracle_share"]) == ("pid", pytest.approx(0.813, abs=1e-3))


def test_interrupted_training_run_resumes():
    """`run/progress.safetensors` holds step 10 of 20."""
    options = {"preset": "smoke", "hidden": (4,), "steps": 20, "device": "cpu"}
    first, second = bidarena.train("iql", "tiny", out="run", resume=True, **options).metrics
    assert (first["step"], first["validation"], first["seconds"]) == (10, 63.470671714014394, 0.03)
    assert second["validation"] == pytest.approx(64.02113883, rel=1e-4)
    assert second["critic_loss"] == pytest.approx(0.94123036, rel=1e-4)
