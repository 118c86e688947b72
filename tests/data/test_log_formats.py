"""A log format defined outside the package works with every command."""

import json

import numpy as np
import pytest

import bidarena
from bidarena import BidarenaError, export_dataset, import_dataset
from bidarena.data.formats import LOG_FORMATS
from bidarena.data.log_format import DayMetadata, LogFormat
from bidarena.data.trajectories import build_trajectory_table
from bidarena.market.features import AUCTIONNET_FEATURES
from bidarena.market.recorded_day import RecordedTick
from bidarena.registry import Entry


def make_table(day, prices, budget=100.0):
    """Return the trajectory of one advertiser that pays `prices[tick]` in each tick."""
    tick = np.arange(len(prices))
    zero_columns = ["advertiser", "category", "action", "reward", "expected_reward"]
    constants = dict.fromkeys([*zero_columns, *AUCTIONNET_FEATURES], 0)
    constants |= {"day": day, "budget": budget, "target_cpa": 10.0}
    columns = {name: np.full(len(tick), value) for name, value in constants.items()}
    columns |= {"tick": tick, "spend": prices, "done": tick == tick[-1]}
    return build_trajectory_table(columns)


def make_tick(price, value=0.5, advertiser_count=1):
    """Return a tick with one impression and one slot."""
    return RecordedTick(
        values=np.full((advertiser_count, 1), value, np.float32),
        mean_value=np.full(advertiser_count, value),
        bids=np.full((3, 1), price, np.float32),
        bidders=np.full((2, 1), -1, np.int32),
        least_winning_cost=np.full(1, price, np.float32),
        seen=np.ones(1, np.int8),
        known=np.full((1, 1), -1, np.int32),
        sigmas=np.zeros((advertiser_count, 1), np.float32),
    )


def make_metadata(day, budget=100.0):
    return DayMetadata(day, [0], [0], [budget], [10.0], [1.0])


class PriceListFormat:
    """A text file for each day, with the price of one impression for each tick."""

    def __init__(self, budget=100.0, separator=" "):
        self.budget, self.separator = budget, separator

    def read_logs(self, files, temporary_directory, progress):
        for day, file in enumerate(files):
            prices = list(map(float, file.read_text().split(self.separator)))
            yield from (make_tick(price, 0.5 + day / 100) for price in prices)
            yield make_metadata(day, self.budget)
            yield make_table(day, prices, self.budget)

    def write_trajectories(self, tables, path, destination):
        lines = (self.separator.join(map(str, table["spend"].to_pylist())) for table in tables)
        path.write_text("\n".join(lines))


@pytest.fixture(name="register_format")
def make_registrar(tmp_path, monkeypatch):
    """Yield a function that registers a class as `custom`, in a directory with two input files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("1 2 9")
    (tmp_path / "b.txt").write_text("4 6 0.5")
    yield lambda format_class: LOG_FORMATS.register(Entry("custom", format_class))
    LOG_FORMATS.unregister("custom")


def test_registered_format_imports_replays_and_exports(register_format):
    register_format(PriceListFormat)
    dataset = import_dataset(["a.txt", "b.txt"], "dataset", "custom:budget=50")
    trajectories = dataset.trajectories()
    assert (len(dataset), trajectories.budget.tolist()) == (2, [50, 50])
    assert trajectories.spend.tolist() == [[1, 2, 9], [4, 6, 0.5]]
    # `constant` bids target CPA x value, which is about 5, and wins the cheaper impressions.
    result = bidarena.evaluate("constant", log=dataset, protocol="threshold", oracle=False)
    assert result.spend.tolist() == [[3, 4.5]]
    path = export_dataset(dataset, "prices.txt", "custom:separator=;")
    assert path.read_text() == "1.0;2.0;9.0\n4.0;6.0;0.5"


def test_cli_accepts_registered_format(register_format, cli, tmp_path):
    register_format(PriceListFormat)
    stdout = cli("dataset", "import", "a.txt", "--format", "custom", "--out", "data", "--json")[1]
    assert json.loads(stdout) == [{"path": "data", "trajectories": 1, "recorded_days": 1}]
    assert cli("dataset", "export", "data", "--format", "custom", "--out", "prices.txt")[0] == 0
    assert (tmp_path / "prices.txt").read_text() == "1.0 2.0 9.0"
    assert "budget=100.0" in cli("list")[1]


@pytest.mark.parametrize("base_class", [object, LogFormat])
def test_unsupported_operation_is_rejected(register_format, base_class):
    register_format(type("EmptyFormat", (base_class,), {}))
    for name in ("custom", "minari"):
        with pytest.raises(BidarenaError, match=f"supports import, got '{name}'"):
            import_dataset("a.txt", "dataset", name)
    with pytest.raises(BidarenaError, match="supports export, got 'custom'"):
        export_dataset("dataset", "prices.txt", "custom")


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "read no trajectories"),
        ([make_table(0, [1.0, 2.0]).slice(1)], "`tick` must count up from 0"),
        ([make_table(0, [1.0]).drop_columns("spend")], "table 0 is invalid: .*spend"),
        ([make_tick(1)], "then `DayMetadata`"),
        ([make_metadata(0), make_table(0, [1.0])], "then `DayMetadata`"),
        ([make_tick(1, advertiser_count=2), make_metadata(0)], "cannot reshape"),
        ([make_tick(1), make_metadata(0, budget=np.nan)], "budget"),
        ([make_tick(1), make_metadata(7)] * 2, "got 7 twice"),
    ],
)
def test_invalid_importer_output_leaves_no_dataset(register_format, tmp_path, items, message):
    register_format(type("InvalidFormat", (), {"read_logs": lambda *_: items}))
    with pytest.raises(BidarenaError, match=message):
        import_dataset("a.txt", "dataset", "custom")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "b.txt"]
