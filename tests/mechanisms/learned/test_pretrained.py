"""Loading the learned auctions, and the quality of their pretrained weights."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import bidarena
from bidarena import BidarenaError
from bidarena.learning import checkpoint
from bidarena.market.page_auctions import compute_true_click_rates
from bidarena.market.page_validation import call_mechanism
from bidarena.mechanisms import MECHANISMS
from bidarena.mechanisms.entry import PRETRAINED_SCENARIOS, WEIGHTS_DIRECTORY
from bidarena.mechanisms.learned.click_model import predict_click_rates
from bidarena.mechanisms.learned.shortlist import make_shortlist
from bidarena.simulation.loading import load_mechanism
from tests.mechanisms.learned.helpers import CPU, LEARNED_NAMES, make_validation_auctions


@pytest.mark.parametrize("scenario", PRETRAINED_SCENARIOS)
@pytest.mark.parametrize(("mechanism", "tolerance"), [("genauction", 0.03), ("gsp", 0.08)])
def test_evaluator_is_calibrated_and_outperforms_context_free_model(scenario, mechanism, tolerance):
    """The tolerance is higher for gsp, whose worst pages are rare in the training data."""
    auctions = make_validation_auctions(scenario, 3000, price=0.02)
    winners = call_mechanism(load_mechanism(mechanism), auctions).winners
    shortlist, rows = make_shortlist(auctions, 128, CPU)
    page = (rows[:, None] == torch.tensor(winners.T)[..., None]).int().argmax(2)
    filled = torch.where(torch.tensor(winners.T) >= 0, torch.arange(3), -1)[..., None]
    terms = bidarena.load_scenario(scenario).terms
    evaluator = load_mechanism("genauction").mechanism.get_mechanism(terms).auction.evaluator
    effects = evaluator(shortlist.select_ads(page))
    actual = predict_click_rates(effects, filled)[..., 0].T.double().numpy()
    true_rates, shown = compute_true_click_rates(auctions, winners), winners >= 0
    for part in np.array_split(np.argsort(actual[shown]), 5):
        assert actual[shown][part].mean() == pytest.approx(
            true_rates[shown][part].mean(), rel=tolerance
        )

    def compute_log_loss(rates):
        predicted, target = (np.vstack([r, 1 - r.sum(0)]) for r in (rates, true_rates))
        return -(target * np.log(predicted + 1e-12)).sum(0).mean()

    # The baseline ignores other ads, and fits an intercept and a slope in log propensity per slot.
    log_propensity = np.log(np.take_along_axis(auctions.propensity, winners, 0).clip(1e-6))
    baseline = np.zeros_like(true_rates)
    for slot, mask in enumerate(shown):
        coefficients = np.polyfit(log_propensity[slot, mask], np.log(true_rates[slot, mask]), 1)
        fitted = np.exp(np.polyval(coefficients, log_propensity[slot, mask]))
        baseline[slot, mask] = fitted * true_rates[slot].sum() / fitted.sum()
    entropy = compute_log_loss(true_rates)
    assert compute_log_loss(actual) - entropy < (compute_log_loss(baseline) - entropy) / 2


@pytest.mark.parametrize("scenario", PRETRAINED_SCENARIOS)
@pytest.mark.parametrize("name", LEARNED_NAMES)
def test_pretrained_weights_are_small_and_use_default_settings(name, scenario):
    path = WEIGHTS_DIRECTORY / f"{name}-{scenario}.safetensors"
    _, header = checkpoint.load(path, checkpoint.WEIGHTS)
    assert path.stat().st_size <= 500_000
    assert header["command"] == f"bidarena train {name} --scenario {scenario}"
    assert header["settings"] == json.loads(
        json.dumps(vars(MECHANISMS[name].load_target().settings_type()))
    )


def test_pretrained_welfare_is_close_to_vcg():
    names = ["genauction", "vcg-learned", "edgenet", "tvcg", "genauction:payment=first-price"]
    rows = bidarena.compare(
        names, "search", pages=2000, seeds=1, split="validation", regret_pages=4
    )
    genauction, learned_vcg, edgenet, truncated, first_price = rows
    assert min(genauction["welfare_share"], learned_vcg["welfare_share"]) > 0.985
    assert genauction["welfare"] > max(edgenet["welfare"], truncated["welfare"])
    assert genauction["regret"] < 0.02 < first_price["regret"]
    assert first_price["revenue"] == pytest.approx(genauction["welfare"])
    assert not any(row["violations"] for row in rows)
    assert [row["weights"] for row in rows[2:4]] == ["search", None]


@pytest.mark.parametrize(
    ("make_request", "message"),
    [
        (lambda: bidarena.simulate("tiny", mechanism="genauction"), "requires pages"),
        (lambda: load_mechanism("genauction:width=8"), "Unknown parameter"),
        (lambda: load_mechanism("vcg-learned:shortlist=100"), "from 1 to 32"),
        (lambda: load_mechanism("genauction:device=tpu"), "Unknown device"),
        (
            lambda: load_mechanism(
                bidarena.agents.entry.WEIGHTS_DIRECTORY / "iql-dense.safetensors"
            ),
            "not a registered mechanism",
        ),
        (lambda: bidarena.train("genauction", "sparse"), "learns on pages"),
    ],
)
def test_invalid_request_raises(make_request, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BidarenaError, match=message):
        make_request()


def test_learned_agents_under_genauction_respect_budgets_and_constraints():
    scenario = replace(bidarena.load_scenario("page"), impressions=3000, ticks=6)
    day = bidarena.simulate(scenario, ["cbd", "iql"], "genauction")
    assert (day.spend <= day.budget).all() and day.spend.sum() > 0.3 * day.budget.sum()
    assert day.history.wins.sum() <= 2 * 3000
