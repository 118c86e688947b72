"""Conformance checks that users run on their agents and mechanisms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bidarena.errors import AgentError, BidarenaError, MechanismError
from bidarena.market.agent import BidBatch
from bidarena.market.arrays import Float64Array
from bidarena.market.impressions import Impressions
from bidarena.market.mechanism import Allocation, Auctions, PositionRule
from bidarena.market.mechanism_runner import MechanismRunner, ValidatedAllocation
from bidarena.market.observation import Observation
from bidarena.market.page_validation import call_mechanism, count_violations
from bidarena.market.random import DayId
from bidarena.market.scenario import Scenario
from bidarena.parallel.serialization import SerializationError, serialize
from bidarena.simulation import loading
from bidarena.simulation.loading import AgentSpec, MechanismSpec, ScenarioSpec
from bidarena.simulation.market_spec import MarketSpec

_TOLERANCE = 1e-5  # The rounding errors of a neural network depend on the batch size.
_ISOLATED_SEAT_COUNT = 8  # The number of seats that `check_agent` also runs individually.


def check_agent(agent: AgentSpec, scenario: ScenarioSpec = "tiny") -> None:
    """Check that an agent meets the requirements of every kind of run.

    The agent must return valid bids, also with an exhausted budget and in an empty tick; bid the
    same in a seat regardless of its other seats; reproduce a day exactly after simulating another
    day; and be picklable.

    Args:
        agent: The agent, as a spec, class, instance or function.
        scenario: The scenario to simulate, as a name, the path of a TOML file or a `Scenario`.

    Raises:
        AgentError: If the agent fails a check. The message names the check.
        BidarenaError: If `agent` or `scenario` cannot be loaded.
    """
    market = MarketSpec.load(_load_test_scenario(scenario), agent)
    agents, name, days = market.agents, market.agents.names[0], [DayId(0), DayId(1)]
    _check_picklable(agents, AgentError, f"Agent {name!r}")

    columns = np.arange(2 * market.scenario.advertisers)
    reused_bindings = agents.bind_agents(columns[: market.scenario.advertisers])
    first_bids, _, repeated_bids = (
        market.make_simulator([day], reused_bindings).run_day()[0].history.mean_bid
        for day in (*days, days[0])
    )
    if not np.array_equal(first_bids, repeated_bids):
        raise AgentError(
            f"Agent {name!r} bid differently when the same day was repeated. Clear its state in "
            "`reset(obs)`, and use `obs.uniform()`, `obs.normal()` or `obs.key` for random numbers."
        )

    sample = np.unique(np.linspace(0, columns[-1], _ISOLATED_SEAT_COUNT).astype(int))
    isolated = [binding for column in sample[:, None] for binding in agents.bind_agents(column)]
    simulator = market.make_simulator(days, [*agents.bind_agents(columns), *isolated])
    while not simulator.done:
        bids = simulator.collect_bids()
        batched_bids = bids[: -len(isolated)]
        for isolated_bids in bids[-len(isolated) :]:
            _check_same_bids(isolated_bids, batched_bids, name, simulator.tick)
        simulator.step(batched_bids)

    for edge_case in _generate_edge_cases(market.scenario):
        replace(market, scenario=edge_case).make_simulator(days[:1]).run_day()


def _check_same_bids(isolated: BidBatch, batches: list[BidBatch], name: str, tick: int) -> None:
    """Raise an `AgentError` unless the single seat of `isolated` has the same bids in `batches`."""
    column = isolated.seats.columns[0]
    batch = next(batch for batch in batches if column in batch.seats.columns)
    actual, expected = (b.amounts if b.bids is None else b.bids for b in (isolated, batch))
    expected = expected[batch.seats.columns == column]
    if actual.shape != expected.shape or not np.allclose(actual, expected, _TOLERANCE, atol=1e-9):
        raise AgentError(
            f"Agent {name!r} in seat {isolated.seats.advertiser[0]} at tick {tick} bid differently "
            "in isolation and in a batch. A seat's bid must depend only on the seat's row of `obs`."
        )


def _load_test_scenario(spec: ScenarioSpec) -> Scenario:
    """Load a scenario, with at most 5,000 pages per day because pages are slow to clear."""
    scenario = loading.load_scenario(spec)
    volume = min(scenario.impressions, 5000)
    return replace(scenario, impressions=volume) if scenario.page else scenario


def _generate_edge_cases(scenario: Scenario) -> Iterator[Scenario]:
    """Yield variants of `scenario` with tiny budgets, with no winners, and with empty ticks."""
    yield scenario.scale_budgets(0.001)
    yield replace(scenario, reserve=1e9)
    if scenario.ticks > 2:
        yield replace(scenario, tick_shares=[tick % 3 for tick in range(scenario.ticks)])


def check_mechanism(mechanism: MechanismSpec, scenario: ScenarioSpec = "tiny") -> None:
    """Check that a mechanism meets the requirements of every kind of run.

    The mechanism must return valid allocations, also with ties, too few bidders and exhausted
    budgets; be pure, so that an impression has the same result in every batch and every call; and
    be picklable. If it declares `get_position_rule`, which replays use instead of `clear`, both
    must give the same winners, prices and least winning costs.

    Args:
        mechanism: The mechanism, as a spec, class, instance or function.
        scenario: The scenario to simulate, as a name, the path of a TOML file or a `Scenario`.

    Raises:
        MechanismError: If the mechanism fails a check. The message names the check.
        BidarenaError: If `mechanism` or `scenario` cannot be loaded.
    """
    scenario, runner = _load_test_scenario(scenario), loading.load_mechanism(mechanism)
    _check_picklable(runner, MechanismError, f"Mechanism {runner.name!r}")
    checker = _MechanismChecker(runner, runner.get_position_rule(scenario))
    checked_runner = MechanismRunner(checker, runner.name)
    for agent in ("house", _bid_with_ties, _bid_in_few_seats):
        market = MarketSpec.load(scenario, agent, checked_runner, budget_scale=0.5)
        market.make_simulator([DayId()]).run_day()


class _MechanismChecker:
    """A mechanism that clears each batch twice and then in slices, and compares the results."""

    def __init__(self, runner: MechanismRunner, rule: PositionRule | None) -> None:
        self._runner, self._rule = runner, rule
        self.capabilities = replace(runner.capabilities, skips_validation=True)

    def clear(self, auctions: Any) -> Allocation:
        expected, size = self._clear_and_validate(auctions), len(auctions)
        for start, stop in ((0, size), (0, 1), (size // 2, size)):
            actual = self._clear_and_validate(auctions.get_slice(start, stop))
            # A price can be a small difference of large bids, so its tolerance scales with them.
            tolerance = _TOLERANCE * auctions.bids.max(initial=0) * (stop - start < size)
            if not np.array_equal(expected[0][:, start:stop], actual[0]) or not all(
                np.allclose(expected_array[..., start:stop], actual_array, rtol=0, atol=tolerance)
                for expected_array, actual_array in zip(expected[1:], actual[1:], strict=True)
            ):
                condition = "in a repeated call" if stop - start == size else "in another batch"
                raise MechanismError(
                    f"Mechanism {self._runner.name!r} returned a different result for the same "
                    f"impressions {condition}, at tick {auctions._tick}. Keep no state, clear each "
                    "impression independently, and use `auctions.lots` for random numbers."
                )
        if self._rule and (field := _find_rule_mismatch(self._rule, auctions, expected)):
            raise MechanismError(
                f"Mechanism {self._runner.name!r} declares {self._rule}, but `clear` returned "
                f"different `{field}` at tick {auctions._tick}. Replays apply the rule, so "
                "correct or remove `get_position_rule`."
            )
        return Allocation(*expected)

    def _clear_and_validate(self, auctions: Any) -> Any:
        if isinstance(auctions, Auctions):
            return self._runner.clear_and_validate(auctions)
        allocation = call_mechanism(self._runner, auctions)
        count_violations(self._runner, auctions, allocation, tolerated=False)
        return allocation


def _find_rule_mismatch(
    rule: PositionRule, auctions: Auctions, allocation: ValidatedAllocation
) -> str | None:
    """Return the name of the first field of `allocation` that differs from `rule`'s, or None."""
    winners, bids = auctions.rank(rule.slots, rule.reserve)
    is_filled, is_allocated = winners >= 0, allocation.winners >= 0
    # Either array may omit the lowest slots if they are empty, so only filled slots are compared.
    same_slots = np.array_equal(is_filled.nonzero(), is_allocated.nonzero())
    if not same_slots or (winners[is_filled] != allocation.winners[is_allocated]).any():
        return "winners"
    prices = bids[:-1] if rule.first_price else bids[1:]
    if not np.allclose(allocation.prices[is_allocated], prices[is_filled], _TOLERANCE, atol=0):
        return "prices"
    same_costs = np.allclose(allocation.least_winning_cost, bids[-1], _TOLERANCE, atol=0)
    return None if same_costs else "least_winning_cost"


def _bid_with_ties(obs: Observation, impressions: Impressions) -> Float64Array:
    return np.round(impressions.values * obs.target_cpa[:, None], 1)


def _bid_in_few_seats(obs: Observation) -> Float64Array:
    return obs.target_cpa * (obs.seat < obs.tick % 4)


def _check_picklable(value: object, error_class: type[BidarenaError], label: str) -> None:
    try:
        serialize(value, label)
    except SerializationError as error:
        raise error_class(str(error)) from error
