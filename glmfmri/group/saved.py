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
        return self.components_of()

    @property
    def converged(self) -> np.ndarray:
        """As the fit's own `converged`, if the job has one model."""
        return self.converged_of()

    def components_of(self, model: str | None = None) -> dict[str, np.ndarray]:
        """The variances and covariances in the mask of the `model` that has this name."""
        about = self._model(model)
        space = self.saved.space(about.prefix)
        return {name: self.saved.values(stem, space) for name, stem in about.components.items()}

    def converged_of(self, model: str | None = None) -> np.ndarray:
        """Where in its mask the `model` that has this name did not fail to converge."""
        about = self._model(model)
        if not about.components:
            return np.ones(about.voxels, bool)
        stem = f"{about.prefix}stat-notConverged_statmap"
        return self.saved.values(stem, self.saved.space(about.prefix)) == 0

    def _model(self, name: str | None) -> GroupSummary:
        models = self.record.models
        if len(chosen := [model for model in models if name in (None, model.name)]) != 1:
            raise OptionError(
                f"The models in {self.saved.folder} are {listing(m.name for m in models)}. Give "
                "one of those names to components_of or converged_of."
            )
        return chosen[0]
