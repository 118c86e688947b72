"""Plans in the market's units, their validity, and advertisers' preferences over them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bidarena.errors import BidarenaError
from bidarena.market.features import AUCTIONNET_FEATURES, SCALED_FEATURES
from bidarena.utils.validation import check_choice


@dataclass(frozen=True)
class Plan:
    """The states of complete days: observed up to `current_position`, and planned after it.

    Attributes:
        states: The states, as [..., position, feature]. There is one position for each tick of
            a training day, and one for the end of the day.
        current_position: The last observed position.
        features: The feature set, `"scaled"` or `"auctionnet"`.
    """

    states: Tensor
    current_position: int
    features: str

    def __getitem__(self, name: str) -> Tensor:
        """Select one feature.

        Args:
            name: A feature name from `bidarena.market.features`.

        Returns:
            The feature's values, as [..., position].

        Raises:
            BidarenaError: If the feature set has no feature called `name`.
        """
        names = SCALED_FEATURES if self.features == "scaled" else AUCTIONNET_FEATURES
        return self.states[..., names.index(check_choice("feature", name, names))]

    @property
    def budget_left(self) -> Tensor:
        """The remaining fraction of the budget, as [..., position]."""
        return self["budget_left"]

    def valid(self, tolerance: float = 0.01) -> Tensor:
        """Test whether the planned `budget_left` is non-increasing and non-negative.

        Args:
            tolerance: The fraction of the budget by which `budget_left` may exceed an earlier
                value or be below 0.

        Returns:
            One boolean for each plan, in the shape of the leading axes of `states`.
        """
        future = self.budget_left[..., self.current_position :]
        return ((future <= future.cummin(-1).values + tolerance) & (future >= -tolerance)).all(-1)


def compute_unevenness(budget_left: Tensor) -> Tensor:
    """Return the mean squared deviation of `budget_left` from the line between its endpoints."""
    weights = torch.linspace(0, 1, budget_left.shape[-1])
    line = torch.lerp(budget_left[..., :1], budget_left[..., -1:], weights)
    return (budget_left - line.detach()).square().mean(-1)


Preference = Callable[[Plan], Tensor]  # Computes one cost for each seat.
PREFERENCES: dict[str, Preference] = {
    "smooth": lambda plan: compute_unevenness(plan.budget_left),
    "early": lambda plan: plan.budget_left.mean(-1),
    "late": lambda plan: -plan.budget_left.mean(-1),
}


def evaluate_cost(preference: Preference, plan: Plan) -> Tensor:
    """Call `preference` on `plan`, and validate the result."""
    cost, shape = preference(plan), plan.states.shape[:1]
    if not (isinstance(cost, Tensor) and cost.shape == shape and cost.requires_grad):
        raise BidarenaError(
            f"`preference` must return one cost for each seat, as a tensor of shape {tuple(shape)} "
            f"that is differentiable with respect to the plan, got {cost!r:.60}."
        )
    return cost
