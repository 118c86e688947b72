"""`DayPool`: recorded days held in memory, from which campaigns are sampled for replay."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bidarena.data.day_source import DaySource
from bidarena.errors import BidarenaError
from bidarena.market.cpu.bid_landscape import BidLandscape
from bidarena.market.cpu.recording import check_recording_size
from bidarena.market.recorded_day import RecordedDay
from bidarena.utils.validation import check_memory_limit

_THREAD_COUNT = 2  # Tabulating a day takes several times as long as simulating it.


class DayPool:
    """The campaigns of every day of a source. A campaign is one seat on one day.

    Args:
        source: The days.
        protocol: `"replay"` or `"threshold"`.
        max_ratio: The highest ratio of bid multiplier to target CPA to tabulate in `landscape`.
            With None, the days are kept in full as `recorded_days`, for exact replay.

    Attributes:
        day_index: The index of each campaign's day in `source`.
        advertiser_index: The index of each campaign among the advertisers of its day.
        advertiser: Each campaign's advertiser number, which in a log may differ from that index.
        max_target_cpa: The highest target CPA of any campaign.
        ticks: The number of ticks in each day.
        max_volume: An upper bound on the number of impressions in a tick.
        recorded_days: The days, or an empty list if they are tabulated.
        landscape: The campaigns' bid landscapes, or None if `max_ratio` is None.
    """

    def __init__(self, source: DaySource, protocol: str, max_ratio: float | None) -> None:
        self._source = source  # The source may own the temporary files that the days map.
        day_count = source.day_count
        first_day = source.get_recorded_day(0).adapt_to_protocol(protocol)
        if source.market is None:  # Logged days may differ in shape. Simulated days do not.
            templates = [source.get_recorded_day(index) for index in range(day_count)]
            self.max_volume = max(len(tick.seen) for day in templates for tick in day.ticks)
        else:
            templates, self.max_volume = [first_day] * day_count, source.market.scenario.max_volume
        if len(lengths := sorted({len(day.ticks) for day in templates})) > 1:
            raise BidarenaError(f"All days must have the same number of ticks, got {lengths}.")
        self.day_index = np.repeat(np.arange(day_count), [len(day.budget) for day in templates])
        self.advertiser_index = np.concatenate([np.arange(len(day.budget)) for day in templates])
        self.advertiser = np.concatenate([day.advertiser for day in templates])
        self.max_target_cpa = max(day.target_cpa.max() for day in templates)
        self.ticks = len(first_day.ticks)
        del templates

        days = (
            source.get_recorded_day(index).adapt_to_protocol(protocol) if index else first_day
            for index in range(day_count)
        )
        self.recorded_days: list[RecordedDay] = []
        self.landscape: BidLandscape | None = None
        if max_ratio is None:
            if source.market:
                check_recording_size(source.market.scenario, day_count)
            self.recorded_days = list(days)
        else:
            byte_count = BidLandscape.estimate_bytes(len(self.day_index), self.ticks, max_ratio)
            check_memory_limit(byte_count, f"A pool of {day_count:,} days")
            self.landscape = BidLandscape.concatenate(
                _tabulate_days(days, max_ratio), len(self.day_index)
            )


def _tabulate_days(days: Iterable[RecordedDay], max_ratio: float) -> Iterator[BidLandscape]:
    """Yield each day's landscape. This thread simulates `days`, and workers run only kernels."""
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        futures = []
        for day in days:
            futures.append(executor.submit(BidLandscape.from_recorded_day, day, max_ratio))
            if len(futures) > _THREAD_COUNT:
                yield futures.pop(0).result()
        yield from (future.result() for future in futures)
