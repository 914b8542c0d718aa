"""A fit as plain arrays, from which its contrasts follow exactly as they did before.

What is slow to learn or differs between machines is kept: the voxels' numbers, the design's basis
and the noise's spectra. What follows from those by a few small products is made again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np

from glmfmri.design import Design
from glmfmri.glm.contrast import ImageSpace
from glmfmri.glm.factorise import Factorisation
from glmfmri.glm.fit import Fit
from glmfmri.glm.noise.ar1 import AR1Noise
from glmfmri.glm.noise.filters import without_slowest
from glmfmri.glm.noise.fitted import FittedNoise
from glmfmri.glm.noise.gapped import whitened_design
from glmfmri.glm.noise.hierarchy import SpectrumError, SpectrumPrior
from glmfmri.glm.noise.modes import COSINES, UnevenModes
from glmfmri.glm.noise.smooth import SmoothSpectrumNoise
from glmfmri.glm.noise.spectral import Bands, SpikedBasis
from glmfmri.glm.response.amplitudes import AdaptedRunFit
from glmfmri.glm.response.departures import DepartureEvidence
from glmfmri.glm.response.learnt import LearntResponse
from glmfmri.glm.response.search import LatencySearch
from glmfmri.glm.response.subject import SubjectResponse
from glmfmri.glm.ridge import fit_ridge
from glmfmri.glm.run_fit import RunFit
from glmfmri.glm.units import PERCENT, in_common_units

Tree = dict[str, Any]
"""By name, arrays, numbers and further trees."""


def fit_as_arrays(fit: Fit, has_nuisance: bool) -> dict[str, np.ndarray]:
    """The arrays of a fit, under names such as run-1/noise/parameters.

    The coordinates of confounds and drift are most of a fit, and are left out unless it is to
    serve contrasts of those columns too, which `has_nuisance` asks for.
    """
    tree: Tree = {f"run-{k}": _of_run(run, has_nuisance) for k, run in enumerate(fit.runs, 1)}
    if learnt := fit.response:
        evidence = learnt.search.evidence
        sums = {name: getattr(evidence, name) for name in ("mixes", "gram", "scores", "terms")}
        tree["response"] = _numbers(learnt) | {"subject": vars(learnt.subject), "evidence": sums}
    return _flattened(tree)


def _of_run(run: RunFit, has_nuisance: bool) -> Tree:
    tree: Tree = _numbers(run, "gain") | {"kept": run.design.kept, "factors": _numbers(run.factors)}
    tree["coordinates"] = run.coordinates if has_nuisance else run.task_coordinates
    if isinstance(run.factors.modes, UnevenModes):
        tree["modes"] = _numbers(run.factors.modes)
    if (noise := run.noise) is None:
        return tree
    tree["noise"] = _numbers(noise) | {"alone": noise.alone and noise.alone[0]}
    tree["noise"]["bands"] = _numbers(noise.family.whitening.design.bands)
    if isinstance(family := noise.family, SmoothSpectrumNoise):
        tree["noise"]["spectra"] = {
            "pooled": family.prior.design.spectrum,
            "working": family.whitening.spectra,
            "prior": _numbers(family.prior),
            "error": _numbers(family.error),
        }
    return tree


def _numbers(holder: Any, *without: str) -> Tree:
    """The fields of a dataclass that are arrays or numbers."""
    values = {field.name: getattr(holder, field.name) for field in fields(holder)}
    plain = (np.ndarray, np.generic, int, float)
    return {
        k: value for k, value in values.items() if isinstance(value, plain) and k not in without
    }


def _flattened(tree: Tree, start: str = "") -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            arrays |= _flattened(value, f"{start}{name}/")
        elif value is not None:
            arrays[start + name] = np.asarray(value)
    return arrays


def fit_from_arrays(
    arrays: Mapping[str, np.ndarray],
    designs: Sequence[Design],
    space: ImageSpace,
    unit: str,
    ridge: float | Literal["auto"] | None,
) -> Fit:
    """The fit that `fit_as_arrays` was given, less its notices, its checks and its data."""
    tree: Tree = {}
    for path, values in arrays.items():
        *branches, name = path.split("/")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[name] = values if values.ndim else values.item()
    runs = [_run(tree[f"run-{k}"], design) for k, design in enumerate(designs, 1)]
    runs = in_common_units(runs, "percent" if unit == PERCENT else "none")[0]
    response = None
    if learnt := tree.get("response"):
        subject = SubjectResponse(**learnt.pop("subject"))
        search = LatencySearch(DepartureEvidence.from_sums(subject, **learnt.pop("evidence")))
        response = LearntResponse(subject, search=search, **learnt)
    penalised = fit_ridge(runs, ridge) if ridge else None
    return Fit(tuple(runs), space, unit, ridge=penalised, response=response)


def _run(tree: Tree, design: Design) -> RunFit:
    modes = UnevenModes(**tree.pop("modes")) if "modes" in tree else COSINES
    factors = Factorisation(**tree.pop("factors"), modes=modes)
    noise = _noise(tree.pop("noise"), factors) if "noise" in tree else None
    kind = AdaptedRunFit if "departure" in tree else RunFit
    return kind(replace(design, kept=tree.pop("kept")), factors, noise=noise, **tree)


def _noise(tree: Tree, factors: Factorisation) -> FittedNoise:
    basis, bands = SpikedBasis.of(factors), Bands(**tree.pop("bands"))
    edges = {name: tree.pop(name, None) for name in ("high_pass_hz", "low_pass_hz")}
    if (spectra := tree.pop("spectra", None)) is None:  # AR(1) has none to learn
        return FittedNoise(AR1Noise(basis.matrix, bands, factors.rank), **edges, **tree)
    if tree["slowest"]:
        basis = without_slowest(basis, tree["slowest"])
    design = whitened_design(basis, bands, spectra["pooled"])
    prior = SpectrumPrior(design, **spectra["prior"])
    unshared = SmoothSpectrumNoise.from_spectra(prior, spectra["working"], factors.rank)
    alone = (tree.pop("alone"), unshared) if "alone" in tree else None
    family = unshared.with_error(SpectrumError(**spectra["error"]))
    return FittedNoise(family, **edges, **tree, alone=alone)
