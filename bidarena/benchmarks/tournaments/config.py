"""Loads and validates a tournament's settings, from arguments or from a TOML file."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, get_args

from bidarena.agents import AGENTS
from bidarena.benchmarks.tournaments.formats import Arena, Format, Pairing
from bidarena.errors import BidarenaError
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.random import DayId
from bidarena.market.scenario import Scenario
from bidarena.parallel.executor import check_worker_options
from bidarena.simulation.loading import AgentSpec, load_mechanism, load_scenario
from bidarena.simulation.market_spec import MarketSpec
from bidarena.simulation.naming import get_spec_text, name_agent_specs
from bidarena.specs import parse_spec
from bidarena.utils.files import expand_path
from bidarena.utils.text import deduplicate_names
from bidarena.utils.toml import read_toml
from bidarena.utils.validation import check_choice, check_float, check_int, to_nonempty_list

DEFAULTS: dict[str, Any] = {
    "agents": ("constant", "pid", "pacer", "online-lp"),
    "scenario": "sparse",
    "mechanisms": "gsp",
    "budget_scale": 1.0,
    "format": "head-to-head",
    "days": 10,
    "seed": 0,
    "split": "benchmark",
    "time_limit": 10.0,
    **dict.fromkeys(("names", "invaders", "out", "workers", "scheduler")),
}
FILE_VERSION = 1
MAX_AGENTS = MAX_ARENAS = 200
MAX_PAIR_DAYS = 10_000_000  # Arenas x days x ordered pairs of agents.
_ALIASES = {"scenarios": "scenario", "mechanism": "mechanisms", "budget_scales": "budget_scale"}

type Components[Value] = dict[str, tuple[str | None, Value]]  # By name: (spec text, value).


@dataclass(frozen=True)
class TournamentConfig:
    """Validated settings. The spec text of a component that was passed as an object is None."""

    agents: Components[AgentSpec]  # Parsed but not loaded, since loading runs the agents' code.
    scenarios: Components[Scenario]
    mechanisms: Components[MechanismRunner]
    budget_scales: list[float]
    pairing: Pairing
    first_day: DayId
    day_count: int
    time_limit: float
    output_directory: Path | None
    workers: int | None
    scheduler: str | None
    base_directory: Path | None  # Relative paths in agent specs start from this directory.

    @property
    def arenas(self) -> list[Arena]:
        return list(map(Arena._make, product(self.scenarios, self.mechanisms, self.budget_scales)))

    def make_market(self, arena: Arena) -> MarketSpec:
        """Create the market of `arena`, with the `house` agent in every seat."""
        scenario, mechanism = self.scenarios[arena.scenario][1], self.mechanisms[arena.mechanism][1]
        seed, split = self.first_day.seed, self.first_day.split
        return MarketSpec.load(scenario, "house", mechanism, seed, split, arena.budget_scale)


def load_config(arguments: dict[str, Any]) -> TournamentConfig:
    """Combine `arguments`, the TOML file that `agents` may name, and `DEFAULTS`, in that priority.

    An argument that is None counts as omitted.
    """
    overrides = {key: value for key, value in arguments.items() if value is not None}
    if not (get_spec_text(overrides.get("agents")) or "").lower().endswith(".toml"):
        return _make_config(DEFAULTS | overrides, None)
    path = expand_path(overrides.pop("agents"))
    if conflicts := overrides.keys() & {"scenario", "mechanisms", "names"}:
        raise BidarenaError(f"`{min(conflicts)}` must be set in {path}, not as an argument.")
    if "out" in overrides:
        overrides["out"] = expand_path(overrides["out"]).absolute()

    def parse_settings(raw_settings: dict[str, Any]) -> TournamentConfig:
        settings: dict[str, Any] = {}
        for key, value in raw_settings.items():
            if (name := check_choice("setting", _ALIASES.get(key, key), DEFAULTS)) in settings:
                raise BidarenaError(f"`{name}` must be set in the singular or plural, not both.")
            is_case_insensitive = name in ("format", "split") and isinstance(value, str)
            settings[name] = value.lower() if is_case_insensitive else value
        with contextlib.chdir(base_directory := path.parent.absolute()):
            return _make_config(DEFAULTS | settings | overrides, base_directory)

    return read_toml(path, "agents", FILE_VERSION, parse_settings)


def _make_config(settings: dict[str, Any], base_directory: Path | None) -> TournamentConfig:
    scenarios = _load_components("scenario", settings["scenario"], load_scenario)
    mechanisms = _load_components("mechanism", settings["mechanisms"], load_mechanism)
    scales = to_nonempty_list("budget scale", settings["budget_scale"])
    scales = list(dict.fromkeys(check_float("budget_scale", scale, 1e-6, 1e6) for scale in scales))
    agents = name_agent_specs(settings["agents"], settings["names"], 2, MAX_AGENTS)
    seat_count = min(scenario.advertisers for _, scenario in scenarios.values())
    check_worker_options(settings["workers"], settings["scheduler"])
    if not isinstance(out := settings["out"], str | os.PathLike | None):
        raise BidarenaError(f"`out` must be the path of a directory, got {out!r}.")
    day_count = check_int("days", settings["days"], 1)
    arena_count = len(scenarios) * len(mechanisms) * len(scales)
    check_int("scenarios x mechanisms x budget scales", arena_count, 1, MAX_ARENAS)
    pair_days = arena_count * day_count * len(agents) ** 2
    check_int("arenas x days x agents squared", pair_days, 1, MAX_PAIR_DAYS)
    return TournamentConfig(
        {name: (get_spec_text(spec), _parse_agent(spec)) for name, spec in agents.items()},
        scenarios,
        mechanisms,
        scales,
        _make_pairing(settings["format"], settings["invaders"], len(agents), seat_count),
        DayId(settings["seed"], 0, settings["split"]),
        day_count,
        check_float("time_limit", settings["time_limit"], 0.01, 1e6),
        None if out is None else (base_directory or Path()) / expand_path(out),
        settings["workers"],
        settings["scheduler"] and str(settings["scheduler"]),
        base_directory,
    )


def _parse_agent(spec: AgentSpec) -> AgentSpec:
    """Look up a name in this process, whose `AGENTS` may have entries that a worker's lacks."""
    return parse_spec(spec, AGENTS) if isinstance(spec, str) else spec


def _make_pairing(format_name: Any, invaders: Any, agent_count: int, seat_count: int) -> Pairing:
    check_choice("format", format_name, get_args(Format))
    if invaders is not None:
        if format_name != "invasion":
            raise BidarenaError(f"`invaders` requires the invasion format, got {format_name!r}.")
        counts = to_nonempty_list("number of invaders", invaders)
        invaders = sorted({check_int("invaders", count, 1, seat_count) for count in counts})
    if seat_count < (side_count := agent_count if format_name == "free-for-all" else 2):
        raise BidarenaError(f"`scenario` must have at least {side_count} seats, got {seat_count}.")
    return Pairing(format_name, invaders)


def _load_components(noun: str, specs: object, load: Callable[[Any], Any]) -> Components[Any]:
    components = [(get_spec_text(spec), load(spec)) for spec in to_nonempty_list(noun, specs)]
    names = deduplicate_names(value.name for _, value in components)
    return dict(zip(names, components, strict=True))
