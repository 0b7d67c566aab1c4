"""Whether two series of step times differ by more than they scatter."""

import math
from typing import NamedTuple

import polars as pl

# For normal values, the standard deviation is 1.4826 median absolute deviations, and a median's standard error is
# 1.2533 times a mean's.
_SIGMA_PER_MAD = 1.4826
_MEDIAN_ERROR = 1.2533
# Below this many values the median absolute deviation is too often near zero.
_LEAST_FOR_MAD = 8
# Student's t at 97.5%, for 1 to 10 degrees of freedom. SciPy would take longer to import than the analysis.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)


class Sample(NamedTuple):
    median: float
    error: float | None  # The median's standard error.
    size: int

    @classmethod
    def of(cls, values: pl.Series) -> "Sample":
        value = pl.first()
        robust = _SIGMA_PER_MAD * (value - value.median()).abs().median()
        sigma = robust if len(values) >= _LEAST_FOR_MAD else value.std()
        median, spread = values.to_frame().select(median=value.median(), sigma=sigma).row(0)
        return cls(median, None if spread is None else _MEDIAN_ERROR * spread / math.sqrt(len(values)), len(values))

    @classmethod
    def of_mean(cls, values: pl.Series) -> "Sample":
        """With the mean in place of the median, so that stalls count."""
        mean, spread = values.to_frame().select(mean=pl.first().mean(), sigma=pl.first().std()).row(0)
        return cls(mean, None if spread is None else spread / math.sqrt(len(values)), len(values))


def noise_s(a: Sample, b: Sample) -> float | None:
    """Half the width of the 95% interval of the medians' difference, after Welch. None if a side has one value."""
    if a.error is None or b.error is None:
        return None
    if not (variance := a.error**2 + b.error**2):
        return 0.0
    freedom = max(1, round(variance**2 / (a.error**4 / (a.size - 1) + b.error**4 / (b.size - 1))))
    return (_T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.5 / freedom) * math.sqrt(variance)
