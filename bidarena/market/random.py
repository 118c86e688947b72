"""Keyed randomness: every draw is a pure function of a key and a counter.

A root key is a cryptographic hash of (split, seed, day, stream), so no stream's key can be derived
from another's. `fold_in` derives a subkey for a tick, an impression or an advertiser.
"""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, get_args

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from bidarena.market.cpu.jit import bits_to_float, float_to_bits, fma, inline, kernel
from bidarena.utils.validation import check_choice, check_int

Split = Literal["train", "validation", "benchmark"]


class RandomStream(StrEnum):
    """The independent uses of randomness. The values are hashed into keys, so never change one."""

    ADVERTISER_FACTOR = "own factor"
    AGENT_KEYS = "agents"
    BEHAVIOR_POLICY = "behaviour"
    BUDGET_SCALES = "budgets"
    CAMPAIGN = "campaign"
    CATEGORY_FACTOR = "category factor"
    CONVERSION = "conversion"
    CONVERSION_BIAS = "bias"
    EXCLUSIONS = "exclusions"
    EXPOSURE = "exposure"
    GLOBAL_GENERATORS = "agents' own streams"
    INITIAL_WEIGHTS = "weights"
    LANDSCAPE_CONVERSIONS = "fresh conversions"
    LEARNER_SEAT = "seat"
    LOG_IMPORT = "logged"
    PAGES = "pages"
    RANDOM_MARKET = "varied market"
    SEAT_ASSIGNMENT = "seating"
    SHARED_VALUE_FACTOR = "shared"
    SIGMA = "sigma"
    SIGMA_LEVEL = "sigma level"
    TIE_BREAKS = "lots"
    TRAINING_BATCHES = "batches"
    TRAINING_BIDS = "practice bids"
    VALUES = "values"
    VALUE_STD = "spread"
    VOLUME = "volume"


@dataclass(frozen=True)
class DayId:
    """The identifier of a day, which determines its traffic and all of its random outcomes.

    Attributes:
        seed: A non-negative integer that selects a sequence of days.
        day: The index of the day in that sequence, from 0.
        split: "train", "validation" or "benchmark". Each split has independent random streams.

    Raises:
        BidarenaError: If `seed` or `day` is not a non-negative integer, or `split` is unknown.
    """

    seed: int = 0
    day: int = 0
    split: Split = "train"

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", check_int("seed", self.seed, 0))
        object.__setattr__(self, "day", check_int("day", self.day, 0))
        check_choice("split", self.split, get_args(Split))

    def get_key(self, stream: str) -> uint64:
        """Derive the root key of one random stream on this day.

        Args:
            stream: A `RandomStream`, or any other name for an independent stream.

        Returns:
            A 64-bit key, which can also seed a NumPy generator.
        """
        text = f"{self.split}/{self.seed:x}/{self.day:x}/{stream}"
        return uint64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()))


@inline
def fold_in(key: Any, counter: Any) -> uint64:
    """Hash `key` and `counter` to 64 random bits.

    The hash is the SplitMix64 finalizer (Steele et al. 2014), with Stafford's constants.
    The counter enters by xor, not by addition, so that no stream is a shifted copy of another.
    """
    x = uint64(key) ^ ((uint64(counter) + uint64(1)) * uint64(0x9E3779B97F4A7C15))
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@inline
def get_high_word(bits: Any) -> uint32:
    """Return the upper 32 of 64 `bits`."""
    return uint32(bits >> uint64(32))


@inline
def bits_to_uniform(bits: Any) -> float32:
    """Convert 64 random bits to a uniform on [0, 1). The scale factor prevents rounding to 1."""
    return float32(int32(bits >> uint64(33))) * float32(2.0**-31 - 2.0**-55)


@inline
def scramble_word(word: Any, key: Any) -> uint32:
    """Derive 32 random bits for the 64-bit `key` from a random `word` that many keys share.

    This takes a third of the operations of `fold_in`, and fits twice as many SIMD lanes.
    """
    x = uint32(word * (uint32(key) | uint32(1)) + get_high_word(key))
    return uint32(uint32(x ^ (x >> uint32(16))) * uint32(0x7FEB352D))


# Chebyshev fits, highest power first, accurate to 5e-7. The libm functions do not vectorize.
# fmt: off
_LOG = (0.197907015, -0.322524958, 0.345564121, -0.398266958,
        0.499378139, -0.66669212, 1.0000075, -1.99999994)  # -2 ln(1 + t) / t
_SIN = (0.000151671704, -0.00467414384, 0.0796899183, -0.64596376, 1.57079632)  # sin(pi x/2) / x
_COS = (0.000858134467, -0.0208105152, 0.253650674, -1.2336982, 0.999999953)  # cos(pi x/2)
# fmt: on
_SQRT_HALF_BITS = 0x3F3504F3  # sqrt(1/2) as a float32.


@inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    """Evaluate the polynomial at `x` by Horner's method, highest power first."""
    total = float32(coefficients[0])
    for index in range(1, len(coefficients)):
        total = fma(total, x, float32(coefficients[index]))
    return total


@inline
def compute_squared_radius(word: Any) -> Any:
    """Compute the Box-Muller (1958) squared radius, -2 ln(uniform), from the 32 bits of `word`."""
    # Split a uniform on (0, 1] into 2^-exponent x (1 + t), with 1 + t in [sqrt(1/2), sqrt(2)).
    offset = int32(float_to_bits(float32(int32((word >> uint32(1)) | uint32(1)))) - _SQRT_HALF_BITS)
    t = bits_to_float(int32((offset & 0x7FFFFF) + _SQRT_HALF_BITS)) - float32(1)
    exponent = float32(int32(31 - (offset >> 23)))
    return fma(exponent, float32(2 * np.log(2.0)), t * _evaluate_polynomial(_LOG, t))


@inline
def compute_normal_pair(squared_radius: Any, word: Any) -> tuple[float32, float32]:
    """Complete the Box-Muller transform: return two normals, at the angle that `word` encodes."""
    # The top bit selects a half of the circle, and the other bits an angle within it.
    sign_bit = word & uint32(0x80000000)
    radius = bits_to_float(int32(float_to_bits(np.sqrt(squared_radius)) ^ sign_bit))
    x = float32(int32(word << uint32(1))) * float32(2.0**-31)
    cosine, sine = _evaluate_polynomial(_COS, x * x), x * _evaluate_polynomial(_SIN, x * x)
    return radius * cosine, radius * sine


@inline
def bits_to_normal(bits: Any) -> float32:
    """Convert 64 random bits to a standard normal variate."""
    return compute_normal_pair(compute_squared_radius(get_high_word(bits)), uint32(bits))[0]


@kernel
def fold_in_range(keys: NDArray[uint64], start: int, length: int) -> NDArray[uint64]:
    """Fold the counters `start` to `start + length - 1` into each key, giving [key, length]."""
    out = np.empty((len(keys), length), uint64)
    for row in range(len(keys)):
        for column in range(length):
            out[row, column] = fold_in(keys[row], start + column)
    return out


def generate_random_bits(
    key: uint64, rows: int, columns: int, first_row: int = 0
) -> NDArray[uint64]:
    """Generate 64 random bits per (row, column). An element does not depend on the shape."""
    return fold_in_range(fold_in_range(np.array([key]), first_row, rows)[0], 0, columns)


def to_uniform_array(bits: NDArray[uint64]) -> NDArray[np.float64]:
    """Convert each element of `bits` to a uniform variate on the open interval (0, 1)."""
    return ((bits >> uint64(12)) + 0.5) * 2.0**-52


@kernel
def to_normal_array(bits: NDArray[uint64]) -> NDArray[np.float64]:
    """Convert each element of the 2-D array `bits` to a standard normal variate."""
    out = np.empty(bits.shape)
    for row in range(bits.shape[0]):
        for column in range(bits.shape[1]):
            out[row, column] = bits_to_normal(bits[row, column])
    return out
