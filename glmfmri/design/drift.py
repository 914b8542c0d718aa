"""Slow drift, as functions of the true frame times: gaps and censoring do not bend them."""

import numpy as np

from glmfmri.design.options import DesignOptions
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import DesignError

MAX_DRIFT_TERMS = 1000


def drift_columns(timing: FrameTimes, options: DesignOptions) -> np.ndarray:
    """(frames, terms), without the constant.

    There are floor(2·span/cutoff) cosines as in SPM, or by default 1 + floor(span/150 s)
    polynomials as in AFNI.

    Cosine k is √(2/N)·cos(πk(t − t₀ + TR/2)/span), the DCT-II basis when frames are evenly spaced.
    Polynomials are Legendre's, from the first frame at −1 to the last at 1.
    """
    span = timing.span * (1 + 1e-6)  # a whole ratio stays whole when the TR was stored as float32
    count, elapsed = 0, timing.times - timing.times[0]
    if options.drift == "polynomial":
        degree = options.polynomial_degree
        count = 1 + int(span / 150) if degree is None else degree
    elif options.drift == "cosine" and options.high_pass:
        count = int(2 * span / options.high_pass)
    if count >= len(elapsed) or count > MAX_DRIFT_TERMS:
        raise DesignError(
            f"Drift would take {count:,} columns, for {len(elapsed):,} volumes {timing.tr:g} s "
            "apart. Check that the TR and high_pass are in seconds, or ask for fewer drift terms."
        )
    if options.drift == "polynomial":
        return np.polynomial.legendre.legvander(2 * elapsed / elapsed[-1] - 1, count)[:, 1:]
    phase = np.pi * (elapsed + timing.tr / 2) / timing.span
    return np.sqrt(2 / len(elapsed)) * np.cos(np.outer(phase, np.arange(1, count + 1)))
