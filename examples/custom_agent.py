"""Three hand-written agents, each evaluated in seat 0 against the `house` opponents.

From the command line: bidarena run --agents examples/custom_agent.py:Thermostat house
"""

import numpy as np

import bidarena


def spend_evenly(obs):
    """A function is enough. Each array has one entry per seat."""
    budget_surplus = obs.budget_left / obs.budget - obs.time_left
    return obs.target_cpa * np.exp(budget_surplus)


class Thermostat:
    """A class can keep state, which `reset` clears at the start of each day."""

    def __init__(self, step=0.05):
        self.step = step

    def reset(self, obs):
        self.ratio = np.ones(len(obs))

    def act(self, obs):
        is_overspending = obs.budget_left < obs.budget * obs.time_left
        is_over_target = obs.spend > obs.target_cpa * obs.expected_conversions
        self.ratio *= np.where(is_overspending | is_over_target, 1 - self.step, 1 + self.step)
        return self.ratio * obs.target_cpa


def bid_lower_bound(obs, impressions):
    """A parameter named `impressions` receives this tick's values, and allows a bid for each."""
    lower_bounds = impressions.values - 0.5 * impressions.sigmas
    return lower_bounds * spend_evenly(obs)[:, None].astype(np.float32)


if __name__ == "__main__":
    for agent in (spend_evenly, Thermostat(), bid_lower_bound):
        bidarena.check_agent(agent)
        days = list(bidarena.simulate_days("tiny", agents={0: agent}, days=50))
        print(f"{days[0].agent[0]:>15}: score {np.mean([day.score[0] for day in days]):.1f}")
