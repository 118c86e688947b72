"""A few PPO updates with TorchRL, on our native vector env. Needs the `ecosystem` extra."""

import gymnasium
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.envs import GymWrapper
from torchrl.modules import ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss, ValueEstimators

import bidarena  # noqa: F401  # Registers the envs.


def make_network(outputs):
    return nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, outputs))


def train_ppo(iterations=5):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # TorchRL refuses Gymnasium's default, next-step resets.
    envs = gymnasium.make_vec("bidarena/Bidding-v0", 32, scenario="tiny", autoreset_mode="SameStep")
    env = GymWrapper(envs)
    env.set_seed(0)
    distribution_network = nn.Sequential(make_network(2), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(distribution_network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=TanhNormal,
        return_log_prob=True,
    )
    loss = ClipPPOLoss(
        actor, ValueOperator(make_network(1), ["observation"]), normalize_advantage=True
    )
    loss.make_value_estimator(ValueEstimators.GAE, gamma=1.0)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3)
    for _ in range(iterations):
        with torch.no_grad():
            days = loss.value_estimator(env.rollout(24, actor))  # One day in each env.
        for _ in range(8):
            terms = loss(days.reshape(-1))
            optimizer.zero_grad()
            (terms["loss_objective"] + terms["loss_critic"]).backward()
            optimizer.step()
        yield days["next", "reward"].sum(1).mean().item()


if __name__ == "__main__":
    for score in train_ppo():
        print(f"expected score {score:.1f}")
