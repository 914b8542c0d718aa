"""How distances between conditions are measured, and compared with models."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from glmfmri.options import Meshes, Names, Options
from glmfmri.similarity.compare import Comparison
from glmfmri.similarity.distances import Distance


class RsaSettings(Options):
    """How distances between conditions are measured, and compared with models.

    >>> RsaSettings(compare="rho-a").distance
    'crossnobis'
    """

    target: str = "trial_type"
    """The column of the patterns' table that names the conditions."""

    conditions: Names = ()
    """Use only these conditions, by name or pattern."""

    distance: Distance = "crossnobis"
    """crossnobis is the cross-validated Mahalanobis distance, which is 0 on average if two
    conditions do not differ. correlation is 1 minus the correlation across runs."""

    noise: Literal["full", "diagonal", "none"] | None = None
    """How much of the residuals' covariance weighs the voxels. By default full for crossnobis,
    and none for correlation."""

    compare: Comparison = "spearman"
    """How distances are compared with models. rho-a is a rank correlation that does not favour
    models with ties; regression fits all models together, with an intercept."""

    searchlight: Annotated[float, Field(gt=0)] | None = None
    """Also analyse the sphere of this radius in mm around every voxel."""

    mesh: Meshes = ()
    """The midthickness surfaces for a searchlight, if the patterns do not know theirs."""

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if self.distance == "correlation" and self.noise == "full":
            raise ValueError("Correlation distance takes the noise 'diagonal' or 'none'.")
        if self.distance == "correlation" and self.compare == "whitened-cosine":
            raise ValueError(
                "A cosine needs distances that are 0 when conditions do not differ. Use the "
                "distance crossnobis, or compare by spearman."
            )
        if self.mesh and not self.searchlight:
            raise ValueError("Only a searchlight uses the mesh. Ask for one, or omit it.")
        return self

    @property
    def chosen_noise(self) -> str:
        """The option `noise`, or its default for the distance."""
        return self.noise or ("full" if self.distance == "crossnobis" else "none")
