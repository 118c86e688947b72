"""Trains Apex by backpropagating the score through complete days of a `SurrogateMarket`.

The loss is -mean(expected score / baseline score), over campaigns with randomly scaled budgets.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bidarena.agents.apex.model import Apex, ApexSettings
from bidarena.agents.apex.surrogate import SurrogateMarket, compute_surrogate_score
from bidarena.learning.learner import Losses, Trainable

_LOG_BUDGET_SCALE_RANGE = (-0.8, 0.6)
_MUON_PARAMETERS = ("policy.embed.weight", "policy.mix.weight", "policy.hidden.weight")


class ApexLearner(Trainable):
    settings_type = ApexSettings

    def __init__(
        self,
        settings: ApexSettings,
        market: SurrogateMarket,
        initial_weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Load `initial_weights` or, without them, fit the feature scaler on `market`."""
        super().__init__(settings)
        self.market = market
        if initial_weights:
            self.policy.load_state_dict(initial_weights)
            return
        features: list[Tensor] = []

        def collect_features(memory: dict[str, Any]) -> None:
            features.append(memory["features"][memory["inputs"].spend < 0.999])

        with torch.no_grad():
            market.simulate_campaigns(self.policy, *self._sample_campaigns(1000), collect_features)
        self.policy.mean.copy_(torch.cat(features).mean(0))
        self.policy.scale.copy_(torch.cat(features).std(0).clamp(min=0.25))

    @classmethod
    def make_policy(cls, settings: ApexSettings, shape: object) -> Apex:
        return Apex(settings)

    def get_muon_factor(self, parameter_name: str) -> float:
        return self.settings.muon * (parameter_name in _MUON_PARAMETERS)

    def compute_losses(self, step: int) -> Losses:
        rows, budget_scales = self._sample_campaigns(self.settings.batch_size)
        scores = compute_surrogate_score(
            *self.market.simulate_campaigns(self.policy, rows, budget_scales)
        )
        return {"score": -(scores / self.market.baseline_score[rows]).mean()}

    def _sample_campaigns(self, sample_count: int) -> tuple[Tensor, Tensor]:
        """Return random rows of `market`, and a log-uniform budget scale for each row."""
        row_count, device = len(self.market.budget), self.market.budget.device
        scales = torch.empty(sample_count, device=device).uniform_(*_LOG_BUDGET_SCALE_RANGE).exp()
        return torch.randint(row_count, (sample_count,), device=device), scales

    def to_device(self, device: torch.device) -> None:
        super().to_device(device)
        self.market = SurrogateMarket(*(tensor.to(device) for tensor in self.market))
