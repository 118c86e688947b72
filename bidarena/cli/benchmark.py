"""The `bidarena benchmark` and `bidarena leaderboard` commands."""

from bidarena.cli.output import emit_report, redirect_prints, show_progress
from bidarena.errors import BidarenaError
from bidarena.utils.files import expand_path


def benchmark(
    agents: tuple[str, ...] = (),
    names: tuple[str, ...] | None = None,
    seeds: int = 1,
    remake: str | None = None,
    runs: str = "runs/benchmark",
    workers: int | None = None,
    out: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Evaluate agents on the fixed suite, and rank them among the built-in agents.

    Args:
        agents: The agents to rank. Each is a name from `bidarena list`, a checkpoint, or
            file.py:Name for your own code. Add :key=value to set a parameter. In a path, {scenario}
            and {seed} are replaced by each scenario and training seed.
        names: The names to show for the agents, in the same order as --agents.
        seeds: The number of training seeds. A built-in learner is trained once for each.
        remake: Recompute the whole leaderboard, and store it in this .parquet file. If the file
            exists, only its missing results are computed.
        runs: The directory for training runs. Finished runs are reused.
        workers: The number of worker processes. By default, long runs use every core.
        out: Also write a report to this file, which must end in .html, .md, .csv, .tex or .svg.
        overwrite: Replace the --out file if it exists. With --remake and no --out, delete the
            .parquet file and its training runs, and start again.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena benchmark --agents constant:ratio=0.9 --names cautious
    """
    from bidarena.benchmarks.suite.leaderboard import Leaderboard
    from bidarena.benchmarks.suite.run import benchmark
    from bidarena.reports.builders.leaderboard import build_leaderboard_report
    from bidarena.reports.writing import check_report_path

    path = check_report_path(out, overwrite)
    with redirect_prints():
        if remake is None:
            board = benchmark(
                agents, names=names, seeds=seeds, runs=runs, workers=workers, progress=show_progress
            )
        elif agents or names or seeds != 1:
            raise BidarenaError("--remake cannot be combined with --agents, --names or --seeds.")
        else:
            from bidarena.benchmarks.suite.rebuild import remake_leaderboard

            restart = overwrite and out is None  # Replacing a report must not discard training.
            results = remake_leaderboard(remake, runs, workers, show_progress, overwrite=restart)
            board = Leaderboard(results)
    full_report = None if path is None else build_leaderboard_report(board)
    emit_report(
        build_leaderboard_report(board, brief=True),
        path,
        json,
        overwrite=overwrite,
        saved_report=full_report,
    )


def leaderboard(
    results: str | None = None,
    /,
    out: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Show the published leaderboard, or the results of a tournament.

    Args:
        results: A tournament's directory, or a file from `bidarena benchmark --remake`. The default
            is the published leaderboard.
        out: Write a report to this file instead of printing tables. It must end in .html, .md,
            .csv, .tex or .svg.
        overwrite: Replace the --out file if it exists.
        json: Print the results as a JSON array instead of text.

    Example:
        bidarena leaderboard --out leaderboard.html
    """
    from bidarena.reports.writing import check_report_path

    path = check_report_path(out, overwrite)
    if results is None or results.lower().endswith(".parquet"):
        from bidarena.benchmarks.suite.leaderboard import Leaderboard
        from bidarena.benchmarks.suite.results import PUBLISHED_RESULTS_PATH, SuiteResults
        from bidarena.reports.builders.leaderboard import build_leaderboard_report

        results_path = expand_path(results or PUBLISHED_RESULTS_PATH)
        report = build_leaderboard_report(Leaderboard(SuiteResults.from_file(results_path)))
    else:
        from bidarena.benchmarks.tournaments.standings import Standings
        from bidarena.reports.builders.tournament import build_tournament_report

        report = build_tournament_report(Standings(results), brief=path is None)
    emit_report(report, path, json, overwrite=overwrite, quiet=path is not None)
