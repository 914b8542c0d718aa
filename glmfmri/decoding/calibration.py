"""Rescale a classifier's scores so that they fit held-out patterns.

A penalty sets both the direction of the weights and their size. Weak penalties often have the best
direction and yet the worst held-out loss, from overconfidence, so penalties are compared only after
each has had its size corrected.

Class weights alone do not balance wide data: the model learns the few patterns of a small class by
heart, and new ones all fall to the large class. So unequal classes also get a new intercept.
"""

import numpy as np

from glmfmri.models.kernel import per_problem, total
from glmfmri.models.losses import Loss, inner

_LEAST_RMS, _MOST_RMS = 0.003, 5.0  # of the rescaled scores
_HALVINGS = 8


def unchanged(labellings: int) -> tuple[np.ndarray, np.ndarray]:
    """The gain and shift that leave scores as they are."""
    return np.ones((labellings, 1, 1)), np.zeros((labellings, 1, 1))


def calibrate(loss: Loss, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """About the best gain·scores + shift for `loss`, of scores (labellings, outputs, patterns).

    The gain (labellings, 1, 1) is positive, and found by bisection. The shift is (labellings,
    outputs, 1). With equal classes they change no prediction.
    """
    unequal = np.ptp(loss.weights, axis=-1, keepdims=True) > 1e-9
    loss = loss.astype(held_out.dtype)
    weight = total(loss.weights)
    centre = unequal * total(loss.weights * held_out) / weight
    scores = held_out - centre
    rms = np.sqrt(per_problem(inner(scores, scores)) / scores[0].size)
    rms = np.where(rms > 1e-6, rms, 1)  # scores that are only rounding error must stay small
    gain = (_LEAST_RMS * _MOST_RMS) ** 0.5 / rms
    factor, shift = (_MOST_RMS / _LEAST_RMS) ** 0.5, np.zeros_like(centre)
    for _ in range(_HALVINGS):
        gradient, factor = loss.at(gain * scores + shift).gradient, factor**0.5
        gain = np.where(per_problem(inner(gradient, scores)) < 0, gain * factor, gain / factor)
        shift -= unequal * total(gradient) / (loss.max_curvature * weight)
    return gain, shift - gain * centre
