"""Bradley-Terry ratings and the Nash mix, both computed from pairwise results."""

import math

import numpy as np
from scipy.special import expit, stdtrit

from bidarena.benchmarks.statistics import Estimate
from bidarena.market.arrays import Float64Array

MEAN_RATING = 1000.0
PRIOR_STD = 400.0  # Of the normal prior on each rating, which keeps an unbeaten agent's finite.
_POINTS_PER_LOGIT = 400 / math.log(10)  # On the Elo scale, 400 points are odds of 10 to 1.
_MAX_BLOCKS = 50
_MIN_WINS = 2  # A jackknife leaves out one day, so a single win bounds nothing.


def fit_bradley_terry(wins: Float64Array) -> list[Estimate]:
    """Estimate each agent's rating from `wins`, [day, agent, opponent], in which a draw is 0.5.

    The 95% interval is a jackknife over up to 50 blocks of days. An agent that wins every day has
    no jackknife variance, so the interval is at least as wide as the Laplace approximation's.
    It is extended by the prior's bias, on the side away from the mean rating.
    """
    blocks = np.array([days.sum(0) for days in np.array_split(wins, min(len(wins), _MAX_BLOCKS))])
    dof, total = len(blocks) - 1, blocks.sum(0)
    strengths, hessian = _find_posterior_mode(total, np.zeros(len(total)))
    ratings = MEAN_RATING + _POINTS_PER_LOGIT * strengths
    if dof < 1:
        return [Estimate(float(rating), None, None) for rating in ratings]
    replicates = np.array([_find_posterior_mode(total - block, strengths)[0] for block in blocks])
    centering = np.eye(len(total)) - 1 / len(total)
    laplace_margins = 1.96 * np.sqrt(np.diag(centering @ np.linalg.solve(hessian, centering)))
    jackknife_margins = stdtrit(dof, 0.975) * np.sqrt(dof * replicates.var(0))
    margins = _POINTS_PER_LOGIT * np.maximum(jackknife_margins, laplace_margins)
    bias = _POINTS_PER_LOGIT**3 / PRIOR_STD**2 * np.linalg.solve(hessian, strengths)
    lows, highs = ratings - margins + bias.clip(max=0), ratings + margins + bias.clip(0)
    return [Estimate(*map(float, bounds)) for bounds in zip(ratings, lows, highs, strict=True)]


def has_finite_ratings(wins: Float64Array) -> bool:
    """Return whether repeated `wins`, [agent, opponent, day], connect all agents both ways."""
    from scipy.sparse.csgraph import connected_components  # The import is slow.

    return bool(connected_components(wins.sum(2) >= _MIN_WINS, connection="strong")[0] == 1)


def _find_posterior_mode(wins: Float64Array, logits: Float64Array) -> tuple[Float64Array, ...]:
    """Run Newton's method from `logits`. Return the mode and the negative Hessian at the mode."""
    games, precision = wins + wins.T, (_POINTS_PER_LOGIT / PRIOR_STD) ** 2
    for _ in range(200):
        probabilities = expit(logits[:, None] - logits)
        gradient = (wins - games * probabilities).sum(1) - precision * logits
        weights = games * probabilities * (1 - probabilities)
        hessian = np.diag(weights.sum(1) + precision) - weights
        step = np.linalg.solve(hessian, gradient)
        logits = logits + step / max(1, abs(step).max())
        if abs(step).max() < 1e-10:
            break
    return logits.round(9), hessian


def solve_nash_mix(payoffs: Float64Array) -> Float64Array:
    """Return a mixed strategy that no agent beats on average, for antisymmetric `payoffs`.

    Agents with identical payoffs get equal probabilities.
    """
    size, scaled = len(payoffs), payoffs / (abs(payoffs).max() or 1)
    if (is_dominant := (scaled > 0).sum(1) == size - 1).any():
        return is_dominant.astype(float)
    from scipy.optimize import linprog  # The import is slow.

    mix = linprog(np.zeros(size), scaled, np.zeros(size), np.ones((1, size)), [1]).x
    is_identical = abs(scaled[:, None] - scaled).max(2) < 1e-9
    return (is_identical @ mix.clip(0) / is_identical.sum(1)).round(9)
