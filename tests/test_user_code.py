"""Users' agents, mechanisms and traffic functions: isolation, eval mode and `sys.exit`."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import bidarena
from bidarena.agents import Constant

TINY = replace(bidarena.load_scenario("tiny"), impressions=4000, ticks=6)
GLOBAL_STATE = {}


def bid_on_relative_value(obs):
    return obs.target_cpa * obs.mean_value / obs.mean_value.mean()


def bid_from_global_state(obs):
    if obs.tick == 0:
        GLOBAL_STATE["multipliers"] = obs.target_cpa
    return GLOBAL_STATE["multipliers"]


class RelativeValueSubclass(Constant):
    """Inherits `independent_rows`, which does not describe its `act`."""

    def act(self, obs):
        return bid_on_relative_value(obs)


class RowCountAgent:
    def __init__(self, independent_rows):
        self.independent_rows = independent_rows

    def act(self, obs):
        return obs.target_cpa * len(obs) / 8


def evaluate_scores(agents, protocol):
    result = bidarena.evaluate(agents, TINY, days=2, protocol=protocol, workers=1)
    return [row["expected_score"] for row in result.rows()]


@pytest.mark.parametrize("protocol", ["live", "replay", "threshold"])
def test_evaluated_agent_scores_as_if_alone_in_each_seat(protocol):
    agents = ["constant", bid_on_relative_value, bid_from_global_state, RelativeValueSubclass()]
    expected, *actual = evaluate_scores(agents, protocol)
    assert actual == pytest.approx([expected] * 3, rel=1e-6)


@pytest.mark.parametrize("protocol", ["live", "replay"])
def test_independent_rows_selects_batching(protocol):
    actual = evaluate_scores([RowCountAgent(True), RowCountAgent(False)], protocol)
    assert actual == evaluate_scores(["constant", "constant:ratio=0.125"], protocol)


class NetworkAgent:
    def __init__(self):
        self.network = torch.nn.Sequential(torch.nn.Dropout(0.5))

    def act(self, obs):
        return self.network(torch.tensor(obs.target_cpa))


def test_torch_modules_of_agents_run_in_eval_mode():
    agent = NetworkAgent()
    network = agent.network

    def bid_from_closure(obs):
        return network(torch.tensor(obs.target_cpa))

    expected = bidarena.simulate(TINY, "constant").spend
    for spec in (agent, bid_from_closure):
        assert np.array_equal(bidarena.simulate(TINY, spec).spend, expected)
        assert all(module.training for module in network.modules())


def test_torch_modules_of_mechanisms_run_in_eval_mode():
    class DropoutMechanism(torch.nn.Dropout):
        def clear(self, auctions):
            winners, prices, *_ = bidarena.mechanisms.GSP().clear(auctions)
            return winners, self(torch.tensor(prices))

    mechanism = DropoutMechanism(0.5)
    expected = bidarena.simulate(TINY, "constant").spend
    assert np.array_equal(bidarena.simulate(TINY, "constant", mechanism).spend, expected)
    assert mechanism.training


def call_exit(_):
    sys.exit()


@pytest.mark.parametrize(
    "arguments",
    [(TINY, call_exit), (TINY, "constant", call_exit), (replace(TINY, traffic=call_exit),)],
    ids=["agent", "mechanism", "traffic"],
)
def test_exit_in_user_code_is_an_error_that_names_its_line(arguments):
    with pytest.raises(bidarena.BidarenaError, match=r"SystemExit.*test_user_code.py, line"):
        bidarena.simulate(*arguments)
