"""Resuming, extending and validating a tournament's output directory."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import bidarena
from bidarena import BidarenaError, Scenario
from bidarena.agents.entry import WEIGHTS_DIRECTORY
from bidarena.benchmarks.tournaments.storage import (
    LOCK_FILE,
    get_part_path,
    list_parts,
    read_manifest,
)
from bidarena.utils.files import lock_path
from tests.support.tournaments import has_exited, read_sorted_rows, start_command, wait_until

STORED_RESULTS = Path(__file__).parents[2] / "fixtures" / "v1" / "results"
# Once a part is on disk, this agent blocks for as long as the file `pause` exists.
BLOCKING_AGENT = """
import glob, os, time

def agent(obs):
    while os.path.exists("pause") and glob.glob("interrupted/seats/part-*"):
        open("blocked", "w").close()
        time.sleep(0.05)
    if obs.tick == 0 and os.path.exists("pause"):
        time.sleep(0.1)
    return obs.target_cpa
"""


def test_extension_runs_only_missing_matches(run_tournament, tmp_path):
    options = {"days": 3, "mechanisms": ["gsp", "first-price"]}
    run_tournament(out=tmp_path / "extended")
    totals = []

    def record_total(items, total, description):
        totals.append(total)
        return items

    for name in ("extended", "extended", "reference"):
        agents = ["constant", "pacer", "pid"]
        run_tournament(agents, **options, out=tmp_path / name, progress=record_total)
    assert totals == [16, 0, 18]
    assert read_sorted_rows(tmp_path / "extended") == read_sorted_rows(tmp_path / "reference")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"days": 1}, "has 2 days"),
        ({"format": "invasion"}, "format head-to-head, not invasion"),
        ({"budget_scale": 2}, "also has the budget scale 1"),
        ({"agents": ["pid", "constant"]}, "also has the agent 'pacer'"),
        (
            {"agents": {"pid": "pid:kp=1", "pacer": "pacer"}},
            "'pid', .* gives different rows, so an agent",
        ),
        ({"scenario": Scenario("tiny", impressions=100)}, "the scenario 'tiny' changed"),
        ({"mechanisms": ["gsp", lambda auctions: None]}, "not an Allocation"),
    ],
)
def test_conflicting_settings_raise_and_keep_results(run_tournament, tmp_path, change, message):
    expected = run_tournament(out=tmp_path).rows()
    with pytest.raises(BidarenaError, match=message):
        run_tournament(out=tmp_path, **change)
    assert bidarena.Standings(tmp_path).rows() == expected == run_tournament(out=tmp_path).rows()


def test_extension_without_rows_can_be_reverted(run_tournament, tmp_path):
    def raise_interrupt(items, total, description):
        raise KeyboardInterrupt

    expected = run_tournament(out=tmp_path).rows()
    with pytest.raises(KeyboardInterrupt):
        run_tournament(["pid", "pacer", "house"], days=2000, out=tmp_path, progress=raise_interrupt)
    assert run_tournament(out=tmp_path).rows() == expected


def test_resume_rejects_code_change_and_accepts_comment_change(run_tournament, tmp_path):
    path = tmp_path / "user_agent.py"

    def resume_tournament(ratio, comment=""):
        path.write_text(f"{comment}\nR = {ratio}\ndef agent(obs):\n    return R * obs.target_cpa")
        return run_tournament([f"{path}:agent", "pid"], out=tmp_path / "out").rows()

    assert resume_tournament(1) == resume_tournament(1, "# Truthful.")
    with pytest.raises(BidarenaError, match=r"agent', .* gives different rows, so an agent"):
        resume_tournament(2)


def test_locked_or_unrelated_directory_is_rejected(run_tournament, tmp_path):
    lock = lock_path(tmp_path / LOCK_FILE, tmp_path)
    with lock, pytest.raises(BidarenaError, match="Another run"):
        run_tournament(out=tmp_path)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(BidarenaError, match="not a tournament"):
        run_tournament(out=tmp_path)


def test_corruption_raises_and_deleted_part_is_rerun(run_tournament, tmp_path):
    expected = run_tournament(out=tmp_path).rows()
    part = list_parts(tmp_path)[0]
    shutil.copy(part, duplicate := get_part_path(tmp_path, 99))
    with pytest.raises(BidarenaError, match="is not a part of this tournament"):
        bidarena.Standings(tmp_path)
    duplicate.unlink()
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(BidarenaError, match="is corrupt"):
        run_tournament(out=tmp_path)
    part.unlink()
    assert run_tournament(out=tmp_path).rows() == expected
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"split"', '"spilt"'))
    with pytest.raises(BidarenaError, match=r"is corrupt: .*`split`"):
        run_tournament(out=tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("days", 0), ("time_limit", float("nan")), ("format_name", "knockout"), ("agents", {"a": 1})],
)
def test_invalid_manifest_field_is_named_in_error(tmp_path, key, value):
    manifest = read_manifest(STORED_RESULTS) | {key: value}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BidarenaError, match=rf"manifest.json is corrupt: .*\$\.{key}"):
        bidarena.Standings(tmp_path)


def test_manifest_layout_matches_stored_fixture(run_tournament, tmp_path):
    manifest, expected = run_tournament(out=tmp_path).manifest, read_manifest(STORED_RESULTS)
    assert list(manifest) == [*expected, "checksums"]
    assert manifest["scenarios"]["tiny"]["settings"] == bidarena.load_scenario("tiny").to_dict()
    assert list(manifest["agents"]["pid"]) == list(expected["agents"]["pid"])
    assert list(manifest["mechanisms"]["gsp"]) == list(expected["mechanisms"]["gsp"])


def test_curves_beyond_int64_range_are_stored(run_tournament):
    (arena,) = run_tournament(
        scenario=Scenario(impressions=100, ticks=2, budgets=1e12)
    ).arena_standings
    assert arena.get_curves("pid")[0, 0] > 2**64


@pytest.mark.parametrize(
    ("signal_number", "exit_status"),
    [(signal.SIGKILL, -9), pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow)],
)
def test_resumed_parallel_run_matches_serial_run(
    cli, tmp_path, monkeypatch, signal_number, exit_status
):
    monkeypatch.chdir(tmp_path)
    Path("blocking.py").write_text(BLOCKING_AGENT)
    Path("pause").touch()
    arguments = ["tournament", "--scenario", "tiny", "--agents", "pid", "blocking.py:agent"]
    arguments += ["--json", "--days", 40, "--time-limit", 600]
    with start_command(*arguments, "--workers", 2, "--out", "interrupted") as process:
        wait_until(Path("blocked").exists)
        workers = process.children()
        process.send_signal(signal_number)
        assert (process.wait(60), process.stderr.read()) == (exit_status, b"")
    assert len(workers) == 2
    wait_until(lambda: all(map(has_exited, workers)))
    assert "unfinished" in cli("leaderboard", "interrupted")[1]
    Path("pause").unlink()
    resumed = cli(*arguments, "--workers", 2, "--out", "interrupted")
    assert resumed[0] == 0 and resumed == cli(*arguments, "--workers", 1, "--out", "reference")
    assert read_sorted_rows(Path("interrupted")) == read_sorted_rows(Path("reference"))


@pytest.mark.slow
def test_resume_rejects_changed_checkpoint(tmp_path):
    def run_with_weights(name):
        path = tmp_path / "user.safetensors"
        shutil.copy(WEIGHTS_DIRECTORY / f"{name}.safetensors", path)
        agents = {"user": path, "bc": "bc"}
        return bidarena.tournament(agents, "tiny", days=2, workers=1, out=tmp_path / "out")

    assert run_with_weights("bc-dense").pairs()[0]["difference"] == 0
    with pytest.raises(BidarenaError, match=r"'user', .* gives different rows, so an agent"):
        run_with_weights("bc-sparse")
