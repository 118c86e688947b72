"""`compare`: runs several mechanisms on the same pages, with truthful bids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bidarena.benchmarks.provenance import Provenance, record_provenance
from bidarena.benchmarks.statistics import estimate_measure, to_interval_columns
from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array
from bidarena.market.page_rules import ADS, NEGATIVE, POSITIVE, WITH_ADS
from bidarena.market.random import DayId, Split
from bidarena.market.scenario import MAX_IMPRESSIONS
from bidarena.simulation.loading import MechanismSpec, ScenarioSpec, load_mechanism, load_scenario
from bidarena.simulation.market_spec import MarketSpec
from bidarena.simulation.page_run import PageRun, run_pages
from bidarena.utils.progress import ProgressCallback, no_progress
from bidarena.utils.text import deduplicate_names
from bidarena.utils.validation import check_int, to_nonempty_list

MechanismSpecs = MechanismSpec | Sequence[MechanismSpec]
DEFAULT_MECHANISMS = ("vcg", "tvcg-ecpm", "tvcg", "ugsp", "gsp", "first-price")
DEFAULT_REGRET_PAGES = 100
KPI_NAMES = {
    POSITIVE: "positive_ads",
    NEGATIVE: "negative_ads",
    ADS: "show_ratio",
    WITH_ADS: "ad_show_ratio",
}


class Comparison(list[dict[str, Any]]):
    """The result of `compare`: a list with one row for each mechanism.

    Attributes:
        provenance: The command or settings that reproduce the comparison.
    """

    provenance = Provenance()


def load_page_market(
    scenario: ScenarioSpec, context: float | None, reference: str, seed: int, split: Split
) -> MarketSpec:
    """Load a page market under the mechanism `reference`. `context` overrides the scenario's."""
    scenario = load_scenario(scenario)
    if scenario.page is None:
        raise BidarenaError(
            f"`scenario` must be a page market such as 'page' or 'search', got {scenario.name!r}, "
            "which has no pages. Use `bidarena run` to simulate it under each mechanism."
        )
    if context is not None:
        scenario = replace(scenario, page=replace(scenario.page, context=context))
    return MarketSpec.load(scenario, "constant:ratio=1", reference, seed, split)


class ComparisonConfig:
    """The validated arguments of `compare` or `sweep`.

    Attributes:
        market: The market, whose mechanism is the reference and whose seed is the first.
        mechanisms: The mechanisms to report, by distinct name.
        reference_name: The name of the one that is equivalent to the reference, or else "".
        runners: The mechanisms to run, which are the reference followed by the others.
        days: One day for each seed.
        page_count: The number of pages in each day.
    """

    def __init__(self, market: MarketSpec, specs: MechanismSpecs, seeds: int, pages: int) -> None:
        runners = [load_mechanism(spec) for spec in to_nonempty_list("mechanism", specs)]
        names = deduplicate_names(runner.name for runner in runners)
        self.market, self.mechanisms = market, dict(zip(names, runners, strict=True))
        # A user's mechanism can have a built-in's name, so the reference is not found by name.
        matches = (name for name in names if self.mechanisms[name].is_equivalent(market.mechanism))
        self.reference_name = next(matches, "")
        self.runners = {self.reference_name: market.mechanism} | self.mechanisms
        seed_offsets = range(check_int("seeds", seeds, 1, 10_000))
        self.days = [DayId(market.seed + offset, 0, market.split) for offset in seed_offsets]
        self.page_count = check_int("pages", pages, 1, MAX_IMPRESSIONS)

    def run_day(
        self, name: str, day: DayId, regret_pages: int = 0, prices: Float64Array | None = None
    ) -> PageRun:
        """Run mechanism `name` on `day`. `prices` fixes each KPI's dual variable, unless NaN."""
        runner = self.runners[name]
        return run_pages(self.market.scenario, runner, day, self.page_count, regret_pages, prices)

    def compute_kpi_levels(self, runs: Sequence[PageRun], kpi: int) -> Float64Array:
        """Return each run's total of `kpi` per page or, for the show ratio, per slot."""
        totals = np.array([run.kpis[kpi] for run in runs])
        return totals / self.page_count / (self.market.scenario.slots if kpi == ADS else 1)


def compare(
    mechanisms: MechanismSpecs = DEFAULT_MECHANISMS,
    scenario: ScenarioSpec = "page",
    seed: int = 0,
    *,
    pages: int = 50_000,
    seeds: int = 3,
    split: Split = "benchmark",
    context: float | None = None,
    regret_pages: int = DEFAULT_REGRET_PAGES,
    progress: ProgressCallback = no_progress,
) -> Comparison:
    """Compare mechanisms on the same pages, with truthful bids and no budgets.

    Args:
        mechanisms: One mechanism or spec, or a list of them.
        scenario: A page market, as a name, a TOML file or a `Scenario`.
        seed: The first seed.
        pages: The number of pages for each seed.
        seeds: The number of consecutive seeds, over which the intervals are computed.
        split: `train`, `validation` or `benchmark`.
        context: The strength of context effects. The default is the scenario's.
        regret_pages: The number of pages for each seed on which regret is measured.
        progress: The callback that reports progress.

    Returns:
        A list with one row for each mechanism: its welfare, share of exact VCG's welfare, revenue,
        KPIs and regret, with 95% intervals, and its violations and throughput.

    Raises:
        BidarenaError: If an argument is invalid, or `scenario` has no pages.
        MechanismError: If a mechanism raises an exception or returns a malformed allocation.
    """
    market = load_page_market(scenario, context, "vcg", seed, split)
    specs = to_nonempty_list("mechanism", mechanisms)
    config = ComparisonConfig(market, specs, seeds, pages)
    regret_pages = check_int("regret_pages", regret_pages, 0, 1_000_000)
    runs: dict[str, list[PageRun]] = {name: [] for name in config.runners}
    jobs = [(name, day) for name in config.runners for day in config.days]
    for name, day in progress(jobs, len(jobs), "Clearing pages"):
        runs[name].append(config.run_day(name, day, regret_pages * (name in config.mechanisms)))
    settings = {"scenario": market.scenario.name, "split": split, "seed": seed, "seeds": seeds}
    settings |= {"pages": pages, "context": context, "regret_pages": regret_pages}
    options = {"mechanisms": specs, **settings, "scenario": scenario}
    provenance = record_provenance("compare", options, load_scenario(scenario))
    comparison = Comparison(
        {"mechanism": name, "weights": runner.get_trained_for(market.scenario), **settings}
        | _summarize_runs(config, runs[name], runs[config.reference_name])
        for name, runner in config.mechanisms.items()
    )
    comparison.provenance = provenance
    return comparison


def _summarize_runs(
    config: ComparisonConfig, runs: list[PageRun], reference_runs: list[PageRun]
) -> dict[str, Any]:
    welfare, ones = np.array([run.welfare for run in runs]), np.ones(len(runs))
    regret, sample_welfare = np.array([(run.regret, run.sample_welfare) for run in runs]).T.copy()
    terms = {
        "welfare": (welfare, ones),
        "welfare_share": (welfare, np.array([run.welfare for run in reference_runs])),
        "revenue": (np.array([run.revenue for run in runs]), ones),
        **{name: (config.compute_kpi_levels(runs, kpi), ones) for kpi, name in KPI_NAMES.items()},
        "regret": (regret, sample_welfare),
    }
    row: dict[str, Any] = {}
    for name, (numerators, denominators) in terms.items():
        estimate, is_share = None, name in ("welfare_share", "show_ratio", "ad_show_ratio")
        if denominators.sum() > 0:
            # A few pages dominate the regret, so only its seeds count as samples.
            sample_count = len(runs) * (1 if name == "regret" else config.page_count)
            estimate = estimate_measure(numerators, denominators, sample_count, is_share)
        row |= to_interval_columns(name, estimate)
    speed = config.page_count * len(runs) / sum(run.seconds for run in runs)
    return row | {"violations": int(sum(run.violations for run in runs)), "pages_per_second": speed}
