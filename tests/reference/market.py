"""Unoptimized reference implementations of the kernels, from docs/concepts/market.md."""

import math
from types import SimpleNamespace

import numpy as np

from bidarena.market.cpu.response import ResponseModel

UINT64_MASK = 2**64 - 1
TOTAL_NAMES = ("wins", "spend", "conversions", "expected_conversions", "least_winning_cost")


def fold_in(key, *counters):
    x = int(key)
    for counter in counters:
        x ^= (int(counter) + 1) * 0x9E3779B97F4A7C15 & UINT64_MASK
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & UINT64_MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & UINT64_MASK
        x ^= x >> 31
    return x


def scramble_word(word, key):
    x = (word * (key % 2**32 | 1) + (key >> 32)) % 2**32
    return (x ^ x >> 16) * 0x7FEB352D % 2**32


def compute_normal_pair(radius_word, angle_word):
    """Apply the Box-Muller transform to two 32-bit words."""
    radius = math.sqrt(-2 * math.log(float(np.float32(radius_word >> 1 | 1)) / 2**31))
    radius *= -1 if angle_word >> 31 else 1
    angle = math.pi / 2 * ((2 * angle_word + 2**31) % 2**32 - 2**31) / 2**31
    return radius * math.cos(angle), radius * math.sin(angle)


def to_normal(bits):
    return compute_normal_pair(bits >> 32, bits % 2**32)[0]


def to_uniform(bits):
    return (bits >> 33) / 2**31


def sample_value(key, tick, impression, advertiser, mean, std):
    bits, pair_start = fold_in(key, 2 * tick, impression), advertiser - advertiser % 2
    z = compute_normal_pair(
        scramble_word(bits >> 32, fold_in(key, 2 * tick + 1, pair_start)),
        scramble_word(bits % 2**32, fold_in(key, 2 * tick + 1, pair_start + 1)),
    )
    return min(max(mean + std * z[advertiser % 2], 0), 1)


def sample_sigma_ratio(day, level, tick, impression, advertiser):
    z = to_normal(fold_in(day.get_key("sigma"), tick, (impression << 16) + advertiser))
    return min(abs(level + level / 2 * z), 0.3)


def sample_exposure_uniform(day, tick, impression):
    return to_uniform(fold_in(day.get_key("exposure"), tick, impression))


def sample_conversion(day, response, tick, impression, advertiser, value):
    """Return whether an exposed ad converts."""
    level = float(response.sigma_level[advertiser])
    sigma = value * sample_sigma_ratio(day, level, tick, impression, advertiser)
    bits = fold_in(day.get_key("conversion"), tick, (impression << 16) + advertiser)
    return to_uniform(bits) < value + sigma * response.bias[advertiser]


def clear_auction(mechanism, bids, priorities, slots, reserve):
    """Return one impression's (winner, price) pairs in slot order, and its least winning cost."""
    slots = 1 if mechanism == "second-price" else slots
    bidders = [a for a, bid in enumerate(bids) if bid >= reserve and bid > 0]
    bidders.sort(key=lambda a: (bids[a], priorities[a]), reverse=True)
    ranked_bids = [bids[a] for a in bidders] + [reserve] * (slots + 1)
    prices = ranked_bids if mechanism == "first-price" else ranked_bids[1:]
    return list(zip(bidders[:slots], prices, strict=False)), ranked_bids[slots]


def simulate_day(scenario, mechanism, day, values, bids):
    """Simulate `day` one impression at a time.

    `values` and `bids` have one [advertiser, impression] array per tick. The result has an
    [advertiser, tick] array for each of `TOTAL_NAMES`, the revenue, the number of times that a
    winner could not pay, and each tick's record.
    """
    seat_count = scenario.advertisers
    response = ResponseModel(seat_count, scenario.reach, day)
    reserve, spend = float(np.float32(scenario.reserve)), np.zeros(seat_count)
    totals = {name: np.zeros((seat_count, scenario.ticks)) for name in TOTAL_NAMES}
    result = SimpleNamespace(**totals, revenue=0.0, exhausted_count=0, records=[])
    for tick in range(scenario.ticks):
        volume = values[tick].shape[1]
        fields = ("bids", "slot", "price", "exposed", "converted")
        record = {field: np.zeros((seat_count, volume)) for field in fields}
        is_active = scenario.budget - spend >= np.minimum(0.1, 0.002 * scenario.budget)
        for i in range(volume):
            priorities = [fold_in(day.get_key("lots"), tick, i, a) for a in range(seat_count)]
            while True:
                active_bids = (bids[tick][:, i] * is_active).tolist()
                allocation, least_winning_cost = clear_auction(
                    mechanism, active_bids, priorities, scenario.slots, reserve
                )
                exhausted = [a for a, price in allocation if price > scenario.budget[a] - spend[a]]
                if not exhausted:
                    break
                is_active[exhausted[0]] = False
                result.exhausted_count += 1
            record["bids"][:, i] = active_bids
            result.least_winning_cost[:, tick] += least_winning_cost / volume
            for slot, (a, price) in enumerate(allocation):
                result.wins[a, tick] += 1
                record["slot"][a, i], record["price"][a, i] = slot + 1, price
                if sample_exposure_uniform(day, tick, i) >= scenario.reach[slot]:
                    continue
                value = float(values[tick][a, i])
                converted = sample_conversion(day, response, tick, i, a, value)
                spend[a] += price
                result.revenue += price
                result.spend[a, tick] += price
                result.expected_conversions[a, tick] += value
                result.conversions[a, tick] += converted
                record["exposed"][a, i], record["converted"][a, i] = 1, converted
        result.records.append(record)
    return result
