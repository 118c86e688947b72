"""The user response model: which slots are exposed, and which exposed ads convert."""

import copy
import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from bidarena.market import random
from bidarena.market.arrays import Float32Array, Float64Array, Int64Array
from bidarena.market.cpu.jit import inline, kernel
from bidarena.market.random import DayId, RandomStream, fold_in, generate_random_bits

EXPOSURE, CONVERSION, SIGMA = range(3)  # Indices into `ResponseModel.keys`.
_MAX_SIGMA_RATIO = 0.3
_MAX_LIFT = 1.25  # Exceeds 1 + 0.3 x 0.73, the hidden bias's largest factor on a value.

# Maps advertiser indices and their values, as [advertiser, impression], to the values' sigmas.
SigmaSource = Callable[[Int64Array, Float32Array], Float32Array]


class ResponseModel:
    """One day's exposure and conversion randomness, which all markets on that day share.

    An exposed ad converts with probability value + bias x sigma.

    Attributes:
        keys: The random keys, indexed by `EXPOSURE`, `CONVERSION` and `SIGMA`.
        reach: Each slot's probability of exposure.
        sigma_level: Each advertiser's typical ratio of sigma to value.
        bias: Each advertiser's hidden conversion bias, in sigmas.
    """

    def __init__(self, advertiser_count: int, reach: Float64Array, day: DayId) -> None:
        streams = (RandomStream.EXPOSURE, RandomStream.CONVERSION, RandomStream.SIGMA)
        self.keys: NDArray[uint64] = np.array([day.get_key(stream) for stream in streams])
        self.reach = reach.astype(float32)
        bits = generate_random_bits(day.get_key(RandomStream.SIGMA_LEVEL), 1, advertiser_count)
        level = abs(0.15 + 0.06 * random.to_normal_array(bits)[0])
        self.sigma_level = np.where(level > _MAX_SIGMA_RATIO, 0.2, level).astype(float32)
        # The bias is the mean of a standard normal that is truncated to [-lower, upper].
        bits = generate_random_bits(day.get_key(RandomStream.CONVERSION_BIAS), 2, advertiser_count)
        lower, upper = bounds = 2 * random.to_uniform_array(bits)
        mass = [math.erf(a / 2**0.5) + math.erf(b / 2**0.5) for a, b in bounds.T]
        density_gap = np.exp(-(lower**2) / 2) - np.exp(-(upper**2) / 2)
        self.bias: Float32Array = (density_gap * math.sqrt(2 / math.pi) / mass).astype(float32)

    @property
    def conversion_lift(self) -> Float64Array:
        """Each advertiser's mean ratio of true conversion probability to value."""
        z = np.linspace(-5, 5, 201)
        ratios = np.minimum(abs(np.outer(self.sigma_level, 1 + z / 2)), _MAX_SIGMA_RATIO)
        return 1 + self.bias.astype(float) * np.average(ratios, axis=1, weights=np.exp(-(z**2) / 2))

    def get_sigma_source(self, tick: int) -> SigmaSource:
        """Return the function that samples the sigmas of the values of `tick`."""
        return partial(_sample_sigmas, self.keys[SIGMA], tick, self.sigma_level)

    def copy_without_bias(self) -> ResponseModel:
        """Return a copy with zero `bias`, for a log, whose hidden biases are unknown."""
        model = copy.copy(self)
        model.bias = np.zeros_like(self.bias)
        return model

    def copy_with_full_exposure(self) -> ResponseModel:
        """Return a copy with a single slot, which is always exposed."""
        model = copy.copy(self)
        model.reach = np.ones(1, float32)
        return model


@inline
def derive_tick_keys(keys: NDArray[uint64], tick: int) -> tuple[uint64, uint64, uint64]:
    """Return the exposure, conversion and sigma keys of `tick`, from `ResponseModel.keys`."""
    exposure_key, conversion_key = fold_in(keys[EXPOSURE], tick), fold_in(keys[CONVERSION], tick)
    return exposure_key, conversion_key, fold_in(keys[SIGMA], tick)


@inline
def _pack_counter(impression: int, advertiser: int) -> int:
    return (impression << 16) + advertiser


@inline
def sample_exposure_uniform(tick_key: uint64, impression: int) -> float32:
    """Sample the uniform that exposes every slot whose `reach` exceeds it.

    All slots share the sample, so a slot is exposed only if the slots above it are.
    """
    return random.bits_to_uniform(fold_in(tick_key, impression))


@inline
def sample_conversion_uniform(tick_key: uint64, impression: int, advertiser: int) -> float32:
    """Sample the uniform that decides an exposed ad's conversion, independently of its slot."""
    return random.bits_to_uniform(fold_in(tick_key, _pack_counter(impression, advertiser)))


@inline
def _sample_sigma_ratio(key: uint64, impression: int, advertiser: int, level: float32) -> float32:
    """Sample an impression's ratio of sigma to value: min(|N(level, level / 2)|, 0.3)."""
    z = random.bits_to_normal(fold_in(key, _pack_counter(impression, advertiser)))
    return min(abs(level + level * float32(0.5) * z), float32(_MAX_SIGMA_RATIO))


@inline
def sample_conversion(
    uniform: float32,
    value: float32,
    sigma_key: uint64,
    impression: int,
    advertiser: int,
    sigma_level: float32,
    bias: float32,
) -> bool | np.bool_:
    """Return whether an exposed ad converts, given its `sample_conversion_uniform`."""
    if uniform >= value * float32(_MAX_LIFT):  # Nearly always true, so sigma is rarely sampled.
        return False
    sigma_ratio = _sample_sigma_ratio(sigma_key, impression, advertiser, sigma_level)
    return uniform < value + value * sigma_ratio * bias


@kernel
def sample_exposed_slots(
    keys: NDArray[uint64], tick: int, reach: Float32Array, volume: int
) -> NDArray[np.int8]:
    """Sample the number of exposed slots of each of the `volume` impressions of `tick`."""
    tick_key, exposed_counts = fold_in(keys[EXPOSURE], tick), np.zeros(volume, np.int8)
    for probability in reach:
        for i in range(volume):
            exposed_counts[i] += sample_exposure_uniform(tick_key, i) < probability
    return exposed_counts


@kernel
def _sample_sigmas(
    key: uint64, tick: int, levels: Float32Array, advertisers: Int64Array, values: Float32Array
) -> Float32Array:
    """Sample the sigma of each of `values`, whose rows belong to `advertisers`."""
    tick_key, sigmas = fold_in(key, tick), np.empty(values.shape, float32)
    for row in range(len(values)):
        advertiser, level = advertisers[row], levels[advertisers[row]]
        row_values, row_sigmas = values[row], sigmas[row]
        for i in range(len(row_values)):
            row_sigmas[i] = row_values[i] * _sample_sigma_ratio(tick_key, i, advertiser, level)
    return sigmas
