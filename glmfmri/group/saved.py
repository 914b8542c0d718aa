"""A group analysis as `glmfmri.load` gives it."""

import numpy as np

from glmfmri.engine.contrasts import SavedContrasts
from glmfmri.errors import OptionError, listing
from glmfmri.group.record import GroupSummary


class SavedGroup(SavedContrasts):
    """The contrasts that a group analysis saved, and the variances of its mixed models."""

    @property
    def components(self) -> dict[str, np.ndarray]:
        """As the fit's own `components`, if the job has one model."""
        stems = self._model().components
        return {name: self.saved.values(stem, self.space) for name, stem in stems.items()}

    @property
    def converged(self) -> np.ndarray:
        """As the fit's own `converged`, if the job has one model."""
        if not (model := self._model()).components:
            return np.ones(model.voxels, bool)
        return self.saved.values(f"{model.prefix}stat-notConverged_statmap", self.space) == 0

    def _model(self) -> GroupSummary:
        if len(models := self.record.models) > 1:
            raise OptionError(
                f"{self.saved.folder} has the models {listing(model.name for model in models)}. "
                "Open the stat-component and stat-notConverged maps of the one that you want."
            )
        return models[0]
