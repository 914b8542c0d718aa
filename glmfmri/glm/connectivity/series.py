"""Correlations between series of trial estimates (Rissman et al., 2004), and their tests.

The estimates are first cleared of each condition's mean in each run, and of what a misfitting
response would put into them. They are neither independent nor equally noisy, so their covariance C
is estimated, and the null distribution of Fisher's z is that of Gaussian series with the covariance
C. If C is white, its variance is the usual 1 / (trials − 3).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.optimize import nnls

from glmfmri.design.misfit import plausible_responses, stimuli_of
from glmfmri.glm.trials.estimates import TrialModel
from glmfmri.glm.trials.noise import Whitener
from glmfmri.models.linalg import truncated_svd
from glmfmri.parallel import blocks

# A shape of misfit is removed if it would move estimates by this share of their response (as SD).
_LEAST_MISFIT = 0.01
_MOST_MISFIT_OF_DOF = 1 / 4
_NOISE_MEMORY_SECONDS = (3.0, 12.0)
_SAMPLED_SERIES = 1024
_GAUSSIAN_SERIES = 384  # so many times as many pairs give variances to about 1%
_LEAST_KURTOSIS = 0.02
_HIGHEST_R = 1 - 1e-7


@dataclass(frozen=True, eq=False)
class TrialEstimator:
    """How one run's chosen trials were estimated."""

    weights: np.ndarray
    """(variants, trials, volumes): the estimates are one of these times the data.

    The first is the typical one."""
    times: np.ndarray
    events: pd.DataFrame
    """Every event of the run: onset, duration and trial_type."""


def linear_estimators(
    model: TrialModel, whitener: Whitener | None, penalties: Sequence[float]
) -> np.ndarray:
    """(any, trials, volumes): ridge's for each of the `penalties`, or with none LSA's or LSS's.

    Ridge's leave out the response that is common to the run.
    """
    factors = model.factors
    basis, trials = factors.basis[:, factors.nuisance_rank :], model.trials
    if not len(penalties):
        return (model.estimator @ basis.T)[None]
    if whitener is not None:
        of_run = whitener.for_design(factors)
        weighted = of_run.design.orthonormal[:, of_run.task].T / np.sqrt(of_run.design.spectrum)
        basis, trials = factors.modes.inverse(weighted.T), of_run.to_whitened @ trials
    common = trials.sum(axis=1, keepdims=True)
    svd = truncated_svd(trials - common @ (common.T @ trials) / (common.T @ common))
    estimators = []
    for penalty in penalties:
        gains = svd.s / (svd.s**2 + penalty)
        estimators.append(svd.vt.T * (gains / np.mean(gains * svd.s)) @ (basis @ svd.u).T)
    return np.array(estimators)


class SeriesModel:
    """What is removed from every series of trials, and how Fisher's z varies by chance.

    `table` has each trial's run and trial_type, by run, and `series` is (trials, voxels).
    `estimators` has one for each run. Without them, trials are taken to be independent.
    """

    def __init__(
        self, table: pd.DataFrame, series: np.ndarray, estimators: Sequence[TrialEstimator]
    ) -> None:
        self.members = {str(k): rows for k, rows in table.groupby("trial_type").indices.items()}
        """Each condition's trials."""
        cells = table.groupby(["run", "trial_type"]).ngroup().to_numpy()
        means = (cells[:, None] == np.unique(cells)) / np.sqrt(np.bincount(cells))
        self.removed = np.hstack([means, _misfit(estimators, means)]) if estimators else means
        """Orthonormal columns (trials, any)."""
        variances, axes = np.linalg.eigh(_trial_covariance(series, self.removed, estimators))
        draws = np.random.default_rng(0).standard_normal((len(table), 2 * _GAUSSIAN_SERIES))
        self._gaussian = np.hsplit(self.standardised(axes * np.sqrt(variances.clip(0)) @ draws), 2)
        """Two sets of random series (trials, any) with the trials' covariance."""

    def standardised(self, series: np.ndarray) -> np.ndarray:
        """What is left of `series` (trials, any), with unit length within each condition."""
        left = series - self.removed @ (self.removed.T @ series.astype(np.float64))
        floor = 1e-6 * np.linalg.norm(series, axis=0)
        for trials in self.members.values():
            lengths = np.linalg.norm(left[trials], axis=0)
            left[trials] /= np.where(lengths > floor, lengths, np.nan)
        return left

    def fisher_z(self, seeds: np.ndarray, series: np.ndarray) -> np.ndarray:
        """(conditions, seeds, series) in float32, from two arrays with trials down the rows.

        Its bias, r / 2n for n independent trials, is taken off. Otherwise a condition with fewer
        trials would seem more strongly coupled.
        """
        first = self.standardised(seeds)
        z = np.empty((len(self.members), seeds.shape[1], series.shape[1]), np.float32)
        for block in blocks(series.shape[1], 4096):
            second = self.standardised(series[:, block])
            for k, trials in enumerate(self.members.values()):
                r = first[trials].T @ second[trials]
                r[np.abs(r) > _HIGHEST_R] = np.nan  # a series and itself
                z[k, :, block] = np.arctanh(r) - r * self._chance[1][k] / 2
        return z

    def null_distribution(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The scale matrix and the dof of the t distribution that `weights` @ z follows by chance.

        `weights` is (rows, conditions). With few trials z has long tails, which the dof match.
        """
        draws = weights @ self._chance[0]
        covariance = draws @ draws.T / draws.shape[1]
        kurtosis = np.mean(np.mean(draws**4, axis=1) / np.diag(covariance) ** 2) - 3
        dof = float(np.round(4 + 6 / max(kurtosis, _LEAST_KURTOSIS)))
        return covariance * (dof - 2) / dof, dof

    @cached_property
    def _chance(self) -> tuple[np.ndarray, np.ndarray]:
        """For unrelated Gaussian series, z (conditions, draws) and the mean of r² (conditions,)."""
        first, second = self._gaussian
        r = np.array([(first[rows].T @ second[rows]).ravel() for rows in self.members.values()])
        squares = np.square(r).mean(axis=1)
        return np.arctanh(r.clip(-_HIGHEST_R, _HIGHEST_R)) - r * squares[:, None] / 2, squares

    def excess(self, seeds: np.ndarray, series: np.ndarray) -> np.ndarray:
        """(seeds,): the factor on variances, at least 1, that heavy tails call for.

        A few trials that are extreme everywhere, as after a movement, make correlations erratic.
        The factor is the mean over a sample of the `series`.
        """
        sample, usual = self.standardised(_sample(series)), self._spread(*self._gaussian)
        spreads = [self._spread(seed[:, None], sample) for seed in self.standardised(seeds).T]
        return np.maximum(1, np.array(spreads) / usual)

    def _spread(self, first: np.ndarray, second: np.ndarray) -> float:
        """z is log ‖a + b‖ − log ‖a − b‖. This sums the squares of each trial's influence on it."""
        spread = np.zeros(second.shape[1])
        for trials in self.members.values():
            sums = np.square(first[trials] + second[trials])
            gaps = np.square(first[trials] - second[trials])
            sizes = np.array([sums.sum(axis=0), gaps.sum(axis=0)])
            sizes[sizes < 1e-9] = np.nan  # a series and itself
            spread += len(trials) * np.square(sums / sizes[0] - gaps / sizes[1]).sum(axis=0)
        return float(np.nanmean(spread)) if np.isfinite(spread).any() else 0.0


def _sample(series: np.ndarray) -> np.ndarray:
    """A fixed random choice of the columns that are finite and vary."""
    usable = np.flatnonzero(np.isfinite(series).all(axis=0) & (series != series[0]).any(axis=0))
    return series[:, np.random.default_rng(0).permutation(usable)[:_SAMPLED_SERIES]].astype(float)


def _misfit(estimators: Sequence[TrialEstimator], means: np.ndarray) -> np.ndarray:
    """Orthonormal columns: how the estimates vary if all trials of a condition are alike.

    They do vary where the response misfits, or where a method lets neighbours leak into a trial.
    """
    names = list(dict.fromkeys(name for run in estimators for name in run.events["trial_type"]))
    parts = []
    for run in estimators:
        stimuli = stimuli_of(run.events)
        shapes = plausible_responses(stimuli, run.times)
        part = np.zeros((*run.weights.shape[:2], len(names), shapes.shape[2]))
        part[:, :, [names.index(name) for name in stimuli]] = np.tensordot(run.weights, shapes, 1)
        parts.append(part.swapaxes(0, 1).reshape(part.shape[1], -1) / np.sqrt(len(part)))
    errors = np.vstack(parts)
    svd = truncated_svd(errors - means @ (means.T @ errors))
    most = int(_MOST_MISFIT_OF_DOF * (len(means) - means.shape[1]))
    return svd.u[:, svd.s > _LEAST_MISFIT * np.sqrt(len(means))][:, :most]


def _trial_covariance(
    series: np.ndarray, removed: np.ndarray, estimators: Sequence[TrialEstimator]
) -> np.ndarray:
    """C: the mixture of trials' own variation and of white and slow noise that fits the voxels."""

    def left_of(matrix: np.ndarray) -> np.ndarray:
        return matrix - removed @ (removed.T @ matrix)

    white, sample = left_of(np.eye(len(series))), left_of(_sample(series))
    if not estimators or not sample.any():
        return white
    sample /= np.linalg.norm(sample, axis=0).clip(1e-30)
    sources = [white]
    for memory in (1e-3, *_NOISE_MEMORY_SECONDS):
        of_runs = [
            weights @ np.exp(-np.abs(times[:, None] - times) / memory) @ weights.T
            for weights, times in ((run.weights[0], run.times) for run in estimators)
        ]
        sources.append(left_of(left_of(block_diag(*of_runs)).T))
    flat = np.column_stack([source.ravel() / np.linalg.norm(source) for source in sources])
    return (flat @ nnls(flat, (sample @ sample.T).ravel())[0]).reshape(white.shape)
