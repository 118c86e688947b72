"""The `bidarena evaluate` command."""

from typing import Literal

from bidarena.cli.output import emit_report, redirect_prints, show_progress


def evaluate(
    agents: tuple[str, ...] = ("constant", "pid", "pacer", "online-lp"),
    scenario: str | None = None,
    mechanism: str | None = None,
    protocol: Literal["live", "replay", "threshold"] | None = None,
    log: tuple[str, ...] | None = None,
    days: int | None = None,
    seed: int = 0,
    split: Literal["train", "validation", "benchmark", "all"] | None = None,
    periods: tuple[int, ...] | None = None,
    budget_scale: float = 1.0,
    per_seat: bool = False,
    no_oracle: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Score agents on the same days, and compare them with an oracle.

    Each agent bids for every advertiser (seat) in turn. The oracle knows the whole day in advance,
    so its score shows how much an agent could have achieved.

    Args:
        agents: The agents to evaluate. The others are compared with the first. Each is a name from
            `bidarena list`, a checkpoint, or file.py:Name for your own code. Add :key=value to set
            a parameter.
        scenario: The market to simulate, as a name from `bidarena list` or a TOML file. The default
            is sparse.
        mechanism: The auction rule, as a name from `bidarena list`, a checkpoint, or file.py:Name.
            Add :key=value to set a parameter. The default is gsp.
        protocol: How the opponents behave. With live, they react to the agent. With replay, they
            repeat their recorded bids. With threshold, the agent wins an impression if it bids at
            least the recorded price. The default is live, or replay with --log.
        log: Evaluate on raw AuctionNet logs, or on datasets imported from them, instead of
            simulated days.
        days: The number of days. The default is 10, or every selected day of --log.
        seed: The random seed that selects the days.
        split: The set of days to use. Tune on validation, and report results on benchmark. With
            --log, all selects every day. The default is benchmark or, with --log, every day that
            none of the agents' checkpoints was trained on.
        periods: Use only the days of --log that have these period numbers.
        budget_scale: Multiply the budget of the evaluated seat, and of its oracle, by this factor.
        per_seat: Report one row for each agent and seat.
        no_oracle: Skip the oracle, to save time.
        workers: The number of worker processes. By default, long runs use every core.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        out: Also write a report to this file, which must end in .html, .md, .csv, .tex or .svg.
        overwrite: Replace the --out file if it exists.
        json: Print the results as a JSON array, with every measure and interval.

    Example:
        bidarena evaluate --scenario tiny --agents pid pacer --days 3
    """
    from bidarena.benchmarks.evaluation import evaluate
    from bidarena.reports.builders.evaluation import build_evaluation_report
    from bidarena.reports.writing import check_report_path

    path = check_report_path(out, overwrite)
    with redirect_prints():
        evaluation = evaluate(
            agents, scenario, mechanism, seed, days=days, protocol=protocol, log=log, split=split,
            budget_scale=budget_scale, oracle=not no_oracle, workers=workers, scheduler=scheduler,
            periods=periods, progress=show_progress,
        )  # fmt: skip
    emit_report(build_evaluation_report(evaluation, per_seat), path, json, overwrite=overwrite)
