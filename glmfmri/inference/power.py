"""The power of tests of a mean, of two equal groups and of a correlation, and a pilot's effect."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

PlannedTest = Literal["mean", "groups", "correlation"]

_MOST_SUBJECTS = 10**8
_UPPER_TAIL = 0.975


@dataclass(frozen=True)
class PowerOf:
    """A `test` at the level `alpha`, which has 1 or 2 `tails`."""

    test: PlannedTest
    alpha: float
    tails: int

    @property
    def sizes(self) -> range:
        """The numbers of subjects that the test can have. Two groups are equal."""
        return range(2 if self.test == "mean" else 4, _MOST_SUBJECTS, 1 + (self.test == "groups"))

    def at(self, effect: float, subjects: ArrayLike) -> np.ndarray:
        """The power with these numbers of `subjects`, for a Cohen's d or an r of at least 0."""
        n, tail = np.asarray(subjects), self.alpha / self.tails
        shifts = [effect, -effect][: self.tails]
        if self.test == "correlation":
            chances = [
                stats.norm.sf(stats.norm.isf(tail), np.arctanh(r) * (n - 3) ** 0.5) for r in shifts
            ]
        else:
            groups = self.sizes.step
            critical = stats.t.isf(tail, n - groups)
            chances = [stats.nct.sf(critical, n - groups, d * n**0.5 / groups) for d in shifts]
        return np.sum(chances, axis=0)

    def needs(self, effect: float, power: float) -> float:
        """The fewest subjects that give this `power`, or infinity if no real study could."""
        index = bisect_left(self.sizes, power, key=lambda n: float(self.at(effect, n)))
        return self.sizes[index] if index < len(self.sizes) else math.inf


def pilot_effect(test: PlannedTest, samples: list[np.ndarray]) -> tuple[float, float, float]:
    """Cohen's d or Pearson's r of one or two `samples`, and the ends of its 95% interval.

    The interval of d holds the noncentralities that the observed t does not reject.
    """
    if test == "correlation":
        correlation = stats.pearsonr(*samples)
        return correlation.statistic, *correlation.confidence_interval()
    observed = stats.ttest_ind(*samples) if test == "groups" else stats.ttest_1samp(*samples, 0)
    t, scale = observed.statistic, math.sqrt(sum(1 / len(sample) for sample in samples))
    reach = 10 + 2 * abs(t)

    def end(tail: float) -> float:
        return optimize.brentq(
            lambda shift: stats.nct.sf(t, observed.df, shift) - tail, t - reach, t + reach
        )

    return t * scale, end(1 - _UPPER_TAIL) * scale, end(_UPPER_TAIL) * scale
