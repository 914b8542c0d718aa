"""What `rsa` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmfmri import display
from glmfmri.analyses.rsa.options import MEAN_DISTANCE, RsaSettings
from glmfmri.errors import OptionError, counted, listing, suggestion
from glmfmri.io.space import Space
from glmfmri.public.arguments import checked
from glmfmri.saving import Savable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def map_of(maps: Mapping[str, np.ndarray], name: str, space: Space | None) -> display.MapView:
    """A searchlight's map, with the centres whose family-wise p is at most 0.05 if it has that."""
    if not maps:
        raise OptionError("There are no maps without a searchlight. Give searchlight=RADIUS in mm.")
    if name not in maps:
        raise OptionError(f"There is no map {name!r}. {suggestion(name, maps)}")
    p = maps.get(f"{name} p_fwe")
    label = "Mean distance" if name == MEAN_DISTANCE else name
    return display.MapView(space, maps[name], label, None if p is None else p <= 0.05)


@dataclass(frozen=True, eq=False, repr=False)
class RsaResult(Savable):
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
        """The conditions, in the order of the rows of each matrix."""
        return list(next(iter(self.rdms.values())).index)

    @checked
    def image(self, name: str = MEAN_DISTANCE) -> Any:
        """The searchlight's map of a model's score, or of the mean distance."""
        return self.space.to_image(self._map_view(name).values)

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw the regions' distances, or the searchlight's map of that `name`, as in `image`.

        The options are those of `glmfmri.report.plot_map`.
        """
        if name is not None:
            return display.plot("plot_map", self._map_view(name), **options)
        display.refuse_map_options(options, MEAN_DISTANCE)
        return display.plot("plot_rdms", self)

    def _map_view(self, name: str = MEAN_DISTANCE) -> display.MapView:
        return map_of(self.maps, name, self.space)

    def _repr_html_(self) -> str:
        facts = {
            "Conditions": listing(self.conditions),
            "Distance": self.options.distance,
            "Models scored by": self.options.compare if self.models else None,
            "Searchlight maps": listing(self.maps) or None,
        }
        table = pd.concat([self.regions[["voxels", MEAN_DISTANCE]], self.scores], axis=1)
        return display.Card("Similarity", facts, table.reset_index(), self.notices).html()

    def __repr__(self) -> str:
        parts = [
            f"{self.options.distance} distances of {len(self.conditions)} conditions in "
            f"{counted(len(self.rdms), 'region')}{' and a searchlight' if self.maps else ''}"
        ]
        if self.models and len(self.rdms) == 1:
            scores = (f"{name} {score:.2f}" for name, score in self.scores.iloc[0].items())
            parts.append(f"{self.options.compare}: {', '.join(scores)}")
        return f"<RsaResult: {'; '.join(parts)}>"
