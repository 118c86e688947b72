"""The `Agent` protocol, and the code that calls an agent and validates its bids."""

import copy
import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple, Protocol

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from bidarena.errors import AgentCallError, AgentError
from bidarena.market.arrays import Float32Array, Float64Array, to_float32, to_numeric_array
from bidarena.market.cpu.jit import kernel
from bidarena.market.impressions import Impressions, OutcomeRecorder
from bidarena.market.observation import Observation, Seats
from bidarena.utils.introspection import (
    USER_CODE_ERRORS,
    find_definition_depth,
    format_exception,
    get_signature,
)
from bidarena.utils.torch_modules import find_training_modules, use_eval_mode
from bidarena.utils.validation import check_int

MAX_BID = 1e30  # Sums of bids must not overflow float32.
MAX_RECORD_SAMPLE = 100_000


class Agent(Protocol):
    """A bidding policy that acts for many seats in one call.

    A plain function with the signature of `act` is also accepted as an agent. Three members are
    optional:

    - `reset(obs)` is called before the first `act` of each day.
    - `record_sample`, an integer, limits `record` to that many evenly spaced impressions.
    - `independent_rows = True` declares that a seat's bids depend only on that seat's row.
      `evaluate` then passes all seats in one call, instead of running each seat separately.
    """

    @property
    def act(self) -> Callable[..., ArrayLike]:
        """The method `act(obs)`, which is called once per tick.

        The method receives `impressions` and `record` only if it declares parameters of those
        names.

        Args:
            obs: The `Observation` of the agent's seats.
            impressions: The `Impressions` of the current tick.
            record: The `Record` of the previous tick, or None at tick 0.

        Returns:
            One bid multiplier for all seats, or one per seat. A method that takes `impressions`
            may instead return bids of shape [seat, impression].
        """


AgentLike = Agent | Callable[..., ArrayLike]


class BidBatch(NamedTuple):
    """The validated bids of a group of seats for one tick.

    Attributes:
        seats: The seats that bid.
        amounts: Each seat's bid multiplier or, if `bids` is set, its mean bid.
        bids: The bids as [seat, impression], or None if the seats bid by multiplier.
    """

    seats: Seats
    amounts: Float64Array
    bids: Float32Array | None = None


class AgentInputs(NamedTuple):
    """The optional inputs that an agent declares in addition to its observation."""

    impressions: bool
    record: bool
    record_sample: int | None

    @classmethod
    def from_agent(cls, agent: AgentLike, name: str) -> AgentInputs:
        """Inspect the signature of `agent`, and raise an `AgentError` if it is not a valid one."""
        act = _get_act_function(agent)
        if not callable(act):
            raise AgentError(f"Agent {name!r} must be a function or have an `act` method.")
        act = getattr(act, "forward", act)  # A torch module's `__call__` takes *args and **kwargs.
        names = _find_method_inputs(act.__func__) if inspect.ismethod(act) else _find_inputs(act, 1)
        if names is None:
            raise AgentError(
                f"Agent {name!r} must take the observation, and may also take parameters named "
                f"`impressions` and `record`, but its signature is {get_signature(act)}."
            )
        if (sample_size := getattr(agent, "record_sample", None)) is not None:
            sample_size = check_int("record_sample", sample_size, 1, MAX_RECORD_SAMPLE)
        return cls("impressions" in names, "record" in names, sample_size)

    @property
    def requires_single_day(self) -> bool:
        """Whether the inputs have one column per impression, whose number differs between days."""
        return self.impressions or (self.record and self.record_sample is None)


def _get_act_function(agent: AgentLike) -> Any:
    """Return `agent.act`, or `agent` itself if it is callable and its class defines no `act`."""
    # An instance attribute `act` of a torch module is usually its activation function.
    is_plain_callable = callable(agent) and not hasattr(type(agent), "act")
    return agent if is_plain_callable else getattr(agent, "act", None)


def _find_inputs(function: Callable[..., Any], positional_count: int) -> frozenset[str] | None:
    """Return the optional inputs that `function` declares, or None if its signature is invalid."""
    signature = get_signature(function)
    names = frozenset(list(signature.parameters)[positional_count:]) & {"impressions", "record"}
    try:
        signature.bind(*[None] * positional_count, **dict.fromkeys(names))
    except TypeError:
        return None
    return names


@lru_cache(256)
def _find_method_inputs(function: Callable[..., Any]) -> frozenset[str] | None:
    return _find_inputs(function, 2)


def get_trained_for(agent: object) -> str | None:
    """Return the scenario on which a learned agent was trained, or None for any other agent."""
    trained_for = getattr(agent, "trained_for", None)
    return trained_for if isinstance(trained_for, str) else None


def has_independent_rows(agent: object) -> bool:
    """Return whether `agent` declares `independent_rows`, and no subclass overrides `act`."""
    is_declared = getattr(agent, "independent_rows", False) is True
    declaration_depth = find_definition_depth(agent, "independent_rows")
    return is_declared and declaration_depth <= find_definition_depth(agent, "act")


def is_function(agent: object) -> bool:
    """Return whether `agent` is a function, whose state can only be in a closure or a module."""
    return isinstance(agent, FunctionType | partial)


def copy_agent(agent: AgentLike, name: str, *, copy_closures: bool = False) -> AgentLike:
    """Deep-copy `agent`. With `copy_closures`, also copy the objects that a function references."""
    try:
        if copy_closures and is_function(agent):
            return cloudpickle.loads(cloudpickle.dumps(agent))
        return copy.deepcopy(agent)
    except Exception as error:
        raise AgentError(f"Agent {name!r} must be copyable, but copying raised: {error}") from error


class AgentRunner:
    """Calls one agent for its seats during one day. `weights` is the agent's `trained_for`."""

    def __init__(self, agent: AgentLike, name: str, inputs: AgentInputs, seats: Seats) -> None:
        self.name, self.inputs, self.seats = name, inputs, seats
        sample_size = inputs.record_sample
        self.recorder = OutcomeRecorder(seats.columns, sample_size) if inputs.record else None
        self.weights = get_trained_for(agent)
        self._reset, self._act = getattr(agent, "reset", None), _get_act_function(agent)
        self._agent = agent
        self._training_modules: list[Any] = []

    def request_bids(self, obs: Observation, impressions: Impressions | None) -> BidBatch:
        """Call the agent, and raise an `AgentCallError` if it fails or returns invalid bids."""
        keywords: dict[str, object] = {}
        if self.recorder:
            keywords["record"] = self.recorder.get_record() if obs.tick else None
        if impressions is not None:
            keywords["impressions"] = impressions
        try:
            if obs.tick == 0:
                if self._reset is not None:
                    self._reset(obs)
                self._training_modules = find_training_modules(self._agent)
            if self._training_modules:
                with use_eval_mode(self._training_modules):
                    result = self._act(obs, **keywords)
            else:  # This saves the context manager's microsecond in every tick.
                result = self._act(obs, **keywords)
        except USER_CODE_ERRORS as error:
            problem = f"raised {format_exception(error)}"
            raise _make_call_error(self.name, self.seats.advertiser, obs.tick, problem) from error
        volume = None if impressions is None else impressions.values.shape[1]
        return validate_bids(result, self.name, self.seats, obs.tick, volume)


def validate_bids(
    result: object, name: str, seats: Seats, tick: int, volume: int | None
) -> BidBatch:
    """Convert the `result` of agent `name` to a `BidBatch`, or raise an `AgentCallError`.

    Bids of shape [seat, `volume`] are accepted only if `volume` is not None.
    """
    seat_count, array = len(seats.columns), to_numeric_array(result)
    if array is not None and array.shape in ((seat_count,), ()):
        multipliers = np.empty(seat_count)
        multipliers[:] = array
        if (row := _find_invalid_multiplier(multipliers)) >= 0:
            problem = _format_invalid_bid("a multiplier", multipliers[row])
            raise _make_call_error(name, seats.advertiser[row], tick, problem)
        return BidBatch(seats, multipliers)
    if array is not None and array.shape == (seat_count, volume):
        bids, means, row = to_float32(array, MAX_BID)
        if row >= 0:
            column = np.argmin((bids[row] >= 0) & (bids[row] <= np.float32(MAX_BID)))
            problem = _format_invalid_bid(f"for impression {column} a bid", array[row, column])
            raise _make_call_error(name, seats.advertiser[row], tick, problem)
        return BidBatch(seats, means, bids)
    actual = f"a non-numeric {type(result).__name__}" if array is None else f"shape {array.shape}"
    hint = "Take an impressions parameter to bid per impression"
    if volume is not None:
        hint = f"A bid per impression has shape ({seat_count}, {volume})"
    problem = f"returned {actual}. Multipliers must have shape ({seat_count},). {hint}."
    raise _make_call_error(name, seats.advertiser, tick, problem)


def _format_invalid_bid(noun: str, amount: float) -> str:
    return f"returned {noun} of {amount:g}. The value must be from 0 to {MAX_BID:g}."


def _make_call_error(name: str, advertisers: ArrayLike, tick: int, problem: str) -> AgentCallError:
    return AgentCallError(name, np.unique(advertisers).tolist(), tick, problem)


@kernel
def _find_invalid_multiplier(multipliers: Float64Array) -> int:
    """Return the index of the first multiplier outside [0, MAX_BID], or -1."""
    for index in range(len(multipliers)):
        if not 0 <= multipliers[index] <= MAX_BID:
            return index
    return -1
