"""Auction mechanisms and their registry. Learned ones import torch only when they are used."""

from typing import Any

from bidarena.mechanisms.entry import LearnedMechanismEntry
from bidarena.mechanisms.first_price import FirstPrice
from bidarena.mechanisms.gsp import GSP
from bidarena.mechanisms.second_price import SecondPrice
from bidarena.mechanisms.ugsp import UGSP
from bidarena.mechanisms.vcg import VCG, TruncatedVCG, TruncatedVCGByECPM
from bidarena.registry import Entry, Registry

MECHANISMS: Registry[Entry[Any]] = Registry(
    "mechanism",
    [
        Entry("gsp", GSP),
        Entry("second-price", SecondPrice),
        Entry("first-price", FirstPrice),
        Entry("ugsp", UGSP),
        Entry("vcg", VCG),
        Entry("tvcg", TruncatedVCG),
        Entry("tvcg-ecpm", TruncatedVCGByECPM),
        LearnedMechanismEntry(
            "genauction",
            "bidarena.mechanisms.learned.genauction:GenAuctionLearner",
            "A learned Generator proposes pages, and a learned Evaluator selects and prices one.",
        ),
        LearnedMechanismEntry(
            "edgenet",
            "bidarena.mechanisms.learned.edgenet:EdgeNetLearner",
            "Our variant of EdgeNet: a learned decoder fills the slots one by one.",
        ),
        LearnedMechanismEntry(
            "vcg-learned",
            "bidarena.mechanisms.learned.vcg_learned:LearnedVCGLearner",
            "VCG over a shortlist, on learned click rates.",
        ),
    ],
)

__all__ = [
    "GSP",
    "MECHANISMS",
    "UGSP",
    "VCG",
    "FirstPrice",
    "LearnedMechanismEntry",
    "SecondPrice",
    "TruncatedVCG",
    "TruncatedVCGByECPM",
]
