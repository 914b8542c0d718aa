"""Maps and their sidecars, named as FitLins and nilearn name them."""

from functools import partial
from typing import Any, cast

import numpy as np

from glmfmri.glm import Contrast, RunFit
from glmfmri.glm.run_fit import NOISE_RANGES_HZ
from glmfmri.glm.units import DATA_UNITS, signal_unit
from glmfmri.io.space import Space
from glmfmri.results.outputs import Map

_MEANINGS = {
    "effect": "Estimate of the contrast",
    "variance": "Variance of the estimate",
    "t": "t statistic",
    "F": "F statistic",
    "z": "Normal deviate with the same p-value",
    "p": "Upper-tail p-value, one-sided for t, uncorrected",
    "dof": "Degrees of freedom of t, or of the denominator of F",
    "allowance": "For p: the factor on the variance, then the most degrees of freedom below 5%",
    "ridge_effect": "Posterior mean under the ridge prior",
    "ridge_variance": "Posterior variance under the ridge prior",
    "ridge_probability": "Posterior probability that the effect is positive; not a p-value",
    "mean": "Mean of the kept volumes",
    "rSquare": "Share that the task explains of the variance that nuisance columns leave",
    "residualVariance": "Variance of the residuals",
    "autocorrelation": "Lag-1 autocorrelation of the noise model",
    "noiseShare": "Share of the noise model's variance in each frequency range, a volume for each",
    "whiteness": "Chi-square per band of the whitened residual spectrum; about 1 or less if white",
}


def contrast_stem(prefix: str, label: str, name: str) -> str:
    """The file name, less its extension, of the map that `Contrast.image(name)` gives."""
    stat = name.removeprefix("ridge_")
    desc = "" if stat == name else "desc-ridge_"
    return f"{prefix}contrast-{label}_{desc}stat-{stat}_statmap"


def contrast_maps(
    contrast: Contrast, name: str, label: str, prefix: str = "", **fields: Any
) -> list[Map]:
    """Every map of a contrast. Degrees of freedom get a map only if they vary by voxel.

    `prefix` is entities that end in `_`, and `fields` are added to each sidecar.
    """
    has_images = cast(Space, contrast.space).layout is not None
    shared: dict[str, Any] = {"Contrast": name, "Expression": contrast.expression}
    if contrast.estimable:
        dof_map = contrast_stem(prefix, label, "dof")
        shared |= {"Test": contrast.kind, "DegreesOfFreedom": contrast.common_dof or dof_map}
    if contrast.kind == "F":
        shared["NumeratorDegreesOfFreedom"] = contrast.numerator_dof
    if contrast.is_one_sided:
        shared["OneSided"] = True
    if contrast.imbalances:
        shared["Imbalances"] = contrast.imbalances
    if contrast.smooth is not None:
        shared["SmoothingMm"] = contrast.smooth
    shared |= {**fields, "Notices": list(contrast.notices)}
    units = {"effect": contrast.unit, "variance": f"({contrast.unit})^2"}
    return [
        Map(
            contrast_stem(prefix, label, stat),
            partial(contrast.image, stat) if has_images else values,
            {"Description": _MEANINGS[stat], "Units": units.get(stat.split("_")[-1], "unitless")}
            | shared,
        )
        for stat, values in contrast.maps().items()
        if stat != "dof" or contrast.common_dof is None
    ]


def run_maps(run: RunFit, unit: str) -> list[Map]:
    """The maps that describe one run's fit and noise. `unit` is that of the effects."""

    def described(stat: str, values: np.ndarray, units: str = "unitless", **fields: Any) -> Map:
        sidecar = {"Description": _MEANINGS[stat], "Units": units, **fields}
        return Map(f"stat-{stat}_statmap", values, sidecar)

    maps = [
        described("mean", run.mean, DATA_UNITS),
        described("rSquare", run.r_squared),
        described("residualVariance", run.residual_variance, f"({signal_unit(unit)})^2"),
    ]
    if run.noise is not None:
        maps += [
            described("autocorrelation", run.autocorrelation),
            described("noiseShare", run.noise_shares, LowerEdgesHz=NOISE_RANGES_HZ),
            described("whiteness", run.whiteness),
        ]
    return maps
