"""`sweep`: welfare against each KPI as its dual variable varies (GenAuction paper, Figure 2)."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bidarena.benchmarks import comparison
from bidarena.benchmarks.comparison import KPI_NAMES, ComparisonConfig
from bidarena.benchmarks.figure_titles import format_settings
from bidarena.market.page_rules import ADS, KPIS, NEGATIVE, POSITIVE, WITH_ADS
from bidarena.market.random import Split
from bidarena.simulation.loading import ScenarioSpec
from bidarena.utils.files import PathLike
from bidarena.utils.plotting import check_figure_path, write_figure
from bidarena.utils.progress import ProgressCallback, no_progress

# The increment of each KPI's price, as a fraction of the welfare per page under tvcg.
_PRICE_STEPS = {POSITIVE: 0.08, NEGATIVE: 0.03, ADS: 0.07, WITH_ADS: 0.2}
_REFERENCE_POINT_COUNT = 7
_AXIS_LABELS = {
    "positive_ads": "Relevant ads per page",
    "negative_ads": "Irrelevant ads per page",
    "show_ratio": "Share of slots that show an ad",
    "ad_show_ratio": "Share of pages that show an ad",
}


def sweep(
    mechanisms: comparison.MechanismSpecs = comparison.DEFAULT_MECHANISMS,
    scenario: ScenarioSpec = "page",
    seed: int = 0,
    *,
    pages: int = 5000,
    seeds: int = 3,
    split: Split = "benchmark",
    context: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = no_progress,
) -> list[dict[str, Any]]:
    """Trace each mechanism's welfare against each KPI, by increasing that KPI's price.

    One KPI's price (its dual variable) is fixed at a time, while the controller enforces the
    scenario's other bounds.

    Args:
        mechanisms: One mechanism or spec, or a list of them.
        scenario: A page market, as a name, a TOML file or a `Scenario`.
        seed: The first seed.
        pages: The number of pages for each seed and price.
        seeds: The number of consecutive seeds to average over.
        split: `train`, `validation` or `benchmark`.
        context: The strength of context effects. The default is the scenario's.
        out: A new SVG, PNG or PDF file for the plot.
        overwrite: Whether to replace `out` if it exists.
        progress: The callback that reports progress.

    Returns:
        A row for each KPI, mechanism and price. `relative_welfare` is the ratio to tvcg's welfare
        at the same KPI level, or None outside tvcg's range of levels.

    Raises:
        BidarenaError: If an argument is invalid, `scenario` has no pages, or `out` exists.
    """
    market = comparison.load_page_market(scenario, context, "tvcg", seed, split)
    config = ComparisonConfig(market, mechanisms, seeds, pages)
    path = check_figure_path(out, overwrite)
    welfare_unit = config.run_day(config.reference_name, config.days[0]).welfare
    rows, jobs = [], [(kpi, name) for kpi in KPI_NAMES for name in config.runners]
    for kpi, name in progress(jobs, len(jobs), "Sweeping prices"):
        price_step = _PRICE_STEPS[kpi] * welfare_unit / config.page_count
        curve = _trace_curve(config, name, kpi, price_step)
        if name == config.reference_name:
            points = list(itertools.islice(curve, _REFERENCE_POINT_COUNT))
            welfare_by_level = {level: welfare for _, level, welfare in reversed(points)}
            levels, welfares = np.array(sorted(welfare_by_level.items())).T
        else:  # Price sensitivity differs by mechanism, so continue to tvcg's lowest level.
            points = []
            for point in itertools.islice(curve, 3 * _REFERENCE_POINT_COUNT):
                points.append(point)
                if point[1] <= levels[0]:
                    break
        for price, level, welfare in points if name in config.mechanisms else []:
            reference_welfare = float(np.interp(level, levels, welfares, left=0, right=0))
            ratio = welfare / reference_welfare if reference_welfare else None
            row = {"mechanism": name, "kpi": KPI_NAMES[kpi], "price": price, "level": level}
            rows.append(row | {"welfare": welfare, "relative_welfare": ratio})
    if path is not None:
        settings = format_settings(
            sweep, market.scenario, seed=seed, pages=pages, seeds=seeds, split=split
        )
        title = f"Welfare at each level of ad load and relevance: {settings}"
        with write_figure(path, 9, 6.5, title, overwrite=overwrite) as figure:
            _plot_curves(figure, rows)
    return rows


def _trace_curve(
    config: ComparisonConfig, name: str, kpi: int, price_step: float
) -> Iterator[tuple[float, float, float]]:
    """Yield (price, KPI level, welfare) of mechanism `name` at each multiple of `price_step`."""
    for price in itertools.count(0.0, price_step):
        fixed_prices = np.where(np.arange(len(KPIS)) == kpi, price, np.nan)
        runs = [config.run_day(name, day, 0, fixed_prices) for day in config.days]
        level = float(config.compute_kpi_levels(runs, kpi).mean())
        yield price, level, float(np.mean([run.welfare for run in runs]))


def _plot_curves(figure: Any, rows: list[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(row["mechanism"] for row in rows))
    for axes, (kpi, label) in zip(figure.subplots(2, 2).flat, _AXIS_LABELS.items(), strict=True):
        for name, marker in zip(names, itertools.cycle("osd^vx+*p")):
            curve = [row for row in rows if (row["mechanism"], row["kpi"]) == (name, kpi)]
            levels = [row["level"] for row in curve]
            ratios = [row["relative_welfare"] or np.nan for row in curve]
            axes.plot(levels, ratios, f"{marker}-", markersize=5, fillstyle="none")
        axes.set(xlabel=label, ylabel="Welfare, relative to the optimum (tvcg)")
        axes.grid(alpha=0.3)
    legend = figure.legend(axes.lines, names, loc="outside lower center", ncols=5, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # A `$` in a name must not start mathtext.
