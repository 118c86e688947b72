"""Every long command survives a kill in mid-write, a full disk and Ctrl-C."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import bidarena

pytestmark = pytest.mark.slow

# The command line, killed as the given write is half done, and with a small suite to remake.
PROGRAM = """
import os, signal, sys
from bidarena.cli import main

def fsync(descriptor, writes=[]):
    writes.append(descriptor)
    if len(writes) == int(os.environ["FATAL_WRITE"]):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = fsync
if "--remake" in sys.argv:
    from bidarena.benchmarks.suite import rebuild
    suite = rebuild.Suite(scenarios=("tiny",), live_days=3, threshold_days=2)
    rebuild.remake_leaderboard.__kwdefaults__.update(suite=suite, agents=["pid"], mechanisms=[])
main()
"""
TOURNAMENT = "tournament --scenario tiny --agents pid pacer --workers 1 --out cup --days"
GENERATE = "dataset generate --scenario tiny --logs --out data --days"
WRITERS = {  # What made the earlier results, the command, and the write at which it is killed.
    "generate": (f"{GENERATE} 1", f"{GENERATE} 3", 3),
    "import": (f"{GENERATE} 1", "dataset import data --out logs", 2),
    "export": (f"{GENERATE} 1", "dataset export data --out output.csv", 1),
    "minari": (f"{GENERATE} 1", "dataset export data --format minari --out output-v0", 1),
    "train": (None, "train bc --scenario tiny --preset smoke --data data --out bc --resume", 4),
    "tournament": (f"{TOURNAMENT} 2", f"{TOURNAMENT} 4", 2),
    "leaderboard": ("leaderboard --out output.md", "leaderboard --out output.md --overwrite", 1),
    "evaluate": (None, "evaluate --scenario tiny --days 2 --out output.html", 1),
    "sweep": (None, "compare --sweep --mechanisms ugsp --pages 50 --seeds 1 --out output.png", 1),
    "remake": (None, "benchmark --remake output.parquet", 3),
    "ablate": (None, "ablate --scenario tiny --preset smoke --steps 4 --days 2 --parts table-8", 7),
}
WRITERS["train"] = ("dataset generate --scenario tiny --out data --days 5", *WRITERS["train"][1:])


def run_cli(line, directory, fatal_write=0, **options):
    arguments, environment = line.split(), os.environ | {"FATAL_WRITE": str(fatal_write)}
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments],
        cwd=directory, env=environment, capture_output=True, text=True, **options,
    )  # fmt: skip


def read_contents(directory):
    """Read every visible file, without its timings. A partly written file raises."""
    contents = {}
    for path in directory.rglob("*"):
        name = path.relative_to(directory)
        if path.is_dir() or path.name == "lock" or any(p.startswith(".") for p in name.parts):
            continue
        if path.suffix == ".parquet":
            contents[name] = str(pq.read_table(path).to_pydict())
        elif path.suffix == ".safetensors":
            contents[name] = {k: v.tobytes() for k, v in safetensors.numpy.load_file(path).items()}
        elif path.suffix == ".json":
            contents[name] = json.loads(path.read_text())
        else:
            timed = path.name in ("metrics.csv", "curve.svg") or path.suffix == ".hdf5"
            contents[name] = None if timed else path.read_bytes()
    if (directory / "cup").exists():  # How its rows are cut into parts depends on timing.
        contents = {"cup": bidarena.Standings(directory / "cup").rows()}
    return contents


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))


@pytest.mark.parametrize("name", WRITERS)
def test_failed_write_keeps_earlier_results_and_rerun_completes(name, tmp_path):
    setup_command, line, fatal_write = WRITERS[name]
    clean, interrupted = tmp_path / "clean", tmp_path / "troubled"
    for directory in (clean, interrupted):
        directory.mkdir()
        assert not setup_command or run_cli(setup_command, directory).returncode == 0
    assert run_cli(line, clean).returncode == 0
    before = read_contents(interrupted)

    full = run_cli(line, interrupted, preexec_fn=limit_file_size)
    assert full.returncode == 2 and "Traceback" not in full.stderr, full.stderr
    assert "too large" in full.stderr and not list(interrupted.rglob("*.partial"))
    assert before.items() <= read_contents(interrupted).items()
    assert run_cli(line, interrupted, fatal_write).returncode == -signal.SIGKILL
    assert before.items() <= read_contents(interrupted).items()

    rerun = run_cli(line, interrupted)
    assert rerun.returncode == 0, rerun.stderr
    assert read_contents(interrupted) == read_contents(clean)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.parametrize(
    "line",
    [
        "run --days 100000 --workers 2",
        "evaluate --days 1000 --workers 2",
        "benchmark --agents cbd --workers 2",
        "compare --mechanisms vcg --pages 100000000",
        "tournament --days 1000 --workers 2 --out cup",
        "dataset generate --days 100000 --workers 2 --out data",
        "train iql --scenario tiny --days 10 --steps 10000000",
        "ablate --scenario tiny --preset smoke --steps 1000000 --workers 2",
        "speed --parts tournaments --full",
    ],
    ids=lambda line: line.split()[0],
)
def test_signal_exits_promptly_and_leaves_no_workers(line, signal_number, tmp_path):
    if signal_number == signal.SIGKILL and "--workers" not in line:
        pytest.skip("The command starts no workers")
    command = [sys.executable, "-m", "bidarena", *line.split()]
    with (tmp_path / "errors").open("w") as errors:
        process = psutil.Popen(command, cwd=tmp_path, stderr=errors, start_new_session=True)
    processes = [process]
    try:
        while (
            sum(member.cpu_times().user for member in processes if member.is_running()) < 14
        ):  # Under way.
            time.sleep(0.2)
            assert process.poll() is None
            processes = [process, *process.children(recursive=True)]
        if signal_number == signal.SIGINT:
            os.killpg(process.pid, signal_number)  # As a terminal sends it.
            assert process.wait(2) == 130
        else:
            process.kill()
            process.wait()
        _, survivors = psutil.wait_procs(processes[1:], 2)
        assert not [
            member.cmdline() for member in survivors if member.status() != psutil.STATUS_ZOMBIE
        ]
        assert signal_number == signal.SIGKILL or not Path(errors.name).read_text()
    finally:
        for member in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
