"""The splits of logged days, and the exclusion of a checkpoint's training days."""

import gymnasium
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bidarena
from bidarena import BidarenaError, export_dataset, generate_dataset, import_dataset
from bidarena.agents.policy_agent import PolicyAgent
from bidarena.data.day_source import LoggedDays
from bidarena.data.training_days import HEADER_KEY
from bidarena.learning import checkpoint

OPTIONS = {"preset": "smoke", "steps": 4}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Return a directory with datasets `generated` and `logs`, and a `run` trained on `logs`."""
    path = tmp_path_factory.mktemp("splits")
    generate_dataset(path / "generated", "tiny", days=5, logs=True, workers=1)
    logs = import_dataset(path / "generated", path / "logs")
    bidarena.train("bc", data=logs, out=path / "run", **OPTIONS)
    return path


def get_selection(agent, log, **options):
    (row,) = bidarena.evaluate(agent, log=log, oracle=False, workers=1, **options).rows()
    assert row["days"] == len(row["periods"])
    return row["split"], row["periods"]


def test_splits_partition_the_log(directory):
    log = directory / "logs"
    for split, periods in {"train": [0, 1, 2], "benchmark": [3], "validation": [4]}.items():
        assert get_selection("constant", log, split=split) == (split, periods)
        env = gymnasium.make("bidarena/Replay-v0", log=log, split=split, exact=True).unwrapped
        assert [day.id.day for day in env.task.pool.recorded_days] == periods
    assert get_selection("constant", log) == ("all", [0, 1, 2, 3, 4])
    assert get_selection("constant", log, periods=[3, 1]) == ("selected", [1, 3])
    assert get_selection("constant", log, days=1) == ("selected", [0])
    with pytest.raises(BidarenaError, match=r"`periods` must be one or more of \[4\], got \[1\]"):
        get_selection("constant", log, split="validation", periods=[1])


def test_evaluation_excludes_training_days(directory):
    run, log = directory / "run", directory / "logs"
    assert get_selection(run, log) == ("held-out", [3, 4])
    assert get_selection(run, log, days=1) == ("selected", [3])
    assert get_selection(run, log, split="all") == ("all", [0, 1, 2, 3, 4])
    with pytest.raises(BidarenaError, match=r"trained on periods \[2\]"):
        get_selection(run, log, periods=[2, 3])


def test_training_days_are_recognized_by_content(directory, tmp_path):
    table = pq.read_table(bidarena.load_dataset(directory / "generated").get_files("logs")[0])
    renumbered = table.set_column(0, "deliveryPeriodIndex", pa.repeat(77, len(table)))
    pq.write_table(renumbered, tmp_path / "renumbered.parquet")
    with pytest.raises(BidarenaError, match="No day is left"):
        get_selection(directory / "run", tmp_path / "renumbered.parquet")
    other = generate_dataset(tmp_path / "other", "tiny", seed=1, days=1, logs=True)
    assert get_selection(directory / "run", other) == ("all", [0])


def test_training_on_derived_trajectories_excludes_their_raw_days(directory, tmp_path):
    file = export_dataset(directory / "generated", tmp_path / "rows.csv")
    data = import_dataset(file, tmp_path / "data")
    run = bidarena.train("bc", data=data, periods=[1, 4], out=tmp_path / "run", **OPTIONS)
    assert get_selection(run, directory / "logs") == ("held-out", [0, 2, 3])


def test_periods_choose_training_and_validation_days(directory, tmp_path):
    log = directory / "logs"
    run = bidarena.train("bc", data=log, periods=[2, 3, 4], out=tmp_path, **OPTIONS)
    assert get_selection(run, log) == ("held-out", [0, 1, 4])
    with pytest.raises(BidarenaError, match=r"trained on periods \[3\]"):
        get_selection(run, log, split="benchmark")


def test_checkpoint_without_campaigns_is_evaluated_only_on_validation_days(directory):
    agent = bidarena.training.run.TrainingRun(directory / "run/weights.safetensors", []).agent
    header = {key: value for key, value in agent.about.items() if key != HEADER_KEY}
    assert get_selection(PolicyAgent(agent.policy, header), directory / "logs") == ("held-out", [4])
    header["validated_on"] = "tiny under gsp"
    with pytest.raises(BidarenaError, match="No day is left"):
        get_selection(PolicyAgent(agent.policy, header), directory / "logs")


def test_run_without_benchmark_days_resumes(directory, tmp_path):
    options = {"data": directory / "logs", "out": tmp_path, **OPTIONS}
    bidarena.train("bc", periods=range(5), **options)
    tensors, header = checkpoint.load(
        path := tmp_path / "progress.safetensors", checkpoint.PROGRESS
    )
    del header[HEADER_KEY]
    checkpoint.save(path, checkpoint.PROGRESS, tensors, header)
    run = bidarena.train("bc", resume=True, **options)
    assert get_selection(run, directory / "logs") == ("held-out", [4])


def test_days_with_equal_mean_values_are_distinct(directory, tmp_path):
    table = pq.read_table(bidarena.load_dataset(directory / "generated").get_files("logs")[0])
    doubled = pa.array(2 * table["bid"].to_numpy())
    pq.write_table(table, tmp_path / "a.parquet")
    other = table.set_column(table.column_names.index("bid"), "bid", doubled)
    pq.write_table(
        other.set_column(0, "deliveryPeriodIndex", pa.repeat(1, len(table))), tmp_path / "b.parquet"
    )
    assert LoggedDays(tmp_path).periods == [0, 1]
