"""What `rsa` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses.rsa.options import MEAN_DISTANCE, RsaSettings
from glmfmri.design.cells import counted
from glmfmri.errors import OptionError, listing, suggestion
from glmfmri.io.space import Space


def image_of(maps: Mapping[str, np.ndarray], name: str, space: Space | None) -> Any:
    if space is None or not maps:
        raise OptionError("There are no maps without a searchlight. Give searchlight=RADIUS in mm.")
    if name not in maps:
        raise OptionError(f"There is no map {name!r}. {suggestion(name, maps)}")
    return space.to_image(maps[name])


@dataclass(frozen=True, eq=False, repr=False)
class RsaResult:
    """One subject's distances and scores. A pair of conditions with no distance is NaN."""

    rdms: dict[str, pd.DataFrame]
    """Each region's distances, conditions × conditions. Without regions, the one is `all`."""
    regions: pd.DataFrame
    """By region: its voxels, the shrinkage of its noise covariance, and its mean distance."""
    scores: pd.DataFrame
    """Regions × models."""
    models: dict[str, pd.DataFrame]
    """Each model, as it was joined to the conditions."""
    options: RsaSettings
    space: Space
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """From a searchlight, a value for each centre: the mean `distance`, and each model's score."""
    sphere_rdms: np.ndarray | None = None
    """(pairs, centres), in the order of `np.triu_indices`, unless there are too many pairs."""
    notices: tuple[str, ...] = ()

    @property
    def rdm(self) -> pd.DataFrame:
        """The distances of the only region."""
        if len(self.rdms) > 1:
            raise OptionError(f"There are several regions: {listing(self.rdms)}. Use .rdms[NAME].")
        return next(iter(self.rdms.values()))

    @property
    def conditions(self) -> list[str]:
        return list(next(iter(self.rdms.values())).index)

    def image(self, name: str = MEAN_DISTANCE) -> Any:
        """The searchlight's map of a model's score, or of the mean distance."""
        return image_of(self.maps, name, self.space)

    def __repr__(self) -> str:
        parts = [
            f"{self.options.distance} distances of {len(self.conditions)} conditions in "
            f"{counted(len(self.rdms), 'region')}{' and a searchlight' if self.maps else ''}"
        ]
        if self.models and len(self.rdms) == 1:
            scores = (f"{name} {score:.2f}" for name, score in self.scores.iloc[0].items())
            parts.append(f"{self.options.compare}: {', '.join(scores)}")
        return f"<RsaResult: {'; '.join(parts)}>"
