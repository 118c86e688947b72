"""Properties of the learned auctions' allocations and payments, for arbitrary weights."""

import copy
from dataclasses import replace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bidarena.market.arrays import make_readonly
from bidarena.market.page_auctions import compute_true_click_rates
from bidarena.market.page_validation import call_mechanism, find_violations
from bidarena.mechanisms.learned.click_model import compute_objective, predict_click_rates
from bidarena.mechanisms.learned.shortlist import Rules, make_shortlist
from bidarena.mechanisms.learned.vcg_learned import propose_all_pages
from bidarena.simulation.loading import load_mechanism
from bidarena.training.recipes.click_environment import (
    TrueClickModel,
)
from tests.mechanisms.learned.helpers import (
    CPU,
    LEARNED_NAMES,
    make_random_auction,
    make_runner,
)
from tests.support.page_batches import PAGE_COUNT, draw_page_auctions


@settings(max_examples=150)
@given(
    draw_page_auctions(),
    st.sampled_from(LEARNED_NAMES),
    st.integers(0, 999),
    st.integers(1, 7),
)
def test_pages_are_feasible_for_random_weights(auctions, name, seed, size):
    changes = {"chooser": ("evaluator", "generator")[seed % 2]} if name == "genauction" else {}
    winners, prices = call_mechanism(
        make_runner(make_random_auction(name, seed, shortlist=size, **changes)), auctions
    )
    assert (find_violations(auctions, winners, prices) == -1).all()
    assert (prices[winners >= 0] >= auctions.reserve).all() and not prices[winners < 0].any()
    assert (np.diff((winners >= 0).astype(int), axis=0) <= 0).all()
    _, _, positive, negative = np.isinf(auctions.constraint_prices)
    relevance = np.take_along_axis(auctions.relevance, winners, 0)[winners >= 0]
    assert not (positive & (relevance > 0) | negative & (relevance < 0)).any()
    assert not (np.isinf(auctions.constraint_prices[:2]).any() and len(relevance))


@settings(max_examples=100)
@given(draw_page_auctions(), st.integers(0, 333), st.integers(1, 7))
def test_enumeration_kernel_matches_tensor_search(auctions, seed, size):
    actual, rules = (
        make_random_auction("vcg-learned", 3 * seed, shortlist=size),
        Rules.from_auctions(auctions),
    )
    reference, (shortlist, _) = copy.deepcopy(actual), make_shortlist(auctions, size, CPU)
    reference.propose_pages = lambda shortlist, rules, _: propose_all_pages(shortlist, rules)
    results = []
    for auction in (actual, reference):
        with torch.no_grad():
            effects = auction.evaluator(shortlist)
            page, prices = auction.clear(shortlist, rules)
            rates = predict_click_rates(effects, page[..., None])
            objective = compute_objective(shortlist, page[..., None], rates)
            results.append((objective, page, prices * rates[..., 0]))
    (best, page, payments), (exact, exact_page, exact_payments) = results
    is_same_page, tolerance = (
        (page == exact_page).all(1),
        1e-5 * float(shortlist.bids.max()) + 1e-12,
    )
    torch.testing.assert_close(best, exact, rtol=1e-4, atol=tolerance)  # Ties may differ.
    torch.testing.assert_close(
        payments[is_same_page], exact_payments[is_same_page], rtol=1e-4, atol=tolerance
    )


@settings(max_examples=60)
@given(
    draw_page_auctions(),
    st.sampled_from(LEARNED_NAMES),
    st.integers(0, 999),
    st.integers(1, 7),
)
def test_allocation_is_invariant_to_candidate_order(auctions, name, seed, size):
    order = np.random.default_rng(seed).permutation(len(auctions.bids))
    tables = {
        field: make_readonly(np.ascontiguousarray(getattr(auctions._pages, field)[:, order]))
        for field in ("ads", "values", "propensity", "relevance")
    }
    bids = make_readonly(np.ascontiguousarray(auctions._bids[:, order]))
    reordered = replace(auctions, _pages=auctions._pages._replace(**tables), _bids=bids)
    runner = make_runner(make_random_auction(name, seed, shortlist=size))
    winners, prices = call_mechanism(runner, auctions)
    rows, payments = call_mechanism(runner, reordered)
    np.testing.assert_array_equal(np.where(rows < 0, -1, order[rows]), winners)
    np.testing.assert_array_equal(payments, prices)


@settings(max_examples=120)
@given(draw_page_auctions(), st.sampled_from(["genauction", "vcg-learned"]), st.integers(0, 999))
def test_true_rates_and_full_beam_reproduce_vcg(auctions, name, seed):
    auction = make_random_auction(name, seed, **({"beam": 216} if name == "genauction" else {}))
    auction.evaluator = TrueClickModel(auctions._scenario)
    auction.register_parameter("device_marker", torch.nn.Parameter(torch.zeros(())))
    actual = call_mechanism(make_runner(auction), auctions)
    exact = call_mechanism(load_mechanism("vcg"), auctions)

    def compute_true_objective(winners):
        rates, shown = compute_true_click_rates(auctions, winners), winners >= 0
        bids, relevance = (
            np.take_along_axis(t, winners, 0) for t in (auctions.bids, auctions.relevance)
        )
        masks = [shown, shown[:1], shown & (relevance > 0), shown & (relevance < 0)]
        prices = np.nan_to_num(auctions.constraint_prices, posinf=1e9)
        return (rates * bids).sum(0) - prices @ [mask.sum(0) for mask in masks]

    np.testing.assert_allclose(
        compute_true_objective(actual.winners), compute_true_objective(exact.winners), atol=1e-6
    )
    is_same_page = (actual.winners == exact.winners).all(0)
    assert (
        is_same_page.all() or len(np.unique(auctions.propensity)) <= 3
    )  # Quantized inputs cause ties.
    np.testing.assert_allclose(
        actual.prices[:, is_same_page], exact.prices[:, is_same_page], atol=1e-4
    )


@settings(max_examples=60)
@given(draw_page_auctions())
def test_true_effects_match_market_click_model(auctions):
    shortlist, rows = make_shortlist(auctions, 9, CPU)
    filled = min(auctions.slots, rows.shape[1])
    pages = torch.arange(filled).flip(0).expand(PAGE_COUNT, -1).clone()
    pages[::3, -1] = -1
    winners = rows.gather(1, pages.clamp(min=0)).masked_fill(pages < 0, -1)
    effects = TrueClickModel(auctions._scenario)(shortlist)
    rates = predict_click_rates(effects, pages[..., None])[..., 0]
    true_rates = compute_true_click_rates(
        auctions, np.ascontiguousarray(winners.T.numpy(), np.int32)
    )
    np.testing.assert_allclose(rates.T, true_rates, rtol=1e-5)
