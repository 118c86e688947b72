"""`evaluate`: runs each agent in every seat of the same days."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from bidarena.agents import House
from bidarena.benchmarks.day_evaluator import DayEvaluator, EvaluationProtocol
from bidarena.benchmarks.evaluation_result import Evaluation
from bidarena.benchmarks.oracle import OracleResult
from bidarena.benchmarks.provenance import record_provenance
from bidarena.data.day_source import DaySource, SplitOption, make_day_source
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Int64Array
from bidarena.market.outcomes import CampaignOutcomes
from bidarena.market.random import DayId
from bidarena.market.recorded_day import RecordedDay
from bidarena.parallel.executor import map_ordered
from bidarena.simulation.assignment import SeatAssignment
from bidarena.simulation.loading import AgentSpec, MechanismSpec, ScenarioSpec
from bidarena.utils.files import PathLike
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.text import deduplicate_names
from bidarena.utils.validation import check_choice, check_float, check_int, to_nonempty_list

DEFAULT_DAYS, MAX_DAYS = 10, 100_000
_DayResult = tuple[Int64Array, list[CampaignOutcomes], OracleResult | None]


def evaluate(
    agents: AgentSpec | Sequence[AgentSpec],
    scenario: ScenarioSpec | None = None,
    mechanism: MechanismSpec | None = None,
    seed: int = 0,
    *,
    days: int | None = None,
    protocol: EvaluationProtocol | None = None,
    log: PathLike | Iterable[PathLike] | None = None,
    split: SplitOption | None = None,
    periods: Iterable[int] | None = None,
    budget_scale: float = 1.0,
    oracle: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = no_progress,
) -> Evaluation:
    """Evaluate each agent in every seat, on the same days and with common random numbers.

    Args:
        agents: One agent or a list of them. Differences are relative to the first.
        scenario: A name, a TOML file or a `Scenario`. The default is `sparse`.
        mechanism: A spec or a mechanism. The default is `gsp`.
        seed: The seed of the days.
        days: The number of days. The default is 10, or every day of `log`.
        protocol: `live`, `replay` or `threshold`. The default is `live`, or `replay` with `log`.
        log: Raw logs, or datasets imported from them, to use instead of simulated days.
        split: `train`, `validation`, `benchmark` or, with `log`, `all`. The default is `benchmark`
            or, with `log`, every day that no checkpoint in `agents` trained on.
        periods: The period numbers of the days of `log` to use.
        budget_scale: The factor on the budget of the evaluated seat and of its oracle. The
            opponents' budgets are unchanged.
        oracle: Whether to solve the hindsight oracle, in markets that have one.
        workers: The number of processes. By default, long runs use every core.
        scheduler: The address of a Dask scheduler, to use instead of `workers`.
        progress: The callback that reports progress.

    Returns:
        The outcome of every campaign, with methods that summarize the outcomes.

    Raises:
        BidarenaError: If an argument is invalid, or the market does not support `protocol`.
        AgentError: If an agent raises an exception or returns invalid bids.
    """
    specs = to_nonempty_list("agent", agents)
    protocol = protocol or ("live" if log is None else "replay")
    check_choice("protocol", protocol, get_args(EvaluationProtocol))
    seed = DayId(seed, 0).seed
    budget_scale = check_float("budget_scale", budget_scale, 1e-6, 1e6)
    if log is not None and protocol == "live":
        raise BidarenaError(
            "`protocol` must be 'replay' or 'threshold' with `log`, whose opponents cannot react, "
            "got 'live'."
        )
    if isinstance(log, Iterable) and not isinstance(log, str):
        log = list(log)  # An iterator could be read only once.
    options: dict[str, Any] = {
        "agents": specs,
        "scenario": scenario,
        "mechanism": mechanism,
        "log": log,
    }
    options |= {"protocol": protocol, "seed": seed, "split": split, "no_oracle": not oracle}
    options["periods"] = periods = None if periods is None else list(periods)
    source = make_day_source(
        log, scenario, None, mechanism, seed, split, days, DEFAULT_DAYS, progress, periods,
        "benchmark",
    )  # fmt: skip
    assignments = [SeatAssignment(spec, source.market_scale, 1).copy() for spec in specs]
    source = source.exclude_training_days(assignment.agents[0] for assignment in assignments)
    day_count = check_int("days", source.day_count, 1, MAX_DAYS)
    if source.market and scenario is None:
        options["scenario"] = source.labels.scenario
    options |= {"days": day_count, "budget_scale": budget_scale}
    provenance = record_provenance("evaluate", options, getattr(source.market, "scenario", None))
    oracle = oracle and (not source.market or protocol == "threshold" or source.is_replayable)

    jobs: Any = range(day_count)
    if scheduler and log is not None:  # A cluster cannot read local files, so send it the days.
        jobs = map(source.get_recorded_day, jobs)
    task = _EvaluationTask(source, assignments, protocol, budget_scale, oracle)
    results = progress(map_ordered(task, jobs, workers, scheduler), day_count, "Evaluating days")
    daily_seats, daily_outcomes, daily_oracles = zip(*results, strict=True)
    outcomes = list(map(CampaignOutcomes.concatenate, zip(*daily_outcomes, strict=True)))
    settings = {
        "scenario": source.labels.scenario,
        "mechanism": source.labels.mechanism,
        "rivals": House.version if source.market else "log",
        "protocol": protocol,
        **source.describe_selection(),
        "seed": seed,
        "days": day_count,
        "budget_scale": budget_scale,
    }
    return Evaluation(
        agents=tuple(deduplicate_names(assignment.names[0] for assignment in assignments)),
        weights=tuple(assignment.trained_for[0] for assignment in assignments),
        settings=settings,
        day=np.repeat(np.arange(day_count), list(map(len, daily_seats))),
        seat=np.concatenate(daily_seats, dtype=np.int64),
        budget=outcomes[0].budget,
        target_cpa=outcomes[0].target_cpa,
        spend=np.array([outcome.spend for outcome in outcomes]),
        conversions=np.array([outcome.conversions for outcome in outcomes]),
        expected_conversions=np.array([outcome.expected_conversions for outcome in outcomes]),
        oracle=OracleResult.concatenate(daily_oracles) if oracle else None,
        provenance=provenance,
    )


@dataclass(frozen=True)
class _EvaluationTask:
    """Maps one day to its seats, each agent's outcomes and the oracle's result."""

    source: DaySource
    agents: Sequence[SeatAssignment]
    protocol: str
    budget_scale: float
    has_oracle: bool

    def __call__(self, day: int | RecordedDay) -> _DayResult:
        evaluator, protocol = DayEvaluator(self.source, day), self.protocol
        outcomes = [evaluator.run_agent(a, protocol, self.budget_scale) for a in self.agents]
        oracle = evaluator.run_oracle(protocol, self.budget_scale) if self.has_oracle else None
        return evaluator.get_seats(protocol), outcomes, oracle
