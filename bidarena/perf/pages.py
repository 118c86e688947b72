"""Measures the clearing of pages, including payments and constraints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import optimize, sparse

from bidarena.market.cpu.pages.dual_controller import DualController
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.page_rules import PageRules
from bidarena.market.random import DayId
from bidarena.perf.timing import Measurement, time_call, time_median
from bidarena.simulation.loading import load_mechanism, load_scenario
from bidarena.simulation.page_run import generate_truthful_batches, run_pages
from bidarena.simulation.run import simulate

_PAGES_PER_DAY = 500_000


def measure_pages(repeats: int, full: bool) -> Iterator[Measurement]:
    """Measure the throughput of the page mechanisms, and of a MILP solver for comparison."""

    def measure_rate(mechanism: str, scenario: str, divisor: int = 1) -> float:
        page_count = (_PAGES_PER_DAY if full else 8000 * repeats) // divisor
        run = run_pages(load_scenario(scenario), load_mechanism(mechanism), DayId(), page_count)
        return page_count / run.seconds

    yield Measurement("vcg on page", measure_rate("vcg", "page"), "pages a second", 150_000)
    yield Measurement("vcg on search", measure_rate("vcg", "search"), "pages a second", 100_000)
    seconds = _PAGES_PER_DAY / measure_rate("ugsp", "page")
    yield Measurement("ugsp on page, clearing a day", seconds, "s", 0.25)
    rate = measure_rate("genauction", "search")
    yield Measurement("genauction on search", rate, "pages a second", 25_000)
    for name in ("edgenet", "vcg-learned"):
        yield Measurement(f"{name} on search", measure_rate(name, "search", 5), "pages a second")
    for name in ("ugsp", "vcg", "genauction") if full else ("ugsp",):
        seconds = time_median(partial(simulate, "page", "house", name), max(1, repeats // 8))
        yield Measurement(f"a whole page day under {name}, one core", seconds, "s")

    auctions = make_context_free_pages(repeats)
    solve_page = partial(solve_welfare_milp, auctions)
    rate = len(auctions) / sum(time_call(solve_page, page) for page in range(len(auctions)))
    yield Measurement("HiGHS on page, no context or payments", rate, "pages a second")


def make_context_free_pages(page_count: int) -> PageAuctions:
    """Create a batch that a MILP can express, with no context effects or constraint prices."""
    scenario = replace(load_scenario("page"), ticks=1, page=PageRules(context=0))
    controller = DualController(np.full(4, np.inf), page_count)
    return next(generate_truthful_batches(scenario, DayId(), page_count, controller))


def solve_welfare_milp(auctions: PageAuctions, page: int) -> float:
    """Compute the maximum welfare of `page` with HiGHS, as an independent baseline.

    Welfare is a ratio of linear functions, so Dinkelbach's method solves a sequence of MILPs. They
    have one binary variable for each (slot, candidate).
    """
    slots, candidate_count = auctions.slots, len(auctions.bids)
    attractions = np.outer(auctions.reach, auctions.propensity[:, page]).ravel()
    bids = np.tile(auctions.bids[:, page], slots)
    slot_rows = sparse.kron(sparse.eye(slots), np.ones(candidate_count))
    ad_rows = sparse.hstack([sparse.eye(candidate_count)] * slots).tocsr()
    first, second = np.nonzero(np.triu(auctions.excluded))
    at_most_one = sparse.vstack([slot_rows, ad_rows, ad_rows[first] + ad_rows[second]])
    relevance = np.tile(auctions.relevance[:, page], slots)
    constraints = [
        optimize.LinearConstraint(at_most_one, ub=1),
        optimize.LinearConstraint(relevance, auctions.rules.relevance_floor),
    ]
    welfare = 0.0
    while True:
        objective = -attractions * (bids - welfare)
        x = optimize.milp(objective, constraints=constraints, integrality=1, bounds=(0, 1)).x
        if x is None:  # The constraints are infeasible.
            return welfare
        new_welfare = (x.round() @ (attractions * bids)) / (1 + x.round() @ attractions)
        if new_welfare <= welfare + 1e-12:
            return welfare
        welfare = float(new_welfare)
