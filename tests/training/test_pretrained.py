"""The pretrained weights that training produced."""

import pytest
import safetensors.torch
import torch

import bidarena
from bidarena.agents import AGENTS
from bidarena.agents.entry import WEIGHTS_DIRECTORY
from bidarena.market.scale import PRETRAINED_SCENARIOS
from tests.training.options import LEARNER_NAMES

SPARSE_ONLY_NAMES = ("cbd-transformer", "cbd-cvae", "cbd-a", "cbd-mtm")


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_pretrained_weights_use_default_settings_and_are_selected_by_target_cpa(name):
    defaults = AGENTS[name].load_target().settings_type()
    scenarios = PRETRAINED_SCENARIOS[: 1 if name in SPARSE_ONLY_NAMES else 2]
    for scenario in scenarios:
        agent = bidarena.load_agent(name, scenario)
        path = WEIGHTS_DIRECTORY / f"{name}-{scenario}.safetensors"
        assert path.stat().st_size <= 500_000
        tensors = safetensors.torch.load_file(path)
        assert {tensors[key].dtype for key, _ in agent.policy.named_parameters()} == {torch.float16}
        assert agent.about["command"] == f"bidarena train {name} --scenario {scenario}"
        assert agent.policy.settings in map(defaults.replace, defaults.get_validation_trials())
    bidarena.check_agent(name)
    day = bidarena.simulate("tiny", [name, "pid"])
    assert day.weights[:2] == (f"{scenarios[-1]} under gsp", None)
    assert bidarena.load_agent(name, "page").trained_for == "sparse under gsp"


@pytest.mark.slow
def test_pretrained_agents_outperform_baselines():
    names = ["bc", "pid", "td3-bc", "bcq", "cql", "iql", "cdt", "dt-s", "uscb"]
    names += ["oil", "ppo", "gas", "gave"]
    result = bidarena.evaluate(
        names, days=4, protocol="replay", split="validation", seed=9, oracle=False, workers=1
    )
    for name in names[2:]:
        baseline = "pid" if name == "uscb" else "bc"
        assert result.difference(name, baseline, "expected_score").value > 0
    assert [row["weights"] for row in result.rows()[:2]] == ["sparse under gsp", None]
