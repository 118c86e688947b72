import pytest

import bidarena
from tests.support.tournaments import shared_supervised_process  # noqa: F401


@pytest.fixture
def run_tournament(shared_supervised_process):  # noqa: F811
    def run_with_defaults(agents=("pid", "pacer"), scenario="tiny", days=2, **options):
        with shared_supervised_process():
            return bidarena.tournament(agents, scenario, days=days, workers=1, **options)

    return run_with_defaults
