"""Factories for the tests of learned auctions."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bidarena
from bidarena import PageRules
from bidarena.learning.devices import use_seed
from bidarena.learning.optimizer import TrainStep
from bidarena.market.cpu.pages.dual_controller import DualController
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.random import DayId
from bidarena.mechanisms import MECHANISMS, LearnedMechanismEntry
from bidarena.mechanisms.learned.mechanism import LearnedPageMechanism
from bidarena.simulation.page_run import generate_truthful_batches
from bidarena.training.recipes.click_environment import (
    PageClickEnvironment,
    sample_daily_bids,
)

LEARNED_NAMES = list(MECHANISMS.filter_entries(LearnedMechanismEntry))
CPU = torch.device("cpu")
SMALL_SCENARIO = replace(bidarena.load_scenario("tiny"), page=PageRules())
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def make_random_auction(name, seed, **changes):
    """Create an auction whose weights have a standard deviation of 0.1, 1 or 10."""
    learner_class = MECHANISMS[name].load_target()
    with use_seed(seed, CPU):
        auction = learner_class.make_policy(learner_class.settings_type().replace(changes), ())
        for parameter in auction.parameters():
            torch.nn.init.normal_(parameter, std=10 ** (seed % 3 - 1))
    return auction


def make_runner(auction):
    return MechanismRunner(LearnedPageMechanism(auction), "test")


def make_environment(scenario, query_count, size):
    return PageClickEnvironment(
        scenario, sample_daily_bids(scenario, 0, query_count), query_count, size
    )


def make_learner(name, scenario=SMALL_SCENARIO, **changes):
    learner_class = MECHANISMS[name].load_target()
    settings = learner_class.settings_type.from_preset("smoke").replace(changes)
    with use_seed(0, CPU):
        return learner_class(
            settings, make_environment(scenario, settings.queries, settings.shortlist)
        )


def train_learner(learner):
    train_step = TrainStep(learner, CPU)
    with use_seed(1, CPU):
        for step in range(learner.settings.steps):
            train_step(step)


def make_validation_auctions(scenario_name, query_count, price=0.1):
    controller = DualController(np.full(4, np.inf), 32 * query_count, np.array([price, 0, 0, 0]))
    controller._interval_end = query_count
    scenario = replace(bidarena.load_scenario(scenario_name), ticks=1, tick_shares=None)
    return next(
        generate_truthful_batches(scenario, DayId(7, 0, "validation"), query_count, controller)
    )
