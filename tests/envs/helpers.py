"""Helpers that the environment tests share."""

import gymnasium

ENV_ID = "bidarena/Bidding-v0"


def make_env(**settings):
    return gymnasium.make(ENV_ID, **{"scenario": "tiny", **settings})


def run_episode(env, action=(0.0,), **reset):
    """Return the result of `reset`, followed by that of each step with a constant `action`."""
    steps = [env.reset(**reset)]
    while len(steps) == 1 or not steps[-1][2]:
        steps.append(env.step(action))
    return steps
