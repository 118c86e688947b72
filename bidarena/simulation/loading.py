"""Resolves the specs of scenarios, agents and mechanisms to objects."""

import dataclasses
import inspect
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from bidarena.agents import AGENTS, House
from bidarena.agents.auctionnet import AuctionNetAdapter
from bidarena.agents.entry import LearnedAgentEntry
from bidarena.errors import BidarenaError
from bidarena.learning.run_files import WEIGHTS_FILE
from bidarena.market.agent import AgentLike
from bidarena.market.mechanism import MechanismLike
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.presets import SCENARIOS
from bidarena.market.scale import MarketScale
from bidarena.market.scenario import Scenario
from bidarena.mechanisms import MECHANISMS
from bidarena.mechanisms.entry import LearnedMechanismEntry
from bidarena.parallel.rebuilding import Builder, ensure_copyable, remove_rebuild_hooks
from bidarena.registry import Entry, Registry
from bidarena.simulation.scenario_file import read_scenario
from bidarena.simulation.user_modules import execute_module, load_user_object, read_user_file
from bidarena.specs import Spec, SpecKind, instantiate_target, parse_spec
from bidarena.utils.files import expand_path
from bidarena.utils.torchscript import supply_jit_load

ScenarioSpec = str | os.PathLike[str] | Scenario
AgentSpec = str | os.PathLike[str] | Spec | type | House | AgentLike
MechanismSpec = str | os.PathLike[str] | Spec | type | MechanismLike | MechanismRunner


def load_scenario(spec: ScenarioSpec) -> Scenario:
    """Load a scenario.

    Args:
        spec: A built-in name, the path of a TOML file, or a `Scenario`, which is returned as is.

    Returns:
        The validated scenario.

    Raises:
        BidarenaError: If the name is unknown, or the file is unreadable or invalid.
    """
    if isinstance(spec, Scenario):
        return spec
    if isinstance(spec, os.PathLike) or str(spec).lower().endswith(".toml"):
        return read_scenario(expand_path(spec))
    return _load_preset(SCENARIOS.get_entry(spec).name)


@cache
def _load_preset(name: str) -> Scenario:
    return Scenario(name, **SCENARIOS[name].load_target())


def load_mechanism(spec: MechanismSpec) -> MechanismRunner:
    """Load the mechanism that `spec` selects, together with its display name."""
    if isinstance(spec, MechanismRunner):
        return spec
    mechanism = _instantiate_spec(spec, MECHANISMS, _load_learned_mechanism)
    return MechanismRunner(mechanism, get_display_name(spec, MECHANISMS))


def load_agent(spec: AgentSpec, scenario: ScenarioSpec = "sparse") -> Any:
    """Load an agent.

    Args:
        spec: A registered name, `file.py:Name` or a checkpoint's path, each optionally followed by
            `:key=value,...`; or a class, which is instantiated; or an agent.
        scenario: The scenario for which pretrained weights are selected.

    Returns:
        The agent, whose type depends on `spec`.

    Raises:
        BidarenaError: If `spec` is invalid, or loading the agent fails.
    """
    agent = resolve_agent(spec, load_scenario(scenario).market_scale)[0]
    return agent if agent is spec else remove_rebuild_hooks(agent)


def resolve_agent(spec: Any, scale: MarketScale) -> tuple[Any, str]:
    """Return the agent that `spec` selects for a market of that `scale`, and its name."""
    if inspect.ismethod(spec) and spec.__name__ == "act":  # Use the object, for its `reset`.
        spec = spec.__self__
    agent = _instantiate_spec(spec, AGENTS, partial(_load_learned_agent, scale))
    if callable(getattr(agent, "bidding", None)):
        agent = AuctionNetAdapter(agent)
    return agent, get_display_name(spec, AGENTS)


def get_display_name(spec: Any, *registries: Registry[Any]) -> str:
    """Return the name under which results show `spec`."""
    if isinstance(spec, str | os.PathLike):
        return os.fspath(spec)
    if isinstance(spec, Spec):
        return spec.text
    spec = spec.func if isinstance(spec, partial) else spec
    spec_class = spec if isinstance(spec, type) else type(spec)
    name = next(filter(None, (registry.find_name(spec_class) for registry in registries)), None)
    if name and dataclasses.is_dataclass(spec) and spec is not spec_class:
        arguments = ",".join(
            f"{field.name}={getattr(spec, field.name)}"
            for field in dataclasses.fields(spec)
            if getattr(spec, field.name) != field.default
        )
        return f"{name}:{arguments}".rstrip(":")
    return name or str(getattr(spec, "__name__", spec_class.__name__))


def _instantiate_spec(
    spec: Any, registry: Registry[Entry[Any]], load_learned: Callable[..., Any]
) -> Any:
    """Build the object that `spec` selects. `load_learned(entry, arguments)` loads checkpoints."""
    if isinstance(spec, str | os.PathLike):
        spec = parse_spec(os.fspath(spec), registry)
    supply_jit_load()
    if isinstance(spec, type):
        name = get_display_name(spec, registry)
        return _build_class(partial(instantiate_target, spec, {}, registry.noun, name))
    if not isinstance(spec, Spec):
        return spec
    if spec.kind is SpecKind.PYTHON_FILE:
        path = Path(spec.location)
        build = partial(spec.instantiate, load_user_object(path, spec.attribute))
        return ensure_copyable(partial(_load_builder, spec, *read_user_file(path)), build)
    if spec.entry is None:
        return load_learned(None, {"weights": spec.location} | spec.parse_arguments())
    if Path(spec.location, WEIGHTS_FILE).is_file():
        raise BidarenaError(
            f"{spec.location} is both a registered {spec.noun} and a run directory. Write "
            f"./{spec.location} for the run, or rename the directory."
        )
    if isinstance(spec.entry, LearnedAgentEntry | LearnedMechanismEntry):
        return load_learned(spec.entry, spec.parse_arguments())
    return _build_class(partial(spec.instantiate, spec.entry.load_target()))


def _build_class(build: Builder) -> Any:
    return ensure_copyable(partial(_prepare_builder, build), build)


def _prepare_builder(build: Builder) -> Builder:
    supply_jit_load()
    return build


def _load_builder(spec: Spec, path: Path, source: bytes) -> Builder:
    """Execute the `source` that the run started with, since the file may have changed since."""
    return partial(spec.instantiate, getattr(execute_module(path, source), spec.attribute))


def _load_learned_agent(
    scale: MarketScale, entry: LearnedAgentEntry | None, arguments: dict[str, Any]
) -> AgentLike:
    from bidarena.agents.loading import load_policy_agent  # torch is slow to import.

    weights = arguments.pop("weights", None)
    if entry and weights is None:
        weights = entry.select_weights(scale)
    return load_policy_agent(str(weights), entry, arguments)


def _load_learned_mechanism(
    entry: LearnedMechanismEntry | None, arguments: dict[str, Any]
) -> MechanismLike:
    from bidarena.mechanisms.loading import LearnedMechanism  # torch is slow to import.

    weights, device = arguments.pop("weights", None), arguments.pop("device", "cpu")
    return LearnedMechanism(None if weights is None else str(weights), entry, device, arguments)
