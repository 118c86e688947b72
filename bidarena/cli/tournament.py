"""`bidarena tournament`."""

import sys
from typing import Literal

from bidarena.cli.output import emit_report, redirect_prints, show_progress
from bidarena.errors import BidarenaError

_FORFEIT_EXIT_STATUS = 3


def run_tournament(
    file: str | None = None,
    /,
    agents: tuple[str, ...] | None = None,
    names: tuple[str, ...] | None = None,
    scenario: tuple[str, ...] | None = None,
    mechanisms: tuple[str, ...] | None = None,
    budget_scale: tuple[float, ...] | None = None,
    format: Literal["head-to-head", "free-for-all", "invasion"] | None = None,
    invaders: tuple[int, ...] | None = None,
    days: int | None = None,
    seed: int | None = None,
    split: Literal["train", "validation", "benchmark"] | None = None,
    time_limit: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Run agents against each other, and rank them.

    An agent forfeits if it fails or exceeds the time limit. The exit status is then 3.

    Args:
        file: A TOML file that sets these options, to use instead of --agents.
        agents: The competing agents. Each is a name from `bidarena list`, a checkpoint, or
            file.py:Name for your own code. Add :key=value to set a parameter. The default is the
            four rule-based agents.
        names: The names to show for the agents, in the same order as --agents.
        scenario: The markets to simulate, as names or TOML files. The default is sparse.
        mechanisms: The auction rules, as names, checkpoints or file.py:Name. The default is gsp.
        budget_scale: Repeat the tournament with every budget multiplied by each of these factors.
            The default is 1.
        format: How the agents share the advertisers' seats. With head-to-head, two agents compete
            at a time. With free-for-all, all agents compete in one market. With invasion, one agent
            takes over some of another's seats. The default is head-to-head.
        invaders: The numbers of seats that switch to the invading agent. The default is 1, a
            quarter, half and all of the seats.
        days: The number of days. The default is 10.
        seed: The random seed that selects the days. The default is 0.
        split: The set of days to use. The three sets share no days, so tune on validation and
            report results on benchmark. The default is benchmark.
        time_limit: The timeout of one decision, in seconds. The default is 10.
        workers: The number of worker processes. The default is one per core.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        out: The directory in which to store the results. Repeat the command to resume.
        overwrite: Delete the tournament in --out and start again, instead of resuming it.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena tournament --scenario tiny --agents pid pacer --days 2
    """
    options = {key: value for key, value in locals().items() if key not in ("file", "json")}
    from bidarena.benchmarks.tournaments.run import tournament
    from bidarena.reports.builders.tournament import build_tournament_report

    if file is not None:
        if agents or not file.lower().endswith(".toml"):
            raise BidarenaError(f"Pass either a .toml file or --agents, got FILE {file!r}.")
        options["agents"] = file
    with redirect_prints():
        standings = tournament(**options, progress=show_progress)
    emit_report(build_tournament_report(standings, brief=True), None, json)
    if forfeits := standings.forfeits:
        for agent, cause in {row["agent"]: row["cause"] for row in forfeits}.items():
            print(f"bidarena: {agent} forfeited. {cause}", file=sys.stderr)
        sys.stdout.flush()
        sys.exit(_FORFEIT_EXIT_STATUS)
