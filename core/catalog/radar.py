"""Radar backscatter in its two units.

Backscatter is averaged and resampled as linear power, and only then converted to decibels.
"""

import numpy as np

from ..grid import Array

MIN_POWER = 1e-5  # -50 dB, far below the noise; removing the noise leaves zeros over calm water


def to_decibels(power: Array) -> Array:
    decibels: Array = 10 * np.log10(power.clip(min=MIN_POWER))
    return decibels


def to_power(decibels: Array) -> Array:
    power: Array = 10 ** (decibels / 10)
    return power
