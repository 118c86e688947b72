"""`draw_plans`: a seat's history, plans and realized budget curve (CBD paper, Figure 2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bidarena.agents.diffusion.agent import PlannerAgent
from bidarena.benchmarks.figure_titles import format_settings
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array
from bidarena.market.observation import Observation
from bidarena.market.random import Split
from bidarena.mechanisms import MECHANISMS
from bidarena.simulation import loading
from bidarena.simulation.run import simulate
from bidarena.utils.files import PathLike
from bidarena.utils.plotting import check_figure_path, write_figure
from bidarena.utils.validation import check_int, to_nonempty_list

_DIVERSE_SAMPLER_SETTINGS = {"sampling_steps": 20, "spacing": 1, "temperature": 1}


def draw_plans(
    agents: loading.AgentSpec | Sequence[loading.AgentSpec] = "cbd",
    scenario: loading.ScenarioSpec = "sparse",
    mechanism: loading.MechanismSpec = "gsp",
    seed: int = 0,
    *,
    seat: int = 0,
    tick: int | None = None,
    samples: int = 10,
    split: Split = "validation",
    out: PathLike | None = None,
    overwrite: bool = False,
    names: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """Run each planner in one seat against `house`, and plot its plans at one tick.

    Args:
        agents: One planner or spec, or a list of them. Each gets a panel.
        scenario: A name, a TOML file or a `Scenario`.
        mechanism: A spec or a mechanism.
        seed: The seed of the day.
        seat: The planner's seat.
        tick: The tick at which the plans are made. The default is the middle of the day.
        samples: The number of additional plans, which a longer sampler draws to show their spread.
        split: `train`, `validation` or `benchmark`.
        out: A new SVG, PNG or PDF file for the plot.
        overwrite: Whether to replace `out` if it exists.
        names: The agents' display names. The default is their specs.

    Returns:
        A row for each agent, with curves of the remaining fraction of the budget: `happened` is
        the realized curve, `planned` the executed plan and `sampled` the additional plans.

    Raises:
        BidarenaError: If an argument is invalid, an agent is not a planner, or `out` exists.
    """
    scenario, path, rows = loading.load_scenario(scenario), check_figure_path(out, overwrite), []
    tick = scenario.ticks // 2 if tick is None else check_int("tick", tick, 0, scenario.ticks - 1)
    for index, spec in enumerate(to_nonempty_list("agent", agents)):
        agent, name = loading.resolve_agent(spec, scenario.market_scale)
        if not isinstance(agent, PlannerAgent):
            raise BidarenaError(
                f"`agents` must be planners such as 'cbd', got {name!r}, which makes no plans."
            )
        recorder = _ObservationRecorder(agent, tick)
        day = simulate(scenario, {seat: recorder}, mechanism, seed, split=split)
        executed_plan = agent.plan(recorder.observation)
        sampled_plans = agent.plan(recorder.observation, samples, **_DIVERSE_SAMPLER_SETTINGS)
        spent_fraction = np.append(0, day.history.spend[seat].cumsum()) / day.budget[seat]
        row = {"agent": names[index] if names else name, "seat": seat, "tick": tick} | {
            "happened": (1 - spent_fraction).tolist(),
            "planned": executed_plan.budget_left[0, 0].tolist(),
            "sampled": sampled_plans.budget_left[:, 0].tolist(),
            "valid": bool(executed_plan.valid()),
            "sampled_validity": float(sampled_plans.valid().float().mean()),
        }
        rows.append(row)
    if path is not None:
        mechanism_name = loading.get_display_name(mechanism, MECHANISMS)
        settings = format_settings(
            draw_plans, scenario, mechanism=mechanism_name, seed=seed, samples=samples, split=split
        )
        title = f"Budget plans made at tick {tick}: {settings}"
        with write_figure(path, 4.5 * len(rows), 3.6, title, overwrite=overwrite) as figure:
            for panel_number, row in enumerate(rows, 1):
                _plot_plans(figure.add_subplot(1, len(rows), panel_number), row)
    return rows


class _ObservationRecorder:
    """Wraps a planner, and keeps the observation that it receives at `tick`."""

    def __init__(self, agent: PlannerAgent, tick: int) -> None:
        self._agent, self._tick = agent, tick

    def act(self, obs: Observation) -> Float64Array:
        if obs.tick == self._tick:
            self.observation = obs
        return self._agent.act(obs)


def _plot_plans(axes: Any, row: dict[str, Any]) -> None:
    realized, tick = row["happened"], row["tick"]
    ticks = np.arange(len(realized))
    plan_ticks = np.linspace(0, len(realized) - 1, len(row["planned"]))
    lines = axes.plot(plan_ticks, np.transpose(row["sampled"]), color="C0", alpha=0.3, linewidth=1)
    lines[0].set_label("sampled plans")
    axes.plot(plan_ticks, row["planned"], color="C0", linewidth=2, label="the plan acted on")
    axes.plot(ticks[: tick + 1], realized[: tick + 1], color="C3", linewidth=2.5, label="history")
    axes.plot(ticks[tick:], realized[tick:], "--", color="C2", label="what happened")
    axes.set(xlabel="time of day (ticks)", ylabel="share of the budget left")
    axes.set_title(f"{row['agent']}, seat {row['seat']}", parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
