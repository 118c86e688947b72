"""Tests of the training step that apply to several families of learners."""

import pytest
import torch

from bidarena.agents import AGENTS, LearnedAgentEntry
from bidarena.learning.devices import use_seed
from bidarena.learning.optimizer import TrainStep
from tests.support.toy_problems import (
    CPU,
    generate_episodes,
    make_learner,
    sample_random_actions,
    train_learner,
)

# PPO always trains on the CPU, and test_apex.py covers Apex.
DEVICE_AGNOSTIC_LEARNERS = [
    name for name in AGENTS.filter_entries(LearnedAgentEntry) if name not in ("ppo", "apex")
]


@pytest.mark.parametrize("name", DEVICE_AGNOSTIC_LEARNERS)
def test_train_step_runs_on_meta_device(name, monkeypatch):
    """On the meta device, using a CPU tensor or reading a tensor's value raises an error."""
    learner = make_learner(name)
    if learner.is_online:  # The simulator runs on the CPU, and needs actions with values.
        monkeypatch.setattr("bidarena.agents.online_rl.uscb.HoldActionPolicy", lambda actor: None)
        monkeypatch.setattr("bidarena.agents.online_rl.oil.GaussianNoisePolicy", lambda *_: None)
        monkeypatch.setattr(
            learner, "_collect_rollout", lambda *_: generate_episodes(sample_random_actions)
        )
    train_step = TrainStep(learner, torch.device("meta"))
    for step in (0, learner.settings.steps - 2):
        assert {loss.device.type for loss in train_step(step).values()} == {"meta"}
    assert {tensor.device.type for tensor in train_step.get_state().values()} == {"meta"}


@pytest.mark.parametrize("name", ["iql", "cql", "cdt"])
def test_train_step_matches_torch_adamw(name):
    overrides = {"steps": 5, "warmup": 0, "clip_norm": 0.1, "weight_decay": 0.5}
    overrides |= {"learning_rate": 1e-3} | ({} if name == "cdt" else {"actor_rate": 1})
    learner, reference = train_learner(name, **overrides), make_learner(name, **overrides)
    optimizer = torch.optim.AdamW(reference.parameters(), 1e-3, weight_decay=0.5, foreach=False)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
    parameter_groups = [list(child.parameters()) for child in reference.children()]
    parameter_groups.append(list(reference.parameters(recurse=False)))
    with use_seed(1, CPU):
        for step in range(5):
            optimizer.zero_grad()
            sum(reference.compute_losses(step).values()).backward()
            for parameters in filter(None, parameter_groups):
                torch.nn.utils.clip_grad_norm_(parameters, 0.1)
            optimizer.step()
            scheduler.step()
            with torch.no_grad():
                reference.after_step(step)
    torch.testing.assert_close(learner.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)
