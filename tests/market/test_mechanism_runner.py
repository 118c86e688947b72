"""The capabilities and position rule that a subclass of a built-in mechanism inherits."""

import numpy as np
import pytest

from bidarena import Allocation, BidarenaError, MechanismError, evaluate, load_scenario, simulate
from bidarena.mechanisms import GSP
from bidarena.simulation.loading import load_mechanism
from tests.support.markets import assert_same_day

SETTINGS = {"scenario": "tiny", "days": 2, "split": "validation", "workers": 1}


class MyGSP(GSP):
    pass


class HalfPriceGSP(GSP):
    def clear(self, auctions):
        winners, prices, least_winning_cost = super().clear(auctions)
        return Allocation(winners, prices / 2, least_winning_cost)


@pytest.mark.parametrize("protocol", ["replay", "live"])
def test_empty_subclass_keeps_replay_and_oracle(protocol):
    actual, expected = (
        evaluate("pid", mechanism=mechanism, protocol=protocol, **SETTINGS)
        for mechanism in (MyGSP, GSP)
    )
    for field in ("spend", "conversions", "expected_conversions"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
    assert actual.rows()[0]["oracle_share"] == expected.rows()[0]["oracle_share"] > 0


def test_empty_subclass_simulates_same_day():
    assert_same_day(simulate("tiny", mechanism=MyGSP), simulate("tiny", mechanism=GSP))


def test_subclass_does_not_inherit_guarantees():
    base, subclass = load_mechanism(GSP).capabilities, load_mechanism(MyGSP).capabilities
    assert base.skips_validation and base.is_thread_safe
    assert not subclass.skips_validation and not subclass.is_thread_safe


def test_empty_subclass_allocation_is_validated(monkeypatch):
    original_clear = GSP.clear

    def clear_with_excess_prices(self, auctions):
        winners, prices, least_winning_cost = original_clear(self, auctions)
        return Allocation(winners, prices * 100, least_winning_cost)

    monkeypatch.setattr(GSP, "clear", clear_with_excess_prices)
    with pytest.raises(MechanismError, match=r"'MyGSP', at tick 0, .* not between 0 and its bid"):
        simulate("tiny", mechanism=MyGSP)


def test_subclass_that_overrides_clear_is_not_replayed():
    assert load_mechanism(HalfPriceGSP).get_position_rule(load_scenario("tiny")) is None
    assert evaluate("pid", mechanism=HalfPriceGSP, **SETTINGS).rows()[0]["oracle_share"] is None
    with pytest.raises(BidarenaError, match="built-in position auction"):
        evaluate("pid", mechanism=HalfPriceGSP, protocol="replay", **SETTINGS)


def test_subclass_that_redefines_position_rule_is_replayable():
    class DelegatingGSP(GSP):
        def clear(self, auctions):
            return super().clear(auctions)

        def get_position_rule(self, terms):
            return super().get_position_rule(terms)

    scenario = load_scenario("tiny")
    expected = load_mechanism(GSP).get_position_rule(scenario)
    assert load_mechanism(DelegatingGSP).get_position_rule(scenario) == expected is not None
