"""Whether the data clearly have a random slope that a mixed model lacks."""

import numpy as np
import pandas as pd
from scipy import special

from glmfmri.design.group.random import RandomTerm
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.newton import minimise
from glmfmri.glm.group.reml import RemlFit

_PLACES, _FALSE_ALARM = 200, 0.001
_LEAST_GAIN = 1.0  # a slope that gains less than this on average hardly changes a test


def lacks_slope(fit: RemlFit, levels: np.ndarray, column: np.ndarray) -> bool:
    """Whether the slope of `column` (maps,) clearly differs between the `levels` (maps,).

    A sample of places is fitted with that slope too. Without one, the deviance then falls by a χ²
    on one dof in half of the places and by nothing in the others: a mean of 1/2 and a variance of
    5/4. The mean fall is judged as one of as many places as have unrelated residuals.
    """
    fitted = np.flatnonzero(np.isfinite(fit.residual))
    columns = fitted[:: 1 + len(fitted) // _PLACES]
    if not len(columns):
        return False
    slope = RandomTerm("", levels, (column - column.mean())[:, None], ("",))
    values, places = fit.effects[:, columns], np.arange(len(columns))
    plain = Likelihood(fit.structure, values)
    wider = Likelihood(Structure([*fit.structure.terms, slope], fit.structure.basis), values)
    falls = plain.deviance(places, fit.roots[columns, None])[:, 0] - minimise(wider).deviance
    residuals = pd.DataFrame(plain.residuals)
    within = np.array(residuals - residuals.groupby(levels).transform("mean"))
    within /= np.maximum(np.linalg.norm(within, axis=0), 1e-12)
    unrelated = len(columns) ** 2 / max(((within.T @ within) ** 2).sum(), 1)
    by_chance = special.gammainccinv(unrelated / 5, _FALSE_ALARM) * 2.5 / unrelated
    return bool(np.maximum(falls, 0).mean() > max(by_chance, _LEAST_GAIN))
