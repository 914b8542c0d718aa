"""Score competing models of the same runs by how well they predict runs that they have not seen.

Each run is fitted once, with the task columns of all the models together. That gives one noise
model, and the run's coordinates θ in the space that those columns add to the nuisance columns, with
their precision P. A model is a matrix T from its weights to such coordinates, so every fit and
prediction follows from θ, P and T, and no run is read twice.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design import Design
from glmfmri.engine.result import Result
from glmfmri.errors import InputError
from glmfmri.glm import RunFit, fit_run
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
_BLOCK_VALUES = 500_000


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


class _Evidence(NamedTuple):
    """What one run shows of a block of voxels."""

    coordinates: np.ndarray
    """θ, (voxels, q)."""
    precision: np.ndarray
    """P, (voxels, q, q): the inverse of θ's covariance."""
    dof: int
    """The whitened residuals' sum of squares, since P is in units of the noise's variance."""

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(voxels,): the inner product of two whitened series, given by their coordinates."""
        return np.einsum("vi,vij,vj->v", left, self.precision, right)

    def error(self, prediction: np.ndarray | float) -> np.ndarray:
        """(voxels,): the sum of squares that a prediction leaves of the whitened data."""
        return self.dof + self.product(self.coordinates - prediction, self.coordinates - prediction)


def _score(
    fits: Sequence[RunFit],
    columns: Mapping[str, Sequence[pd.DataFrame]],
    tested: np.ndarray,
    progress: Progress,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The scores and the advantages, which are NaN but for the voxels `tested`."""
    bases, pairs = [*map(task_basis, fits)], name_pairs(list(columns))
    estimates = [
        fit.estimate(basis.T @ fit.design.frame.to_numpy())
        for fit, basis in zip(fits, bases, strict=True)
    ]
    precisions = [np.linalg.inv(estimate.covariance) for estimate in estimates]
    loadings = {name: _loadings(bases, tasks) for name, tasks in columns.items()}
    maps = {name: np.full(len(fits[0].mean), np.nan) for name in (*columns, *pairs)}

    def score_block(block: slice) -> None:
        voxels, runs, forward = tested[block], [], {}
        for fit, estimate, precision in zip(fits, estimates, precisions, strict=True):
            of_voxels = precision[estimate.model[voxels]] / estimate.scale[voxels, None, None]
            runs.append(_Evidence(estimate.effect[:, voxels].T, of_voxels, fit.dof))
        total = sum(run.error(0) for run in runs)
        for name, of_runs in loadings.items():
            from_others, forward[name] = _predict(runs, of_runs)
            maps[name][voxels] = 1 - sum(map(_Evidence.error, runs, from_others)) / total
        for name, (first, second) in pairs.items():
            maps[name][voxels] = _advantage(runs, forward[first], forward[second])

    widest = max(max(of_runs[0].shape) for of_runs in loadings.values())
    size = max(16, _BLOCK_VALUES // (len(fits) * widest**2))
    map_threads(score_block, blocks(len(tested), size), progress, "Predicting")
    return {name: maps[name] for name in columns}, {name: maps[name] for name in pairs}


def _loadings(bases: Sequence[np.ndarray], tasks: Sequence[pd.DataFrame]) -> list[np.ndarray]:
    """Each run's T, (q, columns). Columns are scaled alike in all runs, so units do not matter."""
    sizes = np.linalg.norm(np.vstack(tasks), axis=0)
    return [basis.T @ task.to_numpy() / sizes for basis, task in zip(bases, tasks, strict=True)]


def _predict(
    runs: Sequence[_Evidence], loadings: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Predict each run's θ from all the other runs, and each but the first's from those before.

    The weights from a set of runs are β = (Σ TᵀPT)⁻¹ Σ TᵀPθ, and the prediction is Tβ.
    """
    indices = range(len(runs))
    weighted = [loadings[k].T @ runs[k].precision for k in indices]
    grams = np.array([weighted[k] @ loadings[k] for k in indices])
    crosses = np.array([weighted[k] @ runs[k].coordinates[..., None] for k in indices])
    grams_before, crosses_before = grams.cumsum(axis=0), crosses.cumsum(axis=0)
    size = np.einsum("vii->v", grams_before[-1]) + np.finfo(float).tiny
    ridge = _RIDGE * size[:, None, None] * np.eye(grams.shape[-1])

    def predict(index: int, gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
        return np.linalg.solve(gram + ridge, cross)[..., 0] @ loadings[index].T

    return (
        [predict(k, grams_before[-1] - grams[k], crosses_before[-1] - crosses[k]) for k in indices],
        [predict(k, grams_before[k - 1], crosses_before[k - 1]) for k in indices[1:]],
    )


def _advantage(
    runs: Sequence[_Evidence], first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> np.ndarray:
    """The mean over runs of yᵀd / (‖y‖·‖d‖), for d the difference of two models' predictions.

    Only earlier runs make d, so each term's noise is independent of the terms before it. With
    predictions from all other runs each product of two runs would count twice, and skew the mean.
    A term weighs by its run's length, and by the root of the length of those that predict it.
    """
    lengths, correlations = np.array([run.dof for run in runs]), []
    for run, one, other in zip(runs[1:], first, second, strict=True):
        gap = one - other
        size = run.product(gap, gap)
        # Models may agree on a run, and what rounding leaves between them is no prediction.
        size[size <= 1e-12 * run.product(one, one)] = np.inf
        correlations.append(run.product(run.coordinates, gap) / np.sqrt(size * run.error(0)))
    return np.average(correlations, axis=0, weights=lengths[1:] * np.sqrt(lengths.cumsum()[:-1]))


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
