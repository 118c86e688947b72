"""The expansion of specs into training seeds, and the reuse of finished runs."""

import pytest

import bidarena
from bidarena.benchmarks.suite import seeds
from bidarena.benchmarks.suite.definition import SUITE


@pytest.fixture
def skip_training(monkeypatch):
    """Make `train_if_missing` return the name of the run directory, without training."""
    monkeypatch.setattr(seeds, "train_if_missing", lambda out, *_, **__: out.name)


def test_seed_0_uses_pretrained_weights_only_in_their_scenario(skip_training, tmp_path):
    assert seeds.expand_seed_specs("cbd-a", SUITE.scenarios, 2, tmp_path) == [
        {"sparse": "cbd-a", "dense": "cbd-a:weights='cbd-a-dense-seed-0'"},
        {name: f"cbd-a:weights='cbd-a-{name}-seed-1'" for name in SUITE.scenarios},
    ]


def test_expanded_spec_keeps_its_arguments(skip_training, tmp_path):
    specs = seeds.expand_seed_specs("cbd:step_size=1", ["dense"], 2, tmp_path)
    assert specs[1] == {"dense": "cbd:step_size=1,weights='cbd-dense-seed-1'"}


def test_invalid_spec_fails_before_any_training(monkeypatch):
    monkeypatch.setattr(seeds, "train_if_missing", None)
    with pytest.raises(bidarena.BidarenaError, match="Did you mean 'pacer'"):
        bidarena.benchmark(["cbd", "pacr"], seeds=2)


def test_finished_run_is_reused_only_with_identical_settings(tmp_path, monkeypatch):
    options = {"seed": 1, "days": 6, "validation_days": 1, "validations": 1}
    seeds.train_if_missing(tmp_path, "bc", "tiny", steps=2, **options)
    with pytest.raises(bidarena.BidarenaError, match="`steps` must match"):
        seeds.train_if_missing(tmp_path, "bc", "tiny", steps=3, **options)
    monkeypatch.setattr("bidarena.training.run.train", None)
    run_path = seeds.train_if_missing(tmp_path, "bc", "tiny", steps=2, **options)
    assert bidarena.load_agent(run_path).about["identity"]["seed"] == 1
