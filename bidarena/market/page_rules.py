"""The settings that turn a scenario into a page market."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bidarena.errors import BidarenaError
from bidarena.market.arrays import Float64Array, make_readonly
from bidarena.market.random import DayId, RandomStream, generate_random_bits, to_uniform_array
from bidarena.utils.validation import check_float, check_int

MAX_PAGE_SLOTS, MAX_PAGE_ADVERTISERS = 3, 2000
# The constrained means per page: ads, pages with an ad, positively and negatively relevant ads.
KPIS = ("ads", "pages_with_ads", "positive_ads", "negative_ads")
ADS, WITH_ADS, POSITIVE, NEGATIVE = range(4)


@dataclass(frozen=True)
class PageRules:
    """The click model and constraints of a page market. See docs/concepts/page-market.md.

    Each `max_` field bounds a mean over all pages of a run.

    Attributes:
        context: The strength of the effects of ads on each other, from 0 (none) to 5.
        relevance_floor: The minimum total relevance of the ads on a non-empty page.
        retrieved: The minimum and maximum number of candidates per page. By default, every
            advertiser is a candidate.
        exclusion_rate: The fraction of advertiser pairs that may not share a page.
        exclusions: Additional pairs of advertisers that may not share a page.
        max_ads: The maximum number of ads per page.
        max_show_ratio: The maximum fraction of slots that are filled.
        max_ad_show_ratio: The maximum fraction of pages with at least one ad.
        max_positive_ads: The maximum number of positively relevant ads per page.
        max_negative_ads: The maximum number of negatively relevant ads per page.

    Raises:
        BidarenaError: If a field has the wrong type or is out of range.
    """

    context: float = 1.0
    relevance_floor: float = 0.6
    retrieved: Sequence[int] | None = None
    exclusion_rate: float = 0.05
    exclusions: Sequence[Sequence[int]] = ()
    max_ads: float = 2.0
    max_show_ratio: float = 1.0
    max_ad_show_ratio: float = 1.0
    max_positive_ads: float = MAX_PAGE_SLOTS
    max_negative_ads: float = MAX_PAGE_SLOTS

    def __post_init__(self) -> None:
        limits = {"context": 5, "exclusion_rate": 1, "max_show_ratio": 1, "max_ad_show_ratio": 1}
        limits |= dict.fromkeys(("max_ads", "max_positive_ads", "max_negative_ads"), MAX_PAGE_SLOTS)
        set_field = partial(object.__setattr__, self)
        for name, maximum in limits.items():
            set_field(name, check_float(name, getattr(self, name), 0, maximum))
        # A single ad must be able to meet the floor, or a greedy solver could not start a page.
        floor = check_float("relevance_floor", self.relevance_floor, -MAX_PAGE_SLOTS, 1)
        set_field("relevance_floor", floor)
        if self.retrieved is not None:
            minimum, maximum = _check_int_pair("retrieved", self.retrieved, 1)
            set_field("retrieved", (minimum, check_int("retrieved[1]", maximum, minimum)))
        if not isinstance(pairs := self.exclusions, list | tuple):
            raise BidarenaError(f"`exclusions` must be a list of pairs, got {reprlib.repr(pairs)}.")
        set_field("exclusions", tuple(_check_int_pair("each exclusion", pair, 0) for pair in pairs))

    def check_dimensions(self, advertisers: int, slots: int) -> None:
        """Raise a `BidarenaError` unless the rules allow this number of advertisers and slots.

        Args:
            advertisers: The number of advertisers in the market.
            slots: The number of slots on a page.
        """
        check_int("slots on a page", slots, 1, MAX_PAGE_SLOTS)
        check_int("advertisers in a page market", advertisers, 1, MAX_PAGE_ADVERTISERS)
        check_int("retrieved[1]", self.get_max_candidates(advertisers), 1, advertisers)
        for pair in self.exclusions:
            check_int("an advertiser in exclusions", max(pair), 0, advertisers - 1)

    def get_max_candidates(self, advertisers: int) -> int:
        """Return the maximum number of candidates per page in a market of `advertisers`.

        Args:
            advertisers: The number of advertisers in the market.
        """
        return self.retrieved[1] if self.retrieved else advertisers

    def get_bounds(self, slots: int) -> Float64Array:
        """Return the bound on each of `KPIS`, or infinity where it cannot bind with `slots`.

        Args:
            slots: The number of slots on a page.
        """
        ads = min(self.max_ads, self.max_show_ratio * slots)
        bounds = [ads, self.max_ad_show_ratio, self.max_positive_ads, self.max_negative_ads]
        return np.where(np.less(bounds, [slots, 1, slots, slots]), bounds, np.inf)

    def make_exclusion_matrix(self, advertisers: int) -> NDArray[np.bool_]:
        """Build the symmetric [advertiser, advertiser] mask, which is the same on every day.

        Args:
            advertisers: The number of advertisers in the market.
        """
        key = DayId().get_key(RandomStream.EXCLUSIONS)
        samples = to_uniform_array(generate_random_bits(key, advertisers, advertisers))
        matrix = np.triu(samples < self.exclusion_rate, 1)
        for row, column in self.exclusions:
            matrix[row, column] = row != column
        return make_readonly(matrix | matrix.T)


def _check_int_pair(name: str, value: object, minimum: int) -> tuple[int, int]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise BidarenaError(f"{name} must be a list of two numbers, got {reprlib.repr(value)}.")
    return check_int(name, value[0], minimum), check_int(name, value[1], minimum)
