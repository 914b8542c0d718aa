"""The one description of a first-level model, for keyword arguments, flags and model files."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from glmfmri.design.options import DesignOptions
from glmfmri.options import Meshes, Several


class Model(DesignOptions):
    """How runs are modelled and fitted. Times are in seconds.

    Its options are also keywords of `fit_glm`, flags of `glmfmri fit`, and the table [model].

    >>> Model(hrf="glover", smooth=6).high_pass
    128.0
    """

    refusals: ClassVar[dict[str, str]] = {
        "denoise": "The option denoise is for trial estimates only (fit_trials, glmfmri betas or "
        "[trials]). In contrast maps, noise components learnt from the brain's own voxels give "
        "false positives wherever a network responds. Leave it out; with fMRIPrep's confounds, the "
        "option compcor takes components from white matter and CSF."
    }

    noise: Literal["auto", "ar1", "ols"] = "auto"
    """Noise model. auto gives calibrated p-values; ar1 and ols are for comparison with other
    tools, and give too many false positives on real data."""

    smooth: Annotated[float | None, Field(ge=0)] = None
    """Full width at half maximum of spatial smoothing, in mm. None by default."""

    parcels: Several[Path] = ()
    """A label image, or one for each hemisphere. Each parcel's mean series is then analysed in
    place of its voxels or vertices."""

    mesh: Meshes = ()
    """The midthickness surface, or the left and the right one, on which surface data are smoothed,
    clustered and drawn. A study finds it by itself."""

    ridge: Literal["auto"] | Annotated[float, Field(ge=0)] | None = None
    """Also give ridge estimates, with this penalty or with auto. t, z and p stay unpenalised."""

    scale: Literal["auto", "percent", "none"] = "auto"
    """Unit of effects: percent of each voxel's mean, or none for the data's own units. auto is
    percent unless the data have no baseline."""
