"""Tournament formats: which agents meet, and in which seats.

A *match* is a group of agents on one day, and its *games* are markets on that day's traffic. An
agent's *side* is its index in the match. An *arena* is a scenario, mechanism and budget scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal, NamedTuple

import numpy as np

from bidarena.market.arrays import Int64Array
from bidarena.market.random import DayId, RandomStream, generate_random_bits

Format = Literal["head-to-head", "free-for-all", "invasion"]
Matchup = tuple[str, ...]  # Names by side. In an invasion, the resident and then the invader.
_MAX_GAMES_PER_INVADER_COUNT = 8


class Arena(NamedTuple):
    scenario: str
    mechanism: str
    budget_scale: float


@dataclass(frozen=True)
class Pairing:
    """A tournament format and, for an invasion, the numbers of seats that switch agents."""

    format: Format
    invader_counts: list[int] | None = None

    def list_matchups(self, agents: Sequence[str]) -> list[Matchup]:
        """Return the groups of agents that meet, independently of the order of `agents`."""
        names = sorted(agents)
        if self.format == "free-for-all":
            return [tuple(names)]
        return list((permutations if self.format == "invasion" else combinations)(names, 2))

    def assign_seats(self, side_count: int, seat_count: int, day: DayId) -> Int64Array:
        """Return the side in each seat, as [game, seat]. Each `day` has its own shuffle."""
        key = day.get_key(RandomStream.SEAT_ASSIGNMENT)
        permutation = generate_random_bits(key, 1, seat_count)[0].argsort()
        if self.format != "invasion":
            return (permutation + np.arange(side_count)[:, None]) % side_count
        games = [np.zeros(seat_count, bool)]  # The baseline game, in which no seat switches.
        default_counts = (1, -(-seat_count // 4), -(-seat_count // 2), seat_count)
        for invader_count in sorted({*(self.invader_counts or default_counts)}):
            starts = range(0, seat_count, invader_count)[:_MAX_GAMES_PER_INVADER_COUNT]
            games += [(permutation - start) % seat_count < invader_count for start in starts]
        return np.array(games, np.int64)
