"""Plots a day's spend, price and conversions as an RGB frame."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray

from bidarena.market.arrays import Float64Array
from bidarena.market.ledger import History


def render_day(history: History, ticks: int, budget: float) -> NDArray[np.uint8]:
    """Plot `history`, summed over its seats, as a frame of shape [480, 640, RGB].

    Args:
        history: The totals of the settled ticks.
        ticks: The number of ticks in the day, which sets the range of the x-axis.
        budget: The total budget of the seats.
    """
    figure = Figure(figsize=(6.4, 4.8), dpi=100)
    margins = {"left": 0.11, "right": 0.97, "top": 0.93, "bottom": 0.1, "hspace": 0.4}
    spend_axes, price_axes, conversion_axes = figure.subplots(3, sharex=True, gridspec_kw=margins)
    spend_axes.plot(_accumulate_ticks(history.spend), label="Spend")
    spend_axes.plot([0, ticks], [budget, budget], label="Budget")
    prices = history.least_winning_cost[0]
    price_axes.plot(np.arange(len(prices)) + 0.5, prices, label="Least winning cost")
    conversion_axes.plot(_accumulate_ticks(history.conversions), label="Conversions")
    conversion_axes.plot(_accumulate_ticks(history.expected_conversions), label="Expected")
    conversion_axes.set(xlim=(0, ticks), xlabel="Tick")
    for axes in figure.axes:
        axes.set_ylim(bottom=0)
        axes.grid(color="0.87")
        axes.legend(loc=(0, 1), ncols=2, frameon=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()  # type: ignore[no-untyped-call]


def _accumulate_ticks(totals: Float64Array) -> Float64Array:
    """Sum [seat, tick] `totals` over seats, and return the cumulative sum at each tick boundary."""
    return np.append(0, totals.sum(axis=0).cumsum())
