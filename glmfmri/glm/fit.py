"""A subject's fitted runs, and the contrasts that they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from glmfmri import display
from glmfmri.design import Design
from glmfmri.errors import ContrastError, NotEstimableError, OptionError, listing, warn_of
from glmfmri.glm.across_runs import (
    can_estimate,
    estimate_across,
    estimate_within,
    independent_rows,
    placement,
)
from glmfmri.glm.checks.design import DesignChecker
from glmfmri.glm.checks.findings import Checks
from glmfmri.glm.combine import Combined
from glmfmri.glm.contrast import Contrast, ImageSpace
from glmfmri.glm.expressions import ContrastSpec, Weights, parse_contrast
from glmfmri.glm.imbalance import measure_imbalances
from glmfmri.glm.null_directions import NullDirections, null_directions
from glmfmri.glm.response.learnt import LearntResponse
from glmfmri.glm.ridge import RidgeFit, fit_ridge
from glmfmri.glm.run_fit import RunFit, with_shared_noise
from glmfmri.glm.units import Scale, in_common_units
from glmfmri.notices import Notice
from glmfmri.options import Options
from glmfmri.saving import Folder, save_result
from glmfmri.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def read_contrast(spec: ContrastSpec, designs: Sequence[Design]) -> Weights:
    """Parse a contrast against the names of all runs. It needs no data, so it can fail early."""
    columns = dict.fromkeys(name for design in designs for name in design.frame.columns.tolist())
    terms = {term: basis for design in designs for term, basis in design.terms.items()}
    absent = [name for design in designs for name in design.absent if name not in terms]
    conditions = dict.fromkeys(
        name for design in designs for name in design.events["trial_type"].tolist()
    )
    matchable = [name for name in conditions if name in terms]
    weights = parse_contrast(spec, [*columns, *absent], terms, matchable)
    if missing := [name for name in weights.columns if name in absent]:
        raise NotEstimableError(
            f"The contrast {weights.text!r} needs {listing(missing)}, which has no data in any run."
        )
    task = {name for design in designs for name in design.task_columns}
    return replace(weights, task=frozenset(task.intersection(weights.columns)))


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A GLM that `fit_glm` has fitted to one subject's runs. Call `contrast` to test it.

    >>> import glmfmri as gf, glmfmri.datasets
    >>> run = glmfmri.datasets.simulate_run(columns=50, artefacts=False)
    >>> fit = gf.fit_glm(gf.Run(run.data, run.events, tr=run.tr))
    >>> sorted(fit.conditions), fit.contrast("face - house").effect.shape
    (['face', 'house'], (50,))
    """

    runs: tuple[RunFit, ...]
    """Each run's design, betas, residual variance and task R²."""
    space: ImageSpace
    """Where the columns lie. It turns arrays into images."""
    unit: str
    """The unit of the estimates; by default, percent of the voxel's mean."""
    notices: tuple[str, ...] = ()
    """What was decided or left out while fitting."""
    ridge: RidgeFit | None = None
    """The penalised estimates, if the option `ridge` asked for them."""
    reread: Callable[[int], np.ndarray] | None = field(default=None, kw_only=True)
    """Gives a run's data again, (volumes, voxels), since a fit does not hold them."""
    checks: Checks = field(default_factory=Checks, kw_only=True)
    """Of timing, motion and degrees of freedom. `check` gives those of a contrast."""
    response: LearntResponse | None = field(default=None, kw_only=True)
    """The subject's curve and each voxel's latency, if they were learnt with `hrf="auto"`."""
    smooth: float | None = field(default=None, kw_only=True)
    """The width in mm by which the runs were smoothed: 0 if they were not, and None if unknown."""

    @property
    def designs(self) -> tuple[Design, ...]:
        """The design of each run."""
        return tuple(run.design for run in self.runs)

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        """The conditions and modulators that have data in some run."""
        return tuple(dict.fromkeys(term for design in self.designs for term in design.terms))

    def __repr__(self) -> str:
        tested = np.any([run.tested for run in self.runs], axis=0).sum()
        runs = "1 run" if len(self.runs) == 1 else f"{len(self.runs)} runs"
        return f"<Fit: {runs}, {tested:,} voxels, in {self.unit}; {listing(self.conditions, 8)}>"

    def _repr_html_(self) -> str:
        runs = pd.DataFrame(
            {"run": number, "volumes": len(run.design.kept), "censored": (~run.design.kept).sum()}
            | {"columns": run.design.frame.shape[1], "tested": run.tested.sum()}
            for number, run in enumerate(self.runs, 1)
        )
        about = f"Conditions: {listing(self.conditions, 12)}. Effects are in {self.unit}."
        notices = (*self.checks.warnings, *self.notices)
        return display.summary_html("Fit", [about, Table(runs, most=8)], notices)

    def plot(self, run: int = 0) -> "Figure":
        """Draw the design matrix of the run with this index. Contrasts draw their own maps."""
        return self.designs[self._index(run)].plot()

    def contrast(self, spec: ContrastSpec) -> Contrast:
        """Test an expression such as "face - house", a dict of weights, or a list of those (F).

        It is estimated within each run that can, and those runs are combined by precision.
        """
        weights = read_contrast(spec, self.designs)
        contrast = self.test(weights)
        warn_of((*contrast.notices, *self._check(weights).warnings))
        return contrast

    def save(
        self,
        folder: Folder,
        contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
        *,
        threshold: Options | None = None,
        regions: Any = None,
        report: bool = True,
    ) -> Path:
        """Write the files and the `report` that `glmfmri fit` would, and return the `folder`.

        `contrasts` are texts such as "faces=face - house", or a dict by name; by default each
        condition. `threshold` is an `InferenceOptions`, and `regions` are measured. The runs are
        read again. An earlier fit in the folder is set aside, for `glmfmri restore`.

        A fit with `ppi` is written as by `glmfmri connectivity`, with contrasts of conditions.
        """
        return save_result(
            self, folder, report, contrasts=contrasts, threshold=threshold, regions=regions
        )

    def permutable(self, spec: ContrastSpec | Weights) -> NullDirections:
        """What `threshold` needs for family-wise inference of a contrast. It rereads the runs."""
        weights = spec if isinstance(spec, Weights) else read_contrast(spec, self.designs)
        return null_directions(self.runs, weights, self._unpenalised(weights), self._data)

    def check(self, spec: ContrastSpec) -> Checks:
        """A contrast's efficiency, variance inflation and the power that it loses to drift."""
        return self._check(read_contrast(spec, self.designs))

    def _check(self, weights: Weights) -> Checks:
        return Checks().plus(self._checker.check(weights.text, weights))

    @cached_property
    def _checker(self) -> DesignChecker:
        return DesignChecker(self.runs)

    def test(self, weights: Weights) -> Contrast:
        """`contrast` for weights that are already parsed. Its notices are not raised."""
        try:
            contrast = self._unpenalised(weights)
        except NotEstimableError as error:
            if self.ridge is None or not weights.task_only:
                raise
            contrast = self._untested(weights, error)
        if self.ridge is None or not weights.task_only:
            return contrast
        ridge, used = self.ridge.contrast(weights, contrast.runs)
        return replace(contrast, ridge=ridge, runs=contrast.runs or tuple(used))

    def _unpenalised(self, weights: Weights) -> Contrast:
        """Test the weights within each run that can estimate them, or else across the runs."""
        used = tuple(k for k, run in enumerate(self.runs) if can_estimate(run, weights))
        notices = []
        if used:
            combined = estimate_within([self.runs[k] for k in used], weights)
            if skipped := [str(k + 1) for k in range(len(self.runs)) if k not in used]:
                text = (
                    f"{weights.text!r} uses {len(used)} of {len(self.runs)} runs: it cannot be "
                    f"estimated in run {', '.join(skipped)}."
                )
                notices.append(Notice("runs_left_out", text))
        else:
            combined, used = estimate_across(self.runs, weights)
            text = (
                f"No single run can estimate {weights.text!r}, so it compares across runs. Any "
                "other difference between those runs, such as their gain, counts as an effect."
            )
            notices.append(Notice("across_runs", text))
        if self.response is not None:
            combined = self.response.search.pay(combined, weights)
        imbalances, warnings = measure_imbalances([self.designs[k] for k in used], weights)
        contrast = self._as_contrast(weights, combined)
        if self.response is not None:
            contrast = replace(contrast, response=self.response.subject)
        return replace(contrast, runs=used, notices=(*warnings, *notices), imbalances=imbalances)

    def _untested(self, weights: Weights, reason: ContrastError) -> Contrast:
        nothing = np.full((len(weights.matrix), len(self.runs[0].mean)), np.nan)
        contrast = self._as_contrast(weights, Combined(nothing, nothing, nothing[0], nothing[0]))
        notice = (
            f"{reason} It gets ridge maps only, in which the prior decides what the data cannot."
        )
        return replace(contrast, estimable=False, notices=(notice,))

    def _as_contrast(self, weights: Weights, combined: Combined) -> Contrast:
        rank = len(independent_rows(weights)[0])
        contrast = combined.as_contrast(weights, rank, self.space, self.unit)
        return replace(contrast, smooth=self.smooth)

    def run_effects(self, weights: Weights) -> dict[int, np.ndarray]:
        """The effects (rows, voxels) in each run that can estimate the contrast, by run index."""
        return {
            index: run.effect(weights.matrix @ placement(weights, run))
            for index, run in enumerate(self.runs)
            if can_estimate(run, weights)
        }

    def fitted(self, run: int | None = None) -> np.ndarray:
        """Xβ (volumes, voxels) of one run, in the data's units; NaN in censored volumes."""
        return self.runs[self._index(run)].fitted()

    def residuals(self, run: int | None = None) -> np.ndarray:
        """Data less `fitted`. The run is read again, and smoothed as it was for the fit."""
        return self._data(self._index(run)) - self.fitted(run)

    def _data(self, index: int) -> np.ndarray:
        if self.reread is None:
            raise OptionError("This fit was made without a way to read its data again.")
        return self.reread(index)

    def whitened_residuals(self, run: int | None = None) -> np.ndarray:
        """`residuals` with the serial correlation that the fit assumed taken out."""
        return self.runs[self._index(run)].whiten(self.residuals(run))

    def _index(self, run: int | None) -> int:
        if run is None and len(self.runs) == 1:
            return 0
        if not isinstance(run, int | np.integer) or not 0 <= run < len(self.runs):
            raise OptionError(f"Give the index of a run, from 0 to {len(self.runs) - 1}.")
        return run


def assemble_fit(
    runs: Sequence[RunFit],
    space: ImageSpace,
    scale: Scale = "auto",
    ridge: float | Literal["auto"] | None = None,
) -> Fit:
    """Give separately fitted runs one unit and a shared noise model, and add ridge if asked."""
    runs, unit, notices = in_common_units(with_shared_noise(runs), scale)
    return Fit(tuple(runs), space, unit, tuple(notices), fit_ridge(runs, ridge) if ridge else None)
