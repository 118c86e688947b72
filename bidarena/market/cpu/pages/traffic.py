"""The traffic of a page market: each page's query, user and candidate ads."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int16, int32, uint32, uint64
from numpy.typing import NDArray

from bidarena.market import random
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array, make_readonly
from bidarena.market.cpu.jit import bits_to_float, borrow_array, fma, inline, kernel
from bidarena.market.random import DayId, RandomStream, bits_to_uniform, fold_in, scramble_word
from bidarena.market.scenario import Scenario
from bidarena.market.traffic_models.generator import sample_tick_volumes, sample_value_parameters

TYPICAL_PROPENSITY = 0.1
_AFFINITY, _RELEVANCE_NOISE = 0.7, 0.3  # relevance = 0.7 cos(topic - category) + U(-0.3, 0.3)
# ln(propensity) = ln(0.1) + 0.4 relevance + 0.3 N(0, 1) per ad + 0.2 N(0, 1) per user
_RELEVANCE_WEIGHT, _AD_STD, _USER_STD = 0.4, 0.3, 0.2
_RETRIEVAL_BIAS = 0.6  # Retrieval is proportional to 1 + 0.6 cos(topic - category).


class PageBatch(NamedTuple):
    """Read-only arrays with one row per page. Columns past a page's candidates hold -1 or 0.

    Attributes:
        ads: The candidates' advertiser indices, with shape [page, candidate].
        values: The conversion probabilities per click, with the same shape.
        propensity: The click propensities (q in the docs), with the same shape.
        relevance: The relevance to the query, from -1 to 1, with the same shape.
        topic: The query's position on the circle of categories, from 0 to 1.
        user: The user's tendency to click, as a standard normal.
        tie_break_keys: The key that, folded with an advertiser index, gives its priority in a tie.
    """

    ads: NDArray[int16]
    values: Float32Array
    propensity: Float32Array
    relevance: Float32Array
    topic: Float32Array
    user: Float32Array
    tie_break_keys: NDArray[uint64]

    def take(self, rows: slice | Int64Array) -> PageBatch:
        """Return the pages at `rows`."""
        arrays: tuple[NDArray[Any], ...] = self
        return PageBatch(*(make_readonly(array[rows]) for array in arrays))


class PageTraffic:
    """One day's pages. Any range of pages can be sampled independently of the others.

    `page_count` defaults to `scenario.impressions`. For a live market, `load_tick` sets `pages`,
    `volume`, `values` and `mean_value` to those of one tick.
    """

    def __init__(self, scenario: Scenario, day: DayId, page_count: int | None = None) -> None:
        assert scenario.page is not None
        self._ad_count = ad_count = scenario.advertisers
        settings = scenario.traffic_settings
        self.volumes = sample_tick_volumes(settings, day, page_count or scenario.impressions)
        self._means, self._stds = sample_value_parameters(settings, day)
        self._keys = (day.get_key(RandomStream.PAGES), day.get_key(RandomStream.TIE_BREAKS))
        self._min_candidates, self._max_candidates = scenario.page.retrieved or (ad_count, ad_count)
        categories, category_index = np.unique(scenario.category, return_inverse=True)
        angles = 2 * np.pi * category_index / len(categories)
        self._embeddings = np.array([np.cos(angles), np.sin(angles)], float32)
        # A stride that is coprime to `ad_count` visits every advertiser once.
        self._strides = np.flatnonzero(np.gcd(np.arange(1, ad_count + 1), ad_count) == 1) + 1

    def sample_pages(self, tick: int, start: int, stop: int) -> PageBatch:
        """Sample the pages of `tick` from index `start` up to `stop`."""
        shape = (stop - start, self._max_candidates)
        ads, tables = np.empty(shape, int16), np.empty((3, *shape), float32)
        features, tie_break_keys = np.empty((2, len(ads)), float32), np.empty(len(ads), uint64)
        args: Any = (tick, start, self._means[tick], self._stds[tick], self._embeddings)
        args += (self._strides, self._min_candidates, ads, tables, features, tie_break_keys)
        _sample_pages(*self._keys, *args)
        arrays: tuple[Any, ...] = (ads, *tables, *features, tie_break_keys)
        return PageBatch(*map(make_readonly, arrays))

    def load_tick(self, tick: int) -> None:
        """Sample all pages of `tick`, and make it the current tick."""
        self.volume = int(self.volumes[tick])
        self.pages = pages = self.sample_pages(tick, 0, self.volume)
        self.mean_value = _compute_means(pages.ads, pages.values, pages.propensity, self._ad_count)
        vars(self).pop("values", None)

    @cached_property
    def values(self) -> Float32Array:
        """The values that agents see, as [advertiser, page]: value x propensity, or 0 if absent."""
        pages, table = self.pages, np.zeros((self._ad_count + 1, self.volume), float32)
        table[pages.ads, np.arange(self.volume)[:, None]] = pages.values * pages.propensity
        return make_readonly(table[:-1])


@inline
def _approximate_exp(x: float32) -> float32:
    """Compute e^x to a relative error of 1e-5, with operations that vectorize."""
    exponent = np.floor(x * float32(1 / math.log(2)) + float32(0.5))
    t = fma(exponent, float32(-math.log(2)), x)
    tail = fma(fma(fma(t, float32(1 / 120), float32(1 / 24)), t, float32(1 / 6)), t, float32(0.5))
    power_of_two = bits_to_float(int32((int32(exponent) + 127) << 23))
    return fma(fma(tail, t, float32(1)), t, float32(1)) * power_of_two


@kernel
def _sample_pages(
    key: uint64,
    tie_break_key: uint64,
    tick: int,
    start: int,
    means: Float32Array,
    stds: Float32Array,
    embeddings: Float32Array,
    strides: Int64Array,
    min_candidates: int,
    ads: NDArray[int16],
    tables: Float32Array,
    features: Float32Array,
    tie_break_keys: NDArray[uint64],
) -> None:
    """Sample the pages of `tick` from `start` into the last four arguments.

    `embeddings` [(x, y), advertiser] holds the categories' positions on the unit circle. `tables`
    is [(value, propensity, relevance), page, candidate], and `features` is [(topic, user), page].
    """
    ads, tables = borrow_array(ads), borrow_array(tables)
    ad_count, max_candidates, tick_key = len(means), ads.shape[1], fold_in(key, tick)
    gathered = np.empty((4, max_candidates), float32)  # The parameters of one page's candidates.
    mean, std, ad_x, ad_y = gathered[0], gathered[1], gathered[2], gathered[3]
    ad_keys, candidate_keys = np.empty(ad_count, uint64), np.empty(max_candidates, uint64)
    for ad in range(ad_count):
        ad_keys[ad] = fold_in(~tick_key, ad)
    for page in range(len(ads)):
        page_key = fold_in(tick_key, start + page)
        topic = bits_to_uniform(fold_in(page_key, 0))
        user = random.bits_to_normal(fold_in(page_key, 1))
        features[0, page], features[1, page] = topic, user
        tie_break_keys[page] = fold_in(fold_in(tie_break_key, tick), start + page)
        x, y = float32(math.cos(2 * math.pi * topic)), float32(math.sin(2 * math.pi * topic))

        # Retrieval visits the advertisers in a random order, and prefers those near the topic.
        size_range = max_candidates - min_candidates + 1
        size = min_candidates + int(bits_to_uniform(fold_in(page_key, 2)) * size_range)
        if min_candidates == ad_count:  # Every page reuses what the first page gathered.
            filled, ad, stride = ad_count if page else 0, 0, 1
            for j in range(filled):
                ads[page, j] = j
        else:
            filled, ad = 0, int(bits_to_uniform(fold_in(page_key, 3)) * ad_count)
            stride = strides[int(bits_to_uniform(fold_in(page_key, 4)) * len(strides))]
        retrieval_word, step = random.get_high_word(fold_in(page_key, 5)), 0
        while filled < size:
            ads[page, filled], candidate_keys[filled] = ad, ad_keys[ad]
            mean[filled], std[filled] = means[ad], stds[ad]
            ad_x[filled], ad_y[filled] = embeddings[0, ad], embeddings[1, ad]
            similarity = x * embeddings[0, ad] + y * embeddings[1, ad]
            probability = (1 + _RETRIEVAL_BIAS * similarity) / (1 + _RETRIEVAL_BIAS)
            is_accepted = scramble_word(retrieval_word, ad_keys[ad]) < probability * 2.0**32
            filled += is_accepted | (ad_count - step <= size - filled)
            ad, step = ad + stride - ad_count * (ad + stride >= ad_count), step + 1

        bits, noise_word = fold_in(page_key, 6), random.get_high_word(fold_in(page_key, 7))
        values, propensity, relevance = tables[0, page], tables[1, page], tables[2, page]
        log_base = float32(math.log(TYPICAL_PROPENSITY) + _USER_STD * user)
        for j in range(size):
            radius_word = scramble_word(random.get_high_word(bits), candidate_keys[j])
            squared_radius = random.compute_squared_radius(radius_word)
            angle_word = scramble_word(uint32(bits), candidate_keys[j])
            z_value, z_click = random.compute_normal_pair(squared_radius, angle_word)
            noise = float32(int32(scramble_word(noise_word, candidate_keys[j])))
            noise *= float32(_RELEVANCE_NOISE * 2.0**-31)
            score = float32(_AFFINITY) * (x * ad_x[j] + y * ad_y[j]) + noise
            score = min(max(score, float32(-1)), float32(1))
            values[j] = min(max(fma(z_value, std[j], mean[j]), float32(0)), float32(1))
            log_q = log_base + float32(_RELEVANCE_WEIGHT) * score + float32(_AD_STD) * z_click
            propensity[j], relevance[j] = min(_approximate_exp(log_q), float32(1)), score
        for j in range(size, max_candidates):
            ads[page, j], values[j], propensity[j], relevance[j] = -1, 0, 0, 0


@kernel
def _compute_means(
    ads: NDArray[int16], values: Float32Array, propensity: Float32Array, ad_count: int
) -> Float64Array:
    """Compute each advertiser's mean of value x propensity over all pages."""
    sums = np.zeros(ad_count + 1)  # Index 0 collects the padding, whose advertiser is -1.
    for page in range(len(ads)):
        for j in range(ads.shape[1]):
            sums[uint64(ads[page, j] + 1)] += values[page, j] * propensity[page, j]
    return sums[1:] / max(len(ads), 1)
