"""The options of a connectivity analysis."""

from typing import Literal, Self

from pydantic import Field, model_validator

from glmfmri.design.cells import Labels
from glmfmri.glm.connectivity.ppi import Interaction
from glmfmri.glm.trials.estimates import Method
from glmfmri.options import Options, changed

Kind = Literal["ppi", "series"]
TITLES: dict[str, str] = {"ppi": "PPI", "series": "Beta series"}

_KINDS: dict[str, list[Kind]] = {
    "ppi": ["ppi"],
    "beta-series": ["series"],
    "both": ["ppi", "series"],
}
_ONLY_FOR = {"interaction": "ppi", "trials": "series", "estimates": "series"}


class ConnectivityOptions(Options):
    """How connectivity is measured. Seeds and the other regions are described apart.

    >>> ConnectivityOptions(seeds="L_FFC").seeds
    ('L_FFC',)
    """

    method: Literal["ppi", "beta-series", "both"] = "ppi"
    """ppi fits the seed's interaction with each condition. beta-series correlates trial estimates,
    and needs many trials."""

    seeds: Labels = ()
    """The regions that get maps, by name or pattern. By default the masks and spheres; or if there
    are none, the atlas's regions, provided that they are at most 20. With more parcels than
    that, a PPI is fitted between all pairs and has no maps."""

    interaction: Interaction = "neural"
    """For PPI: neural forms the interaction after deconvolution, and bold without one."""

    trials: Labels = ()
    """For beta series: the conditions whose events are trials; by default all."""

    estimates: Method = "ridge"
    """For beta series: how trials are estimated. They are never denoised."""

    @property
    def kinds(self) -> list[Kind]:
        """The analyses that `method` asks for."""
        return _KINDS[self.method]

    @model_validator(mode="after")
    def _take_effect(self) -> Self:
        for name, kind in _ONLY_FOR.items():
            if kind not in self.kinds and changed(self, [name]):
                raise ValueError(f"The method {self.method} has no use for {name}. Leave it out.")
        return self


class ConnectivityTable(ConnectivityOptions):
    """The table [connectivity]. Its regions are those of [regions]."""

    contrasts: dict[str, str] = Field(default_factory=dict)
    """Contrasts of conditions, as in { faces = "face - house" }. By default those of the model."""
