"""Runs one match in a supervised process, and determines which agents forfeit it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bidarena.benchmarks.tournaments.entrants import Entrant, sanitize_cause
from bidarena.benchmarks.tournaments.formats import Arena, Matchup, Pairing
from bidarena.errors import AgentCallError, AgentError, BidarenaError
from bidarena.market import totals
from bidarena.market.arrays import Float64Array, Int64Array
from bidarena.market.cpu.live import LiveSimulator
from bidarena.market.cpu.pages.live import PageSimulator
from bidarena.market.outcomes import OUTCOME_FIELDS
from bidarena.market.page_rules import NEGATIVE, POSITIVE, WITH_ADS
from bidarena.market.random import RandomStream
from bidarena.parallel.supervised import get_supervised_process
from bidarena.parallel.supervised_process import NO_OWNER, WorkerLostError, set_active_owner
from bidarena.simulation.market_spec import MarketSpec
from bidarena.utils.introspection import format_exception
from bidarena.utils.seeding import use_global_seed

SEAT_METRICS = (*OUTCOME_FIELDS, "score", "expected_score")
KPIS = ("show_ratio", "ad_show_ratio", "positive_ads", "negative_ads")  # One value for each game.
_MAX_CURVE_POINTS = 48
_GAMES_PER_BATCH = 8  # The games of a batch share one sample of the traffic.


class MatchSpec(NamedTuple):
    arena: Arena
    agents: Matchup
    day: int


class MatchResult(NamedTuple):
    spec: MatchSpec
    seating: Int64Array  # The side in each seat, as [game, seat].
    metrics: Float64Array  # [SEAT_METRICS + KPIS, game, seat]
    curves: Float64Array  # Cumulative sums, as [side, (budget, spend, welfare, wins), time point].
    forfeits: Mapping[int, str]  # Causes by side.


class MatchContext(NamedTuple):
    """The data that all matches share. A worker receives it once."""

    markets: Mapping[Arena, MarketSpec]  # Their `agents` take the seats of a side that forfeits.
    entrants: Mapping[str, Entrant]
    pairing: Pairing


def run_matches(context: bytes, timeout: float, specs: Sequence[MatchSpec]) -> list[MatchResult]:
    """Run a supervised job. `context` is a pickled `MatchContext`, and `timeout` is per call."""
    return [_run_match(context, timeout, spec) for spec in specs]


def _run_match(context: bytes, timeout: float, spec: MatchSpec) -> MatchResult:
    """Run the match, and restart it after each forfeit with `house` in that side's seats."""
    process, crashed_owners = get_supervised_process(), set[int]()
    forfeits: dict[int, str] = {}
    while True:
        try:
            result = process.call_function(_attempt_match, context, (spec, forfeits), timeout)
        except WorkerLostError as error:
            if not error.is_timeout and error.owner not in crashed_owners:
                crashed_owners.add(error.owner)  # The first crash may have an external cause.
                continue
            if error.owner == NO_OWNER:
                location = f"under mechanism {spec.arena.mechanism!r}, outside any agent's code"
                raise BidarenaError(
                    f"A worker process {error.problem} in two attempts, {location}."
                ) from None
            result = _Forfeit(error.owner, f"It {error.problem}.")
        if isinstance(result, MatchResult):
            return result
        forfeits[result.side] = sanitize_cause(result.cause)


def check_markets(context: MatchContext, _: None) -> None:
    """Simulate the first tick of every market, which raises if its mechanism fails."""
    for market in context.markets.values():
        simulator = market.make_simulator([market.get_day_id(0)])
        simulator.step(simulator.collect_bids())


class _Forfeit(NamedTuple):
    side: int
    cause: str


def _attempt_match(
    context: MatchContext, request: tuple[MatchSpec, dict[int, str]]
) -> MatchResult | _Forfeit:
    """Run the match in the child process, until it ends or another side forfeits."""
    runner = _MatchRunner(context, *request)
    try:
        return runner.run_games()
    except BaseException as error:  # This includes an agent's `sys.exit`.
        if runner.active_side == NO_OWNER:
            raise
        return _Forfeit(runner.active_side, _format_cause(error))


def _format_cause(error: BaseException) -> str:
    if isinstance(error, AgentCallError):
        return f"At tick {error.tick}, it {error.problem}"
    return str(error) if isinstance(error, AgentError) else f"It raised {format_exception(error)}"


class _MatchRunner:
    """Runs the games of one match, and tracks the side whose code is running."""

    def __init__(self, context: MatchContext, spec: MatchSpec, forfeits: dict[int, str]) -> None:
        self._spec, self._pairing, self.active_side = spec, context.pairing, NO_OWNER
        self._market = context.markets[spec.arena]
        self._day = self._market.get_day_id(spec.day)
        self._entrants = [context.entrants[name] for name in spec.agents]
        load_errors = enumerate(entrant.load_error for entrant in self._entrants)
        self._forfeits = forfeits | {side: error for side, error in load_errors if error}

    def run_games(self) -> MatchResult:
        side_count, seat_count = len(self._entrants), self._market.scenario.advertisers
        seating = self._pairing.assign_seats(side_count, seat_count, self._day)
        batches = np.split(seating, range(_GAMES_PER_BATCH, len(seating), _GAMES_PER_BATCH))
        parts = [_compute_metrics(self._run_batch(batch), batch, side_count) for batch in batches]
        metrics = np.concatenate([batch_metrics for batch_metrics, _ in parts], 1)
        curves = np.sum([batch_curves for _, batch_curves in parts], 0)
        score_rows = slice(SEAT_METRICS.index("score"), len(SEAT_METRICS))
        metrics[score_rows, np.isin(seating, list(self._forfeits))] = 0
        curves[list(self._forfeits)] = 0
        return MatchResult(self._spec, seating, metrics, curves, self._forfeits)

    def _activate_side(self, side: int, is_loading: bool = False) -> None:
        self.active_side = NO_OWNER if side in self._forfeits else side
        set_active_owner(self.active_side, is_loading)

    def _run_batch(self, seating: Int64Array) -> LiveSimulator:
        """Simulate the games of `seating` to the end of the day.

        Each game has its own copy of an agent. A shared copy would see its opponents' values,
        since it holds their seats in another game.
        """
        bindings, agent = [], self._market.agents
        for side, name in enumerate(self._spec.agents):
            self._activate_side(side, is_loading=True)
            for game, seat_sides in enumerate(seating):
                if side in self._forfeits:
                    agent = self._market.agents
                elif game == 0 or agent.has_functions:  # `bind_agents` cannot copy a function.
                    agent = self._entrants[side].deserialize_agent(self._spec.arena.scenario)
                seats = np.flatnonzero(seat_sides == side)
                game_bindings = agent.bind_agents(game * len(seat_sides) + seats, seats)
                bindings += [binding._replace(name=name) for binding in game_bindings]
        self._activate_side(NO_OWNER)
        with use_global_seed(int(self._day.get_key(RandomStream.GLOBAL_GENERATORS))):
            simulator = self._market.make_simulator([self._day] * len(seating), bindings)
            runners = simulator.agent_runners
            sides = [int(seating.flat[runner.seats.columns[0]]) for runner in runners]
            while not simulator.done:
                bids = []
                for runner, side in zip(runners, sides, strict=True):
                    self._activate_side(side)
                    bids.append(simulator.request_bids(runner))
                self._activate_side(NO_OWNER)
                simulator.step(bids)
        return simulator


def _compute_metrics(
    simulator: LiveSimulator, seating: Int64Array, side_count: int
) -> tuple[Float64Array, Float64Array]:
    """Return the `metrics` and `curves` of a `MatchResult`, for one finished batch of games."""
    sums, scenario, outcomes = simulator.ledger.sums, simulator.scenario, simulator.get_outcomes()
    metrics = np.reshape([getattr(outcomes, name) for name in SEAT_METRICS], (-1, *seating.shape))
    impression_count = max(sums[-1, totals.VOLUME, 0], 1)
    kpis = np.full((len(KPIS), *seating.shape), np.nan)
    wins = sums[-1, totals.WINS].reshape(seating.shape).sum(1, keepdims=True)
    kpis[0] = wins / impression_count / scenario.slots
    if isinstance(simulator, PageSimulator):
        usage = np.array([controller.usage for controller in simulator.controllers])
        kpis[1:] = usage.T[[WITH_ADS, POSITIVE, NEGATIVE], :, None] / impression_count

    point_count = min(scenario.ticks, _MAX_CURVE_POINTS)
    points = sums[np.linspace(0, scenario.ticks, point_count + 1).astype(int)[1:]]
    welfare = points[:, totals.EXPECTED_CONVERSIONS] * outcomes.target_cpa
    budgets = np.broadcast_to(outcomes.budget, welfare.shape)
    curves = np.array([budgets, points[:, totals.SPEND], welfare, points[:, totals.WINS]])
    side_curves = [curves[..., seating.ravel() == side].sum(2) for side in range(side_count)]
    return np.concatenate([metrics, kpis]), np.array(side_curves)
