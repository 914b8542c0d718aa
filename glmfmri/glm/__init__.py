"""The general linear model: arrays in, arrays out."""

from glmfmri.glm.contrast import Contrast
from glmfmri.glm.fit import Fit, assemble_fit
from glmfmri.glm.run_fit import RunFit
from glmfmri.glm.solver import Noise, fit_run

__all__ = ["Contrast", "Fit", "Noise", "RunFit", "assemble_fit", "fit_run"]
