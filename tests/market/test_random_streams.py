"""The names of the random streams are hashed into seeds, so released days depend on them."""

from bidarena.market.random import RandomStream

RELEASED_STREAMS = {
    "ADVERTISER_FACTOR": "own factor",
    "AGENT_KEYS": "agents",
    "BEHAVIOR_POLICY": "behaviour",
    "BUDGET_SCALES": "budgets",
    "CAMPAIGN": "campaign",
    "CATEGORY_FACTOR": "category factor",
    "CONVERSION": "conversion",
    "CONVERSION_BIAS": "bias",
    "EXCLUSIONS": "exclusions",
    "EXPOSURE": "exposure",
    "GLOBAL_GENERATORS": "agents' own streams",
    "INITIAL_WEIGHTS": "weights",
    "LANDSCAPE_CONVERSIONS": "fresh conversions",
    "LEARNER_SEAT": "seat",
    "LOG_IMPORT": "logged",
    "PAGES": "pages",
    "RANDOM_MARKET": "varied market",
    "SEAT_ASSIGNMENT": "seating",
    "SHARED_VALUE_FACTOR": "shared",
    "SIGMA": "sigma",
    "SIGMA_LEVEL": "sigma level",
    "TIE_BREAKS": "lots",
    "TRAINING_BATCHES": "batches",
    "TRAINING_BIDS": "practice bids",
    "VALUES": "values",
    "VALUE_STD": "spread",
    "VOLUME": "volume",
}


def test_released_stream_values_are_unchanged():
    assert {name: RandomStream[name].value for name in RELEASED_STREAMS} == RELEASED_STREAMS
