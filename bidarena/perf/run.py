"""Runs the parts of the speed suite, and relates their times to the baseline of the same run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bidarena.perf import data, evaluation, learning, market, pages, scaling, tournaments
from bidarena.perf.timing import Measurement, run_baseline, time_median

PARTS = {  # The keys are the values of `bidarena speed --parts`.
    "market": market.measure_market,
    "evaluation": evaluation.measure_evaluation,
    "pages": pages.measure_pages,
    "learning": learning.measure_learning,
    "data": data.measure_data,
    "tournaments": tournaments.measure_tournaments,
    "width": scaling.measure_scaling,
}


def run_measurements(parts: Sequence[str], repeats: int, full: bool) -> Iterator[Measurement]:
    """Yield the baseline's time, and then the measurements of each of `parts`.

    Args:
        parts: Keys of `PARTS`.
        repeats: The number of timings behind a quick measurement. Slow measurements use fewer.
        full: Whether to run the page, dataset and tournament workloads at full size.
    """
    baseline_seconds = time_median(run_baseline, 3)
    yield Measurement("yardstick", 1000 * baseline_seconds, "ms")
    for part in parts:
        for result in PARTS[part](repeats, full):
            ratio = result.value / baseline_seconds if result.unit == "s" else None
            yield replace(result, yardsticks=ratio)
