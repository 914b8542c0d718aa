"""Permutation tests."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Permutable:
    """A group contrast with all that is needed to test it again on rearranged data."""

    data: np.ndarray
    design: np.ndarray
    weights: np.ndarray
    kind: Literal["t", "F"]
    variance_groups: np.ndarray | None = None
    blocks: np.ndarray | None = None
    subjects: np.ndarray | None = None
