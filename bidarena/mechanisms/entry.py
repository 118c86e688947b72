"""The registry entry of a learned mechanism."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidarena.learning.entry import LearnedEntry
from bidarena.market.terms import AuctionTerms

WEIGHTS_DIRECTORY = Path(__file__).parent / "learned" / "weights"
PRETRAINED_SCENARIOS = ("page", "search")


@dataclass(frozen=True, kw_only=True)
class LearnedMechanismEntry(LearnedEntry):
    """A `LearnedEntry` whose defaults describe a page mechanism that learns from clicks.

    A mechanism for position auctions names its own `recipe` and `wrapper`.

    Args:
        recipe: The name of the training recipe.
        wrapper: The class, or a `"module:attribute"` string, that makes a mechanism from a policy
            and its checkpoint header.
        pretrained_scenarios: The scenarios for which pretrained weights exist.
        weights_directory: The directory of the pretrained weights.
    """

    recipe: str = "page-clicks"
    wrapper: Callable[..., Any] | str = "bidarena.mechanisms.learned.mechanism:LearnedPageMechanism"
    pretrained_scenarios: tuple[str, ...] = PRETRAINED_SCENARIOS
    weights_directory: Path = WEIGHTS_DIRECTORY


def select_pretrained_scenario(terms: AuctionTerms) -> str:
    """Return `search` for a market whose queries retrieve candidates, and otherwise `page`."""
    return "search" if terms.page and terms.page.retrieved else "page"
