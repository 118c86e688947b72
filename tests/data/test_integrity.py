"""A resume reruns stored days, and files that changed on disk are refused."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from bidarena import BidarenaError, generate_dataset, import_dataset, load_dataset
from bidarena.agents import Constant

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
STOCHASTIC_AGENT = """
import random, numpy as np, torch
OFFSET = random.random() + np.random.rand() + torch.rand(1).item()
def bid(obs):
    return obs.target_cpa * (OFFSET + random.random() + np.random.rand() + torch.rand(1).item()) / 3
"""


@pytest.mark.parametrize("name", ["generated", "imported"])
@pytest.mark.parametrize(
    "edit", [lambda t: t.filter(pc.field("advertiser") > 0), lambda t: pa.concat_tables([t, t])]
)
def test_filtered_or_doubled_part_without_checksum_is_refused(tmp_path, name, edit):
    dataset = load_dataset(shutil.copytree(FIXTURES / name, tmp_path / name))
    (part,) = dataset.get_files("trajectories")
    pq.write_table(edit(pq.read_table(part)), part)
    with pytest.raises(BidarenaError, match="is corrupt"):
        dataset.table()


@pytest.mark.parametrize("subdirectory", ["trajectories", "logs", "tapes"])
def test_swapped_files_are_refused(tmp_path, subdirectory):
    dataset = generate_dataset(tmp_path / "generated", "tiny", days=2, logs=True)
    if subdirectory == "tapes":
        dataset = import_dataset(dataset, tmp_path / "imported")
    shutil.copy(*dataset.get_files(subdirectory))
    with pytest.raises(BidarenaError, match="it was edited"):
        dataset.get_files(subdirectory)


def test_resume_refuses_part_edited_while_unfinished(tmp_path):
    def interrupt_after_two_parts(parts, total, label):
        yield from (next(parts), next(parts))
        raise KeyboardInterrupt

    options = {"scenario": "tiny", "days": 4, "logs": True}
    with pytest.raises(KeyboardInterrupt):
        generate_dataset(tmp_path, progress=interrupt_after_two_parts, **options)
    table = pq.read_table(part := max((tmp_path / "trajectories").iterdir()))
    index = table.column_names.index("spend")
    pq.write_table(table.set_column(index, "spend", pc.add(table["spend"], 1)), part)
    with pytest.raises(BidarenaError, match="it was edited"):
        generate_dataset(tmp_path, **options)
    part.unlink()
    assert len(generate_dataset(tmp_path, **options).trajectories()) == 32


def test_dataset_of_release_0_1_0_is_extended(tmp_path, use_released_min_budget):
    out = shutil.copytree(FIXTURES / "generated", tmp_path / "out")
    dataset = generate_dataset(out, FIXTURES / "scenario.toml", days=2, logs=True, workers=1)
    assert (len(dataset.trajectories()), len(dataset.manifest["checksums"])) == (8, 4)


def test_resume_verifies_agent_that_has_no_seat_on_first_day(tmp_path):
    agents = [Constant(1 + index / 10) for index in range(10)]  # `tiny` has 8 seats.
    generate_dataset(tmp_path, "tiny", agents, days=3, logs=True)
    with pytest.raises(BidarenaError, match="days 2 to 2 gives different rows"):
        generate_dataset(tmp_path, "tiny", [*agents[:-1], Constant(0.2)], days=4, logs=True)


def test_generation_keeps_global_generator_states(tmp_path):
    def bid_randomly(obs):
        return obs.target_cpa * (random.random() + np.random.rand())  # noqa: NPY002

    def get_states():
        return random.getstate(), repr(np.random.get_state())  # noqa: NPY002

    expected = get_states()
    for days in (1, 2):
        generate_dataset(tmp_path, "tiny", bid_randomly, days=days, workers=1)
    assert get_states() == expected


@pytest.mark.slow
def test_stochastic_agent_resumes_in_new_process(tmp_path):
    (path := tmp_path / "agent.py").write_text(STOCHASTIC_AGENT)
    command = [sys.executable, "-m", "bidarena", "dataset", "generate", "--scenario", "tiny"]
    command += ["--agents", f"{path}:bid", "--workers", "1", "--out", tmp_path / "out", "--days"]
    for days in "12":
        subprocess.run([*command, days], check=True)


def test_overwrite_removes_only_dataset_files(tmp_path):
    generate_dataset(tmp_path, "tiny", days=3, logs=True)
    (notes := tmp_path / "logs" / "notes.txt").touch()
    dataset = generate_dataset(tmp_path, "tiny", seed=1, days=1, overwrite=True)
    assert len(dataset.trajectories()) == 8 and list(notes.parent.iterdir()) == [notes]
    (tmp_path / "manifest.json").write_text(json.dumps({"name": "another tool"}))
    with pytest.raises(BidarenaError, match="not a bidarena dataset"):
        generate_dataset(tmp_path, "tiny", days=1, overwrite=True)
    assert len(dataset.trajectories()) == 8
