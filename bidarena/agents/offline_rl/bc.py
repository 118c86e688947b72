"""Behavior cloning: minimizes (policy(s) - a)^2 over the logged states s and actions a."""

from torch.nn.functional import mse_loss

from bidarena.agents.actor_critic import Actor, ActorSettings
from bidarena.learning.learner import Learner, Losses


class BC(Learner):
    settings_type, policy_type = ActorSettings, Actor

    def compute_losses(self, step: int) -> Losses:
        batch = self.data.sample_transitions(self.settings.batch_size)
        return {"actor": mse_loss(self.policy(batch.states), batch.actions)}
