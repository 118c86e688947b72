"""Agents and mechanisms in user code: wrappers, torch modules and module-level state."""

import importlib
import sys
from functools import partial

import numpy as np
import pytest

from bidarena import AgentError, Allocation, BidarenaError, check_agent, simulate, simulate_days
from bidarena.agents import PID, Constant, OnlineLP, Pacer
from tests.support.markets import assert_same_day


@pytest.fixture(name="user_module")
def import_user_module(tmp_path, monkeypatch):
    (tmp_path / "my_library.py").write_text(
        "RATIO = 1.0\ndef compute_multipliers(obs): return RATIO * obs.target_cpa"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("my_library")
    del sys.modules["my_library"]


def test_modified_module_state_falls_back_to_main_process(user_module, monkeypatch):
    monkeypatch.setattr("bidarena.parallel.process_pool.MIN_REMAINING_SECONDS", 0)
    assert len(list(simulate_days("tiny", user_module.compute_multipliers, days=3, workers=2))) == 3
    user_module.RATIO = 0.5
    assert_same_day(
        list(simulate_days("tiny", user_module.compute_multipliers, days=6))[5],
        simulate("tiny", Constant(0.5), day=5),
    )
    with pytest.raises(BidarenaError, match="different result for the same job"):
        list(simulate_days("tiny", user_module.compute_multipliers, days=6, workers=2))


def test_unpicklable_agent_falls_back_to_main_process(tmp_path, monkeypatch):
    monkeypatch.setattr("bidarena.parallel.process_pool.MIN_REMAINING_SECONDS", 0)
    with (tmp_path / "log").open("w") as log:

        def bid_and_log(obs):
            return obs.target_cpa * bool(log.write("."))

        assert len(list(simulate_days("tiny", bid_and_log, days=6))) == 6
        with pytest.raises(BidarenaError, match="cannot be pickled"):
            list(simulate_days("tiny", bid_and_log, days=6, workers=2))


def wrap_agent(inner):
    def bid_per_impression(obs, impressions):
        if obs.tick == 0:
            inner.reset(obs)
        return impressions.values * inner.act(obs)[:, None]

    return bid_per_impression


def test_stateful_function_result_is_independent_of_day_count():
    agent = wrap_agent(PID())
    assert_same_day(
        next(simulate_days("tiny", [agent, "house"], days=32)), simulate("tiny", [agent, "house"])
    )


@pytest.mark.parametrize("agent_class", [PID, Pacer])
def test_instance_shared_by_two_agents_is_rejected(agent_class):
    shared = agent_class()
    with pytest.raises(AgentError, match="seats of the last `reset`"):
        simulate("tiny", [wrap_agent(shared)] * 3 + [wrap_agent(shared)])


def test_online_lp_accepts_unsampled_record():
    agent = OnlineLP()
    agent.record_sample = None
    assert_same_day(simulate("tiny", agent), simulate("tiny", "online-lp"))


def test_simulate_days_copies_agents_at_call_time():
    agent = Constant(0.5)
    days = simulate_days("tiny", agent, days=1)
    agent.ratio[:] = 2
    assert_same_day(next(days), simulate("tiny", Constant(0.5)))


def test_bound_act_method_uses_reset_of_its_instance():
    assert_same_day(simulate("tiny", PID().act), simulate("tiny", "pid"))


def test_duplicate_display_names_are_numbered():
    day = simulate("tiny", [Constant(0.5), Constant(2), partial(wrap_agent(PID()))])
    assert day.agent[:3] == ("constant", "constant#2", "bid_per_impression")


def test_torch_module_agent_is_independent_of_worker_count():
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Linear(16, 2048), torch.nn.Linear(2048, 1)
            self.act = torch.nn.Tanh()

        def forward(self, obs, record=None):
            assert (record is None) == (obs.tick == 0)
            action = self.last(self.act(self.first(torch.tensor(obs.scaled))))
            return torch.tensor(obs.target_cpa) * action[:, 0].exp()

    torch.manual_seed(0)
    network, thread_count = Network(), torch.get_num_threads()
    check_agent(network)
    serial, parallel = (
        list(simulate_days("tiny", {0: network}, days=40, workers=w)) for w in (1, 2)
    )
    assert_same_day(serial[-1], parallel[-1])
    assert torch.get_num_threads() == thread_count


def test_rank_reserve_is_lower_bound_of_least_winning_cost():
    def clear_with_reserve(auctions):
        bidders, bids = auctions.rank(reserve=0.08)
        return Allocation(bidders, bids[1:])

    assert_same_day(
        simulate("tiny", mechanism=clear_with_reserve),
        simulate("tiny", mechanism="gsp:reserve=0.08"),
    )


STRATEGY = """
import numpy as np
from bidding_train_env.strategy.base_bidding_strategy import BaseBiddingStrategy

class Strategy(BaseBiddingStrategy):
    def __init__(self, budget=100, name="Strategy", cpa=40, category=1):
        super().__init__(budget, name, cpa, category)

    ticks_seen = []

    def reset(self):
        self.remaining_budget = self.budget
        self.ticks_seen.clear()

    def bidding(self, tick, values, sigmas, *history):
        assert len(history) == 5 and set(map(len, history)) == {tick}
        assert (sigmas <= 0.31 * values).all() and self.category in (0, 1)
        assert self.ticks_seen == list(range(tick))
        self.ticks_seen.append(tick)
        spend = conversions = 0
        for info, bid, auction, exposures, cost in zip(*history):
            won, slot, price = auction.T
            assert ((slot > 0) == won).all() and (price <= bid).all()
            assert (price >= cost * won).all()
            assert (info[:, 1] <= 0.31 * info[:, 0]).all()
            assert (exposures[:, 1] <= exposures[:, 0]).all()
            spend += price.astype(float) @ exposures[:, 0]
            conversions += exposures[:, 1].sum()
        assert abs(self.budget - spend - self.remaining_budget) < 1e-6
        return np.where(values > 0.005, values * self.cpa * (1 + conversions % 2), -1)
"""


def test_auctionnet_strategy_matches_equivalent_native_agent(tmp_path):
    def bid_like_strategy(obs, impressions):
        values = impressions.values.astype(float)
        return (
            values * (values > 0.005) * obs.target_cpa[:, None] * (1 + obs.conversions[:, None] % 2)
        )

    (tmp_path / "strategy.py").write_text(STRATEGY)
    name = f"{tmp_path}/strategy.py:Strategy"
    assert_same_day(
        simulate("tiny", [name, "house"]), simulate("tiny", [bid_like_strategy, "house"])
    )
    assert np.all(simulate("tiny", name).spend > 0)
    check_agent(name)


def test_built_in_agents_skip_worker_reproducibility_check(monkeypatch):
    monkeypatch.setattr(
        "bidarena.parallel.process_pool.ProcessPoolExecutor._run_trial_job", pytest.fail
    )
    assert len(list(simulate_days("tiny", days=70, workers=2))) == 70


def test_agent_files_import_separate_sibling_modules_with_same_name(tmp_path):
    for version, ratio in (("v1", 0.5), ("v2", 1.25), ("v3", 2)):
        (tmp_path / version).mkdir()
        (tmp_path / version / "sibling.py").write_text(f"RATIO = {ratio}")
        top_import, nested_import = (
            ("", "import sibling;") if version == "v3" else ("import sibling", "")
        )
        code = (
            f"{top_import}\ndef act(obs):\n    {nested_import}return sibling.RATIO * obs.target_cpa"
        )
        (tmp_path / version / "agent.py").write_text(code)
    specs = [f"{tmp_path}/v{version}/agent.py:act" for version in (1, 2, 3)]
    assert_same_day(simulate("tiny", specs[:2]), simulate("tiny", [Constant(0.5), Constant(1.25)]))
    with pytest.raises(BidarenaError, match="both have a module sibling"):
        simulate("tiny", specs)


def test_agent_annotations_may_reference_undefined_types():
    class AnnotatedAgent:
        def act(self, obs: Unknown) -> Unknown:  # noqa: F821
            return obs.target_cpa

    assert simulate("tiny", AnnotatedAgent).revenue == simulate("tiny", "constant").revenue
