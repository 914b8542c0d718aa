"""What every validation needs to judge null studies: a corrected finding, and a rate's limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

FALSE_DISCOVERY_RATE = 0.05
FALSE_ALARM = 0.01
NOMINAL = (0.05, 0.001, FALSE_DISCOVERY_RATE)
"""What a calibrated test gives for the three `null_rates`."""
HEADINGS = ["p < 0.05", "p < 0.001", "Any finding"]


def any_finding(p: ArrayLike) -> bool:
    """Whether any two-sided p-value survives Benjamini-Hochberg at 5%. NaN is not a test."""
    values = np.ravel(np.asarray(p, dtype=float))
    ordered = np.sort(values[~np.isnan(values)])
    ranks = np.arange(1, len(ordered) + 1)
    return bool(np.any(ordered * len(ordered) <= FALSE_DISCOVERY_RATE * ranks))


def limit(nominal: float, trials: int, cells: int = 1) -> float:
    """The highest rate that chance allows in any of `cells` rates, each from `trials` trials.

    If every true rate is `nominal`, all stay at or below the limit 99% of the time. The trials
    must be independent, which studies are and neighbouring voxels are not.
    """
    return float(stats.binom.isf(FALSE_ALARM / cells, trials, nominal) / trials)


def margin(values: Sequence[float], cells: int, least_error: float = 0.0) -> float:
    """How far chance can move the mean of independent `values`, in any of `cells` such means."""
    error = max(float(stats.sem(values)), least_error)
    return float(stats.t.isf(FALSE_ALARM / cells, len(values) - 1) * error)


def null_rates(p: np.ndarray, places: int) -> np.ndarray:
    """Rejections at 5% and 0.1% among independent two-sided `p`, and the share with any finding.

    For the last, each run of `places` values is one study's map.
    """
    studies = p[: len(p) // places * places].reshape(-1, places)
    tested = p[np.isfinite(p)]
    return np.array(
        [np.mean(tested < 0.05), np.mean(tested < 0.001), np.mean([*map(any_finding, studies)])]
    )


def percent(share: float, nominal: float = 0.05) -> str:
    """A percentage, with a digit more in the far tail, and nothing for NaN."""
    return "" if np.isnan(share) else f"{100 * share:.{2 if nominal < 0.01 else 1}f}"


def spell(rates: Sequence[float]) -> str:
    """The three `null_rates` as percentages."""
    return ", ".join(map(percent, rates, NOMINAL))


@dataclass
class Verdict:
    """Rates and other checks. A rate's limits follow from its trials and the number of rates."""

    rates: list[tuple[str, float, float, int, float]] = field(default_factory=list)
    spread_rates: list[tuple[str, np.ndarray, float, int, float]] = field(default_factory=list)
    targets: dict[str, bool] = field(default_factory=dict)

    def rate(
        self, name: str, hits: ArrayLike, nominal: float, trials: int = 0, least: float = 0.0
    ) -> str:
        """Note the share of `hits`, and give it as a percentage. By default all are independent."""
        share = float(np.mean(hits))
        self.rates.append((name, share, nominal, trials or np.size(hits), least))
        return percent(share, nominal)

    def spread_rate(
        self, name: str, shares: ArrayLike, nominal: float, places: int, least: float = 0.0
    ) -> str:
        """The same for each study's share of its `places`, which may err together.

        The standard error comes from the spread over studies, but is at least the binomial one.
        """
        self.spread_rates.append((name, np.asarray(shares, float), nominal, places, least))
        return percent(np.mean(shares), nominal)

    def null_rates(self, name: str, rates: Sequence[float], tests: int, places: int) -> str:
        """Note and spell the `null_rates` of so many independent `tests`, in maps of `places`."""
        trials = tests, tests, tests // places
        for heading, share, nominal, count in zip(HEADINGS, rates, NOMINAL, trials, strict=True):
            self.rate(f"{name}, {heading}", share, nominal, count)
        return spell(rates)

    def mean(self, *words: str) -> float:
        """The mean of the noted rates whose names have all these words."""
        noted = [*self.rates, *self.spread_rates]
        shares = [np.mean(share) for name, share, *_ in noted if all(w in name for w in words)]
        return float(np.mean(shares))

    def missed(self) -> list[str]:
        """The rates that are out of their limits, and the other checks that fail."""
        cells, judged = len(self.rates) + len(self.spread_rates), []
        for name, share, nominal, trials, least in self.rates:
            low = max(stats.binom.ppf(FALSE_ALARM / cells, trials, least) / trials, 0)
            judged.append((name, share, low, limit(nominal, trials, cells)))
        for name, shares, nominal, places, least in self.spread_rates:
            binomial = limit(nominal, len(shares) * places, cells)
            chance = margin(shares, cells)
            judged.append((name, shares.mean(), least - chance, max(nominal + chance, binomial)))
        return [name for name, is_met in self.targets.items() if not is_met] + [
            f"{name}, {share:.3%} outside {low:.3%}–{high:.3%}"
            for name, share, low, high in judged
            if not low <= share <= high
        ]
