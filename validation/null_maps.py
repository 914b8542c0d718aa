"""False positives in maps of p-values, and whether chance explains their excess.

Neighbouring voxels err together, so a rate's standard error comes from how much it differs between
independent studies. The limits allow for all the rates that a script judges.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import glmfmri as gf
from validation.rates import FALSE_DISCOVERY_RATE, HEADINGS, any_finding, limit, margin

LEVELS = (0.05, 0.001)
RATES_EACH = len(HEADINGS)


def group_p(maps: Sequence, method: str = "ols") -> np.ndarray:
    """The two-sided p-values of a group's mean."""
    p = gf.fit_group(list(maps), method=method).contrast("mean").p
    return 2 * np.minimum(p, 1 - p)


@dataclass(frozen=True)
class NullMaps:
    """Two-sided p-values of true nulls. Each independent study has one map or (maps, voxels)."""

    studies: Sequence[np.ndarray]

    def rates(self, level: float) -> list[float]:
        """Each study's share of rejected tests."""
        return [float(np.mean(p[np.isfinite(p)] < level)) for p in self.studies]

    @property
    def finding_share(self) -> float:
        """The share of maps in which anything survives the default correction."""
        return float(
            np.mean([any_finding(p) for maps in self.studies for p in np.atleast_2d(maps)])
        )

    def limits(self, cells: int) -> list[float]:
        """The highest `figures` that chance allows, if a script judges `cells` rates in all."""
        tests = sum(np.isfinite(p).sum() for p in self.studies)
        of_levels = [
            level + margin(self.rates(level), cells, np.sqrt(level * (1 - level) / tests))
            for level in LEVELS
        ]
        return [*of_levels, limit(FALSE_DISCOVERY_RATE, len(self.studies), cells)]

    @property
    def figures(self) -> list[float]:
        """The rates at 5% and at 0.1%, and `finding_share`."""
        return [*(float(np.mean(self.rates(level))) for level in LEVELS), self.finding_share]

    def holds(self, cells: int) -> bool:
        """Whether no figure is above its limit."""
        return bool(np.all(np.less_equal(self.figures, self.limits(cells))))

    def cells(self, judged: int | None = None) -> list[str]:
        """`figures` as percentages, with their limits if `judged` rates are judged in all."""
        texts = _percentages(self.figures)
        if judged is None:
            return texts
        limits = _percentages(self.limits(judged))
        return [f"{text} ({most})" for text, most in zip(texts, limits, strict=True)]


def _percentages(shares: Sequence[float]) -> list[str]:
    return [f"{100 * share:.{digits}f}" for share, digits in zip(shares, (1, 2, 0), strict=True)]
