"""`PartGenerator`: simulates the days of one part of a generated dataset."""

import contextlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bidarena.agents import House
from bidarena.data import trajectories
from bidarena.data.behavior_policy import BehaviorPolicy
from bidarena.data.dataset import RAW_LOGS
from bidarena.data.formats.auctionnet.schema import RawLogWriter
from bidarena.market.cpu.live import LiveSimulator
from bidarena.market.random import RandomStream
from bidarena.simulation.market_spec import MarketSpec
from bidarena.simulation.run import split_into_batches
from bidarena.utils.files import atomic_path
from bidarena.utils.seeding import use_global_seed


@dataclass(frozen=True)
class PartGenerator:
    """A worker's task, which maps a range of days to the contents of their files.

    Attributes:
        market: The market, whose agents the behavior policy assigns to seats.
        agent_count: The length of the user's list of agents, including repeats.
        noise: The mean noise level of the trajectories that have noise.
        budget_scales: The lowest and the highest factor on a budget.
        writes_logs: Whether a raw log is produced too. A part is then a single day.
        directory: The dataset's directory, or None if workers may be on other machines.
    """

    market: MarketSpec
    agent_count: int
    noise: float
    budget_scales: tuple[float, float]
    writes_logs: bool
    directory: Path | None

    def __call__(self, days: range) -> tuple[bytes, bytes | None]:
        """Return the part as Parquet, and its raw log unless that was written to `directory`."""
        log = None
        if not self.writes_logs:
            table = self.simulate_part(days)
        elif self.directory:
            with atomic_path(get_log_path(self.directory, days[0])) as partial:
                table = self.simulate_part(days, partial)
        else:
            with tempfile.TemporaryDirectory(prefix="bidarena-") as directory:
                table = self.simulate_part(days, path := Path(directory, "log.parquet"))
                log = path.read_bytes()
        trajectories.write_trajectory_table(table.combine_chunks(), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes(), log

    def simulate_part(self, days: range, log_path: Path | None = None) -> pa.Table:
        """Return the trajectories of `days`, with the global generators seeded by the first day."""
        batches = split_into_batches(days, self.market.scenario, self.market.agents)
        seed = self.market.get_day_id(days[0]).get_key(RandomStream.GLOBAL_GENERATORS)
        with use_global_seed(int(seed)):
            return pa.concat_tables(self._simulate_days(batch, log_path) for batch in batches)

    def compute_settings(self) -> dict[str, Any]:
        """Return the manifest's settings. Simulating day 0 rejects failing code before a write."""
        revenue = float(self.simulate_part(range(1))["spend"].to_numpy().sum())
        settings = {
            "scenario": self.market.scenario.to_dict(),
            "agents": self.market.agents.get_names(np.arange(self.agent_count)),
            "house": House.version,
            "mechanism": self.market.mechanism.name,
            "seed": self.market.seed,
            "split": self.market.split,
            "noise": self.noise,
            "budget_scales": self.budget_scales,
            "logs": self.writes_logs,
            "first_day_revenue": revenue,
        }
        return json.loads(json.dumps(settings))

    def _simulate_days(self, days: range, log_path: Path | None = None) -> pa.Table:
        """Return the trajectories of `days`, and write the raw log of one day to any `log_path`."""
        market, scenario = self.market, self.market.scenario
        day_ids, seat_count = [market.get_day_id(day) for day in days], scenario.advertisers
        policy = BehaviorPolicy.from_days(
            day_ids, scenario, self.agent_count, self.noise, self.budget_scales
        )
        columns = np.arange(len(days) * seat_count)
        bindings = market.agents.bind_agents(columns, columns % seat_count, policy.agent_indices)
        budgets = policy.budget_scale.reshape(-1, seat_count) * scenario.budget
        simulator = market.make_simulator(day_ids, bindings, budgets)
        seats = simulator.all_seats
        if log_path is not None:
            writer = RawLogWriter(log_path, scenario, market.position_rule, days[0], seats)
            with contextlib.closing(writer):
                _run_logged_day(simulator, policy, writer)
        while not simulator.done:
            simulator.step([policy.add_noise(b, simulator.tick) for b in simulator.collect_bids()])
        day = np.repeat(days, seat_count)
        data = trajectories.extract_ledger_columns(simulator.ledger, seats, day)
        names, codes = np.unique(market.agents.get_names(policy.agent_indices), return_inverse=True)
        codes = np.repeat(codes.astype(np.int32), scenario.ticks)
        data["policy"] = pa.DictionaryArray.from_arrays(codes, names.tolist())
        data["noise"] = np.repeat(policy.noise, scenario.ticks)
        return trajectories.build_trajectory_table(data)


def get_log_path(directory: Path, day: int) -> Path:
    return directory / RAW_LOGS / f"day-{day:08d}.parquet"


def _run_logged_day(simulator: LiveSimulator, policy: BehaviorPolicy, writer: RawLogWriter) -> None:
    """Run `simulator` to the end of its one day, and pass each tick to `writer`."""
    columns = simulator.all_seats.columns
    recorder = simulator.add_recorder(columns)
    while not simulator.done:
        tick, budget_left = simulator.tick, simulator.ledger.budget_left.copy()
        impressions = simulator.get_impressions(simulator.select_seats(columns))
        batches = [policy.add_noise(batch, tick) for batch in simulator.collect_bids()]
        offered_bids = np.zeros_like(impressions.values)
        is_exhausted = budget_left < simulator.ledger.min_budget
        for seats, amounts, bids in batches:
            if bids is None:
                bids = amounts.astype(np.float32)[:, None] * impressions.values[seats.columns]
            offered_bids[seats.columns] = bids
        offered_bids[is_exhausted] = 0
        simulator.step(batches)
        done, record = is_exhausted | simulator.done, recorder.get_record()
        writer.write_tick(tick, budget_left, done, record, impressions.sigmas, offered_bids)
