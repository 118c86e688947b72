"""Agents in users' files: models that cannot be pickled, imports, and error locations."""

import copy
import pickle
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from bidarena import AgentError, check_agent, load_agent, simulate, simulate_days, tournament
from bidarena.agents import Constant
from bidarena.errors import UserCodeError
from bidarena.market.scale import MarketScale
from bidarena.parallel.serialization import serialize
from bidarena.simulation.assignment import SeatAssignment
from tests.support.markets import assert_same_day

STRATEGY = """
{header}
class Strategy:
    def __init__(self):
        {constructor}
    def reset(self):
        pass
    def bidding(self, tick, values, sigmas, *history):
        return values * self.cpa * {ratio}
"""
LOCKED_AGENTS = """
import threading
LOCK = threading.Lock()
class Agent:
    def __init__(self, ratio=0.5):
        self.lock, self.ratio, self.calls = threading.Lock(), ratio, []
    def act(self, obs):
        return obs.target_cpa * self.ratio
def bid(obs):
    with LOCK:
        return obs.target_cpa * 0.5
instance = Agent()
"""


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("bidarena.simulation.user_modules._SOURCES", {})
    monkeypatch.setattr("bidarena.simulation.user_modules._ADDED_DIRECTORIES", {})
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__spec__")):
            del sys.modules[name]


def write_file(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source)


def write_strategy(name="strategy.py", header="", constructor="pass", ratio="0.5"):
    write_file(name, STRATEGY.format(header=header, constructor=constructor, ratio=ratio))
    return f"{name}:Strategy"


def assert_bids_ratios(specs, ratios):
    expected = simulate("tiny", list(map(Constant, ratios))).spend
    assert simulate("tiny", specs).spend == pytest.approx(expected, rel=1e-4)


def save_model(file_format):
    """Save a model that maps 0 to 0.5, and return the expression that loads it."""
    import torch
    from torch.jit._serialization import save
    from torch.jit._trace import trace

    model, inputs = torch.nn.Sequential(torch.nn.Sigmoid()), (torch.zeros(1),)
    with warnings.catch_warnings(action="ignore"):
        if file_format == "export":
            torch.export.save(torch.export.export(model, inputs), "model.pt2")
            return "torch.export.load('model.pt2').module()"
        save(trace(model, inputs), "model.pth")
    return "torch.jit.load('model.pth')"


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["torchscript", "export"])
def test_strategy_with_model_runs_in_workers_and_tournaments(file_format):
    constructor = f"self.model = {save_model(file_format)}"
    spec = write_strategy("s.py", "import torch", constructor, "self.model(torch.zeros(1)).item()")
    *_, last_day = simulate_days("tiny", {0: spec}, days=33, workers=2)
    expected = simulate("tiny", {0: Constant(0.5)}, day=32)
    assert last_day.spend == pytest.approx(expected.spend, rel=1e-4)
    assert not tournament([spec, "pid"], "tiny", days=1, workers=1).forfeits


def test_missing_torchscript_loader_names_torch_release(monkeypatch):
    spec = write_strategy(header="import torch", constructor=save_model("torchscript"))
    monkeypatch.delattr("torch.jit.load", raising=False)
    monkeypatch.delattr("torch.jit._serialization.load")
    with pytest.raises(UserCodeError, match=r"torch==2\.9.*strategy\.py, line 5"):
        load_agent(spec)


@pytest.mark.parametrize("name", ["Agent", "Agent:ratio=0.5", "bid", "instance"])
def test_unpicklable_agent_is_rebuilt_from_original_source(name):
    write_file("agents.py", LOCKED_AGENTS)
    check_agent(f"agents.py:{name}")
    (agent,) = SeatAssignment(f"agents.py:{name}", MarketScale(1, 1), 8).agents
    write_file("agents.py", "")
    payload = serialize(agent, "The agent")
    assert payload.has_user_code
    for clone in (copy.deepcopy(agent), copy.deepcopy(pickle.loads(payload.data))):
        assert name == "bid" or clone.calls is not agent.calls
        assert_same_day(simulate("tiny", clone), simulate("tiny", Constant(0.5)))


def test_loaded_agent_is_not_rebuilt_without_its_modifications():
    write_file("agents.py", LOCKED_AGENTS)
    agent = load_agent("agents.py:Agent")
    agent.ratio = 2
    with pytest.raises(AgentError, match="must be copyable"):
        simulate_days("tiny", agent, days=1)


def test_strategy_history_has_auctionnet_dtypes():
    class Strategy:
        def reset(self):
            pass

        def bidding(self, tick, values, sigmas, *history):
            dtypes = [entries[-1].dtype for entries in history if entries]
            assert tick == 0 or dtypes == [float, float, float, np.int64, float]
            return values * self.cpa

    simulate("tiny", Strategy)


def test_strategy_that_uses_global_generators_has_independent_rows():
    state = random.getstate()
    ratio = "random.random() * numpy.random.rand() * torch.rand(1).item()"
    check_agent(write_strategy(header="import random, numpy, torch", ratio=ratio))
    assert random.getstate() == state


def test_sibling_module_takes_precedence_over_working_directory():
    write_file("bid_settings.py", "RATIO = 0.5")
    write_file("second/bid_settings.py", "RATIO = 1.25")
    specs = [
        write_strategy(f"{directory}/s.py", "from bid_settings import RATIO", ratio="RATIO")
        for directory in ("first", "second", "third")
    ]
    assert_bids_ratios(specs, [0.5, 1.25, 0.5])


def test_each_file_imports_the_package_that_it_adds_to_sys_path():
    for index, ratio in enumerate([0.5, 1.25]):
        write_file(f"lib{index}/bidding_train_env/__init__.py", "")
        write_strategy(f"lib{index}/bidding_train_env/strategy.py", ratio=ratio)
        write_file(
            f"entry{index}.py",
            f"import os, sys\nsys.path.insert(0, os.path.abspath('lib{index}'))\n"
            "from bidding_train_env.strategy import Strategy",
        )
    assert_bids_ratios(["entry0.py:Strategy", "entry1.py:Strategy"], [0.5, 1.25])


def test_error_names_innermost_line_of_user_code():
    write_file("bid_parser.py", "import json\ndef parse_ratio():\n    return json.loads('')")
    spec = write_strategy(header="from bid_parser import parse_ratio", ratio="parse_ratio()")
    with pytest.raises(AgentError, match=r"bid_parser\.py, line 3"):
        simulate("tiny", spec)


def test_error_names_file_after_unpickling():
    agent = pickle.loads(serialize(load_agent(write_strategy(ratio="1 / int()")), "It").data)
    with pytest.raises(AgentError, match=r"strategy\.py, line 9"):
        simulate("tiny", agent)


@pytest.mark.parametrize(("part", "line"), [("header", 2), ("constructor", 5)])
def test_exit_while_loading_is_an_error(part, line):
    with pytest.raises(UserCodeError, match=rf"SystemExit.*strategy\.py, line {line}"):
        load_agent(write_strategy(**{part: "import sys; sys.exit()"}))


def test_running_strategy_is_not_rebuilt_without_its_state():
    agent = load_agent(
        write_strategy(header="import threading", constructor="self.lock = threading.Lock()")
    )
    copy.deepcopy(agent)
    simulate("tiny", agent)
    with pytest.raises(TypeError, match="lock"):
        copy.deepcopy(agent)
