"""`Scenario`: the validated configuration of a market."""

import dataclasses
import json
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bidarena.errors import BidarenaError
from bidarena.market import auctionnet_tables as auctionnet
from bidarena.market.arrays import Float64Array, Int64Array, make_readonly
from bidarena.market.page_rules import PageRules
from bidarena.market.scale import MarketScale
from bidarena.market.terms import AuctionTerms
from bidarena.market.traffic import TrafficModel, TrafficSettings
from bidarena.market.traffic_models import TRAFFIC_MODELS
from bidarena.market.traffic_models.function import FunctionTraffic, TrafficRequest
from bidarena.market.traffic_models.generator import GeneratedTraffic
from bidarena.specs import instantiate_registered, instantiate_target
from bidarena.utils.text import pluralize
from bidarena.utils.validation import check_choice, check_float, check_int, check_memory_limit

MAX_ADVERTISERS = 10_000
MAX_TICKS = 100_000
MAX_SLOTS = 100
MAX_IMPRESSIONS = 1_000_000_000
LEDGER_BYTES = 200  # Per seat and tick.

CATEGORY_SIZE = 8
_INFERRED = cast(int, None)  # `__post_init__` replaces it with a list's length, or the default.
_PAGE_CLICK_RATE = 0.1  # Approximate. It converts a value per click to a value per impression.


@dataclass(frozen=True)
class Scenario:
    """The advertisers, traffic and slots of a market. See docs/guides/scenarios.md.

    The defaults are those of AuctionNet. If `advertisers`, `ticks` or `slots` is omitted, it is the
    length of a list that has one element for each, or else 48, 48 and 3 respectively.

    Attributes:
        name: The name that results show.
        advertisers: The number of advertisers.
        ticks: The number of ticks in a day.
        slots: The number of ad slots of one impression.
        impressions: The number of impressions in a day.
        campaigns: The AuctionNet table, "sparse" or "dense", that supplies the defaults of
            `budgets`, `target_cpas` and `base_value`.
        budgets: One budget for all advertisers, or one for each.
        target_cpas: One target CPA for all advertisers, or one for each.
        base_value: The conversion probability around which advertisers' values are drawn.
        categories: Each advertiser's category. The default is consecutive groups of 8.
        tick_shares: Each tick's weight in the day's traffic. The default is AuctionNet's curve.
        exposure: Each slot's exposure probability, given that the slot above was exposed. The
            default is 1, 0.8, and 0.6 for every further slot.
        reserve: The reserve price.
        shared_value_spread: The sigma of a log-normal factor on all values of an impression.
        midday_shock: The factor on every third advertiser's values from midday on.
        traffic: A `TrafficModel`, the registered name of one, or a function from a
            `TrafficRequest` to a tick's values. The default is AuctionNet's generator.
        page: The rules of a page market, or None for position auctions.

    Raises:
        BidarenaError: If a field is invalid, two fields conflict, or the market would exceed the
            memory limit.
    """

    name: str = "custom"
    advertisers: int = _INFERRED
    ticks: int = _INFERRED
    slots: int = _INFERRED
    impressions: int = auctionnet.AUCTIONNET_IMPRESSIONS
    campaigns: str = "sparse"
    budgets: float | Sequence[float] | None = None
    target_cpas: float | Sequence[float] | None = None
    base_value: float | None = None
    categories: Sequence[int] | None = None
    tick_shares: Sequence[float] | None = None
    exposure: Sequence[float] | None = None
    reserve: float = 0.0001
    shared_value_spread: float = 0.0
    midday_shock: float = 1.0
    traffic: str | TrafficModel | Callable[[TrafficRequest], ArrayLike] | None = None
    page: PageRules | None = None

    def __post_init__(self) -> None:
        set_field = partial(object.__setattr__, self)
        if not isinstance(self.name, str):
            raise BidarenaError(f"`name` must be a string, got {reprlib.repr(self.name)}.")
        for field, check_element in _ELEMENT_CHECKS.items():
            set_field(field, _check_list(field, getattr(self, field), check_element))
        for dimension, (default, maximum, fields) in _DIMENSIONS.items():
            values = {field: getattr(self, field) for field in fields}
            lengths = {key: len(value) for key, value in values.items() if isinstance(value, tuple)}
            if (size := getattr(self, dimension)) is None:
                size = next(iter(lengths.values()), default)
            set_field(dimension, check_int(dimension, size, 1, maximum))
            for field, length in lengths.items():
                if length != size:
                    message = f"`{field}` has {length} entries, but `{dimension}` is {size}."
                    raise BidarenaError(message)
        set_field("impressions", check_int("impressions", self.impressions, 1, MAX_IMPRESSIONS))
        set_field("reserve", check_float("reserve", self.reserve))
        for field, maximum in (("shared_value_spread", 3), ("midday_shock", 100)):
            set_field(field, check_float(field, getattr(self, field), 0, maximum))
        check_choice("campaigns table", self.campaigns, auctionnet.BASE_VALUES)
        if self.base_value is not None:
            set_field("base_value", check_float("base_value", self.base_value, 1e-12, 1))
        if self.tick_shares is not None and not any(self.tick_shares):
            raise BidarenaError("`tick_shares` must have a positive entry, got all 0.")
        is_generated = isinstance(self.traffic_model, GeneratedTraffic)
        if not is_generated and (self.shared_value_spread or self.midday_shock != 1):
            raise BidarenaError(
                "`shared_value_spread` or `midday_shock` applies only to the default `traffic`."
            )
        if self.page is not None:
            if not isinstance(self.page, PageRules):
                actual = reprlib.repr(self.page)
                raise BidarenaError(f"`page` must be a PageRules or a [page] table, got {actual}.")
            if not is_generated or self.shared_value_spread:
                raise BidarenaError("`page` cannot be set with `traffic` or `shared_value_spread`.")
            self.page.check_dimensions(self.advertisers, self.slots)
        self.check_size(market_count=1, day_count=1)

    @cached_property
    def budget(self) -> Float64Array:
        """Each advertiser's budget. Default budgets keep the table's total per impression."""
        if self.budgets is not None:
            return make_readonly(np.full(self.advertisers, self.budgets))
        volume_ratio = self.impressions / auctionnet.AUCTIONNET_IMPRESSIONS
        scale = volume_ratio * auctionnet.AUCTIONNET_ADVERTISERS / self.advertisers
        budgets = auctionnet.load_budgets(self.campaigns) * scale
        return make_readonly(np.resize(budgets, self.advertisers).astype(float))

    @cached_property
    def target_cpa(self) -> Float64Array:
        """Each advertiser's target CPA."""
        target_cpas = self.target_cpas or auctionnet.load_target_cpas(self.campaigns)
        return make_readonly(np.resize(target_cpas, self.advertisers))

    @cached_property
    def market_scale(self) -> MarketScale:
        """The median target CPA, and the nominal conversions per advertiser."""
        value = self.mean_value * (_PAGE_CLICK_RATE if self.page else 1)
        conversions = value * self.impressions / self.advertisers
        return MarketScale(float(np.median(self.target_cpa)), conversions)

    @cached_property
    def category(self) -> Int64Array:
        """Each advertiser's category."""
        categories = self.categories or np.arange(self.advertisers) // CATEGORY_SIZE
        return make_readonly(np.array(categories, np.int64))

    @cached_property
    def shares(self) -> Float64Array:
        """Each tick's base share of the day's impressions."""
        if self.tick_shares is None:
            return auctionnet.get_daily_curve(self.ticks)
        return make_readonly(np.array(self.tick_shares) / sum(self.tick_shares))

    @cached_property
    def reach(self) -> Float64Array:
        """Each slot's unconditional exposure probability."""
        conditional = self.exposure or (1.0, 0.8, *[0.6] * self.slots)[: self.slots]
        return make_readonly(np.array(conditional, np.float64).cumprod())

    @cached_property
    def excluded(self) -> NDArray[np.bool_]:
        """Whether two advertisers may not share a page, with shape [advertiser, advertiser]."""
        assert self.page is not None
        return self.page.make_exclusion_matrix(self.advertisers)

    @property
    def mean_value(self) -> float:
        """The conversion probability around which advertisers' mean values are drawn."""
        return self.base_value or auctionnet.BASE_VALUES[self.campaigns]

    @cached_property
    def max_volume(self) -> int:
        """The maximum number of impressions in one tick."""
        default = TrafficSettings.compute_max_volume
        get_max_volume = getattr(self.traffic_model, "get_max_volume", default)
        return check_int("max_volume", get_max_volume(self.traffic_settings), 1)

    @cached_property
    def terms(self) -> AuctionTerms:
        """The part of the scenario that a mechanism may read."""
        return AuctionTerms(self.slots, self.reserve, self.target_cpa, self.mean_value, self.page)

    @cached_property
    def traffic_settings(self) -> TrafficSettings:
        """The part of the scenario that a traffic model may read."""
        return TrafficSettings(
            self.advertisers,
            self.ticks,
            self.impressions,
            self.shares,
            self.category,
            self.mean_value,
            self.shared_value_spread,
            self.midday_shock,
        )

    @cached_property
    def traffic_model(self) -> TrafficModel:
        """The model that `traffic` selects. It is pickled with the scenario, for workers."""
        traffic: Any = GeneratedTraffic() if self.traffic is None else self.traffic
        if isinstance(traffic, str):
            traffic = instantiate_registered(traffic, TRAFFIC_MODELS)
        elif isinstance(traffic, type) and issubclass(traffic, TrafficModel):
            traffic = instantiate_target(traffic, {}, TRAFFIC_MODELS.noun, traffic.__name__)
        if isinstance(traffic, TrafficModel):
            return traffic
        if callable(traffic):
            return FunctionTraffic(traffic)
        raise BidarenaError(
            "`traffic` must be a function, a TrafficModel or the name of one, got "
            f"{reprlib.repr(self.traffic)}."
        )

    def scale_budgets(self, scale: float) -> Scenario:
        """Multiply every budget by a factor.

        Args:
            scale: The factor, from 1e-6 to 1e6.

        Returns:
            A scenario with the scaled budgets, or this scenario if `scale` is 1.

        Raises:
            BidarenaError: If `scale` is out of range.
        """
        if check_float("budget_scale", scale, 1e-6, 1e6) == 1:
            return self
        return replace(self, budgets=tuple(self.budget * scale))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON types. A `traffic` object is represented by its name only."""
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if page := settings.pop("page"):
            settings["page"] = dataclasses.asdict(page)
        text = json.dumps(settings, default=lambda f: getattr(f, "__name__", type(f).__name__))
        return json.loads(text)

    def check_size(self, market_count: int, day_count: int) -> None:
        """Check the memory that a batch of markets of this scenario would need.

        Args:
            market_count: The number of markets that are stepped together.
            day_count: The number of distinct days among those markets.

        Raises:
            BidarenaError: If the estimate exceeds the memory limit.
        """
        advertisers, page = self.advertisers, self.page
        ledger_bytes = LEDGER_BYTES * (self.ticks + 1) * advertisers
        impression_bytes = 14 * page.get_max_candidates(advertisers) if page else 4 * advertisers
        check_memory_limit(
            market_count * ledger_bytes + day_count * (impression_bytes + 24) * self.max_volume,
            f"{pluralize(market_count, 'market')} of {advertisers:,} advertisers and "
            f"{self.ticks:,} ticks, with up to {self.max_volume:,} impressions in a tick,",
        )


_ELEMENT_CHECKS: dict[str, Callable[[str, object], float]] = {
    "budgets": partial(check_float, minimum=1e-9),
    "target_cpas": partial(check_float, minimum=1e-9),
    "categories": partial(check_int, minimum=0, maximum=MAX_ADVERTISERS),
    "tick_shares": check_float,
    "exposure": partial(check_float, maximum=1),
}
_ADVERTISER_LISTS = ("budgets", "target_cpas", "categories")
_DIMENSIONS = {  # The default size, the maximum size, and the list fields of that length.
    "advertisers": (auctionnet.AUCTIONNET_ADVERTISERS, MAX_ADVERTISERS, _ADVERTISER_LISTS),
    "ticks": (auctionnet.AUCTIONNET_TICKS, MAX_TICKS, ("tick_shares",)),
    "slots": (3, MAX_SLOTS, ("exposure",)),
}


def _check_list(field: str, value: Any, check_element: Callable[[str, object], float]) -> object:
    """Convert a list field to a validated tuple. Budgets and target CPAs may also be scalars."""
    if value is None:
        return None
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        if not 0 < (length := len(value)) <= MAX_TICKS:
            raise BidarenaError(f"`{field}` must have 1 to {MAX_TICKS:,} entries, got {length:,}.")
        return tuple(check_element(f"{field}[{index}]", item) for index, item in enumerate(value))
    if field in ("budgets", "target_cpas"):
        return check_element(field, value)
    raise BidarenaError(f"`{field}` must be a list of numbers, got {reprlib.repr(value)}.")


def compute_stored_cpa(fields: Mapping[str, Any]) -> float:
    """Return the median target CPA of a stored `Scenario.to_dict()`, without building it."""
    target_cpas = fields["target_cpas"] or auctionnet.load_target_cpas(fields["campaigns"])
    return float(np.median(np.resize(target_cpas, fields["advertisers"])))
