"""An agent's bids must not depend on future ticks."""

from dataclasses import replace

import numpy as np
import pytest

import bidarena
from bidarena.agents import AGENTS

LAST_SHARED_TICK = 3


def make_traffic(factor):
    """Create traffic that depends on `factor` only after `LAST_SHARED_TICK`."""

    def sample_values(request):
        scale = factor if request.tick > LAST_SHARED_TICK else 1
        return request.rng.uniform(0, 0.02 * scale, (4, request.volume // scale))

    return sample_values


@pytest.mark.parametrize("name", AGENTS)
def test_bids_are_independent_of_future_ticks(name):
    scenario = bidarena.Scenario(ticks=6, impressions=3000, budgets=[150] * 4, target_cpas=8)
    scenarios = [replace(scenario, traffic=make_traffic(factor)) for factor in (1, 3)]
    bids, perturbed_bids = (bidarena.simulate(item, name).history.mean_bid for item in scenarios)
    shared_ticks = slice(LAST_SHARED_TICK + 1)
    assert np.array_equal(bids[:, shared_ticks], perturbed_bids[:, shared_ticks])
    assert bids[:, LAST_SHARED_TICK].any()
    assert not np.array_equal(bids, perturbed_bids)
