"""Allow for coupling that comes and goes by itself.

A noise model takes the noise to be steady and unrelated to the seed. In real data the two swell
together, as after a movement, and their coupling drifts. Interactions then vary more than the model
says. How much more is measured on interactions with made-up conditions, which can have no effect.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d

from glmfmri.glm.factorise import Factorisation
from glmfmri.glm.noise.fitted import FittedNoise
from glmfmri.glm.noise.modes import cosine_transform, inverse_cosine_transform
from glmfmri.glm.run_fit import RunFit

_MADE_UP = 96
# A regular design has few frequencies, and copies of just those would be the design itself.
_FREQUENCIES_BLURRED = 9


def made_up_courses(courses: np.ndarray) -> np.ndarray:
    """Random time courses (steps, any) with the mean spectrum of `courses` (steps, terms)."""
    power = np.square(cosine_transform(courses))
    power = (power / power.sum(axis=0).clip(1e-30)).mean(axis=1)
    sizes = np.sqrt(uniform_filter1d(power, _FREQUENCIES_BLURRED).clip(0))
    draws = np.random.default_rng(0).standard_normal((len(sizes), _MADE_UP))
    return inverse_cosine_transform(sizes[:, None] * draws)


def excess_variance(
    noise: FittedNoise,
    factors: Factorisation,
    residuals: np.ndarray,
    power: np.ndarray,
    made_up: np.ndarray,
) -> float:
    """The variance of the `made_up` columns' effects, over what steady noise would give them.

    It is the mean over a sample's whitened `residuals` (frequencies, voxels), which have this
    band `power`, and it is at least 1.
    """
    design = noise.family.whitening.design
    columns = factors.modes.transform((made_up * factors.kept[:, None]).astype(np.float32))
    columns = design.leaves(columns)
    observed = np.square(columns.T @ residuals).sum(axis=0)
    of_columns = design.bands.membership @ np.vecdot(columns, columns)
    expected = (of_columns / design.band_dof) @ power
    return max(1.0, float(np.mean(observed / expected.clip(1e-30))))


def with_excess(run: RunFit, excess: float) -> RunFit:
    """The same fit, with the variances of its effects multiplied by `excess`."""
    if run.noise is None:
        return run
    noise = replace(run.noise, ols_variance=excess * run.noise.ols_variance)
    return replace(run, noise=noise, excess=excess)
