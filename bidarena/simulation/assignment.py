"""`SeatAssignment`: which agent bids in each seat."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from bidarena.agents import House
from bidarena.errors import BidarenaError
from bidarena.market.agent import (
    AgentInputs,
    copy_agent,
    get_trained_for,
    has_independent_rows,
    is_function,
)
from bidarena.market.arrays import Int64Array
from bidarena.market.scale import MarketScale
from bidarena.market.simulator import AgentBinding
from bidarena.simulation.loading import AgentSpec, resolve_agent
from bidarena.utils.text import deduplicate_names
from bidarena.utils.validation import check_int

AgentsSpec = AgentSpec | Sequence[AgentSpec] | Mapping[int, AgentSpec]


class SeatAssignment:
    """Loaded agents, and the seats in which each of them bids.

    A spec or object that appears more than once is one agent, which bids in all of those seats.

    Args:
        agents: One agent for every seat; a list, which is assigned round-robin; or a mapping from
            seats to agents, with `house` in the other seats.
        scale: The market's scale, which selects pretrained weights.
        seat_count: The number of seats.

    Attributes:
        agents: The distinct agents. A `House` is one element.
        names: The unique display name of each agent.
        trained_for: The market on which each agent was trained, or None if it was not trained.
        has_independent_rows: Whether every agent declares that its rows are independent.
        has_functions: Whether any agent is a function, whose state cannot be copied.

    Raises:
        BidarenaError: If a seat or spec is invalid, or a list is empty or longer than `seat_count`.
    """

    def __init__(self, agents: AgentsSpec, scale: MarketScale, seat_count: int) -> None:
        specs = _to_spec_list(agents, seat_count)
        keys = [spec if isinstance(spec, str) else id(spec) for spec in specs]
        unique_specs = dict(zip(keys, specs, strict=True))
        indices = {key: index for index, key in enumerate(unique_specs)}
        self._agent_indices = np.resize([indices[key] for key in keys], seat_count)
        resolved = [resolve_agent(spec, scale) for spec in unique_specs.values()]
        self.agents = [agent for agent, _ in resolved]
        self.names = deduplicate_names(name for _, name in resolved)
        self.trained_for = list(map(get_trained_for, self.agents))
        self.has_independent_rows = all(map(has_independent_rows, self.agents))
        self.has_functions = any(map(is_function, self.agents))
        for agent, name in zip(self.agents, self.names, strict=True):
            if not isinstance(agent, House):
                AgentInputs.from_agent(agent, name)  # This validates the agent's signature.

    def copy(self) -> SeatAssignment:
        """Return an assignment that is unaffected by later changes to the user's agent objects."""
        clone = copy.copy(self)
        clone.agents = list(map(copy_agent, self.agents, self.names, strict=True))
        return clone

    def get_names(self, positions: Int64Array) -> list[str]:
        """Return the name of the agent at each of `positions` in the round-robin order."""
        return [self.names[index] for index in self._agent_indices[positions]]

    def bind_agents(
        self,
        columns: Int64Array,
        seats: Int64Array | None = None,
        positions: Int64Array | None = None,
        *,
        copy_agents: bool = True,
    ) -> list[AgentBinding]:
        """Bind the agents to columns of a simulator.

        Args:
            columns: The simulator's columns that need an agent.
            seats: Each column's seat. The default is the column modulo the number of seats, as in
                a batch of live markets.
            positions: Each column's position in the round-robin order. The default is its seat.
            copy_agents: Whether to bind copies of the agents instead of the original objects.

        Returns:
            One binding for each agent that has a column. A `House` has one for each of its rules.
        """
        seats = columns % len(self._agent_indices) if seats is None else seats
        indices = self._agent_indices.take(seats if positions is None else positions, mode="wrap")
        bindings = []
        for index, (agent, name) in enumerate(zip(self.agents, self.names, strict=True)):
            is_assigned = indices == index
            if isinstance(agent, House):
                for rule_agent, mask in agent.assign_seats(seats):
                    bindings.append(AgentBinding(rule_agent, name, columns[is_assigned & mask]))
            else:
                bound_agent = copy_agent(agent, name) if copy_agents else agent
                bindings.append(AgentBinding(bound_agent, name, columns[is_assigned]))
        return [binding for binding in bindings if len(binding.columns)]


def _to_spec_list(agents: AgentsSpec, seat_count: int) -> list[object]:
    """Return the specs in round-robin order. Mapping keys may be decimal strings, as in JSON."""
    if isinstance(agents, Mapping):
        specs: list[object] = ["house"] * seat_count
        for key, spec in agents.items():
            seat = int(key) if isinstance(key, str) and key.isdecimal() else key
            specs[check_int("seat", seat, 0, seat_count - 1)] = spec
        return specs
    specs = list(agents) if isinstance(agents, list | tuple) else [agents]
    if not 0 < len(specs) <= seat_count:
        raise BidarenaError(f"`agents` must list 1 to {seat_count} agents, got {len(specs)}.")
    return specs
