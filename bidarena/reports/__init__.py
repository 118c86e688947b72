"""Reports on evaluations, comparisons, leaderboards and tournaments, in several formats."""
