"""The penalties that are tried, and each voxel's choice among them.

One voxel's validation error is noisy, and its plain minimum often takes noise for signal. So the
errors are read as a likelihood, whose prior is learnt from all voxels' training runs.
"""

import numpy as np
from scipy import special

PATH = np.logspace(-5, 3, 25)
"""The penalties that are tried, as multiples of the `typical_eigenvalue`."""
_SAMPLE_VOXELS = 4000
_LEAST_NOISE_SHARE = 0.05
_LEAST_BAND_SHARE = 1e-4


def typical_eigenvalue(features: np.ndarray) -> float:
    """Σs⁴ / Σs² of (volumes, features): the penalty that halves a typical prediction."""
    gram = features.T @ features if len(features) > features.shape[1] else features @ features.T
    return float(np.square(gram, dtype=np.float64).sum() / np.trace(gram))


def band_shares(bands: int, count: int) -> np.ndarray:
    """(candidates, bands): each band's prior variance over the largest band's.

    The candidates are all bands alike, each nearly alone, and then a spread of mixtures.
    """
    if bands == 1:
        return np.ones((1, 1))
    from scipy.stats import qmc

    alone = np.maximum(np.eye(bands), _LEAST_BAND_SHARE)
    exponents = 3 * qmc.Halton(bands, seed=0).random(max(count - bands - 1, 0))
    mixed = 10 ** (exponents - exponents.max(axis=1, keepdims=True))
    return np.vstack([np.ones(bands), alone, mixed])


def belief(gains: np.ndarray, total_ss: np.ndarray, volumes: int) -> np.ndarray:
    """(choices, voxels): how probable each choice is, from its gain in held-out sum of squares.

    The noise is what the best of the `gains` leaves of the `total_ss` (voxels,) of these `volumes`.
    """
    left = np.maximum(total_ss - gains.max(axis=0), _LEAST_NOISE_SHARE * total_ss)
    variance = np.maximum(left, np.finfo(np.float32).tiny) / volumes
    # Each product of two runs enters twice, as either is held out, so gain / 2σ² is halved.
    likelihood = special.softmax(gains / (4 * variance), axis=0)
    sample = likelihood[:, :: max(1, gains.shape[1] // _SAMPLE_VOXELS)]
    prior = np.full(len(gains), 1 / len(gains))
    for _ in range(100):
        # Expectation–maximisation. One pseudo-voxel keeps every choice possible.
        prior = prior * (sample @ (1 / (prior @ sample))) + 1 / len(gains)
        prior /= prior.sum()
    posterior = prior[:, None] * likelihood
    return posterior / posterior.sum(axis=0)


def choose_penalty(
    gains: np.ndarray, total_ss: np.ndarray, volumes: int, typical: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's α, which shrinks as much as the path does on average, and its expected gain."""
    posterior = belief(gains, total_ss, volumes)
    kept, lost = (1 / (1 + PATH)) @ posterior, (PATH / (1 + PATH)) @ posterior
    return typical * lost / kept, np.vecdot(posterior.T, gains.T)
