"""`ablate`: the CBD paper's Tables 2, 5, 7 and 8 and Figures 2 to 4, at one training budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bidarena.agents import AGENTS
from bidarena.agents.diffusion.agent import PlannerAgent
from bidarena.agents.diffusion.preferences import PREFERENCES
from bidarena.benchmarks.figure_titles import format_settings
from bidarena.benchmarks.reproductions.cbd.part_store import PartStore
from bidarena.benchmarks.reproductions.cbd.plan_metrics import PlanMetrics, PlanTrial
from bidarena.benchmarks.reproductions.cbd.plans import draw_plans
from bidarena.benchmarks.statistics import estimate_mean, to_interval_columns
from bidarena.data.day_source import SimulatedDays
from bidarena.data.generate import generate_dataset
from bidarena.errors import BidarenaError
from bidarena.learning.run_files import RunFiles
from bidarena.market.random import Split
from bidarena.parallel.executor import map_ordered
from bidarena.simulation.loading import ScenarioSpec, load_agent, load_scenario
from bidarena.simulation.market_spec import MarketSpec
from bidarena.specs import parse_spec
from bidarena.training.recipes import get_default_settings, get_trainable_entry
from bidarena.training.run import train
from bidarena.utils.files import PathLike, expand_path
from bidarena.utils.plotting import write_figure
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.validation import check_choice, check_int

DEFAULT_STEPS = 4000
DIFFUSION_STEPS = (10, 50, 100, 500, 1000)
_AXIS_LABELS = {
    "unevenness": "unevenness of spending over the day",
    "mean_budget_left": "share of the budget left, averaged over the day",
}


class AblationVariant(NamedTuple):
    """One row of an ablation table.

    Attributes:
        agent: The agent's spec, without `weights`.
        run: The training run that supplies the weights. `cbd@10` is `cbd` with 10 diffusion steps.
        is_multi_seed: Whether the row is a mean over several training seeds.
    """

    agent: str
    run: str = "cbd"
    is_multi_seed: bool = False


_CBD, _COMPLETER = AblationVariant("cbd"), AblationVariant("cbd-completer")
_DIFFBID = AblationVariant("diffbid", "diffbid")
_SINGLE_SEED_RUNS = ("dit", "dit-causal", "cbd-transformer", "cbd-cvae", "cbd-a", "cbd-distilled")
PARTS = {  # The first variant of each part is the baseline of its paired differences.
    "table-2": (
        *(variant._replace(is_multi_seed=True) for variant in (_CBD, _COMPLETER, _DIFFBID)),
        *(AblationVariant(name, name) for name in _SINGLE_SEED_RUNS),
    ),
    "table-5": (
        _COMPLETER,
        *(AblationVariant(f"cbd:step_size={size}") for size in (0.01, 0.1, 1, 5, 30)),
        AblationVariant("cbd-best-of-n"),
        *(AblationVariant(f"cbd:sampling_steps={step_count}") for step_count in (1, 5)),
        AblationVariant("cbd:stock_from=level"),
        _DIFFBID,
        AblationVariant("diffbid:stock_from=level", "diffbid"),
    ),
    "table-7": (_COMPLETER, AblationVariant("cbd-mtm", "cbd-mtm")),
    "table-8": (_CBD, AblationVariant("cbd-cg")),
    "figure-2": (_DIFFBID, _CBD),
    "figure-3": (_CBD, *(AblationVariant(f"cbd:preference={name}") for name in PREFERENCES)),
    "figure-4": tuple(
        AblationVariant("cbd:sampler=ddpm", "cbd" if step_count == 100 else f"cbd@{step_count}")
        for step_count in DIFFUSION_STEPS
    ),
}


def ablate(
    out: PathLike,
    parts: Sequence[str] = tuple(PARTS),
    scenario: ScenarioSpec = "sparse",
    *,
    days: int = 10,
    seeds: int = 3,
    split: Split = "benchmark",
    preset: str = "default",
    steps: int = DEFAULT_STEPS,
    device: str = "auto",
    overwrite: bool = False,
    workers: int | None = None,
    progress: ProgressCallback = no_progress,
) -> list[dict[str, Any]]:
    """Train and evaluate the variants in `parts`, and write each part's table or figure.

    Args:
        out: The directory for the data, runs, tables and figures. The same call resumes it, and
            keeps the finished runs and parts.
        parts: The keys of `PARTS` to reproduce.
        scenario: A name, a TOML file or a `Scenario`.
        days: The number of evaluation days. Figure 4, whose samplers are slow, uses a fifth.
        seeds: The number of training seeds of the multi-seed variants.
        split: The split of the evaluation days.
        preset: The training preset, which sets the sizes of the networks and the dataset.
        steps: The number of gradient steps in each run.
        device: The training device.
        overwrite: Whether to discard the data, runs and parts in `out`, and start afresh.
        workers: The number of processes. By default, long runs use every core.
        progress: The callback that reports progress.

    Returns:
        A row for each variant of each part except `figure-2`.

    Raises:
        BidarenaError: If an argument is invalid, or a part exists with other settings.
    """
    directory, scenario = expand_path(out), load_scenario(scenario)
    parts = list(dict.fromkeys(check_choice("part", part, PARTS) for part in parts))
    days, seeds = check_int("days", days, 1, 10_000), check_int("seeds", seeds, 1, 100)
    source = SimulatedDays(MarketSpec.load(scenario, split=split), days)
    if not source.is_replayable:
        raise BidarenaError(f"`scenario` must be a market without pages, got {scenario.name!r}.")
    options = {"days": days, "seeds": seeds, "split": split, "preset": preset, "steps": steps}
    store = PartStore(directory, options | {"scenario": scenario.to_dict()})
    dataset_days = get_default_settings(get_trainable_entry("cbd"), preset, {}).days
    if overwrite:
        store.remove_parts(parts)
        for path in directory.glob("runs/*-seed-*"):
            RunFiles.at(path).remove_run()
    missing_parts = [part for part in parts if not store.is_finished(part)]
    variant_seeds = {
        variant: range(seeds if variant.is_multi_seed else 1)
        for part in missing_parts
        for variant in PARTS[part]
    }
    runs = {(variant.run, seed) for variant in variant_seeds for seed in variant_seeds[variant]}
    generate_dataset(
        directory / "data", scenario, days=dataset_days, overwrite=overwrite, progress=progress
    )
    trainer = _TrainingTask(directory, scenario, preset, steps, device)
    student_runs = runs & {("cbd-distilled", 0)}  # A student is trained after its teacher.
    for jobs in (sorted(runs - student_runs), sorted(student_runs)):
        list(progress(map_ordered(trainer, jobs, workers), len(jobs), "Training"))

    settings = format_settings(ablate, scenario, **options)
    for part in missing_parts:
        variants, figure_path = PARTS[part], directory / f"{part}.svg"
        day_count = -(-days // 5) if part == "figure-4" else days
        keys = [(variant, seed) for variant in variants for seed in variant_seeds[variant]]
        if part == "figure-2":
            planners, names = [trainer.load_planner(*k) for k in keys], [v.agent for v in variants]
            store.record_part(part, [])
            draw_plans(planners, scenario, split=split, out=figure_path, names=names)
            continue
        trial = PlanTrial(source, {key: (trainer.load_planner(*key), day_count) for key in keys})
        results = list(progress(map_ordered(trial, range(day_count), workers), day_count, part))
        metrics, part_rows = {}, []
        for variant in variants:
            by_seed = [[day[variant, seed] for day in results] for seed in variant_seeds[variant]]
            metrics[variant] = _stack_metrics(by_seed)
            summary = _summarize_metrics(metrics[variant], metrics[variants[0]])
            part_rows.append({"part": part, "agent": variant.agent, "run": variant.run, **summary})
        store.record_part(part, part_rows)
        if part == "figure-3":
            _plot_preferences(figure_path, metrics, settings)
        elif part == "figure-4":
            _plot_diffusion_steps(figure_path, part_rows, settings)
        store.write_rows(part, part_rows)
    return [row for part in parts for row in store.get_rows(part)]


@dataclass(frozen=True)
class _TrainingTask:
    """Trains the run that a (run name, seed) pair selects."""

    directory: Path
    scenario: ScenarioSpec
    preset: str
    steps: int
    device: str

    def get_run_path(self, run: str, seed: int) -> Path:
        return self.directory / "runs" / f"{run}-seed-{seed}"

    def __call__(self, job: tuple[str, int]) -> None:
        name, _, diffusion_steps = job[0].partition("@")
        options: dict[str, Any] = {"preset": self.preset, "device": self.device}
        options |= {"data": self.directory / "data", "steps": self.steps}
        if diffusion_steps:
            options["diffusion_steps"] = int(diffusion_steps)
        if name == "cbd-distilled":
            teacher_path = self.get_run_path("cbd", 0).resolve()
            options |= {"teacher": teacher_path, "steps": -(-self.steps // 4)}
        train(name, self.scenario, seed=job[1], out=self.get_run_path(*job), resume=True, **options)

    def load_planner(self, variant: AblationVariant, seed: int) -> PlannerAgent:
        weights = str(self.get_run_path(variant.run, seed))
        return load_agent(parse_spec(variant.agent, AGENTS).add_argument("weights", weights))


def _stack_metrics(by_seed: list[list[PlanMetrics]]) -> PlanMetrics:
    """Stack each metric into an array of shape [seed, day, seat]."""
    names = by_seed[0][0]
    return {name: np.array([[day[name] for day in days] for days in by_seed]) for name in names}


def _summarize_metrics(metrics: PlanMetrics, baseline: PlanMetrics) -> dict[str, Any]:
    """Average over seeds, and estimate each metric and its difference from `baseline` over days."""
    seed_count, day_count, _ = metrics["score"].shape
    row: dict[str, Any] = {"seeds": seed_count, "days": day_count}
    for name, values in metrics.items():
        daily_means = values.mean(axis=(0, 2))
        differences = daily_means - baseline[name].mean(axis=(0, 2))
        row |= to_interval_columns(name, estimate_mean(daily_means))
        row |= to_interval_columns(f"{name}_difference", estimate_mean(differences))
    return row | {"expected_score_by_seed": metrics["expected_score"].mean(axis=(1, 2)).tolist()}


def _plot_preferences(
    path: Path, metrics: dict[AblationVariant, PlanMetrics], settings: str
) -> None:
    panels = {"unevenness": ("none", "smooth"), "mean_budget_left": ("none", "early", "late")}
    by_preference = {
        parse_spec(variant.agent, AGENTS).parse_arguments().get("preference", "none"): values
        for variant, values in metrics.items()
    }
    title = f"Pacing under each preference: {settings}"
    with write_figure(path, 9, 3.4, title, overwrite=False) as figure:
        for axes, (metric, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            samples = [by_preference[name][metric].ravel() for name in names]
            axes.hist(samples, 25, histtype="step", label=names)
            axes.set(xlabel=_AXIS_LABELS[metric], ylabel="number of campaigns")
            axes.legend(title="preference", frameon=False)


def _plot_diffusion_steps(path: Path, rows: list[dict[str, Any]], settings: str) -> None:
    title = f"Score by length of the diffusion process: {settings}"
    with write_figure(path, 4.5, 3.4, title, overwrite=False) as figure:
        axes = figure.subplots()
        axes.semilogx(DIFFUSION_STEPS, [row["expected_score"] for row in rows], "o-")
        axes.set(xlabel="number of denoising steps", ylabel="expected score", ylim=(0, None))
        axes.grid(alpha=0.3)
