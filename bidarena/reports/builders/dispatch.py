"""Selects the report builder for a result's type."""

from bidarena.benchmarks.comparison import Comparison
from bidarena.benchmarks.evaluation_result import Evaluation
from bidarena.benchmarks.suite.leaderboard import Leaderboard
from bidarena.benchmarks.tournaments.standings import Standings
from bidarena.errors import BidarenaError
from bidarena.reports.builders import evaluation, leaderboard, tournament
from bidarena.reports.model import Report

Result = Evaluation | Comparison | Leaderboard | Standings


def build_report(result: Result) -> Report:
    """Build the full report on `result`, or raise a `BidarenaError` if its type has no report."""
    match result:
        case Evaluation():
            return evaluation.build_evaluation_report(result)
        case Comparison():
            return evaluation.build_comparison_report(result)
        case Leaderboard():
            return leaderboard.build_leaderboard_report(result)
        case Standings():
            return tournament.build_tournament_report(result)
    raise BidarenaError(
        "`result` must be the return value of `evaluate`, `compare`, `benchmark` or `tournament`, "
        f"got an object of type {type(result).__name__}."
    )
