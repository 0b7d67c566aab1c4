"""Which of two optimisers did better, by Welch's t-test on their runs."""

import statistics
from collections.abc import Sequence

from scipy.special import stdtr

SIGNIFICANCE = 0.05


def welch_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """The two-sided chance of means this far apart if there is no real difference. One run alone shows nothing."""
    if min(len(first), len(second)) < 2:
        return 1.0
    difference = statistics.mean(first) - statistics.mean(second)
    shares = [(statistics.variance(runs) / len(runs), len(runs)) for runs in (first, second)]
    squared_error = sum(share for share, _ in shares)
    if squared_error == 0:  # As when both always reach the optimum; scipy.stats gives NaN and warns.
        return float(difference == 0)
    freedom = 1 / sum((share / squared_error) ** 2 / (count - 1) for share, count in shares)
    return float(2 * stdtr(freedom, -abs(difference) / squared_error**0.5))


def beats(first: Sequence[float], second: Sequence[float]) -> bool:
    return statistics.fmean(first) > statistics.fmean(second) and welch_p_value(first, second) < SIGNIFICANCE


def win_matrix(contests: Sequence[Sequence[Sequence[float]]], entrants: int) -> list[list[int]]:
    """In how many contests the row beat the column. A contest holds each entrant's runs on one space and budget."""
    return [
        [sum(beats(runs[row], runs[column]) for runs in contests) for column in range(entrants)]
        for row in range(entrants)
    ]
