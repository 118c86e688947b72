"""A resume reruns stored matches, and parts that changed on disk are refused."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import bidarena
from bidarena import BidarenaError
from bidarena.benchmarks.tournaments.storage import list_parts

FIXTURES = Path(__file__).parents[2] / "fixtures" / "v1"
EDITS = {
    "games filtered": lambda table: table.filter(pc.field("game") < 1),
    "seats filtered": lambda table: table.filter(pc.field("seat") < 2),
    "day filtered": lambda table: table.filter(pc.field("day") < 1),
    "doubled": lambda table: pa.concat_tables([table, table]),
    "score": lambda table: increment_column(table, "score"),
    "spend": lambda table: increment_column(table, "spend"),
}


def increment_column(table, name):
    return table.set_column(table.column_names.index(name), name, pc.add(table[name], 1))


def write_agent(path, expression):
    imports = "import pathlib, random\nimport numpy as np\nOFFSET = random.random()"
    path.write_text(f"{imports}\ndef bid(obs):\n    return obs.target_cpa * ({expression})\n")
    return f"{path}:bid"


@pytest.mark.parametrize("has_checksums", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_changed_part_is_refused(run_tournament, tmp_path, edit, has_checksums):
    out = tmp_path / "out"
    shutil.copytree(FIXTURES / ("tiny-results" if has_checksums else "results"), out)
    if has_checksums:
        run_tournament(out=out)
    scenario = "tiny" if has_checksums else FIXTURES / "scenario.toml"
    part = list_parts(out)[0]
    pq.write_table(EDITS[edit](pq.read_table(part)), part)
    with pytest.raises(BidarenaError, match="it was edited"):
        bidarena.Standings(out)
    with pytest.raises(BidarenaError, match="it was edited"):
        run_tournament(scenario=scenario, out=out)


@pytest.mark.parametrize("has_checksums", [False, True])
@pytest.mark.parametrize("format", ["head-to-head", "free-for-all", "invasion"])
def test_part_of_another_tournament_is_refused(run_tournament, tmp_path, format, has_checksums):
    agents = ["pid", "pacer", write_agent(tmp_path / "broken.py", "1 / (obs.tick - 3) ** 2")]
    for seed in (0, 1):
        run_tournament(agents, format=format, seed=seed, out=tmp_path / str(seed))
    standings = run_tournament(agents, format=format, out=tmp_path / "0")
    if not has_checksums:
        del standings.manifest["checksums"]
        (tmp_path / "0/manifest.json").write_text(json.dumps(standings.manifest))
    assert bidarena.Standings(tmp_path / "0").forfeits == standings.forfeits != []
    shutil.copy(list_parts(tmp_path / "1")[0], list_parts(tmp_path / "0")[0])
    with pytest.raises(BidarenaError, match="not a part of this tournament"):
        bidarena.Standings(tmp_path / "0")


def test_tournament_of_release_0_1_0_is_extended(run_tournament, tmp_path):
    out = shutil.copytree(FIXTURES / "tiny-results", tmp_path / "out")
    assert run_tournament(out=out, days=4).rows() == run_tournament(days=4).rows()


def test_changed_weights_file_of_stochastic_agent_is_refused(run_tournament, tmp_path):
    (weights := tmp_path / "weights.txt").write_text("0.5")
    expression = f"OFFSET + np.random.rand() * float(pathlib.Path({str(weights)!r}).read_text())"
    agents = ["constant", "pacer", "pid", write_agent(tmp_path / "agent.py", expression)]
    for days in (1, 2):
        run_tournament(agents, days=days, out=tmp_path / "out")
    weights.write_text("0.6")
    with pytest.raises(BidarenaError, match="gives different rows, so an agent"):
        run_tournament(agents, days=3, out=tmp_path / "out")


def test_nondeterministic_agent_is_rejected(run_tournament, tmp_path):
    agents = ["pid", write_agent(tmp_path / "agent.py", "np.random.default_rng().random()")]
    run_tournament(agents, out=tmp_path / "out")
    with pytest.raises(BidarenaError, match="cannot be verified"):
        run_tournament(agents, days=3, out=tmp_path / "out")


def test_overwrite_removes_only_tournament_files(run_tournament, tmp_path):
    run_tournament(out=tmp_path, days=3)
    (notes := tmp_path / "seats" / "notes.txt").touch()
    assert (
        run_tournament(out=tmp_path, seed=1, overwrite=True).rows() == run_tournament(seed=1).rows()
    )
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(BidarenaError, match="not a bidarena tournament"):
        run_tournament(out=tmp_path, overwrite=True)
    assert notes.exists() and list_parts(tmp_path)
