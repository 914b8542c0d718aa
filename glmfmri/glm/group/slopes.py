"""Whether the data clearly have a random slope that a mixed model lacks."""

import numpy as np
import pandas as pd
from scipy import special

from glmfmri.design.group.random import RandomTerm
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.newton import descend
from glmfmri.glm.group.reml import RemlFit
from glmfmri.parallel import blocks, map_threads

_PLACES, _PLACES_AT_ONCE, _FALSE_ALARM, _ROUGH_GAIN = 200, 64, 0.001, 0.005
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
    values, places, roots = fit.effects[:, columns], np.arange(len(columns)), fit.roots[columns]
    structure = Structure([*fit.structure.terms, slope], fit.structure.basis)
    plain, wider = Likelihood(fit.structure, values), Likelihood(structure, values)
    # The fit is the wider model with no slope, which is far nearer its minimum than a fresh start.
    before = structure.pattern.sizes[: structure.terms.index(slope)]
    start = np.insert(roots, (before * (before + 1) // 2).sum(), 0, axis=1)

    def lowest(part: slice) -> np.ndarray:
        return descend(wider, places[part], start[part], _ROUGH_GAIN).deviance

    reached = np.concatenate(map_threads(lowest, blocks(len(places), _PLACES_AT_ONCE)))
    falls = plain.deviance(places, roots[:, None])[:, 0] - reached
    residuals = pd.DataFrame(plain.residuals)
    within = np.array(residuals - residuals.groupby(levels).transform("mean"))
    within /= np.maximum(np.linalg.norm(within, axis=0), 1e-12)
    unrelated = len(columns) ** 2 / max(((within.T @ within) ** 2).sum(), 1)
    by_chance = special.gammainccinv(unrelated / 5, _FALSE_ALARM) * 2.5 / unrelated
    return bool(np.maximum(falls, 0).mean() > max(by_chance, _LEAST_GAIN))
