"""Page mechanisms against reference implementations, on small pages with all constraint types."""

import ast
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bidarena
from bidarena import Scenario
from bidarena.market.page_auctions import compute_true_click_rates
from bidarena.market.page_validation import VIOLATION_MESSAGES, call_mechanism, find_violations
from bidarena.mechanisms import MECHANISMS
from bidarena.perf.pages import make_context_free_pages, solve_welfare_milp
from bidarena.simulation.loading import load_mechanism
from bidarena.simulation.page_run import compute_page_regret
from tests.support.page_batches import PAGE_COUNT, draw_page_auctions


def compute_reference_rates(auctions, page, rows):
    context, attractions = auctions.rules.context, []
    for slot, row in enumerate(rows):
        attraction = float(auctions.propensity[row, page]) * auctions.reach[slot]
        for other_slot, other in enumerate(rows):
            power = 0 if other_slot == slot else context if other_slot < slot else context / 2
            categories = auctions.category[auctions.candidates[[row, other], page]]
            attraction *= 0.5**power if categories[0] == categories[1] else 1
            attraction *= 1 - (1 - 0.6**power) * max(-float(auctions.relevance[other, page]), 0)
        attractions.append(attraction)
    return np.array(attractions) / (1 + sum(attractions))


def compute_ad_cost(auctions, page, row):
    per_ad, _, positive, negative = auctions.constraint_prices
    relevance = auctions.relevance[row, page]
    return per_ad + (positive if relevance > 0 else negative if relevance < 0 else 0)


def has_exclusion(auctions, page, rows):
    return any(
        auctions.excluded[a, b]
        for a, b in itertools.combinations(auctions.candidates[list(rows), page], 2)
    )


def enumerate_feasible_pages(auctions, page, eligible):
    """Return each feasible page's click rates and constraint cost, by its candidate rows."""
    candidates = {(): (np.zeros(0), 0.0)}
    for size in range(1, auctions.slots + 1):
        for rows in itertools.permutations(eligible, size):
            relevance = auctions.relevance[list(rows), page].sum(dtype=float)
            if relevance >= auctions.rules.relevance_floor and not has_exclusion(
                auctions, page, rows
            ):
                price = auctions.constraint_prices[1] + sum(
                    compute_ad_cost(auctions, page, row) for row in rows
                )
                candidates[rows] = compute_reference_rates(auctions, page, rows), price
    return candidates


def compute_objectives(candidates, bids):
    return {rows: rates @ bids[list(rows)] - price for rows, (rates, price) in candidates.items()}


@settings(max_examples=500)
@given(
    draw_page_auctions(), st.sampled_from(["vcg", "vcg", "vcg", "tvcg:keep=3", "tvcg-ecpm:keep=3"])
)
def test_vcg_pages_and_payments_match_brute_force(auctions, name):
    winners, prices = call_mechanism(load_mechanism(name), auctions)
    rates = compute_true_click_rates(auctions, winners)
    for page in range(PAGE_COUNT):
        bids = auctions.bids[:, page].astype(float)
        eligible = [row for row, bid in enumerate(bids) if bid >= auctions.reserve and bid > 0]
        eligible = [row for row in eligible if compute_ad_cost(auctions, page, row) < np.inf]
        if name != "vcg":
            keys = auctions.bids[:, page] * (auctions.propensity[:, page] if "ecpm" in name else 1)
            eligible = sorted(eligible, key=lambda row: (keys[row], auctions.lots[row, page]))[-3:]
        candidates = enumerate_feasible_pages(auctions, page, eligible)
        rows = tuple(row for row in winners[:, page] if row >= 0)
        values = compute_objectives(candidates, bids)
        optimum = max(values.values())
        assert values[rows] == pytest.approx(optimum, abs=1e-12)  # Ties are accepted.
        np.testing.assert_allclose(rates[: len(rows), page], candidates[rows][0], rtol=1e-12)
        for slot, row in enumerate(rows):
            lowered = np.where(np.arange(len(bids)) == row, auctions.reserve, bids)
            lowered_optimum = max(compute_objectives(candidates, lowered).values())
            expected_price = bids[row] - (optimum - lowered_optimum) / rates[slot, page]
            assert prices[slot, page] == pytest.approx(expected_price, abs=1e-6)


@settings(max_examples=60)
@given(draw_page_auctions())
def test_vcg_has_no_regret_at_any_constraint_prices(auctions):
    for page in range(PAGE_COUNT):
        single_page = auctions.get_slice(page, page + 1)
        assert compute_page_regret(load_mechanism("vcg"), single_page)[0] < 1e-6


def fill_page_reference(auctions, page, bids, weight):
    relevance, floor, rows = (
        auctions.relevance[:, page].astype(float),
        auctions.rules.relevance_floor,
        [],
    )
    eligible = [r for r, bid in enumerate(bids) if bid >= auctions.reserve and bid > 0]
    eligible = [row for row in eligible if compute_ad_cost(auctions, page, row) < np.inf]
    for slot in range(auctions.slots):
        is_below_floor = bool(rows) and relevance[rows].sum() < floor
        slack = (
            0
            if is_below_floor or slot == auctions.slots - 1
            else relevance[eligible].max(initial=0)
        )
        scores = {
            row: bids[row] * float(auctions.propensity[row, page]) * auctions.reach[slot]
            + (weight * relevance[row] - compute_ad_cost(auctions, page, row))
            - (0 if slot else auctions.constraint_prices[1])
            for row in eligible
            if row not in rows
            and not has_exclusion(auctions, page, [*rows, row])
            and relevance[rows].sum() + relevance[row] + slack >= floor
        }
        scores = {row: score for row, score in scores.items() if is_below_floor or score > 0}
        if not scores:
            return rows[:-1] if is_below_floor else rows
        rows.append(max(scores, key=lambda row: (scores[row], auctions.lots[row, page])))
    return rows


@settings(max_examples=200)
@given(draw_page_auctions(), st.sampled_from([0, 4, -2]))
def test_greedy_pages_match_reference_and_charge_critical_bids(auctions, weight):
    name = f"ugsp:relevance_weight={weight}" if weight else "gsp"
    winners, prices = call_mechanism(load_mechanism(name), auctions)
    weight *= auctions.target_cpa.mean() * 0.0005 * 0.1
    for page in range(PAGE_COUNT):
        bids = auctions.bids[:, page].astype(float)
        rows = fill_page_reference(auctions, page, bids, weight)
        assert [row for row in winners[:, page] if row >= 0] == rows
        for slot, row in enumerate(rows):
            for epsilon, keeps_slot in ((1e-4, True), (-1e-4, False)):
                perturbed_bids = bids.copy()
                perturbed_bids[row] = min(prices[slot, page] + epsilon, bids[row])
                changed_rows = fill_page_reference(auctions, page, perturbed_bids, weight)
                assert (changed_rows[slot : slot + 1] == [row]) == keeps_slot


@settings(max_examples=100)
@given(draw_page_auctions())
def test_every_mechanism_returns_valid_allocations(auctions):
    for name in MECHANISMS:
        winners, prices = call_mechanism(load_mechanism(name), auctions)
        assert (find_violations(auctions, winners, prices) == -1).all()
        assert (prices[winners >= 0] >= auctions.reserve).all()


@settings(max_examples=100)
@given(draw_page_auctions(), st.integers(0, 2**32))
def test_find_violations_matches_reference(auctions, seed):
    rng, bids = np.random.default_rng(seed), auctions.bids
    winners = rng.integers(-1, len(bids), (auctions.slots, PAGE_COUNT), np.int32)
    prices = np.float32(rng.uniform(-0.01, 0.3, winners.shape))
    for page, violation in enumerate(find_violations(auctions, winners, prices)):
        rows, payments = winners[winners[:, page] >= 0, page], prices[winners[:, page] >= 0, page]
        violations = [
            (bids[rows, page] <= 0).any(),
            len(set(rows)) < len(rows),
            ((payments < 0) | (payments > bids[rows, page])).any(),
            has_exclusion(auctions, page, rows),
            len(rows) > 0
            and auctions.relevance[rows, page].sum(dtype=float) < auctions.rules.relevance_floor,
        ]
        assert len(violations) == len(VIOLATION_MESSAGES)
        assert violation == (violations.index(True) if any(violations) else -1)


@pytest.mark.parametrize("name", ["vcg", "tvcg", "tvcg-ecpm"])
def test_position_vcg_prices_match_closed_form(name):
    scenario = Scenario(
        budgets=1e6, target_cpas=(10, 8, 5, 1), ticks=2, traffic=lambda _: np.full((4, 1), 0.5)
    )

    class Spy:
        def act(self, obs, record):
            self.record = record
            return obs.target_cpa

    bidarena.simulate(scenario, spy := Spy(), name)
    third = 0.48 * 0.5
    second = third + (0.8 - 0.48) * 2.5
    first = second + (1 - 0.8) * 4
    np.testing.assert_allclose(
        spy.record.price[:, 0], [first, second / 0.8, third / 0.48, 0], rtol=1e-6
    )
    unconstrained = replace(bidarena.load_scenario("tiny"), budgets=1e6)
    assert (
        bidarena.simulate(unconstrained, "constant", name).revenue
        < bidarena.simulate(unconstrained, "constant").revenue
    )


def test_vcg_welfare_matches_milp_without_externalities():
    auctions = make_context_free_pages(16)
    winners = call_mechanism(load_mechanism("vcg"), auctions).winners
    welfare = (
        compute_true_click_rates(auctions, winners) * np.take_along_axis(auctions.bids, winners, 0)
    ).sum(axis=0)
    np.testing.assert_allclose(
        welfare, [solve_welfare_milp(auctions, page) for page in range(16)], rtol=1e-4
    )


def test_built_in_mechanisms_access_no_private_attribute_of_other_objects():
    private_accesses = [
        (path.name, ast.unparse(node))
        for path in Path(bidarena.mechanisms.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and node.attr not in ("_replace", "_make", "__init__", "__post_init__")
        and ast.unparse(node.value) != "self"
    ]
    assert private_accesses == []
