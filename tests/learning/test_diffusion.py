"""The components of the generative planner, on problems with known solutions."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena import load_agent
from bidarena.agents.diffusion.cbd import Distilled
from bidarena.learning.devices import use_seed
from bidarena.learning.diffusion.conditioning import Conditioning
from bidarena.learning.diffusion.monotone import decode_decay_rates, encode_decay_rates
from bidarena.learning.diffusion.samplers import Diffusion
from bidarena.learning.diffusion.settings import PlannerSettings
from tests.support.toy_problems import (
    CPU,
    generate_bandit_episodes,
    generate_episodes,
    make_learner,
    make_moment,
    run_policy,
    run_training_steps,
    train_learner,
)

SMALL_MODEL = {"widths": (16,), "hidden": (32,), "batch_size": 96, "learning_rate": 1e-2}
SMALL_MODEL |= {"lookback": 1, "stock_from": "level", "emphasis": 30}


class ExactDenoiser(Diffusion):
    """The posterior mean for a mixture of N(-1, 0.1²) and N(2, 0.1²), with weights 0.3 and 0.7."""

    def forward(self, noisy, angles, context, guidance=1):
        modes, weights = torch.tensor([-1.0, 2.0]), torch.tensor([0.3, 0.7])
        variance = (0.1 * angles.cos()) ** 2 + angles.sin() ** 2
        residuals = noisy - angles.cos() * modes
        posterior = (weights.log() - residuals**2 / 2 / variance).softmax(-1)
        component_means = modes + 0.01 * angles.cos() / variance * residuals
        return (posterior * component_means).sum(-1, keepdim=True)


@pytest.mark.parametrize("sampler", ["ddpm", "ddim"])
def test_sampler_recovers_gaussian_mixture(sampler):
    config = PlannerSettings(sampler=sampler, sampling_steps=100, spacing=1, temperature=1)
    zeros, generator = torch.zeros(10_000, 1, 1), ExactDenoiser(config, 1, 1)
    context = Conditioning.from_mask(zeros, zeros > 0, torch.zeros(len(zeros), 2))
    with use_seed(0, CPU):
        samples = generator.sample_code(context, lambda _: torch.randn_like(zeros), config, None)
    upper_mode = samples[samples > 0.5]
    assert len(upper_mode) / len(samples) == pytest.approx(0.7, abs=0.02)
    assert (upper_mode.mean(), upper_mode.std()) == pytest.approx((2, 0.1), abs=0.015)


@pytest.mark.parametrize("prediction", ["velocity", "clean", "noise"])
def test_exact_prediction_has_zero_loss_and_recovers_clean_code(prediction):
    generator = Diffusion(PlannerSettings(prediction=prediction), 1, 1)
    code = torch.linspace(-2, 2, 50)[:, None, None]

    def predict_target(noisy, context, extras):
        alpha, sigma = extras[:, :1, None], extras[:, 1:2, None]
        noise = (noisy - alpha * code) / sigma
        return {"velocity": alpha * noise - sigma * code, "clean": code, "noise": noise}[prediction]

    generator.denoiser.forward = predict_target
    context = Conditioning.from_mask(code, code > 9, torch.zeros(50, 2))
    assert generator.compute_errors(code, context).max() < 1e-8
    torch.testing.assert_close(generator(code.flip(0), torch.ones_like(code), context), code)


def test_teacher_and_student_achieve_target_return():
    def make_data():
        data = generate_bandit_episodes(lambda actions: actions)
        previous_actions = torch.nn.functional.pad(data.actions, (0, 0, 1, 0))
        return replace(data, states=data.states.index_copy(2, torch.tensor([2]), previous_actions))

    overrides = {"steps": 500, "guidance": 1, "aligner": "none", "temperature": 0}
    teacher = train_learner("cbd", make_data, **SMALL_MODEL, **overrides)
    overrides = {"objective": "one-step", "steps": 200, "learning_rate": 5e-4, "temperature": 0}
    with use_seed(0, CPU):
        student = Distilled(teacher.settings.replace(overrides), make_data(), teacher.policy)
        run_training_steps(student)
    for learner in (teacher, student):
        for target in (-1, 1):  # The logged returns have a standard deviation of 0.52.
            learner.policy.settings = learner.settings.replace({"target": target})
            first_actions = run_policy(learner.policy).actions[:, 0, 0].tolist()
            expected = pytest.approx([0.52 * target] * 2, abs=0.13)
            assert first_actions == expected, learner.settings.objective


@pytest.mark.slow
def test_distillation_recovers_variance_lost_by_single_step_sampling():
    def make_data():
        return generate_episodes(
            lambda states, step: torch.rand(len(states), 1).round() * 0.8 - 0.3
        )

    def compute_plan_std(policy):
        inputs = make_moment(policy, torch.tensor([[0.0, 1, 0]]).repeat(500, 1))
        with torch.no_grad():
            return policy.generate_plan(inputs, {})[:, 1, 2].std() * policy.scale[2]

    overrides = {"steps": 300, "noisy_share": 0, "guidance": 0, "aligner": "none"}
    teacher = train_learner("cbd", make_data, **SMALL_MODEL, **overrides)
    overrides = {"objective": "one-step", "steps": 500, "learning_rate": 2e-3, "distilled_share": 1}
    with use_seed(0, CPU):
        student = Distilled(teacher.settings.replace(overrides), make_data(), teacher.policy)
        assert compute_plan_std(student.policy) < 0.1
        run_training_steps(student)
        assert 0.2 < compute_plan_std(student.policy) < 0.4  # The data's value is 0.32.


@pytest.mark.parametrize("name", ["cbd", "cbd-mtm", "diffbid"])
def test_plan_loss_ignores_known_positions(name):
    learner, captured = make_learner(name), {}
    compute_errors = learner.policy.generator.compute_errors

    def capture_errors(code, context):
        captured.update(known=context.known, errors=compute_errors(code, context))
        return captured["errors"]

    learner.policy.generator.compute_errors = capture_errors
    (gradient,) = torch.autograd.grad(learner.compute_losses(0)["plan"], captured["errors"])
    assert torch.equal(gradient == 0, captured["known"].expand_as(gradient))
    known_counts = set(captured["known"].sum((1, 2)).tolist())
    assert known_counts == {"cbd": {1, 2}, "diffbid": {0}}.get(name, known_counts | {0, 3})


@pytest.mark.parametrize(("name", "is_causal"), [("dit-causal", True), ("dit", False)])
def test_only_causal_dit_ignores_later_positions(name, is_causal):
    backbone = load_agent(name).policy.generator.denoiser.backbone
    with use_seed(0, CPU):
        inputs, embedding = torch.randn(2, 49, backbone.enter.in_features), torch.randn(2, 64)
    modified_inputs = torch.cat([inputs[:, :20], -inputs[:, 20:]], 1)
    prefix, modified_prefix = (backbone(x, embedding)[:, :20] for x in (inputs, modified_inputs))
    assert torch.equal(prefix, modified_prefix) == is_causal


@settings(max_examples=50)
@given(st.lists(st.floats(0, 0.3), min_size=1, max_size=12), st.data())
def test_decay_rate_encoding_round_trips(decreases, data):
    levels = torch.tensor([[1.0, *decreases]]).double()
    levels[:, 1:] = (1 - levels[:, 1:]).cumprod(1)
    position = data.draw(st.integers(0, len(decreases)))
    masked_levels = levels * (torch.arange(len(decreases) + 1) <= position)
    decoded = decode_decay_rates(masked_levels, encode_decay_rates(levels), position)
    torch.testing.assert_close(decoded, levels)


@pytest.mark.slow
def test_planner_outperforms_behavior_policy_on_cartpole(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # Restores the variable that the example sets.
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cartpole_planner.py"))
    dataset_return, planner_return = example["main"](steps=300)
    assert planner_return > 2 * dataset_return
