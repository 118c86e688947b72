"""Bidding agents and their registry. Learned agents import torch only when they are used."""

from functools import partial
from typing import Any

from bidarena.agents.entry import LearnedAgentEntry
from bidarena.agents.rule_based.constant import Constant
from bidarena.agents.rule_based.house import House
from bidarena.agents.rule_based.online_lp import OnlineLP
from bidarena.agents.rule_based.pacer import Pacer
from bidarena.agents.rule_based.pid import PID
from bidarena.registry import Entry, Registry

_planner_entry = partial(LearnedAgentEntry, wrapper="bidarena.agents.diffusion.agent:PlannerAgent")
_sparse_ablation_entry = partial(_planner_entry, pretrained_scenarios=("sparse",), is_ablation=True)

AGENTS: Registry[Entry[Any]] = Registry(
    "agent",
    [
        Entry("constant", Constant),
        Entry("pid", PID),
        Entry("pacer", Pacer),
        Entry("online-lp", OnlineLP),
        Entry("house", House),
        Entry("house-v1", House),
        LearnedAgentEntry(
            "apex",
            "bidarena.agents.apex.learner:ApexLearner",
            "bidarena's recurrent policy, with one set of weights for all markets.",
            recipe="surrogate",
            wrapper="bidarena.agents.apex.agent:ApexAgent",
            pretrained_scenarios=(),
            has_universal_weights=True,
        ),
        LearnedAgentEntry("bc", "bidarena.agents.offline_rl.bc:BC", "Behavior cloning."),
        LearnedAgentEntry(
            "td3-bc", "bidarena.agents.offline_rl.td3_bc:TD3BC", "TD3 with a behavior cloning loss."
        ),
        LearnedAgentEntry(
            "bcq", "bidarena.agents.offline_rl.bcq:BCQ", "Batch-constrained Q-learning."
        ),
        LearnedAgentEntry("cql", "bidarena.agents.offline_rl.cql:CQL", "Conservative Q-learning."),
        LearnedAgentEntry("iql", "bidarena.agents.offline_rl.iql:IQL", "Implicit Q-learning."),
        LearnedAgentEntry(
            "uscb",
            "bidarena.agents.online_rl.uscb:USCB",
            "Learns online the return of a constant bid multiplier.",
            recipe="rollouts",
        ),
        LearnedAgentEntry(
            "oil",
            "bidarena.agents.online_rl.oil:OIL",
            "Online imitation of a hindsight oracle.",
            recipe="oracle",
        ),
        LearnedAgentEntry(
            "ppo",
            "bidarena.agents.online_rl.ppo:PPO",
            "PPO, trained with Stable-Baselines3.",
            recipe="sb3",
        ),
        LearnedAgentEntry(
            "dt",
            "bidarena.agents.decision_transformer.dt:DT",
            "A Decision Transformer, conditioned on conversions.",
        ),
        LearnedAgentEntry(
            "cdt",
            "bidarena.agents.decision_transformer.cdt:CDT",
            "A Decision Transformer, conditioned on conversions and cost.",
        ),
        LearnedAgentEntry(
            "dt-s",
            "bidarena.agents.decision_transformer.dt_s:DTS",
            "A Decision Transformer whose return includes the CPA penalty.",
        ),
        LearnedAgentEntry(
            "gas",
            "bidarena.agents.decision_transformer.gas:GAS",
            "dt-s, with critics that vote among nearby actions.",
        ),
        LearnedAgentEntry(
            "gave",
            "bidarena.agents.decision_transformer.gave:GAVE",
            "Our variant of GAVE: a Decision Transformer that explores near logged actions.",
        ),
        _planner_entry(
            "cbd",
            "bidarena.agents.diffusion.cbd:CBD",
            "Plans the rest of the day by diffusion, and aligns the plan.",
        ),
        _planner_entry(
            "cbd-completer",
            "bidarena.agents.diffusion.cbd:Completer",
            "cbd without its aligner.",
            weights_from="cbd",
        ),
        _planner_entry(
            "cbd-distilled",
            "bidarena.agents.diffusion.cbd:Distilled",
            "cbd, distilled to plan in one pass.",
        ),
        _planner_entry(
            "diffbid",
            "bidarena.agents.diffusion.cbd:DiffBid",
            "A diffusion planner that trains with no known history.",
        ),
        _planner_entry(
            "dit", "bidarena.agents.diffusion.cbd:DiT", "diffbid on a diffusion transformer."
        ),
        _planner_entry(
            "dit-causal", "bidarena.agents.diffusion.cbd:CausalDiT", "dit with causal attention."
        ),
        _sparse_ablation_entry(
            "cbd-transformer",
            "bidarena.agents.diffusion.cbd:Transformer",
            "Ablation: a transformer, with no diffusion.",
        ),
        _sparse_ablation_entry(
            "cbd-cvae",
            "bidarena.agents.diffusion.cbd:CVAE",
            "Ablation: a conditional VAE, with no diffusion.",
        ),
        _sparse_ablation_entry(
            "cbd-a",
            "bidarena.agents.diffusion.cbd:WithActions",
            "Ablation: plans actions, with no inverse dynamics.",
        ),
        _sparse_ablation_entry(
            "cbd-mtm",
            "bidarena.agents.diffusion.cbd:MTM",
            "Ablation: the completer, trained on random masks.",
        ),
        _planner_entry(
            "cbd-cg",
            "bidarena.agents.diffusion.cbd:ClassifierGuided",
            "Ablation: classifier guidance.",
            weights_from="cbd",
            is_ablation=True,
        ),
        _planner_entry(
            "cbd-best-of-n",
            "bidarena.agents.diffusion.cbd:BestOfN",
            "Ablation: selects the best of several plans.",
            weights_from="cbd",
            is_ablation=True,
        ),
    ],
)

__all__ = ["AGENTS", "PID", "Constant", "House", "LearnedAgentEntry", "OnlineLP", "Pacer"]
