"""`bidarena run`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from bidarena.cli.output import print_json, print_table, redirect_prints, show_progress
from bidarena.reports.model import format_weights_notes

if TYPE_CHECKING:
    from bidarena.market.day import Day

_JSON_METRICS = ["budget", "target_cpa", "spend", "conversions", "expected_conversions"]
_JSON_METRICS += ["score", "expected_score"]
_METRICS = [*_JSON_METRICS, "over_target", "least_winning_cost"]
type _MetricArray = NDArray[np.float64]  # [metric, advertiser], in the order of `_METRICS`.


def run_simulation(
    scenario: str = "sparse",
    agents: tuple[str, ...] = ("house",),
    mechanism: str = "gsp",
    days: int = 1,
    seed: int = 0,
    split: Literal["train", "validation", "benchmark"] = "train",
    budget_scale: float = 1.0,
    workers: int | None = None,
    json: bool = False,
) -> None:
    """Simulate days in one market, and show each advertiser's results.

    Each advertiser occupies one seat, in which an agent bids for it. A day is divided into ticks,
    and agents choose new bids in every tick.

    Args:
        scenario: The market to simulate, as a name from `bidarena list` or a TOML file.
        agents: The agents, which are assigned to the seats in turn. Each is a name from `bidarena
            list`, a checkpoint, or file.py:Name for your own code. Add :key=value to set a
            parameter.
        mechanism: The auction rule, as a name from `bidarena list`, a checkpoint, or file.py:Name.
            Add :key=value to set a parameter.
        days: The number of days to simulate.
        seed: The random seed that selects the days.
        split: The set of days to use. The three sets share no days, so tune on validation and
            report results on benchmark.
        budget_scale: Multiply every budget by this factor.
        workers: The number of worker processes. By default, long runs use every core.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena run --scenario tiny --agents pid pacer --days 3
    """
    options = {name: value for name, value in locals().items() if name != "json"}
    from bidarena.simulation.run import simulate_days

    metrics: list[_MetricArray] = []
    with redirect_prints():
        for day in show_progress(simulate_days(**options), days, "Simulating days"):
            metrics.append(np.array(np.broadcast_arrays(*(getattr(day, m) for m in _METRICS))))
            if not json:  # The tables need only a running sum.
                metrics = [np.sum(metrics, axis=0)]
    if json:
        return print_json(_build_rows(metrics, day))
    _print_tables(dict(zip(_METRICS, metrics[0] / days, strict=True)), day, days)
    for note in format_weights_notes(zip(day.agent, day.weights, strict=True)):
        print(note)


def _build_rows(daily_metrics: Iterable[_MetricArray], day: Day) -> Iterator[dict[str, object]]:
    """Yield a row for each day and advertiser. Any one `day` supplies the agents' names."""
    for day_index, metrics in enumerate(daily_metrics):
        for advertiser, values in enumerate(metrics.T.tolist()):
            row = dict(zip(_JSON_METRICS, values, strict=False))
            row["conversions"] = int(row["conversions"])
            labels = {"agent": day.agent[advertiser], "weights": day.weights[advertiser]}
            yield {"day": day_index, "advertiser": advertiser, **labels, **row}


def _print_tables(means: dict[str, NDArray[np.float64]], day: Day, day_count: int) -> None:
    """Print the daily `means` by seat and by agent. Any one `day` supplies the names."""

    def format_totals(seats: Sequence[int]) -> list[str]:
        total = {name: values[seats].sum() for name, values in means.items()}
        budget, spend, conversions = total["budget"], total["spend"], total["conversions"]
        return [
            f"{budget:,.0f}" if budget >= 100 else f"{budget:.3g}",
            f"{spend / budget:.0%}",
            f"{conversions:,.{int(day_count > 1)}f}",
            f"{total['expected_conversions']:,.1f}",
            f"{spend / conversions:,.1f}" if conversions else "-",
            f"{total['score']:,.1f}",
        ]

    header = ["budget", "budget spent", "conversions", "expected conversions", "CPA", "score"]
    period = "day 0" if day_count == 1 else f"mean of {day_count:,} days"
    title = f"{day.scenario} under {day.mechanism}, {day.id.split} seed {day.id.seed}, {period}"
    groups: dict[str, list[int]] = {}
    rows = []
    for seat, name in enumerate(day.agent):
        groups.setdefault(name, []).append(seat)
        rows.append([str(seat), name, f"{day.target_cpa[seat]:g}", *format_totals([seat])])
    print_table(title, ["seat", "agent", "target CPA", *header], rows, left=2)
    if len(groups) > 1:
        groups["all agents"] = list(range(len(day.agent)))
    rows = [
        [name, str(len(seats)), *format_totals(seats), f"{means['over_target'][seats].mean():.0%}"]
        for name, seats in groups.items()
    ]
    title = f"Totals, at a mean market price of {means['least_winning_cost'][0]:.4g}"
    print_table(title, ["agent", "seats", *header, "over target CPA"], rows)
