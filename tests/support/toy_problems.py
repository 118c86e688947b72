"""A toy task with a known optimum, and helpers that train any learner on it.

An episode has two steps and a sign, -1 or 1. The only reward is at the second step, so the value of
the first action can only be learned through the second state. The state features are the step, the
sign and the cumulative squared distance from the optimal actions.
"""

import copy
from dataclasses import replace

import torch
from torch.nn.utils import parameters_to_vector

from bidarena.agents import AGENTS
from bidarena.learning.devices import use_seed
from bidarena.learning.experience import Experience
from bidarena.learning.learner import Moment
from bidarena.learning.optimizer import TrainStep

CPU = torch.device("cpu")
torch.set_num_threads(1)  # These networks are too small to benefit from more threads.


def get_optimal_actions(signs):
    """Return the optimal actions of the first and the second step."""
    return 0.5 * signs, torch.full_like(signs, -0.3)


def generate_episodes(select_actions, episode_count=2000):
    """Generate experience in which `select_actions(states, step)` returns [episode, 1]."""
    signs, states = torch.arange(episode_count) % 2 * 2.0 - 1, torch.zeros(episode_count, 3, 3)
    states[:, :, 0], states[:, :, 1] = torch.arange(3.0), signs[:, None]
    actions, rewards = torch.zeros(episode_count, 2, 1), torch.zeros(episode_count, 2)
    for step, optimum in enumerate(get_optimal_actions(signs)):
        actions[:, step] = select_actions(states[:, step], step)
        states[:, step + 1, 2] = states[:, step, 2] + (actions[:, step, 0] - optimum).square()
    rewards[:, 1] = (1 - states[:, 2, 2] / 2).clamp(min=0)
    mask = torch.ones(episode_count, 2, dtype=torch.bool)
    return Experience(states, actions, rewards, mask, rewards, rewards / 2)


def sample_random_actions(states, step):
    """Sample actions uniformly from [-0.9, 0.9]."""
    return torch.rand(len(states), 1) * 1.8 - 0.9


def make_moment(policy, states, step=0, steps=2):
    """Create the input of `policy` for raw `states`, with zero gains and costs."""

    def sample_normals(size, draw):
        return torch.randn(len(states), size)

    zeros = torch.zeros(len(states))
    return Moment(policy.standardised(states), step, steps, zeros, zeros, sample_normals)


def run_policy(policy, episode_count=2):
    """Run `policy` on the toy task, and return its experience."""
    memory = {}

    def select_actions(states, step):
        return policy.act(make_moment(policy, states, step), memory)

    with torch.no_grad():
        return generate_episodes(select_actions, episode_count)


def make_learner(name, make_data=None, **overrides):
    """Create the untrained learner called `name`, on `make_data()` or on random episodes."""
    learner_class = AGENTS[name].load_target()
    settings = learner_class.settings_type().replace(overrides)
    extra_inputs = (
        [lambda policy, index: run_policy(policy, 200)] if learner_class.is_online else []
    )
    extra_inputs += [make_learner("cbd").policy] if learner_class.needs_teacher else []
    with use_seed(0, CPU):
        data = make_data() if make_data else generate_episodes(sample_random_actions)
        return learner_class(settings, data, *extra_inputs)


def train_learner(name, make_data=None, **overrides):
    """Create the learner called `name`, train it, and return it in evaluation mode."""
    learner = make_learner(name, make_data, **overrides)
    with use_seed(1, CPU):
        run_training_steps(learner)
    return learner.eval()


def run_training_steps(learner):
    """Run `learner.settings.steps` gradient updates on the CPU."""
    train_step = TrainStep(learner, CPU)
    for step in range(learner.settings.steps):
        train_step(step)


def generate_bandit_episodes(reward_function, low=-0.9, high=0.9, cost_function=None):
    """Generate a bandit problem: one-step episodes with actions uniform in [`low`, `high`]."""
    data = generate_episodes(lambda states, step: low + (high - low) * torch.rand(len(states), 1))
    first_step, actions = torch.tensor([1.0, 0.0]), data.actions[..., 0]
    rewards = first_step * reward_function(actions)
    costs = first_step * cost_function(actions) if cost_function else 0 * rewards
    mask = data.live & first_step.bool()
    return replace(data, rewards=rewards, gains=rewards, costs=costs, live=mask)


def assert_cuda_graphs_match_eager(learner):
    """Assert that training with CUDA graphs matches eager training, up to summation order."""
    cuda, eager_learner = torch.device("cuda"), copy.deepcopy(learner)
    eager_learner.get_graph_key = lambda step: None
    initial = parameters_to_vector(learner.parameters()).to(cuda)
    for variant in (learner, eager_learner):
        train_step = TrainStep(variant, cuda)
        for step in range(variant.settings.steps):
            with use_seed(step, cuda):
                train_step(step)
    actual = parameters_to_vector(learner.parameters())
    expected = parameters_to_vector(eager_learner.parameters())
    assert (actual - expected).norm() < 0.05 * (expected - initial).norm()
