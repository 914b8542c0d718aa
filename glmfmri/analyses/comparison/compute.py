"""Score competing models of the same runs by how well they predict runs that they have not seen.

Each run is fitted once, with the task columns of all the models together. That gives one noise
model, and the run's coordinates θ in the space that those columns add to the nuisance columns, with
their precision P. A model is a matrix T from its weights to such coordinates. Times a root of P,
θ is a short whitened series and T its regressors, so every fit and prediction is a small least
squares, and no run is read twice.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from glmfmri.design import Design
from glmfmri.engine.result import Result
from glmfmri.errors import InputError
from glmfmri.glm import RunFit, fit_run
from glmfmri.glm.noise.gls import voxels_by_model
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.glm.units import in_common_units
from glmfmri.io.regions import RegionColumns
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, blocks, map_threads
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Map, Output, Tsv
from glmfmri.runs.plan import Plan, censors_empty_volumes
from glmfmri.runs.reading import RunReader
from glmfmri.runs.run import by_run

REGIONS = "desc-comparison_regions"
_RIDGE = 1e-10
"""Relative to the mean precision. It gives the weight 0 to a column that the training runs lack."""
_BLOCK_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class ComparisonPlan:
    """Runs and competing models that have all been checked."""

    runs: Plan
    columns: Mapping[str, Sequence[pd.DataFrame]]
    """Each model's task columns in each run. A column that a run lacks is 0 there."""
    changes: Mapping[str, Mapping[str, object]]
    """The options that each model sets, as plain values."""
    regions: RegionColumns | None
    notices: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult(Result):
    """How well each of several models predicts held-out runs.

    Every map has a value for each voxel, which is NaN where the voxel was not tested. `image` and
    `plot` take the name of a model or of an advantage.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 50, 90], "duration": 9, "trial_type": "tap"})
    >>> runs = [gf.Run(y, events, tr=2) for y in np.random.normal(100, 1, (2, 70, 20))]
    >>> result = gf.compare_models(runs, {"long": {}, "brief": {"duration": 0}}, noise="ols")
    >>> list(result.advantages)
    ['long over brief']
    """

    scores: dict[str, np.ndarray]
    """By model, the held-out R² of the whitened data less confounds and drift. Without signal it
    is a little below 0, and more so for a model with more columns, so do not test differences."""
    advantages: dict[str, np.ndarray]
    """For each pair, under a name such as "error over value": the correlation of held-out data
    with the first model's prediction less the second's. It is symmetric about 0 if neither model
    has more of the signal, however many columns they have. This is the map to test in a group."""
    regions: pd.DataFrame | None
    """For each pair (`contrast`) and region, the mean advantage (`effect`) and both mean scores."""
    space: Space
    notices: tuple[str, ...] = ()

    def list_outputs(self) -> Iterator[Output]:
        """The maps of the advantages and of the scores, and any table of regions."""
        labels = file_labels([*self.advantages, *self.scores])
        for name, values in self.advantages.items():
            about = {"Description": f"Advantage of {name} in predicting held-out runs"}
            stem = f"desc-{labels[name]}_stat-advantage_statmap"
            yield Map(stem, values, about, name=name, label=f"Advantage of {name}", offer=name)
        for name, values in self.scores.items():
            about = {"Description": f"Share of variance that the model {name} predicts, held out"}
            yield Map(f"desc-{labels[name]}_stat-heldOutRSquare_statmap", values, about, name=name)
        if self.regions is not None:
            yield Tsv(REGIONS, self.regions, name="in regions")


def name_pairs(models: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Every pair of the models, under the name of its advantage."""
    return {f"{first} over {second}": (first, second) for first, second in combinations(models, 2)}


def joint_design(design: Design, tasks: Sequence[pd.DataFrame]) -> Design:
    """A run's design with the columns of all these `tasks` in place of its own task columns."""
    joint = np.unique(np.hstack(tasks), axis=1)
    names = [f"compared column {number}" for number in range(joint.shape[1])]
    nuisance = design.frame.drop(columns=list(design.task_columns))
    frame = pd.concat([pd.DataFrame(joint, design.frame.index, names), nuisance], axis=1)
    return replace(design, frame=frame, terms={name: (name,) for name in names})


def task_basis(run: FactoredDesign) -> np.ndarray:
    """(volumes, q): an orthonormal basis of what a run's task adds to its nuisance columns."""
    return run.factors.basis[:, run.factors.nuisance_rank :]


@censors_empty_volumes
def compare(runs: Plan, plan: ComparisonPlan, progress: Progress) -> ComparisonResult:
    """Score the models. `runs` is `plan.runs`, whose empty volumes may be censored."""
    reader, noise, fits = RunReader(runs, progress), runs.model.noise, []
    for index, design in enumerate(runs.designs):
        joint = joint_design(design, [tasks[index] for tasks in plan.columns.values()])
        data = reader.read(index)
        fits.append(fit_run(data.values, data.offset, joint, noise, reader.progress(index)))
        del data  # before the next run is read
    of_noise = by_run([fit.noise.notices if fit.noise else () for fit in fits])
    fits, _, notices = in_common_units(fits, runs.model.scale)
    tested = np.all([fit.tested for fit in fits], axis=0)
    if not tested.any():
        raise InputError("No voxel of the mask varies in every run. Check the mask and the runs.")
    if lost := int((~tested).sum()):
        text = f"{lost:,} {runs.space.noun} are constant or not finite in some run, and are NaN."
        notices.append(Notice("untested_voxels", text))
    scores, advantages = _score(fits, plan.columns, np.flatnonzero(tested), progress)
    regions = None if plan.regions is None else _in_regions(plan.regions, scores, advantages)
    every = (*plan.notices, *of_noise, *notices)
    return ComparisonResult(scores, advantages, regions, runs.space, every)


class _WhitenedRun:
    """A run's θ and each model's T, in units in which every voxel's noise is white."""

    def __init__(self, fit: RunFit, tasks: Sequence[np.ndarray]) -> None:
        basis = task_basis(fit)
        estimate = fit.estimate(basis.T @ fit.design.frame.to_numpy())
        roots = np.linalg.inv(np.linalg.cholesky(estimate.covariance))
        self._noise_model, self._gain, self.dof = estimate.model, estimate.scale**-0.5, fit.dof
        self._regressors = [roots @ (basis.T @ task) for task in tasks]
        self.data = estimate.effect.T
        """(voxels, q). The rest of the whitened series has the sum of squares `dof`."""
        for model, voxels in voxels_by_model(estimate.model):
            self.data[voxels] = self.data[voxels] @ roots[model].T * self._gain[voxels, None]

    def regressors(self, model: int, voxels: np.ndarray) -> np.ndarray:
        """(voxels, q, columns) of the compared model with this index."""
        return self._regressors[model][self._noise_model[voxels]] * self._gain[voxels, None, None]


def _score(
    fits: Sequence[RunFit],
    columns: Mapping[str, Sequence[pd.DataFrame]],
    tested: np.ndarray,
    progress: Progress,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The scores and the advantages, which are NaN but for the voxels `tested`."""
    # Columns are scaled alike in all runs, so that their units do not matter.
    scaled = [
        [task.to_numpy() / np.linalg.norm(np.vstack(tasks), axis=0) for task in tasks]
        for tasks in columns.values()
    ]
    runs, pairs = [*map(_WhitenedRun, fits, zip(*scaled, strict=True))], name_pairs(list(columns))
    scores, advantages = (np.full((len(of), len(fits[0].mean)), np.nan) for of in (columns, pairs))
    dofs = np.array([run.dof for run in runs])

    def score_block(block: slice) -> None:
        voxels, forward = tested[block], []
        data = [run.data[voxels] for run in runs]
        totals = dofs[:, None] + [np.vecdot(series, series) for series in data]
        for model in range(len(columns)):
            errors, from_earlier = _predict(data, [run.regressors(model, voxels) for run in runs])
            scores[model, voxels] = 1 - (dofs.sum() + errors) / totals.sum(axis=0)
            forward.append(from_earlier)
        correlations = [*map(_advantages, data[1:], totals[1:], zip(*forward, strict=True))]
        # A run weighs by its length, and by the root of the length of those that predict it.
        weights = dofs[1:] * np.sqrt(dofs.cumsum()[:-1])
        advantages[:, voxels] = np.average(correlations, axis=0, weights=weights).T

    widest = max(len(columns), *(tasks[0].shape[1] for tasks in scaled))
    size = max(16, _BLOCK_VALUES // (len(runs) * widest * max(widest, runs[0].data.shape[1])))
    map_threads(score_block, blocks(len(tested), size), progress, "Predicting")
    return dict(zip(columns, scores, strict=True)), dict(zip(pairs, advantages, strict=True))


def _predict(
    data: Sequence[np.ndarray], regressors: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Predict each run's `data` y from its `regressors` X, with weights (Σ XᵀX)⁻¹ Σ Xᵀy of others.

    Returns the summed squared error (voxels,) with the weights from all other runs, and for each
    run but the first the prediction (voxels, q) from the runs before it.
    """
    grams = np.array([x.mT @ x for x in regressors])
    crosses = np.array([x.mT @ y[..., None] for x, y in zip(regressors, data, strict=True)])
    grams_so_far, crosses_so_far = grams.cumsum(axis=0), crosses.cumsum(axis=0)
    size = np.einsum("vii->v", grams_so_far[-1]) + np.finfo(float).tiny
    ridge = _RIDGE * size[:, None, None] * np.eye(grams.shape[-1])
    of_others = np.linalg.solve(grams_so_far[-1] - grams + ridge, crosses_so_far[-1] - crosses)
    of_earlier = np.linalg.solve(grams_so_far[:-1] + ridge, crosses_so_far[:-1])
    errors = [y - (x @ w)[..., 0] for y, x, w in zip(data, regressors, of_others, strict=True)]
    forward = [(x @ w)[..., 0] for x, w in zip(regressors[1:], of_earlier, strict=True)]
    return np.sum([np.vecdot(error, error) for error in errors], axis=0), forward


def _advantages(data: np.ndarray, total: np.ndarray, forward: Sequence[np.ndarray]) -> np.ndarray:
    """(voxels, pairs): yᵀd / (‖y‖·‖d‖) in one run, for d the difference of two models' predictions.

    `total` is ‖y‖². Only earlier runs make the predictions `forward`, so each run's noise is
    independent of the terms before it. With predictions from all other runs each product of two
    runs would count twice, and skew the mean.
    """
    predictions, (first, second) = np.stack(forward, axis=1), np.triu_indices(len(forward), 1)
    products, agreement = predictions @ predictions.mT, np.vecdot(predictions, data[:, None])
    squares = np.einsum("vii->vi", products)
    gaps = squares[:, first] + squares[:, second] - 2 * products[:, first, second]
    # Models may agree on a run, and what rounding leaves between them is no prediction.
    gaps[gaps <= 1e-12 * squares[:, first]] = np.inf
    return (agreement[:, first] - agreement[:, second]) / np.sqrt(gaps * total[:, None])


def _in_regions(
    regions: RegionColumns, scores: Mapping[str, np.ndarray], advantages: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    parts = []
    for name, (first, second) in name_pairs(list(scores)).items():
        means, counts = regions.means(np.array([advantages[name], scores[first], scores[second]]))
        about = {"contrast": name, "region": [*map(str, regions.names)], "voxels": counts[0]}
        values = dict(zip(("effect", "first_score", "second_score"), means, strict=True))
        parts.append(pd.DataFrame(about | values))
    return pd.concat(parts, ignore_index=True)
