"""The default opponents."""

import numpy as np
from numpy.typing import NDArray

from bidarena.agents.rule_based.constant import Constant
from bidarena.agents.rule_based.online_lp import OnlineLP
from bidarena.agents.rule_based.pacer import Pacer
from bidarena.agents.rule_based.pid import PID
from bidarena.market.agent import AgentLike
from bidarena.market.arrays import Int64Array

# Seat s uses entry s mod 17: an agent class, and its CPA limit (or constant multiplier) divided by
# the target CPA. Some ratios exceed 1, because real advertisers often exceed their targets. The
# length is prime, so the house's seats stay diverse however other agents are interleaved.
_SEAT_RULES = (
    (Pacer, 2), (Constant, 0.9), (PID, 1.6), (OnlineLP, 3), (PID, 1.1), (OnlineLP, 3), (PID, 1.1),
    (Pacer, 1.6), (Constant, 1.4), (Constant, 0.9), (Pacer, 2), (OnlineLP, 3), (Pacer, 2), (PID, 3),
    (PID, 1.3), (OnlineLP, 1.6), (OnlineLP, 3),
)  # fmt: skip


class House:
    """A fixed mix of the rule-based agents that yields a market like the real logs.

    A `House` does not bid, and has no `act` method. `SeatAssignment` replaces any instance of this
    class with the agents that `assign_seats` returns.

    Attributes:
        version: The name of this mix. Published scores depend on the mix, so any change to its
            bids needs a new version.
    """

    version = "house-v1"
    independent_rows = True

    def assign_seats(self, seats: Int64Array) -> list[tuple[AgentLike, NDArray[np.bool_]]]:
        """Create the rule-based agents, and partition `seats` among them.

        Args:
            seats: Seat numbers, which may repeat.

        Returns:
            Pairs of a new agent and the mask of the elements of `seats` in which it bids.
        """
        classes, ratios = zip(*_SEAT_RULES, strict=True)
        agents: list[AgentLike] = [  # Every argument is explicit, so the defaults can change.
            Constant(ratios),
            PID(ratios, start=1.04, kp=1.3, ki=0.43, kd=0.008, urgency=0.43),
            Pacer(ratios, 1.04, cpa_price=2, budget_rate=3, cpa_rate=0.93, urgency=0.88),
            OnlineLP(ratios, start=0.87, drift=0.34, near=0.12, memory=0.2),
        ]
        masks = np.array([[type(agent) is rule for rule in classes] for agent in agents])
        return list(zip(agents, masks.take(seats, axis=1, mode="wrap"), strict=True))
