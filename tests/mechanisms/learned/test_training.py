"""Training GenAuction, EdgeNet and learned VCG."""

import copy
import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import bidarena
from bidarena import BidarenaError
from bidarena.learning import checkpoint
from bidarena.learning.devices import use_seed
from bidarena.learning.optimizer import TrainStep
from bidarena.market.page_validation import call_mechanism, find_violations
from bidarena.market.random import DayId
from bidarena.mechanisms.learned.click_model import predict_click_rates
from bidarena.mechanisms.learned.shortlist import Rules, make_shortlist
from bidarena.simulation.loading import load_mechanism
from bidarena.simulation.page_run import run_pages
from bidarena.training.recipes.click_environment import (
    TrueClickModel,
)
from tests.mechanisms.learned.helpers import (
    CPU,
    LEARNED_NAMES,
    SMALL_SCENARIO,
    make_environment,
    make_learner,
    make_runner,
    make_validation_auctions,
    requires_cuda,
    train_learner,
)
from tests.support.toy_problems import assert_cuda_graphs_match_eager


def test_sampled_clicks_match_true_rates_with_at_most_one_per_page():
    environment = make_environment(SMALL_SCENARIO, 100, 3)
    shown = environment.queries.select_queries(torch.zeros(100_000, dtype=torch.long))
    with use_seed(0, CPU):
        clicks = environment.sample_clicks(
            shown, torch.tensor([True, True, False]).expand(100_000, -1)
        )
    rates = predict_click_rates(
        TrueClickModel(SMALL_SCENARIO)(shown.select_queries(torch.arange(1))),
        torch.tensor([[[0], [1], [-1]]]),
    )
    assert clicks.sum(1).max() == 1
    torch.testing.assert_close(clicks.mean(0), rates.flatten(), atol=0.003, rtol=0)


@pytest.mark.slow
def test_ddpg_without_prior_improves_welfare_and_responds_to_constraint_price():
    learner = make_learner(
        "genauction", steps=300, prior=False, beam=1, chooser="generator", learning_rate=1e-2,
        shown=128, batch_size=128, click_batch=256, queries=5000, target_rate=0.1,
    )  # fmt: skip
    day = DayId(0, 0, "validation")

    def simulate_pages(runner, price):
        return run_pages(SMALL_SCENARIO, runner, day, 600, fixed_duals=np.array([price, 0, 0, 0]))

    exact, before = (
        simulate_pages(load_mechanism("vcg"), 0),
        simulate_pages(make_runner(learner.policy), 0),
    )
    train_learner(learner)
    prices = [share * exact.welfare / 600 for share in (0, 0.2, 0.5)]
    after = [simulate_pages(make_runner(learner.policy), price) for price in prices]
    assert before.welfare < 0.75 * exact.welfare < 0.88 * exact.welfare < after[0].welfare
    assert after[0].kpis[0] > 1.2 * after[1].kpis[0] > 1.5 * after[2].kpis[0] > 0


@pytest.mark.parametrize("name", LEARNED_NAMES)
def test_training_and_clearing_use_no_cpu_tensor_on_meta_device(name):
    """On the meta device, mixing in a CPU tensor or reading a value raises."""
    learner, meta = make_learner(name), torch.device("meta")
    train_step = TrainStep(learner, meta)
    assert {loss.device.type for step in (0, 9) for loss in train_step(step).values()} == {"meta"}
    auctions = make_validation_auctions("page", 20)
    page, prices = learner.policy.clear(
        make_shortlist(auctions, 5, meta)[0], Rules.from_auctions(auctions)
    )
    assert page.is_meta and prices.is_meta and prices.shape == (20, 3)


@pytest.mark.parametrize("name", LEARNED_NAMES)
@pytest.mark.parametrize(("slots", "mixed_precision"), [(1, False), (2, False), (3, True)])
def test_training_supports_fewer_slots_and_mixed_precision(name, slots, mixed_precision):
    learner = make_learner(
        name, replace(SMALL_SCENARIO, slots=slots), steps=3, mixed_precision=mixed_precision
    )
    before = torch.nn.utils.parameters_to_vector(learner.policy.parameters())
    train_learner(learner)
    after = torch.nn.utils.parameters_to_vector(learner.policy.parameters())
    assert after.isfinite().all() and (after != before).float().mean() > 0.3


@requires_cuda
@pytest.mark.parametrize("name", LEARNED_NAMES)
def test_cuda_training_runs_and_clearing_matches_cpu(name, tmp_path):
    run = bidarena.train(
        name, "page", preset="smoke", device="cuda", mixed_precision=True, out=tmp_path
    )
    assert run.metrics[-1]["validation"] > 0.2
    cpu, cuda = (load_mechanism(f"{name}:device={device}") for device in ("cpu", "cuda"))
    for query_count, price in [(2000, 0.1), (5000, 0.05), (300, 0), (200, 0.2), (9, np.inf)]:
        auctions = make_validation_auctions("page", query_count, price)
        cpu_result, cuda_result = (
            call_mechanism(cpu, auctions),
            call_mechanism(copy.deepcopy(cuda), auctions),
        )
        replayed = call_mechanism(cuda, auctions)  # Replays a graph, except on its first use.
        assert all(map(np.array_equal, cuda_result, replayed, strict=True))
        is_same_page = (cpu_result.winners == cuda_result.winners).all(0)
        assert (
            is_same_page.mean() > 0.99
            and np.quantile(abs(cpu_result.prices - cuda_result.prices), 0.98) < 1e-3
        )
        assert (find_violations(auctions, *cuda_result) < 0).all()


@requires_cuda
@pytest.mark.parametrize("name", LEARNED_NAMES)
def test_cuda_graph_steps_match_eager_steps(name):
    assert_cuda_graphs_match_eager(make_learner(name, steps=12, memory=1024, learning_rate=1e-3))


def test_resumed_run_matches_uninterrupted_run_and_loads_as_mechanism(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"preset": "smoke", "steps": 12, "validation_pages": 100}

    def interrupt_at_step_9(steps, *_):
        for step in steps:
            if step == 9:
                raise KeyboardInterrupt
            yield step

    uninterrupted = bidarena.train("genauction", SMALL_SCENARIO, out="uninterrupted", **options)
    with pytest.raises(KeyboardInterrupt):
        bidarena.train(
            "genauction", SMALL_SCENARIO, out="resumed", progress=interrupt_at_step_9, **options
        )
    resumed = bidarena.train("genauction", SMALL_SCENARIO, out="resumed", resume=True, **options)
    expected, actual = (
        checkpoint.load(Path(f"{run}/progress.safetensors"), checkpoint.PROGRESS)[0]
        for run in ("uninterrupted", "resumed")
    )
    assert all(torch.equal(expected[name], actual[name]) for name in expected)
    with pytest.raises(BidarenaError, match="`bidding` must match"):
        for ratio in (1, 2):
            agents = bidarena.agents.Constant(ratio)
            bidarena.train(
                "vcg-learned", SMALL_SCENARIO, agents, out="bids", resume=True, **options
            )
    scenario = replace(SMALL_SCENARIO, impressions=300, ticks=2)
    specs = (resumed, uninterrupted.mechanism, "uninterrupted:beam=3", "genauction:weights=resumed")
    assert len({bidarena.simulate(scenario, mechanism=spec).revenue for spec in specs}) == 1

    assert "not a registered agent" in cli("run", "--agents", "uninterrupted")[2]
    assert "not edgenet" in cli("run", "--mechanism", "edgenet:weights=uninterrupted")[2]
    arguments = ("train", "vcg-learned", "--preset", "smoke", "--json")
    assert (
        json.loads(cli(*arguments)[1])[0]["path"] == "runs/vcg-learned-search/weights.safetensors"
    )


@pytest.mark.slow
def test_alternating_training_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "train_in_turns.py"))
    first, second = example["main"](rounds=2, steps=10, pages=200)
    assert first.revenue > 0 and second.revenue > 0 and first.revenue != second.revenue


def test_training_on_dataset_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bidarena.generate_dataset("logs", "tiny", days=1, workers=1)
    with pytest.raises(BidarenaError, match="takes no data"):
        bidarena.train("edgenet", data="logs")
