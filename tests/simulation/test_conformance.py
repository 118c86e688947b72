"""`check_agent`, `check_mechanism`, and the validation that every simulation applies."""

import threading

import numpy as np
import pytest

from bidarena import AgentError, Allocation, MechanismError, check_agent, check_mechanism, simulate
from bidarena.agents import AGENTS
from bidarena.market.mechanism import PositionRule
from bidarena.mechanisms import GSP, MECHANISMS, LearnedMechanismEntry


@pytest.mark.parametrize("name", AGENTS)
def test_check_agent_accepts_built_in_agents(name):
    assert check_agent(name) is None


@pytest.mark.parametrize(
    "name",
    [name for name in MECHANISMS if name not in MECHANISMS.filter_entries(LearnedMechanismEntry)],
)
def test_check_mechanism_accepts_built_in_mechanisms(name):
    assert check_mechanism(name) is None


class AgentWithoutReset:
    call_count = 0

    def act(self, obs):
        self.call_count += 1
        return obs.target_cpa * (1 + self.call_count / 1000)


class UnpicklableAgent:
    def __init__(self):
        self.lock = threading.Lock()

    def act(self, obs):
        return obs.target_cpa


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (AgentWithoutReset, "same day was repeated"),
        (lambda obs: np.random.default_rng().random(len(obs)), "same day was repeated"),
        (lambda obs: obs.target_cpa.mean(), "in isolation and in a batch"),
        (
            lambda obs, impressions: impressions.values / impressions.values.max(),
            "in isolation and",
        ),
        (lambda obs: np.where(obs.volume > 0, obs.target_cpa, np.nan), "multiplier of nan"),
        (UnpicklableAgent(), "pickled"),
    ],
)
def test_check_agent_rejects_nonconforming_agents(agent, message):
    with pytest.raises(AgentError, match=message):
        check_agent(agent)


def test_check_agent_accepts_unpicklable_agent_that_can_be_rebuilt():
    assert check_agent(UnpicklableAgent) is None


class StatefulMechanism:
    call_count = 0

    def clear(self, auctions):
        self.call_count += 1
        bidders, bids = auctions.rank()
        return Allocation(bidders, bids[1:] / self.call_count)


def clear_with_batch_mean_cap(auctions):
    bidders, bids = auctions.rank()
    return Allocation(bidders, np.minimum(bids[1:], bids[1:].mean()))


def clear_without_checking_bids(auctions):
    winners = auctions.bids.argmax(axis=0)[None]
    return Allocation(winners, np.zeros(winners.shape))


@pytest.mark.parametrize(
    ("mechanism", "message"),
    [
        (StatefulMechanism, "repeated call"),
        (clear_with_batch_mean_cap, "another batch"),
        (clear_without_checking_bids, "made no bid"),
    ],
)
def test_check_mechanism_rejects_nonconforming_mechanisms(mechanism, message):
    with pytest.raises(MechanismError, match=message):
        check_mechanism(mechanism)


class TwoSlotGSP:
    """Clears two slots with a reserve of 0.05, and declares `rule` as its position rule."""

    def __init__(self, rule, least_winning_cost_scale=1):
        self.rule, self.least_winning_cost_scale = rule, least_winning_cost_scale

    def clear(self, auctions):
        bidders, bids = auctions.rank(2, 0.05)
        return Allocation(bidders, bids[1:], self.least_winning_cost_scale * bids[-1])

    def get_position_rule(self, terms):
        return self.rule


@pytest.mark.parametrize(
    "mechanism", [TwoSlotGSP(PositionRule(2, 0.05)), "gsp:reserve=0.05", "first-price:reserve=0.05"]
)
def test_check_mechanism_accepts_correct_position_rule(mechanism):
    assert check_mechanism(mechanism) is None


@pytest.mark.parametrize(
    ("mechanism", "field"),
    [
        (TwoSlotGSP(PositionRule(1, 0.05)), "winners"),
        (TwoSlotGSP(PositionRule(3, 0.05)), "winners"),
        (TwoSlotGSP(PositionRule(2, 0.0)), "(winners|prices)"),
        (TwoSlotGSP(PositionRule(2, 0.05, first_price=True)), "prices"),
        (TwoSlotGSP(PositionRule(2, 0.05), least_winning_cost_scale=2), "least_winning_cost"),
    ],
)
def test_check_mechanism_rejects_position_rule_that_differs_from_clear(mechanism, field):
    with pytest.raises(MechanismError, match=f"declares PositionRule.*different `{field}`"):
        check_mechanism(mechanism)


@pytest.mark.parametrize(
    ("corrupt_allocation", "message"),
    [
        (lambda w, p: (w + 100, p), "neither an advertiser nor -1"),
        (lambda w, p: (w.astype(np.int64) + 2**32, p), "neither an advertiser nor -1"),
        (lambda w, p: (w[[0, 0]], p[:2]), "two slots"),
        (lambda w, p: (w, p * 100), "not between 0 and its bid"),
        (lambda w, p: (w, -p), "not between 0 and its bid"),
        (lambda w, p: (w, p * np.nan), "nan"),
        (lambda w, p: (w.T, p.T), "shape"),
        (lambda w, p: (w[[0, 1, 2, 2]], p[[0, 1, 2, 2]]), "1 to 3 slots"),
        (lambda w, p: (p, w), "integer array"),
        (lambda w, p: (w, p, p), "least_winning_cost"),
        (lambda w, p: None, "not an Allocation"),
        (lambda w, p: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_simulate_rejects_invalid_allocation(corrupt_allocation, message):
    class CorruptGSP(GSP):
        def clear(self, auctions):
            return corrupt_allocation(*super().clear(auctions)[:2])

    with pytest.raises(MechanismError, match=f"'CorruptGSP', at tick 0.*{message}"):
        simulate("tiny", mechanism=CorruptGSP)


@pytest.mark.parametrize("invalid_bid", [np.nan, np.inf, -np.inf, -1e-3, 1e300])
@pytest.mark.parametrize("per_impression", [False, True])
def test_invalid_bid_error_names_agent_seat_and_tick(invalid_bid, per_impression):
    def return_invalid_bid(obs, impressions):
        bids = impressions.values.astype(float) if per_impression else np.ones((len(obs), 1))
        if obs.tick == 5:
            bids[obs.seat == 3, -1] = invalid_bid
        return bids if per_impression else bids[:, 0]

    with pytest.raises(AgentError, match="Agent 'return_invalid_bid' in seat 3 at tick 5 returned"):
        simulate("tiny", ["house", return_invalid_bid])


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda obs: np.ones(3), r"shape \(3,\)"),
        (lambda obs: np.ones((1, 1)), "Take an impressions parameter"),
        (lambda obs, impressions: impressions.values.T, r"A bid per impression has shape \(1, "),
        (lambda obs: None, "NoneType"),
        (lambda obs: "1", "str"),
        (lambda obs: [[1], [1, 2]], "list"),
        (lambda obs: obs.missing_attribute, r"AttributeError.*test_conformance.py, line"),
    ],
)
def test_invalid_return_value_error_names_agent_seat_and_tick(agent, message):
    with pytest.raises(AgentError, match=f"'<lambda>' in seat 4 at tick 0 .*{message}"):
        simulate("tiny", {4: agent})


@pytest.mark.parametrize("agent", [3.5, lambda: 1, lambda obs, impression: 1])
def test_simulate_rejects_agent_with_invalid_signature(agent):
    with pytest.raises(AgentError, match="must"):
        simulate("tiny", agent)
