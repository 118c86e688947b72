"""Runs one mechanism on a stream of pages, with truthful bids, no budgets and constant memory."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from bidarena.market.arrays import Float64Array, make_readonly
from bidarena.market.cpu.pages.dual_controller import DualController
from bidarena.market.cpu.pages.traffic import PageTraffic
from bidarena.market.mechanism_runner import MechanismRunner
from bidarena.market.page_auctions import PageAuctions, compute_true_click_rates
from bidarena.market.page_rules import KPIS
from bidarena.market.page_validation import PageAllocation, call_mechanism, count_violations
from bidarena.market.random import DayId
from bidarena.market.scenario import Scenario

_MISREPORT_FACTORS = np.array([0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1.1, 1.3, 1.6, 2.0], np.float32)
_PAGES_PER_THREAD = 256  # A batch gets one more thread for each multiple of this size.


@dataclass
class PageRun:
    """The totals of one call to `run_pages`.

    Attributes:
        welfare: The expected welfare, at the true click rates.
        revenue: The expected revenue, at the true click rates.
        kpis: The total of each KPI, in the order of `KPIS`.
        violations: The number of constraint violations.
        seconds: The time spent on allocation and payments only.
        regret: The bidders' total gain from misreporting, on the sampled pages.
        sample_welfare: The expected welfare on the sampled pages.
    """

    welfare: float = 0.0
    revenue: float = 0.0
    kpis: Float64Array = field(default_factory=lambda: np.zeros(len(KPIS)))
    violations: int = 0
    seconds: float = 0.0
    regret: float = 0.0
    sample_welfare: float = 0.0


def run_pages(
    scenario: Scenario,
    mechanism: MechanismRunner,
    day: DayId,
    page_count: int,
    regret_page_count: int = 0,
    fixed_duals: Float64Array | None = None,
) -> PageRun:
    """Clear the pages of one day with truthful bids, and return the totals.

    Args:
        scenario: A scenario with pages.
        mechanism: The mechanism that clears the pages.
        day: The day whose traffic is sampled.
        page_count: The number of pages.
        regret_page_count: The number of evenly spaced pages on which regret is measured.
        fixed_duals: A constant dual variable for each KPI, or NaN where the controller sets it.

    Raises:
        MechanismError: If the mechanism does not support pages or returns an invalid allocation.
    """
    assert scenario.page is not None
    mechanism.check_scenario(scenario)
    run = PageRun()
    controller = DualController(scenario.page.get_bounds(scenario.slots), page_count, fixed_duals)
    midpoints = (np.arange(regret_page_count) + 0.5) * page_count / max(regret_page_count, 1)
    regret_indices = np.unique(midpoints.astype(int))
    max_threads = (os.process_cpu_count() or 1) if mechanism.capabilities.is_thread_safe else 1
    with ThreadPoolExecutor(max_threads) as executor:
        for auctions in generate_truthful_batches(scenario, day, page_count, controller):
            if not controller.settled_count:
                call_mechanism(mechanism, auctions)  # This warm-up call is not timed.
            thread_count = min(max_threads, len(auctions) // _PAGES_PER_THREAD + 1)
            edges = np.linspace(0, len(auctions), thread_count + 1).astype(int)
            start_time = time.perf_counter()
            first_slice, *other_slices = map(auctions.get_slice, edges, edges[1:], strict=False)
            futures = [executor.submit(call_mechanism, mechanism, part) for part in other_slices]
            parts = [call_mechanism(mechanism, first_slice), *(task.result() for task in futures)]
            allocation = PageAllocation(*(np.hstack(arrays) for arrays in zip(*parts, strict=True)))
            run.seconds += time.perf_counter() - start_time

            run.violations += count_violations(mechanism, auctions, allocation, tolerated=True)
            rows = regret_indices - controller.settled_count
            for row in rows[(rows >= 0) & (rows < len(auctions))]:
                regret, welfare = compute_page_regret(mechanism, auctions.get_slice(row, row + 1))
                run.regret, run.sample_welfare = run.regret + regret, run.sample_welfare + welfare
            controller.enforce_caps(auctions, allocation.winners)
            _accumulate_totals(run, auctions, allocation)
            controller.record_pages(auctions, allocation.winners, len(auctions))
    run.violations += int(np.maximum(run.kpis - controller.caps, 0).sum())
    return run


def generate_truthful_batches(
    scenario: Scenario, day: DayId, page_count: int, controller: DualController
) -> Iterator[PageAuctions]:
    """Yield `page_count` pages with truthful bids, in batches between updates of `controller`.

    The caller must pass each batch to `controller.record_pages` before it requests the next.
    """
    traffic = PageTraffic(scenario, day, page_count)
    target_cpas = scenario.target_cpa.astype(np.float32)
    for tick, volume in enumerate(traffic.volumes.tolist()):
        start = 0
        while start < volume:
            stop = min(start + controller.pages_until_update, volume)
            batch = traffic.sample_pages(tick, start, stop)
            bids = make_readonly(batch.values * target_cpas.take(batch.ads))
            yield PageAuctions(scenario, batch, bids, controller.prices, tick)
            start += len(batch.ads)


def _accumulate_totals(run: PageRun, auctions: PageAuctions, allocation: PageAllocation) -> None:
    winners, prices = allocation
    click_rates, is_filled = compute_true_click_rates(auctions, winners), winners >= 0
    relevance = np.take_along_axis(auctions.relevance, winners, axis=0)[is_filled]
    run.welfare += float((click_rates * np.take_along_axis(auctions.bids, winners, axis=0)).sum())
    run.revenue += float((click_rates * prices).sum())
    kpi_masks = (is_filled, is_filled.any(axis=0), relevance > 0, relevance < 0)
    run.kpis += [mask.sum() for mask in kpi_masks]


def compute_page_regret(mechanism: MechanismRunner, page: PageAuctions) -> tuple[float, float]:
    """Return the regret and the truthful welfare of a batch that contains one page.

    The regret is the sum, over the bidders, of the highest gain from a unilateral misreport.
    """
    values, factor_count = page._bids[0], len(_MISREPORT_FACTORS)
    bidders = np.flatnonzero(values > 0)
    deviators = np.append(-1, np.repeat(bidders, factor_count))  # In copy 0, no bidder deviates.
    bids = np.tile(values, (len(deviators), 1))
    bids[np.arange(1, len(deviators)), deviators[1:]] *= np.tile(_MISREPORT_FACTORS, len(bidders))
    pages = page._pages.take(np.zeros(len(deviators), int))
    copies = replace(page, _pages=pages, _bids=make_readonly(bids))
    winners, prices = allocation = call_mechanism(mechanism, copies)
    count_violations(mechanism, copies, allocation, tolerated=True)
    click_rates = compute_true_click_rates(copies, winners)
    utility = click_rates * (values[winners].astype(float) - prices)
    truthful_utility = (utility[:, :1] * (winners[:, :1] == bidders)).sum(axis=0)
    misreport_utility = (utility * (winners == deviators)).sum(axis=0)[1:].reshape(-1, factor_count)
    regret = np.maximum(misreport_utility.max(axis=1) - truthful_utility, 0).sum()
    return float(regret), float(click_rates[:, 0] @ values[winners[:, 0]])
