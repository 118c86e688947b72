"""Programs whose outputs are recorded in `outputs.json`. They use only the public API.

Each case runs in an empty working directory and returns arrays, or rows of plain values.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

import bidarena

VALIDATION = {"split": "validation", "workers": 1}
HISTORY_FIELDS = (
    "volume", "mean_value", "multiplier", "mean_bid", "wins", "spend", "conversions",
    "expected_conversions", "least_winning_cost",
)  # fmt: skip
LEARNED_AGENTS = (
    "apex", "bc", "td3-bc", "bcq", "cql", "iql", "uscb", "oil", "ppo", "dt", "cdt", "dt-s", "gas",
    "gave", "cbd", "cbd-completer", "cbd-distilled", "diffbid", "dit", "dit-causal",
    "cbd-transformer", "cbd-cvae", "cbd-a", "cbd-mtm", "cbd-cg", "cbd-best-of-n",
)  # fmt: skip
LEARNED_MECHANISMS = ("genauction", "edgenet", "vcg-learned")


def make_scenario(name, **changes):
    return replace(bidarena.load_scenario(name), **changes)


def bid_per_impression(obs, impressions):
    return (impressions.values * 8 + impressions.sigmas).round(2)


def simulate_day(scenario, agents="house", mechanism="gsp", **changes):
    day = bidarena.simulate(make_scenario(scenario, **changes), agents, mechanism, 3)
    history = [getattr(day.history, name) for name in HISTORY_FIELDS]
    return [*history, day.score, day.expected_score, day.over_target, day.liquid_welfare]


def evaluate_agents(protocol):
    agents = ["pacer", "online-lp", bid_per_impression]
    options = {"days": 3, "protocol": protocol, "budget_scale": 0.75, **VALIDATION}
    result = bidarena.evaluate(agents, "tiny", **options)
    return [result.rows(), result.rows(per_seat=True), result.spend, result.oracle.score]


def compare_mechanisms(mechanisms, scenario):
    options = {"pages": 300, "seeds": 2, "regret_pages": 2, "split": "validation"}
    rows = bidarena.compare(mechanisms, scenario, **options)
    return [[{key: row[key] for key in row if key != "pages_per_second"} for row in rows]]


def run_tournament(format_name):
    agents, mechanisms = ["pid", "pacer", "constant"], ["gsp", "first-price"]
    options = {"format": format_name, "days": 2, "out": "results", **VALIDATION}
    standings = bidarena.tournament(agents, "tiny", mechanisms, **options)
    seats = pa.concat_tables(map(pq.read_table, sorted(Path("results/seats").glob("*.parquet"))))
    tables = (standings.rows(), standings.pairs(), standings.mechanisms(), standings.invasions())
    return [*tables, seats.to_pylist()]


def generate_import_export():
    generated = bidarena.generate_dataset("generated", "tiny", days=2, logs=True, workers=1)
    imported = bidarena.import_dataset("generated", "imported")
    bidarena.export_dataset("generated", "trajectories.csv")
    reimported = bidarena.import_dataset("trajectories.csv", "reimported")
    tables = [dataset.table().to_pylist() for dataset in (generated, imported, reimported)]
    evaluation = bidarena.evaluate("pacer", log="imported", workers=1)
    return [*tables, generated.manifest["settings"], evaluation.spend, evaluation.conversions]


def step_env(env_id, **settings):
    env = gymnasium.make_vec(env_id, 3, scenario="tiny", **settings)
    outputs = [env.reset(seed=5)[0]]
    for step in range(30):
        outputs += env.step(np.full((3, 1), np.sin(step) / 4))[:3]
    return outputs


def train_learner(name, scenario=None, **options):
    """Return the validation metrics, and every tensor of both checkpoint files by its key."""
    run = bidarena.train(name, scenario, preset="smoke", device="cpu", out="run", **options)
    metrics = [{key: row[key] for key in row if key != "seconds"} for row in run.metrics]
    files = ("run/weights.safetensors", "run/progress.safetensors")
    header = {key: run.about[key] for key in ("identity", "settings", "trained_for", "command")}
    return [metrics, header, *map(safetensors.numpy.load_file, files)]


def train_on_logs(name):
    bidarena.generate_dataset("generated", "tiny", days=3, logs=True, workers=1)
    bidarena.import_dataset("generated", "imported")
    return train_learner(name, data="imported")


SIMULATOR_CASES = {
    **{
        f"simulate/{name}": partial(simulate_day, name)
        for name in ("sparse", "dense", "surge", "shock", "reversed", "crowded")
    },
    **{
        f"simulate/tiny/{name}": partial(simulate_day, "tiny", ["house", bid_per_impression], name)
        for name in ("gsp", "second-price", "first-price", "vcg")
    },
    "simulate/shared-values": partial(simulate_day, "tiny", shared_value_spread=0.5),
    **{
        f"simulate/{name}/{mechanism}": partial(
            simulate_day, name, mechanism=mechanism, impressions=3000
        )
        for name, mechanism in (("page", "ugsp"), ("page", "vcg"), ("search", "tvcg"))
    },
    **{
        f"evaluate/{protocol}": partial(evaluate_agents, protocol)
        for protocol in ("live", "replay", "threshold")
    },
    "compare/page": partial(
        compare_mechanisms, ["vcg", "tvcg", "tvcg-ecpm", "ugsp", "gsp", "first-price"], "page"
    ),
    **{
        f"tournament/{name}": partial(run_tournament, name) for name in ("head-to-head", "invasion")
    },
    "dataset": generate_import_export,
    "env/live": partial(step_env, "bidarena/Bidding-v0"),
    "env/replay": partial(step_env, "bidarena/Replay-v0", days=2),
    "env/replay-exact": partial(step_env, "bidarena/Replay-v0", days=2, exact=True),
}
TORCH_CASES = {
    **{f"pretrained/{name}": partial(simulate_day, "tiny", name) for name in LEARNED_AGENTS},
    "compare/learned": partial(compare_mechanisms, LEARNED_MECHANISMS, "search"),
    **{f"train/{name}": partial(train_learner, name, "tiny") for name in LEARNED_AGENTS},
    **{f"train/{name}": partial(train_learner, name, "page") for name in LEARNED_MECHANISMS},
    "train/cbd-distilled": partial(train_learner, "cbd-distilled", "sparse"),  # As its teacher.
    "train/apex/varied": partial(train_learner, "apex"),
    "train/uscb/live": partial(train_learner, "uscb", "tiny", mechanism="vcg"),
    "train/genauction/agents": partial(
        train_learner, "genauction", make_scenario("page", impressions=2000), agents="pacer"
    ),
    **{f"train/{name}/logs": partial(train_on_logs, name) for name in ("bc", "oil")},
}
CASES = SIMULATOR_CASES | TORCH_CASES
