"""Covariates of subjects, such as site and age, whose effects are removed inside each fold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmfmri.decoding import columns
from glmfmri.errors import InputError, suggestion

_MOST_CODES = 30
_SUBJECTS_PER_CODE = 4


@dataclass(frozen=True)
class Covariate:
    """How a column of the table becomes columns of a design."""

    name: str
    levels: tuple[str, ...] = ()
    """Each has a column of 0 and 1. A quantity has none, and its column is (x − mean) / spread."""
    mean: float = 0.0
    spread: float = 1.0

    def design(self, table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        """This covariate's regressors for those `rows` of the table, (rows, columns)."""
        codes, names = columns.codes(table, self.name, "covariates", rows)
        if not self.levels:
            values = pd.to_numeric(table[self.name].iloc[rows], errors="coerce").to_numpy(float)
            if (unread := np.flatnonzero(~np.isfinite(values))).size:
                raise InputError(
                    f"{columns.place_of(table, rows[unread[0]])}: the covariate {self.name} is "
                    f"{names[codes[unread[0]]]!r}. Give a finite number, as in the other rows."
                )
            return (values[:, None] - self.mean) / self.spread
        spelt = _spelt(names)
        for level in spelt:
            if level not in self.levels:
                raise InputError(
                    f"The decoder has not seen the {self.name} {level!r}, so it cannot remove its "
                    f"effect. {suggestion(level, self.levels)}"
                )
        return (np.array(spelt)[codes, None] == np.array(self.levels)).astype(np.float64)


def read_covariate(table: pd.DataFrame, name: str, rows: np.ndarray, n_subjects: int) -> Covariate:
    """Text has levels. So have a few whole numbers that repeat, since they may be codes of sites:
    removing each level's mean also removes any trend, so that is right for either meaning.
    """
    names = columns.codes(table, name, "covariates", rows)[1]
    if len(names) < 2:
        raise InputError(f"Every subject has the same {name}. Leave it out of the covariates.")
    numbers = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").to_numpy(float)
    is_number = np.isfinite(numbers)
    is_few = len(names) <= max(min(n_subjects / _SUBJECTS_PER_CODE, _MOST_CODES), 2)
    if is_number.mean() <= 0.5 or (is_few and (numbers[is_number] % 1 == 0).all()):
        return Covariate(name, tuple(_spelt(names)))
    return Covariate(name, (), float(numbers[is_number].mean()), float(numbers[is_number].std()))


def _spelt(names: np.ndarray) -> list[str]:
    return [columns.spelling(name).casefold() for name in names]


def covariate_fit(
    design: np.ndarray, training: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """The design C less its training mean, and the pseudo-inverse of C's `training` rows.

    For values X (patterns, voxels), X − C·C⁺·X[training] is free of the covariates as far as the
    training patterns can tell.
    """
    centred = design - design[training].mean(axis=0)
    return centred, np.linalg.pinv(centred[training], rtol=1e-9)


def without_covariates(
    values: np.ndarray, design: np.ndarray | None, training: np.ndarray | slice
) -> np.ndarray:
    """`values` (..., patterns, voxels), less what `design` explains of its `training` rows."""
    if design is None:
        return values
    centred, inverse = covariate_fit(design, training)
    return values - centred @ (inverse @ values[..., training, :])
