"""Evaluates agents on the suite's `live` and `threshold` trials."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidarena.benchmarks.day_evaluator import DayEvaluator
from bidarena.benchmarks.suite import results as storage
from bidarena.benchmarks.suite.definition import Trial
from bidarena.benchmarks.suite.results import MEASURES, ORACLE, DailyMeans, Run, SuiteResults
from bidarena.data.day_source import SimulatedDays
from bidarena.parallel.executor import map_ordered
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.loading import AgentSpec
from bidarena.simulation.market_spec import MarketSpec
from bidarena.training.recipes import get_trainable_entry
from bidarena.utils.progress import ProgressCallback, no_progress


def run_missing_trials(
    results: SuiteResults,
    specs: Mapping[Run, Mapping[str, AgentSpec]],
    live_only: Collection[str] = (),
    workers: int | None = None,
    progress: ProgressCallback = no_progress,
) -> Iterator[None]:
    """Add the missing days of some runs and of the oracle to `results`, and yield after each day.

    Args:
        results: The results to update in place.
        specs: The agent of each run, by scenario.
        live_only: The names of the agents that skip the `threshold` trials.
        workers: The number of processes. By default, long runs use every core.
        progress: The callback that reports progress.
    """
    suite, sources, agents, jobs = results.suite, {}, {}, []
    for scenario in suite.scenarios:
        market = MarketSpec.load(scenario, suite.rivals, suite.mechanism, suite.seed, "benchmark")
        sources[scenario] = SimulatedDays(market, suite.live_days)
        for run in specs:
            agent = SeatAssignment(specs[run][scenario], market.scenario.market_scale, 1).copy()
            agents[run, scenario] = agent
            if run.training_seed == 0:
                metadata = results.agents.setdefault(run.agent, _get_training_metadata(agent))
                metadata["weights"][scenario] = agent.trained_for[0]
        for day in range(max(suite.live_days, suite.threshold_days)):
            missing = [
                (run, trial)
                for run in (Run(ORACLE), *specs)
                for trial in suite.get_agent_trials(scenario)
                if trial.protocol == "live" or run.agent not in live_only
                if day < trial.days and (run, trial, day) not in results.daily_means
            ]
            if missing:
                jobs.append((scenario, day, missing))
    jobs.sort(key=lambda job: -len(job[2]))  # The longest jobs start first.
    job_results = map_ordered(_TrialTask(sources, agents), jobs, workers)
    for daily_means in progress(job_results, len(jobs), "Evaluating days"):
        results.daily_means |= daily_means
        yield


def _get_training_metadata(assignment: SeatAssignment) -> dict[str, Any]:
    """Read the training metadata of a checkpoint's agent. For other agents, the values are None."""
    metadata: dict[str, Any] = dict.fromkeys(("parameters", "training_seconds", "learned_from"))
    if assignment.trained_for[0] is not None:  # Rule-based agents must not import torch.
        from bidarena.agents.policy_agent import PolicyAgent

        if isinstance(agent := assignment.agents[0], PolicyAgent):
            learner_class = get_trainable_entry(agent.about["identity"]["method"]).load_target()
            metadata["parameters"] = sum(tensor.numel() for tensor in agent.policy.parameters())
            metadata["training_seconds"] = agent.about["seconds"]
            metadata["learned_from"] = "simulator" if learner_class.is_online else "logs"
    return metadata | {"weights": {}}


@dataclass(frozen=True)
class _TrialTask:
    """Maps a scenario, a day and that day's missing (run, trial) pairs to their campaign means."""

    sources: Mapping[str, SimulatedDays]
    agents: Mapping[tuple[Run, str], SeatAssignment]

    def __call__(self, job: tuple[str, int, list[tuple[Run, Trial]]]) -> DailyMeans:
        scenario, day, missing = job
        evaluator, daily_means = DayEvaluator(self.sources[scenario], day), {}
        for run, trial in missing:
            protocol, budget_scale = trial.protocol, trial.budget_scale
            if run.agent == ORACLE:
                score = evaluator.run_oracle(protocol, budget_scale).score.mean(dtype=np.float32)
                means = np.where(np.array(MEASURES) == "expected_score", float(score), np.nan)
            else:
                outcomes = evaluator.run_agent(self.agents[run, scenario], protocol, budget_scale)
                means = storage.compute_campaign_means(outcomes)
            daily_means[run, trial, day] = means
        return daily_means
