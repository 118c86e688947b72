"""Expands an agent's spec into one spec for each training seed and scenario."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bidarena.agents import AGENTS, LearnedAgentEntry
from bidarena.errors import BidarenaError
from bidarena.learning.run_files import RunFiles
from bidarena.simulation.loading import AgentSpec, ScenarioSpec, load_agent, load_scenario
from bidarena.specs import parse_spec
from bidarena.utils.progress import ProgressCallback, no_progress


def check_spec(spec: AgentSpec, scenarios: Sequence[str], seed_count: int) -> None:
    """Load every variant of `spec` that needs no training, so that errors precede training."""
    has_placeholder = isinstance(spec, str) and "{seed}" in spec
    for seed in range(seed_count if has_placeholder else 1):
        for scenario in scenarios:
            load_agent(_fill_placeholders(spec, seed, scenario), scenario)
    if seed_count > 1 and not has_placeholder and not _find_learner(spec, scenarios[0]):
        raise BidarenaError(
            f"`seeds` is {seed_count}, but {spec if isinstance(spec, str) else 'an agent object'} "
            "has no training seeds. Pass a built-in learner, or a spec such as 'runs/mine-{seed}'."
        )


def expand_seed_specs(
    spec: AgentSpec,
    scenarios: Sequence[str],
    seed_count: int,
    runs_directory: Path,
    progress: ProgressCallback = no_progress,
) -> list[dict[str, AgentSpec]]:
    """Return each seed's specs by scenario. Built-in learners are trained in `runs_directory`."""

    def make_spec(seed: int, scenario: str) -> AgentSpec:
        filled_spec = _fill_placeholders(spec, seed, scenario)
        if seed_count == 1 or (entry := _find_learner(spec, scenario)) is None:
            return filled_spec
        if seed == 0 and (entry.has_universal_weights or scenario in entry.pretrained_scenarios):
            return filled_spec  # Seed 0 uses the pretrained weights.
        training_scenario = None if entry.has_universal_weights else scenario
        run_name = "-".join(filter(None, [entry.name, training_scenario, f"seed-{seed}"]))
        run_path = runs_directory / run_name
        path = train_if_missing(run_path, entry.name, training_scenario, None, seed, progress)
        return parse_spec(str(filled_spec), AGENTS).add_argument("weights", str(path))

    return [{name: make_spec(seed, name) for name in scenarios} for seed in range(seed_count)]


def _fill_placeholders(spec: AgentSpec, seed: int, scenario: str) -> AgentSpec:
    if not isinstance(spec, str):
        return spec
    return spec.replace("{seed}", str(seed)).replace("{scenario}", scenario)


def _find_learner(spec: AgentSpec, scenario: str) -> LearnedAgentEntry | None:
    """Return the registered learner that `spec` names, unless `spec` selects weights or seeds."""
    if not isinstance(spec, str) or "{seed}" in spec:
        return None
    parsed = parse_spec(spec.replace("{scenario}", scenario), AGENTS)
    entry = parsed.entry if isinstance(parsed.entry, LearnedAgentEntry) else None
    return None if "weights" in parsed.parse_arguments() else entry


def train_if_missing(
    out: Path,
    name: str,
    scenario: ScenarioSpec | None,
    mechanism: str | None = None,
    seed: int = 0,
    progress: ProgressCallback = no_progress,
    **options: Any,
) -> Path:
    """Train or resume learner `name` in `out`, and return the absolute path of `out`.

    Unlike `train(resume=True)`, this does not regenerate the data of a finished run to verify it.
    `options` overrides the default hyperparameters.
    """
    from bidarena.learning import checkpoint  # torch is slow to import.
    from bidarena.training.recipes import get_default_settings, get_trainable_entry
    from bidarena.training.run import train

    if (files := RunFiles.at(out)).progress.exists():
        header = checkpoint.load(files.progress, checkpoint.PROGRESS)[1]
        settings = get_default_settings(get_trainable_entry(name), "default", {}).replace(options)
        requested = vars(settings) | {"method": name, "seed": seed}
        if scenario is not None:
            requested["scenario"] = load_scenario(scenario).to_dict()
            requested["mechanism"] = mechanism or "gsp"
        stored = header["settings"] | header["identity"]
        requested = json.loads(json.dumps(requested))  # Tuples are stored as lists.
        # The learning curve is written last, so its file marks a finished run.
        if all(stored.get(key) == requested[key] for key in requested) and files.curve.exists():
            return out.resolve()
    train(name, scenario, None, mechanism, seed, out=out, resume=True, progress=progress, **options)
    return out.resolve()
