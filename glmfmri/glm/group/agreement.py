"""How well each map agrees with those of the other subjects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmfmri.errors import listing
from glmfmri.notices import Notice

_MOST_VOXELS = 50_000
FEWEST_VOXELS = 100
_OTHER_SCALE = 10
_LOW_COVERAGE = 0.5


def agreement(effects: np.ndarray, subject: np.ndarray) -> pd.DataFrame:
    """A row for each of `effects` (maps, voxels), from evenly spaced voxels.

    `coverage` is its share of the voxels that most maps have, `correlation` is with the mean of
    the other subjects' maps, and `scale` is its root mean square over the median map's.
    """
    values = effects[:, :: 1 + effects.shape[1] // _MOST_VOXELS]
    present = np.isfinite(values)
    values = np.where(present, values, 0)
    total, count = values.sum(axis=0, dtype=float), present.sum(axis=0)
    usual, rows = 2 * count >= len(values), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for index, label in enumerate(subject):
            same = subject == label
            others = (total - values[same].sum(axis=0)) / (count - present[same].sum(axis=0))
            shared = present[index] & np.isfinite(others)
            a, b = (
                row[shared] - row[shared].sum() / shared.sum() for row in (values[index], others)
            )
            size = np.linalg.norm(values[index].astype(float)) / np.sqrt(present[index].sum())
            correlation = a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
            rows.append(((present[index] & usual).sum() / usual.sum(), correlation, size))
    table = pd.DataFrame(rows, columns=["coverage", "correlation", "scale"])
    return table.assign(scale=table["scale"] / table["scale"].median())


def flags(table: pd.DataFrame) -> dict[str, pd.Series]:
    """For each kind of oddity, which rows of `agreement` have it."""
    correlations = table["correlation"].dropna()  # pandas 2 warns of a median of nothing but NaN
    typical = correlations.median()
    spread = (correlations - typical).abs().median()
    return {
        "other units": ~table["scale"].between(1 / _OTHER_SCALE, _OTHER_SCALE),
        "opposite sign": (table["correlation"] < -typical / 2) & (typical > max(0.1, 4 * spread)),
        "low coverage": table["coverage"] < _LOW_COVERAGE,
    }


def oddities(table: pd.DataFrame, names: Sequence[str], voxels: int) -> list[Notice]:
    """Notices of maps that look to be in other units, upside down, or largely missing."""
    problems = {
        "other units": f"are over {_OTHER_SCALE} times larger or smaller than the typical map, so "
        "they may be in other units",
        "opposite sign": "correlate negatively with the others, which agree with each other, so "
        "their contrast may be reversed",
        "low coverage": "lack over half of the voxels that most maps have, so they may be "
        "misaligned",
    }
    return [
        Notice(
            f"map_{kind.replace(' ', '_')}",
            f"Check {listing(np.array(names)[odd], 5)}: these maps {problems[kind]}.",
            "warning",
        )
        for kind, odd in flags(table).items()
        if odd.any() and voxels >= FEWEST_VOXELS
    ]
