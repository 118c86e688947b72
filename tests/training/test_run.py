"""`train`: resuming, devices, output files and errors."""

import json
import shlex

import numpy as np
import pytest
import safetensors.torch
import torch

import bidarena
from bidarena import BidarenaError, simulate, train
from bidarena.agents import AGENTS
from bidarena.learning import checkpoint
from bidarena.learning.run_files import RunFiles
from bidarena.learning.settings import PRESETS
from tests.support.markets import assert_same_day
from tests.support.toy_problems import assert_cuda_graphs_match_eager
from tests.training.options import LEARNER_NAMES, SMOKE_OPTIONS


def read_tensors(path):
    return {name: tensor.tolist() for name, tensor in safetensors.torch.load_file(path).items()}


def raise_interrupt():
    raise KeyboardInterrupt


def make_step_hook(step, callback):
    """Return a progress callback that calls `callback` before training step `step`."""

    def report_progress(items, total, label):
        for item in items:
            if label == "Training" and item == step:
                callback()
            yield item

    return report_progress


def make_smoke_options(name, dataset):
    """Return the options of a short run on `dataset`, training a teacher first if necessary."""
    options = SMOKE_OPTIONS | {"data": dataset}
    if AGENTS[name].load_target().needs_teacher:
        options["teacher"] = train("cbd", out="teacher", resume=True, **options).path
    return options


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_resumed_run_matches_uninterrupted_run(name, dataset):
    options, rng_state = make_smoke_options(name, dataset), torch.get_rng_state()
    expected = train(name, out="expected", **options)
    assert torch.equal(rng_state, torch.get_rng_state())
    files = RunFiles.at(out := "resumed.safetensors")
    with pytest.raises(KeyboardInterrupt):
        train(name, out=out, **options, progress=make_step_hook(9, raise_interrupt))
    assert checkpoint.load(files.weights, checkpoint.WEIGHTS)[1]["step"] == 6
    resumed = train(name, out=out, **options, resume=True)
    expected_state = read_tensors("expected/progress.safetensors")
    assert read_tensors("resumed.progress.safetensors") == expected_state
    expected_rows = [row | {"seconds": 0} for row in expected.metrics]
    assert [row | {"seconds": 0} for row in resumed.metrics] == expected_rows
    assert expected.agent.about["validation"] == max(row["validation"] for row in expected_rows)
    assert_same_day(simulate("tiny", expected.agent), simulate("tiny", out))


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_presets_pass_validation(name):
    for preset in PRESETS:
        AGENTS[name].load_target().settings_type.from_preset(preset)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_cuda_graph_training_matches_eager_training(name, dataset, monkeypatch):
    options = make_smoke_options(name, dataset)
    run = train(name, **options | {"device": "cuda"}, mixed_precision=True)
    assert simulate("tiny", run).revenue > 0
    if name == "ppo":  # PPO always trains on the CPU.
        return

    def compare_training_modes(make_learner, *_):
        assert_cuda_graphs_match_eager(make_learner())

    monkeypatch.setattr("bidarena.training.run.fit", compare_training_modes)
    train(name, **options, out="second", learning_rate=1e-3)


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_mixed_precision_produces_finite_metrics(name, dataset):
    options = make_smoke_options(name, dataset) | {"steps": 2}
    run = train(name, **options, mixed_precision=True, batch_size=4)
    assert np.isfinite(list(run.metrics[-1].values())).all()


def test_command_in_header_reproduces_run(cli, tmp_path):
    market = ["--scenario", "tiny", "--mechanism", "first-price", "--agents", "pid", "pacer"]
    shared = [*market, "--preset", "smoke"]
    iql_command = ["train", "iql", *shared, "--hidden", 8, 8, "--expectile", 0.6, "--seed", 2]
    status, stdout, stderr = cli(*iql_command, "--steps", 10, "--json")
    assert status == 0, stderr
    assert json.loads(stdout)[0]["trained_for"] == "tiny under first-price"
    directory = tmp_path / "runs" / "iql-tiny"
    assert (directory / "metrics.csv").read_text().startswith("step,validation,value_loss")
    assert "<svg" in (directory / "curve.svg").read_text()
    assert "exists. Pass `resume`" in cli(*iql_command, "--steps", 10)[2]
    stderr = cli(*iql_command, "--steps", 20, "--resume")[2]
    assert "`steps` must match the saved value (10, got 20)" in stderr
    assert "`method` must match" in cli("train", "bc", *shared, "--out", directory, "--resume")[2]

    command = bidarena.load_agent(directory).about["command"]
    assert cli(*shlex.split(command)[1:], "--out", "rerun")[0] == 0
    expected_weights = read_tensors(directory / "weights.safetensors")
    assert read_tensors("rerun/weights.safetensors") == expected_weights
    rows = json.loads(cli("run", "--scenario", "tiny", "--agents", "rerun", "pid", "--json")[1])
    assert [row["weights"] for row in rows[:2]] == ["tiny under first-price", None]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"expectile": 1.5}, "`expectile` must be a number from 0 to 1"),
        ({"expectil": 0.5}, "Did you mean 'expectile'"),
        ({"hidden": (10**6,)}, "`hidden` must be .* from 1 to 8,192"),
        ({"preset": "huge"}, "Unknown preset"),
        ({"device": "mps" if torch.cuda.is_available() else "cuda"}, "is not available"),
        ({"scenario": bidarena.Scenario(advertisers=2, impressions=500), "days": 1}, "too small"),
        ({"learning_rate": 1e9}, "diverged"),
    ],
)
def test_invalid_options_raise_descriptive_error(overrides, message):
    with pytest.raises(BidarenaError, match=message):
        train("iql", **{"scenario": "tiny"} | SMOKE_OPTIONS | overrides)


def test_divergence_preserves_last_valid_weights(dataset, monkeypatch):
    def inject_nan_loss():
        monkeypatch.setattr("bidarena.agents.offline_rl.bc.mse_loss", lambda a, b: a.sum() * np.nan)

    hook = make_step_hook(8, inject_nan_loss)
    with pytest.raises(BidarenaError, match=r"diverged.*last valid weights"):
        train("bc", data=dataset, out="run", **SMOKE_OPTIONS, progress=hook)
    assert bidarena.load_agent("run").about["step"] == 6
    assert simulate("tiny", "run").revenue > 0


def test_locked_or_unresumable_run_is_not_overwritten(dataset, tmp_path):
    options = SMOKE_OPTIONS | {"data": dataset, "out": "run"}

    def start_concurrent_run():
        with pytest.raises(BidarenaError, match="Another run"):
            train("bc", **options, resume=True)

    run = train("bc", **options, progress=make_step_hook(8, start_concurrent_run))
    expected_weights = read_tensors(run.path)
    progress_path = tmp_path / "run" / "progress.safetensors"
    progress_path.write_bytes(progress_path.read_bytes()[:-9])
    with pytest.raises(BidarenaError, match="corrupt"):
        train("bc", **options, resume=True)
    progress_path.unlink()
    with pytest.raises(BidarenaError, match="no run to resume"):
        train("bc", **options, resume=True)
    assert read_tensors("run/weights.safetensors") == expected_weights
