"""Helpers that the tests of the CPU back end share."""

from dataclasses import replace

import numpy as np

from bidarena import load_scenario
from bidarena.market.cpu.replay import ReplaySimulator
from bidarena.market.random import DayId
from bidarena.market.simulator import AgentBinding

VALIDATION_DAY = DayId(split="validation")


def replay_day(recorded_day, agent, budget_scale=1.0):
    """Replay every seat of `recorded_day` with `agent`, and return the seats' history."""
    rows = np.arange(len(recorded_day.budget))
    bindings = [AgentBinding(agent, "agent", rows)]
    ledger = ReplaySimulator([recorded_day], 0 * rows, rows, bindings, budget_scale).run_to_end()
    return ledger.get_history(rows, ledger.ticks)


def make_page_scenario(name="page", impressions=5000, **rules):
    """Load the page scenario `name`, and override its size and page `rules`."""
    scenario = load_scenario(name)
    return replace(scenario, impressions=impressions, page=replace(scenario.page, **rules))
