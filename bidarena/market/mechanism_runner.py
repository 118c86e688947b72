"""Calls a mechanism, and validates its allocation before settlement."""

import math
import reprlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from bidarena.errors import MechanismError
from bidarena.market.arrays import Float32Array, Int64Array, to_numeric_array
from bidarena.market.cpu.jit import kernel
from bidarena.market.mechanism import Auctions, Capabilities, MechanismLike, PositionRule
from bidarena.market.page_auctions import PageAuctions
from bidarena.market.scenario import Scenario
from bidarena.utils.introspection import USER_CODE_ERRORS, find_definition_depth, format_exception
from bidarena.utils.torch_modules import find_training_modules, use_eval_mode
from bidarena.utils.validation import check_float, check_int

_VIOLATIONS = (
    "assigned a slot to {winner}, which is neither an advertiser nor -1",
    "assigned advertiser {winner} two slots of one impression",
    "assigned a slot to advertiser {winner}, which made no bid",
    "charged advertiser {winner} {price:.7g}, which is not between 0 and its bid",
)
# A price within this factor above the bid is float32 rounding error, and is clipped to the bid.
PRICE_ROUNDING_FACTOR = 1 + 1e-6


class ValidatedAllocation(NamedTuple):
    """An allocation that is safe to pass to kernels."""

    winners: NDArray[int32]
    prices: Float32Array
    least_winning_cost: Float32Array


def get_capabilities(mechanism: object) -> Capabilities:
    """Return the declared capabilities of `mechanism`, without inherited guarantees."""
    capabilities = getattr(mechanism, "capabilities", Capabilities())
    if not isinstance(capabilities, Capabilities):  # An unrelated attribute of the same name.
        return Capabilities()
    if find_definition_depth(mechanism, "capabilities") <= 1:
        return capabilities
    return replace(capabilities, skips_validation=False, is_thread_safe=False)


class MechanismRunner:
    """Wraps `mechanism` with its display `name`, its capabilities and output validation."""

    def __init__(self, mechanism: MechanismLike, name: str) -> None:
        self.name, self.mechanism = name, mechanism
        self._clear: Any = getattr(mechanism, "clear", mechanism)
        if not callable(self._clear):
            raise MechanismError(f"Mechanism {name!r} must be a function or have a `clear` method.")
        self.capabilities = get_capabilities(mechanism)
        self.oracle = bool(getattr(mechanism, "oracle", False))

    def is_equivalent(self, other: MechanismRunner) -> bool:
        """Return whether both run equal instances of the same class."""
        return type(self.mechanism) is type(other.mechanism) and self.mechanism == other.mechanism

    def check_scenario(self, scenario: Scenario) -> None:
        """Raise a `MechanismError` unless the mechanism supports the scenario's auction type."""
        if scenario.page and not self.capabilities.supports_pages:
            raise MechanismError(
                f"Mechanism {self.name!r} does not support pages, which scenario "
                f"{scenario.name!r} has. Use a scenario such as 'sparse'."
            )
        if not scenario.page and not self.capabilities.supports_positions:
            raise MechanismError(
                f"Mechanism {self.name!r} requires pages, which scenario {scenario.name!r} does "
                "not have. Use a scenario such as 'page' or 'search'."
            )

    def get_trained_for(self, scenario: Scenario) -> str | None:
        """Return the scenario on which a learned mechanism was trained, or None."""
        get_trained_for = getattr(self.mechanism, "get_trained_for", None)
        return get_trained_for(scenario.terms) if get_trained_for else None

    def get_position_rule(self, scenario: Scenario) -> PositionRule | None:
        """Return the rule by which recorded days can be replayed, or None if there is none.

        An inherited `get_position_rule` no longer describes a subclass that overrides `clear`.
        """
        mechanism: Any = self.mechanism
        rule_depth = find_definition_depth(mechanism, "get_position_rule")
        is_overridden = find_definition_depth(mechanism, "clear") < rule_depth
        if scenario.page or rule_depth == math.inf or is_overridden:
            return None
        slots, reserve, first_price = mechanism.get_position_rule(scenario.terms)
        return PositionRule(
            check_int(f"slots in the position rule of {self.name!r}", slots, 1, scenario.slots),
            check_float(f"reserve in the position rule of {self.name!r}", reserve),
            bool(first_price),
        )

    def clear(self, auctions: Auctions) -> ValidatedAllocation:
        """Clear `auctions`, and validate the result unless the mechanism skips validation."""
        if self.capabilities.skips_validation:
            return ValidatedAllocation(*self._clear(auctions))
        return self.clear_and_validate(auctions)

    def clear_and_validate(self, auctions: Auctions) -> ValidatedAllocation:
        """Clear `auctions`, and raise a `MechanismError` if the allocation breaks a rule."""
        winners, prices, raw_costs = self._request_typed_allocation(auctions)
        code, slot, i = _find_violation(*auctions._table, auctions._start, winners, prices)
        if code >= 0:
            problem = _VIOLATIONS[code].format(winner=winners[slot, i], price=prices[slot, i])
            location = f"impression {auctions._start + i}, slot {slot + 1}"
            raise self.make_error(auctions, f"{problem} ({location}).")
        if raw_costs is None:
            ranking = auctions.rank(len(winners), auctions._last_reserve)
            return ValidatedAllocation(winners.astype(int32), prices, ranking.bids[-1])
        costs, shape = to_numeric_array(raw_costs), (len(auctions),)
        if costs is None or costs.shape != shape or not (np.isfinite(costs) & (costs >= 0)).all():
            problem = f"must return a finite, non-negative `least_winning_cost` of shape {shape}"
            raise self.make_error(auctions, f"{problem}, got {reprlib.repr(raw_costs)}.")
        return ValidatedAllocation(winners.astype(int32), prices, costs.astype(float32))

    def request_allocation(self, auctions: PageAuctions) -> tuple[NDArray[Any], Float32Array]:
        """Return winners and prices of valid shapes and dtypes. Their values are not validated."""
        if self.capabilities.skips_validation:
            return self._clear(auctions)[:2]
        return self._request_typed_allocation(auctions)[:2]

    def make_error(self, auctions: Auctions | PageAuctions, problem: str) -> MechanismError:
        """Create an error that names the mechanism and the tick, followed by `problem`."""
        return MechanismError(f"Mechanism {self.name!r}, at tick {auctions._tick}, {problem}")

    def _request_typed_allocation(
        self, auctions: Auctions | PageAuctions
    ) -> tuple[Int64Array, Float32Array, object]:
        """Call the mechanism, and check the shapes and dtypes of its winners and prices."""
        try:
            with use_eval_mode(find_training_modules(self.mechanism)):
                result = self._clear(auctions)
        except USER_CODE_ERRORS as error:
            raise self.make_error(auctions, f"raised {format_exception(error)}") from error
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise self.make_error(auctions, f"returned {type(result).__name__}, not an Allocation.")
        winners, prices = to_numeric_array(result[0]), to_numeric_array(result[1])
        if winners is None or prices is None or winners.dtype.kind == "f":
            problem = "must return `winners` as an integer array and `prices` as a numeric array."
            raise self.make_error(auctions, problem)
        shape, size, slots = winners.shape, len(auctions), auctions.slots
        if shape != prices.shape or shape[1:] != (size,) or not 0 < shape[0] <= slots:
            raise self.make_error(
                auctions,
                f"must return `winners` and `prices` of shape (slots, {size}), with 1 to {slots} "
                f"slots, got {shape} and {prices.shape}.",
            )
        raw_costs = result[2] if len(result) == 3 else None
        return winners.astype(np.int64, order="C"), prices.astype(float32, order="C"), raw_costs


@kernel
def _find_violation(
    values: Float32Array,
    impression_bids: Float32Array,
    rows: Int64Array,
    multipliers: Float32Array,
    start: int,
    winners: Int64Array,
    prices: Float32Array,
) -> tuple[int, int, int]:
    """Return (index in `_VIOLATIONS`, slot, impression) of the first violation, or (-1, 0, 0).

    `prices` is modified in place: empty slots get 0, and rounding error above a bid is clipped.
    """
    last_won = np.full(len(multipliers), -1)
    for i in range(winners.shape[1]):
        for slot in range(len(winners)):
            winner = winners[slot, i]
            if winner == -1:
                prices[slot, i] = 0
                continue
            if not 0 <= winner < len(multipliers):
                return 0, slot, i
            if last_won[winner] == i:
                return 1, slot, i
            last_won[winner], row = i, rows[winner]
            base_bid = values[winner, start + i] if row < 0 else impression_bids[row, start + i]
            bid = multipliers[winner] * base_bid
            if bid == 0:
                return 2, slot, i
            if not 0 <= prices[slot, i] <= bid * PRICE_ROUNDING_FACTOR:
                return 3, slot, i
            prices[slot, i] = min(prices[slot, i], bid)
    return -1, 0, 0
