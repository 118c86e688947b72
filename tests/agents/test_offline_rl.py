"""BC, TD3+BC, BCQ, CQL and IQL, on toy problems with known solutions."""

import pytest
import torch

from bidarena.agents.offline_rl.cql import GaussianActor
from bidarena.learning.devices import use_seed
from tests.support.toy_problems import (
    CPU,
    generate_bandit_episodes,
    generate_episodes,
    get_optimal_actions,
    make_learner,
    run_policy,
    sample_random_actions,
    train_learner,
)

ACTOR_SETTINGS = {"hidden": (32, 32), "batch_size": 128, "steps": 700, "learning_rate": 5e-3}
CRITIC_SETTINGS = ACTOR_SETTINGS | {"reward_scale": 1, "target_rate": 0.1}
TOY_SETTINGS = {
    "iql": CRITIC_SETTINGS | {"beta": 20},
    "td3-bc": CRITIC_SETTINGS | {"alpha": 40, "actor_rate": 0.3},
    "bcq": CRITIC_SETTINGS | {"max_nudge": 0.5},
    "cql": CRITIC_SETTINGS,
}
EXPECTED_ACTIONS = torch.stack(get_optimal_actions(torch.tensor([-1.0, 1.0])), 1)


def predict_actions(learner):
    """Return the policy's actions on the toy problem, as [episode, step]."""
    return run_policy(learner.policy).actions[..., 0]


@pytest.mark.parametrize("name", TOY_SETTINGS)
@pytest.mark.slow
def test_learns_optimal_actions_from_random_behavior_policy(name):
    actions = predict_actions(train_learner(name, **TOY_SETTINGS[name]))
    torch.testing.assert_close(actions, EXPECTED_ACTIONS, atol=0.15, rtol=0)


def test_bc_learns_optimal_actions_only_from_expert_data():
    def sample_expert_actions(states, step):
        return get_optimal_actions(states[:, 1:2])[step] + 0.3 * sample_random_actions(states, step)

    learner = train_learner(
        "bc", lambda: generate_episodes(sample_expert_actions), **ACTOR_SETTINGS
    )
    torch.testing.assert_close(predict_actions(learner), EXPECTED_ACTIONS, atol=0.08, rtol=0)
    assert predict_actions(train_learner("bc", **ACTOR_SETTINGS)).abs().max() < 0.2


@pytest.mark.parametrize(("expectile", "expected_value"), [(0.5, 0.5), (0.9, 0.75)])
def test_iql_state_value_equals_expectile(expectile, expected_value):
    """For rewards from U(0, 1), V / (1 - V) = sqrt(expectile / (1 - expectile))."""
    settings = CRITIC_SETTINGS | {"expectile": expectile}
    learner = train_learner(
        "iql", lambda: generate_bandit_episodes(lambda action: action, 0, 1), **settings
    )
    value = learner.value(learner.data.states[:2, 0]).mean().item()
    assert value == pytest.approx(expected_value, abs=0.04)


def test_cql_penalty_keeps_actions_in_data_support():
    def learn_first_action(penalty):
        settings = CRITIC_SETTINGS | {"penalty": penalty, "steps": 400, "softness": 0.1}
        learner = train_learner(
            "cql", lambda: generate_bandit_episodes(lambda action: action, -0.4, 0), **settings
        )
        return predict_actions(learner)[0, 0]

    assert learn_first_action(0) > 0.5 and learn_first_action(1) < 0.1


def test_cql_log_density_matches_squashed_gaussian_samples():
    actor = make_learner("cql").policy
    assert isinstance(actor, GaussianActor)
    with use_seed(0, CPU):
        actions, log_densities = actor.sample_actions(torch.zeros(1, 3), 100_000)
    in_interval = actions.abs() < 0.25  # E[1(interval) / density] is the interval's length.
    assert (in_interval / log_densities.exp()).mean().item() == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize(
    ("name", "parameter", "unconstrained_value"),
    [("td3-bc", "alpha", 100), ("bcq", "max_nudge", 1)],
)
def test_policy_constraint_keeps_actions_in_data_support(name, parameter, unconstrained_value):
    def learn_first_action(value):
        settings = CRITIC_SETTINGS | {"steps": 300, "actor_rate": 0.2, parameter: value}
        learner = train_learner(
            name, lambda: generate_bandit_episodes(lambda action: 1 + action, -0.4, 0), **settings
        )
        return predict_actions(learner)[0, 0]

    assert learn_first_action(unconstrained_value) > 0.5 and learn_first_action(0.05) < 0.1
