"""An agent with a constant bid multiplier: multiplier = ratio x target CPA."""

from bidarena.agents.rule_based.common import PerSeat, parse_per_seat, scale_target_cpa
from bidarena.market.arrays import Float64Array
from bidarena.market.observation import Observation


class Constant:
    """Bids a fixed ratio of its target CPA. The default, 1, is truthful.

    Args:
        ratio: The multiplier divided by the target CPA, as one number or a list that repeats
            over the seats.

    Raises:
        BidarenaError: If `ratio` is out of range or an empty list.
    """

    independent_rows = True

    def __init__(self, ratio: PerSeat = 1.0) -> None:
        self.ratio = parse_per_seat("ratio", ratio)

    def act(self, obs: Observation) -> Float64Array:
        """Compute the bid multipliers for one tick.

        Args:
            obs: The observation of the agent's seats.

        Returns:
            One bid multiplier for each seat.
        """
        return scale_target_cpa(self.ratio, obs)
