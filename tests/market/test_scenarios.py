"""Scenario validation, scenario files and custom traffic functions."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidarena import BidarenaError, Scenario, load_scenario, simulate
from tests.support.markets import assert_same_day

SHOP_TOML = """format_version = 1
name = "shop"
ticks = 6
impressions = 3000
base_value = 0.02
budgets = [40, 25.5, 60]
target_cpas = 5
exposure = [1, 0.5]
"""
SHOP = Scenario(
    "shop",
    ticks=6,
    impressions=3000,
    base_value=0.02,
    budgets=(40, 25.5, 60),
    target_cpas=5,
    exposure=(1, 0.5),
)


@pytest.fixture
def load_toml(tmp_path):
    """Return a function that writes its argument to market.toml and loads that scenario."""

    def write_and_load(content):
        path = tmp_path / "market.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(str(path))

    return write_and_load


@pytest.mark.parametrize(
    "text",
    [
        SHOP_TOML,
        "\ufeff" + SHOP_TOML,
        SHOP_TOML.replace("\n", "\r\n"),
        "# My market\n\n" + SHOP_TOML.replace("\n", "  \n\n"),
        SHOP_TOML.replace("target_cpas", "Target-CPAs").replace("ticks", "TICKS"),
        SHOP_TOML.replace("3000", "3e3"),
    ],
)
def test_scenario_file_ignores_bom_whitespace_and_key_case(load_toml, text):
    assert load_toml(text) == SHOP
    assert (SHOP.advertisers, SHOP.slots) == (3, 2)


def test_scenario_file_inherits_from_base(load_toml):
    assert load_toml('base = "tiny"\nslots = 1') == dataclasses.replace(
        load_scenario("tiny"), name="market", slots=1
    )
    assert_same_day(simulate(load_toml('base = "Dense"')), simulate("dense"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("advertizers = 4", "Did you mean 'advertisers'"),
        ("budget = 4", "Did you mean 'budgets'"),
        ('base = "dens"', "Did you mean 'dense'"),
        ('base = "tiny"\nadvertisers = 16', "also set budgets"),
        ("ticks = 0", "ticks must be an integer, 1 or more, got 0"),
        ("ticks = 2.5", "an integer"),
        ("ticks = inf", "an integer"),
        ("slots = true", "an integer"),
        ('impressions = "500,000"', "got '500,000'"),
        ("impressions = 500,000", "line 1"),
        ("reserve = nan", "reserve must be a number"),
        ("base_value = 2", "from 1e-12 to 1"),
        ("budgets = [5, -1]", r"budgets\[1\] must be"),
        ("budgets = []", "entries"),
        (
            "budgets = [1, 2]\ntarget_cpas = [1, 2, 3]",
            "`target_cpas` has 3 entries, but `advertisers` is 2",
        ),
        ("exposure = [1, 1.2]", r"exposure\[1\]"),
        ("exposure = 1", "list of numbers"),
        ("tick_shares = [0, 0]", "must have a positive entry"),
        ("ticks = 4\nTicks = 5", "twice"),
        ("[scenario]\nticks = 4", "top level"),
        ("format_version = 2\nnew_key = 1", "newer bidarena"),
        ('traffic = "surge"', "Unknown traffic model 'surge'"),
        ('traffic = "absent.py:f"', "Cannot read"),
        ("", "no settings"),
        ("ticks = 4".encode("utf-16"), "UTF-8"),
        pytest.param("budgets = " + "[" * 5000, "nested", id="nested"),
        pytest.param("#" * 5_000_000, "4 MiB", id="oversized"),
    ],
)
def test_invalid_file_error_names_path_and_cause(load_toml, text, message):
    with pytest.raises(BidarenaError, match=f"market.toml: .*{message}"):
        load_toml(text)


TOML_SCALARS = st.sampled_from(
    ["0", "1", "3", "-1", "0.5", "1e300", "nan", "true", '"x"', "2020-01-01", "{}", "9" * 30]
)
TOML_VALUES = st.recursive(
    TOML_SCALARS, lambda inner: st.lists(inner, max_size=3).map(lambda x: f"[{','.join(x)}]")
)


@given(
    st.dictionaries(
        st.sampled_from([f.name for f in dataclasses.fields(Scenario)]), TOML_VALUES, max_size=2
    )
)
def test_fuzzed_file_loads_valid_scenario_or_raises_bidarena_error(tmp_path_factory, entries):
    path = tmp_path_factory.mktemp("fuzz") / "market.toml"
    path.write_text("\n".join(f"{k} = {v}" for k, v in ({"impressions": "200"} | entries).items()))
    try:
        scenario = load_scenario(path)
    except BidarenaError as error:
        assert str(path) in str(error)
    else:
        day = simulate(scenario)
        assert np.isfinite(day.expected_score).all()
        assert (day.spend <= day.budget).all()


@pytest.mark.parametrize(
    "size",
    [
        {"advertisers": 10**9},
        {"ticks": 10**9},
        {"slots": 1000},
        {"impressions": 10**15},
        {"impressions": 10**9, "ticks": 1},
        {"advertisers": 10_000, "ticks": 100_000},
    ],
)
def test_oversized_scenario_is_rejected_before_allocation(size):
    tracemalloc.start()
    with pytest.raises(BidarenaError, match="above the limit"):
        Scenario(**size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_default_budgets_preserve_budget_per_impression():
    default, resized = Scenario(), Scenario(advertisers=96, impressions=50_000)
    assert resized.budget.sum() / 50_000 == pytest.approx(default.budget.sum() / 500_000)


@pytest.mark.parametrize(
    "size", [{"advertisers": 1}, {"advertisers": 7}, {"slots": 10}, {"ticks": 1}, {"ticks": 1440}]
)
def test_house_agents_support_any_scenario_dimensions(size):
    day = simulate(Scenario(impressions=50_000, **size))
    assert day.history.volume[0].sum() == 50_000
    assert day.revenue > 0
    assert (day.spend <= day.budget).all()


def test_traffic_function_from_file_is_deterministic_per_day(load_toml, tmp_path):
    (tmp_path / "custom.py").write_text(
        "def surge(r):\n"
        "    level = r.day_rng.uniform(0.01, 0.1)\n"
        "    return level + 1e-4 * r.rng.random((r.advertisers, 10 * r.tick))\n"
    )
    scenario = load_toml('base = "tiny"\ntraffic = "custom.py:surge"')
    day, other = simulate(scenario), simulate(scenario, day=1)
    assert day.history.volume[0].tolist() == list(range(0, 240, 10))
    assert 0 < np.ptp(day.history.mean_value[:, 1:]) < 1e-4
    assert abs(day.history.mean_value[0, 1] - other.history.mean_value[0, 1]) > 1e-3
    assert_same_day(day, simulate(scenario))


@pytest.mark.parametrize(
    ("traffic", "message"),
    [
        (lambda r: np.zeros((5, r.advertisers)), r"shape \(5, 3\)"),
        (lambda r: np.full((3, 5), 1.5), "not from 0 to 1"),
        (lambda r: np.full((3, 5), np.nan), "not from 0 to 1"),
        (lambda r: np.zeros((3, r.max_volume + 1)), "limit"),
        (lambda r: r.nothing, "AttributeError"),
    ],
)
def test_invalid_traffic_is_rejected(traffic, message):
    with pytest.raises(BidarenaError, match=f"`traffic`, at tick 0.*{message}"):
        simulate(dataclasses.replace(SHOP, traffic=traffic))
