import subprocess
import sys

import pytest

from tests.system import fuzzing


@pytest.mark.slow
@pytest.mark.parametrize("reader", fuzzing.READERS)
def test_corrupt_file_produces_result_or_bidarena_error(reader):
    command = [sys.executable, "-m", fuzzing.__name__, reader, "300"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert (process.returncode, process.stdout) == (0, ""), process.stderr[-2000:]
