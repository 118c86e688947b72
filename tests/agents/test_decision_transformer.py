"""DT, CDT, DT-S, GAS and GAVE, on toy problems with known solutions."""

from dataclasses import replace

import pytest
import torch

from bidarena.agents.decision_transformer.gas import compute_votes
from bidarena.learning.devices import use_seed
from tests.support.toy_problems import (
    CPU,
    generate_bandit_episodes,
    generate_episodes,
    get_optimal_actions,
    make_learner,
    make_moment,
    run_policy,
    sample_random_actions,
    train_learner,
)

SETTINGS = {"width": 16, "layers": 1, "batch_size": 128, "steps": 500, "learning_rate": 8e-3}
BANDIT_SETTINGS = SETTINGS | {"steps": 300}
SEARCH_SETTINGS = SETTINGS | {"batch_size": 64, "steps": 250}
TOY_OVERRIDES = {"dt": {}, "dt-s": {}, "cdt": {"steps": 700}, "gave": {"batch_size": 64}}
EXPECTED_ACTIONS = torch.stack(get_optimal_actions(torch.tensor([-1.0, 1.0])), 1)
TIMES = (torch.arange(8)[None] + 0.5) / 8
WINDOWS = (slice(0, 4), slice(4, 8))


def predict_actions(learner, **overrides):
    """Return the toy problem's [episode, step] actions, with `overrides` as inference settings."""
    learner.policy.settings = learner.settings.replace(overrides)
    return run_policy(learner.policy).actions[..., 0]


def predict_first_action(learner, **overrides):
    return predict_actions(learner, **overrides)[0, 0].item()


@pytest.mark.parametrize("name", TOY_OVERRIDES)
@pytest.mark.slow
def test_learns_optimal_actions_from_random_behavior_policy(name):
    learner = train_learner(name, **SETTINGS | TOY_OVERRIDES[name], quantile=0.97)
    torch.testing.assert_close(predict_actions(learner), EXPECTED_ACTIONS, atol=0.15, rtol=0)


@pytest.mark.parametrize("name", ["dt", "dt-s", "cdt"])
def test_action_achieves_target_return(name):
    settings = BANDIT_SETTINGS | {"quantile": 0.5} | ({"relabelled": 0} if name == "cdt" else {})
    learner = train_learner(
        name, lambda: generate_bandit_episodes(lambda action: (action + 1) / 2), **settings
    )
    for scale in (0.4, 1, 1.6):
        action = predict_first_action(learner, return_scale=scale)
        assert action == pytest.approx(scale - 1, abs=0.12)


def test_cdt_action_achieves_target_cost():
    def make_data():
        return generate_bandit_episodes(
            torch.ones_like, cost_function=lambda action: 0.5 + 0.3 * action
        )

    learner = train_learner("cdt", make_data, **BANDIT_SETTINGS)
    assert predict_first_action(learner, cost_limit=0.71) == pytest.approx(0.7, abs=0.12)
    assert predict_first_action(learner, cpa_limit=0.35) == pytest.approx(-0.5, abs=0.12)


def test_dt_s_avoids_cpa_violations_that_dt_ignores():
    def make_data():
        return generate_bandit_episodes(
            lambda action: 0 * action + 0.5, cost_function=lambda action: 0.5 + (action > 0)
        )

    dt_action = predict_first_action(train_learner("dt", make_data, **BANDIT_SETTINGS))
    dt_s_action = predict_first_action(train_learner("dt-s", make_data, **BANDIT_SETTINGS))
    assert abs(dt_action) < 0.15 and dt_s_action == pytest.approx(-0.45, abs=0.12)


@pytest.mark.parametrize("name", ["dt", "cdt"])
def test_attention_is_causal_and_cached_inference_matches_forward(name):
    policy, memory = make_learner(name, context=4).policy.eval().requires_grad_(False), {}
    with use_seed(0, CPU):
        states = torch.randn(5, 8, 3)
    step_inputs = [make_moment(policy, states[:, step], step, 8) for step in range(8)]
    actions = torch.stack([policy.act(inputs, memory) for inputs in step_inputs], 1)
    conditions = torch.stack([policy.get_conditions(inputs, {}) for inputs in step_inputs], 1)
    states = policy.standardised(states)
    sequences = (conditions, states, actions, TIMES)
    for window in WINDOWS:
        uncached_actions = policy(*(tensor[:, window] for tensor in sequences))[..., :1].tanh()
        torch.testing.assert_close(uncached_actions, actions[:, window])

    before = policy(*sequences)
    conditions[:, 6:], states[:, 6:], actions[:, 5:] = 1, 1, 1
    after = policy(*sequences)
    assert torch.equal(before[:, :6], after[:, :6]) and (before[:, 6:] != after[:, 6:]).all()


def test_gas_search_corrects_suboptimal_transformer_actions():
    critic_settings = {"critics": 2, "critic_width": 16, "reward_scale": 1, "target_rate": 0.2}
    learner = train_learner(
        "gas", **SEARCH_SETTINGS, **critic_settings, quantile=0.5, expectile=0.7
    )

    def compute_max_error(**overrides):
        with use_seed(0, CPU):
            actions = predict_actions(learner, return_scale=0.9, **overrides)
        return (actions - EXPECTED_ACTIONS).abs().max()

    assert compute_max_error(search=0.9, candidates=64) < 0.2 < compute_max_error(candidates=1)


def test_gas_votes_are_robust_to_outlier_critic():
    q_values = torch.tensor([[[0.0, 2, 1]], [[5, 5.2, 5.1]], [[0, 10, 900]], [[3, 3, 3]]])
    assert compute_votes(q_values).argmax() == 1 and q_values.sum(0).argmax() == 2


def test_gas_critics_condition_on_previously_selected_actions(monkeypatch):
    policy = make_learner("gas", context=4).policy.eval().requires_grad_(False)
    step_q_values, memory = [], {}

    def record_q_values(q_values):
        step_q_values.append(q_values)
        return compute_votes(q_values)

    monkeypatch.setattr("bidarena.agents.decision_transformer.gas.compute_votes", record_q_values)
    with use_seed(0, CPU):
        states = torch.randn(5, 8, 3)
        actions = [policy.act(make_moment(policy, states[:, t], t, 8), memory) for t in range(8)]
    selected_q = [q[0].gather(1, compute_votes(q).argmax(1)[:, None]) for q in step_q_values]
    sequences = policy.standardised(states), torch.stack(actions, 1), TIMES
    for window in WINDOWS:
        uncached_q = policy.critics[0](*(tensor[:, window] for tensor in sequences))[1]
        torch.testing.assert_close(uncached_q, torch.stack(selected_q[window], 1).float())
    conditions = [policy.get_conditions(make_moment(policy, states[:, t]), {}) for t in range(4)]
    predicted = policy(torch.stack(conditions, 1), *(tensor[:, :4] for tensor in sequences)).tanh()
    factors = 4 ** (sequences[1][:, :4] - predicted)
    assert 0.05 < (factors - 1).abs().max() <= 0.1


def test_gave_conditions_on_score_instead_of_conversions():
    def make_data():
        data = generate_bandit_episodes(lambda action: (action + 1) / 2)
        return replace(data, gains=0 * data.gains)

    learner = train_learner("gave", make_data, **SEARCH_SETTINGS, quantile=0.8, exploration=0)
    assert predict_first_action(learner) == pytest.approx(0.54, abs=0.12)


@pytest.mark.parametrize(("judge", "expected_sign"), [("whole", 1), ("next", -1)])
def test_gave_exploration_direction_depends_on_return_definition(judge, expected_sign):
    """A higher first action increases only the first reward, which the paper's return penalizes."""

    def make_data():
        data = generate_episodes(lambda states, step: 0.2 * sample_random_actions(states, step))
        rewards = torch.stack([0.3 + data.actions[:, 0, 0], torch.rand(len(data))], 1)
        return replace(data, states=data.states * torch.tensor([1, 0, 0]), rewards=rewards)

    settings = SEARCH_SETTINGS | {"judge": judge, "exploration": 0.5, "quantile": 0.5}
    assert expected_sign * predict_first_action(train_learner("gave", make_data, **settings)) > 0.15
