"""Each kind of component can be added from outside the package, with one class and one entry."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import bidarena
from bidarena.agents import AGENTS
from bidarena.learning.learner import Trainable
from bidarena.learning.settings import RunSettings
from bidarena.mechanisms import GSP, MECHANISMS, LearnedMechanismEntry
from bidarena.training.recipe import Recipe, TrainingPlan
from bidarena.training.recipes import RECIPES


@pytest.fixture
def register(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registered = []

    def register_entry(registry, entry):
        registry.register(entry)
        registered.append((registry, entry.name))

    yield register_entry
    for registry, name in registered:
        registry.unregister(name)


@dataclass
class ShadedBidder:
    """Bids a fraction of its target CPA."""

    fraction: float = 0.5

    def act(self, obs):
        return self.fraction * obs.target_cpa


class PostedPrice:
    """Sells the top slot to the highest bid at a fixed price."""

    def clear(self, auctions):
        winners = auctions.rank(1, reserve=0.0625).bidders
        return bidarena.Allocation(winners, np.full(winners.shape, 0.0625))


@dataclass
class UniformTraffic:
    """Uniform values, with the same volume in every tick."""

    high: float = 0.02

    def make_sampler(self, settings, day):
        def sample_tick(tick):
            rng = np.random.default_rng([day.get_key("uniform"), tick])
            return rng.uniform(0, self.high, (settings.advertisers, 400))

        return sample_tick


def test_registered_agent_runs_and_is_listed(register, cli):
    register(AGENTS, bidarena.Entry("shaded", ShadedBidder))
    actual = bidarena.simulate("tiny", "shaded:fraction=0.75")
    assert actual.spend.tolist() == bidarena.simulate("tiny", "constant:ratio=0.75").spend.tolist()
    assert bidarena.simulate("tiny", ShadedBidder(0.25)).agent[0] == "shaded:fraction=0.25"
    bidarena.check_agent("shaded")
    (row,) = (row for row in json.loads(cli("list", "--json")[1]) if row["name"] == "shaded")
    assert (row["description"], row["parameters"]) == (ShadedBidder.__doc__, {"fraction": 0.5})


def test_registered_mechanism_clears_auctions(register):
    register(MECHANISMS, bidarena.Entry("posted-price", f"{__name__}:PostedPrice"))
    day = bidarena.simulate("tiny", mechanism="posted-price")
    assert day.revenue == 0.0625 * day.history.wins.sum() > 0
    bidarena.check_mechanism("posted-price")


def test_registered_traffic_model_works_in_files_and_workers(register, tmp_path):
    register(bidarena.TRAFFIC_MODELS, bidarena.Entry("uniform", UniformTraffic))
    (tmp_path / "uniform.toml").write_text('base = "tiny"\ntraffic = "uniform:high=0.04"\n')
    days = list(bidarena.simulate_days("uniform.toml", days=40, workers=2))
    assert (days[-1].history.volume == 400).all()
    assert days[-1].history.mean_value.mean() == pytest.approx(0.02, rel=0.02)
    scenario = replace(bidarena.load_scenario("tiny"), traffic=UniformTraffic(0.04))
    assert days[-1].spend.tolist() == bidarena.simulate(scenario, day=39).spend.tolist()


def test_invalid_traffic_model_output_is_rejected():
    scenario = replace(bidarena.load_scenario("tiny"), traffic=UniformTraffic(2))
    with pytest.raises(bidarena.BidarenaError, match="not from 0 to 1"):
        bidarena.simulate(scenario)


class ReservePolicy(torch.nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.settings, self.reserve = settings, torch.nn.Parameter(torch.zeros(1))


class ReserveLearner(Trainable):
    """Fits a reserve price to the mean market price."""

    settings_type = RunSettings

    def __init__(self, settings, market_price):
        super().__init__(settings)
        self.market_price = market_price

    @classmethod
    def make_policy(cls, settings, shape):
        return ReservePolicy(settings)

    def compute_losses(self, step):
        return {"reserve": (self.policy.reserve - self.market_price).square().mean()}


def make_reserve_mechanism(policy, header=None):
    return GSP(reserve=policy.reserve.item())


class ReserveRecipe(Recipe):
    def make_plan(self, request):
        scenario = request.source.market.scenario
        market_price = bidarena.simulate(scenario).least_winning_cost
        return TrainingPlan(
            make_learner=lambda: ReserveLearner(request.settings, market_price),
            validate=lambda policy: -abs(policy.reserve.item() - market_price),
            identity=request.get_market_identity(),
            trained_for=scenario.name,
            validated_on=scenario.name,
        )


def test_learned_mechanism_trains_and_runs_without_pages(register):
    register(RECIPES, bidarena.Entry("reserve", ReserveRecipe))
    options = {"recipe": "reserve", "wrapper": make_reserve_mechanism, "pretrained_scenarios": ()}
    register(MECHANISMS, LearnedMechanismEntry("learned-reserve", ReserveLearner, **options))
    with pytest.raises(bidarena.BidarenaError, match="no pretrained weights"):
        bidarena.simulate("tiny", mechanism="learned-reserve")
    run = bidarena.train("learned-reserve", "tiny", steps=200, learning_rate=0.01, device="cpu")
    actual = bidarena.simulate("tiny", mechanism=run)
    reserve = run.mechanism.get_mechanism(bidarena.load_scenario("tiny").terms).reserve
    assert reserve == pytest.approx(bidarena.simulate("tiny").least_winning_cost, rel=0.02)
    assert actual.spend.tolist() == bidarena.simulate("tiny", mechanism=GSP(reserve)).spend.tolist()


@pytest.mark.parametrize(
    ("name", "message"), [("pid", "already registered"), ("a:b", "only letters"), ("", "only")]
)
def test_invalid_entry_name_is_rejected(name, message):
    with pytest.raises(bidarena.BidarenaError, match=message):
        AGENTS.register(bidarena.Entry(name, ShadedBidder))
