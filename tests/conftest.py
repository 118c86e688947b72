from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.log_files import make_sample_files  # noqa: F401
from tests.support.suites import (
    small_results_path,  # noqa: F401
    use_small_suite,  # noqa: F401
)
from tests.support.tournaments import shared_supervised_process  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def reference():
    directory = Path(__file__).parents[2] / "shared" / "reference"
    if not directory.is_dir():
        pytest.skip("AuctionNet's reference files are not beside this checkout")
    return directory


@pytest.fixture
def cli(capfd):
    """Return a function that runs a command in-process and returns (status, stdout, stderr)."""
    from bidarena.cli import main

    def run_command(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            status = exit_request.code
        return (status, *capfd.readouterr())

    return run_command


@pytest.fixture
def use_released_min_budget(monkeypatch):
    """Use the minimum budget of 0.2.0, which was 0.1 even for the fixtures' budgets of 2 to 5."""
    monkeypatch.setattr("bidarena.market.ledger._MIN_BUDGET_SHARE", 1.0)
