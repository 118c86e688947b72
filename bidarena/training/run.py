"""`train`, which trains a learned agent or mechanism and writes its checkpoint."""

import dataclasses
import os
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from bidarena.agents import AGENTS
from bidarena.agents.loading import load_policy_agent
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.data.dataset import load_dataset
from bidarena.errors import BidarenaError
from bidarena.learning import checkpoint
from bidarena.learning.devices import find_device
from bidarena.learning.fitting import fit
from bidarena.learning.run_files import Metrics, RunFiles
from bidarena.mechanisms import MECHANISMS
from bidarena.mechanisms.loading import LearnedMechanism
from bidarena.simulation.loading import AgentSpec, MechanismSpec, ScenarioSpec, get_display_name
from bidarena.training.recipe import MARKET_OPTIONS, TrainingRequest
from bidarena.training.recipes import get_default_settings, get_trainable_entry, load_recipe
from bidarena.training.source import (
    describe_training_days,
    make_training_source,
    restore_training_days,
)
from bidarena.utils.files import PathLike, lock_path
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.validation import check_int


@dataclasses.dataclass(frozen=True)
class TrainingRun:
    """The result of `train`. It is path-like, so it is also a valid agent or mechanism spec.

    Attributes:
        path: The path of the weights file.
        metrics: One row for each validation, with `step`, `validation`, `seconds` and the losses.
    """

    path: Path
    metrics: Metrics = dataclasses.field(repr=False)

    @cached_property
    def agent(self) -> PolicyAgent:
        """The trained agent. Access raises a `BidarenaError` if the run trained a mechanism."""
        return load_policy_agent(self.path)

    @cached_property
    def mechanism(self) -> LearnedMechanism:
        """The trained mechanism. Access raises a `BidarenaError` if the run trained an agent."""
        return LearnedMechanism(self.path)

    @cached_property
    def about(self) -> dict[str, Any]:
        """The checkpoint's header: the method, settings, market, command and validation score."""
        return checkpoint.load(self.path, checkpoint.WEIGHTS)[1]

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def train(
    name: str,
    scenario: ScenarioSpec | None = None,
    agents: AgentSpec | Sequence[AgentSpec] | None = None,
    mechanism: MechanismSpec | None = None,
    seed: int = 0,
    *,
    data: PathLike | None = None,
    periods: Sequence[int] | None = None,
    preset: str = "default",
    device: str = "auto",
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = no_progress,
    **hyperparameters: object,
) -> TrainingRun:
    """Train a learned agent or mechanism, and write its checkpoint and metrics.

    Args:
        name: The name of the method, such as `"iql"` or `"genauction"`.
        scenario: The scenario to train for. The default is the dataset's scenario, and otherwise
            `sparse` for an agent or `search` for a mechanism. Without `scenario`, `agents`,
            `mechanism` or `data`, `apex` trains on randomized markets.
        agents: The opponents, which are also the behavior policies of generated data. The
            defaults are `house` and a built-in mix. For a mechanism, these are the bidders that
            it trains on, and the default is random bids around the true values.
        mechanism: The mechanism to train under. The default is the dataset's, or `gsp`.
        seed: The seed of the initial weights, the batches and the training days.
        data: A generated or imported dataset. By default, training data is generated.
        periods: The period numbers of the days of an imported `data` to use.
        preset: The hyperparameter defaults: `"smoke"` runs in seconds, `"default"` reproduces the
            pretrained weights, and `"paper"` has the published sizes.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"mps"`.
        out: The output directory, or a `.safetensors` file beside which the other files are
            written. The default is `runs/NAME-SCENARIO`.
        resume: Whether to continue a run that exists at `out`.
        overwrite: Whether to discard a run that exists at `out`, and start afresh.
        progress: The callback that reports progress.
        **hyperparameters: Overrides of the preset, as listed by `bidarena train NAME --help`.

    Returns:
        The path of the weights and the validation metrics.

    Raises:
        BidarenaError: If an argument is invalid, `out` is locked or contains a run that cannot
            be resumed with these arguments, or training diverges.
    """
    if resume and overwrite:
        raise BidarenaError("Pass either `resume` or `overwrite`, not both.")
    entry, seed = get_trainable_entry(name), check_int("seed", seed, 0)
    options: dict[str, object] = {"scenario": scenario, "agents": agents, "mechanism": mechanism}
    options |= {"data": data, "periods": None if periods is None else list(periods)}
    defaults = get_default_settings(entry, preset, options | hyperparameters)
    settings, torch_device = defaults.replace(hyperparameters), find_device(device)
    options |= {"seed": seed or None, "preset": None if preset == "default" else preset}
    options |= {key: value for key, value in vars(settings).items() if value != vars(defaults)[key]}

    recipe, dataset = load_recipe(entry), None if data is None else load_dataset(data)
    scenario = scenario or (None if dataset else recipe.default_scenario)
    source = make_training_source(dataset, scenario, mechanism, agents, seed, periods)
    explicit_keys = frozenset(key for key in MARKET_OPTIONS if options[key])
    request = TrainingRequest(
        entry.load_target(), settings, source, dataset, seed, agents, explicit_keys, progress, entry
    )
    recipe.check_request(request)
    run_label = re.sub(r"\W+", "-", recipe.get_run_label(request))
    files = RunFiles.at(Path("runs", f"{name}-{run_label}") if out is None else out)
    with lock_path(files.lock, files.weights):
        if not (overwrite and files.has_checkpoint()):
            files.check_unused(resume)
            request = restore_training_days(request, files.progress)
        plan = recipe.make_plan(request)
        if overwrite:  # The old run is kept until the arguments have proved to be valid.
            files.remove_run()
        header = {
            "identity": {"method": name, **plan.identity, "seed": seed},
            "trained_for": plan.trained_for,
            "validated_on": plan.validated_on,
            "training_cpa": plan.training_cpa,
            "command": _format_command(name, options),
            **describe_training_days(request),
        }
        metrics = fit(plan.make_learner, plan.validate, files, header, seed, torch_device, progress)
        return TrainingRun(files.weights, metrics)


def _format_command(name: str, options: dict[str, object]) -> str:
    """Return the equivalent command line, in which objects appear as their display names."""
    arguments = ["bidarena", "train", name]
    for key, value in options.items():
        if value is not None:
            values = value if isinstance(value, list | tuple) else [value]
            arguments += ["--" + key.replace("_", "-"), *map(_format_argument, values)]
    return shlex.join(arguments)


def _format_argument(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int | float):
        return str(value)
    declared_name = dataclasses.is_dataclass(value) and getattr(value, "name", None)
    return declared_name or get_display_name(value, AGENTS, MECHANISMS)
