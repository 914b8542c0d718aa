"""From a run's fit with the subject's curve to its fit with each voxel's own, without the data.

With θ the coordinates of the task, a voxel that departs by δ follows (Q + D·A(δ))·θ, where D are
the changes that a delay makes. The first fit gave θ̂, and one more product gives u = D⊥ᵀV⁻¹y, for
the part D⊥ = D − QΓ that the design does not explain. The two are independent, and
    E θ̂ = (I + ΓA)·θ,   E u = HA·θ,   with H = D⊥ᵀV⁻¹D⊥ the covariance of u.
Least squares on that pair is generalised least squares with the delayed columns.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from glmfmri.glm.estimate import Estimate
from glmfmri.glm.noise.gls import voxels_by_model
from glmfmri.glm.response.departures import BLOCK, NO_DEPARTURE
from glmfmri.glm.response.whitened import (
    WhitenedRun,
    coordinate_covariances,
    fitted_rows,
    noise_models,
)
from glmfmri.glm.run_fit import RunFit
from glmfmri.parallel import blocks, map_threads, serial_blas


class DelayProducts:
    """What must be taken from a run's `values` before they are let go.

    `changes` (volumes, k, terms) are D in terms of the task's columns. By noise model, `explained`
    is Γ (rank, k, task coordinates) and `grams` is H, with k and the task coordinates along each of
    its two axes. `products` are u (voxels, k × task coordinates).
    """

    def __init__(self, run: RunFit, changes: np.ndarray, values: np.ndarray) -> None:
        models, of_coordinates = noise_models(run), changes @ _to_amplitudes(run)
        flat, shape = of_coordinates.reshape(len(changes), -1), of_coordinates.shape[1:]
        self.changes, self.explained, self.grams, filters = changes, {}, {}, {}
        with serial_blas():
            for model in np.flatnonzero(np.bincount(models)).tolist():
                whitened = WhitenedRun(run, model)
                white = whitened.beyond_design(flat)
                self.explained[model] = whitened.coordinates(flat).reshape(-1, *shape)
                self.grams[model], filters[model] = white.T @ white, whitened.as_filters(white)
        self.products = np.empty((len(models), flat.shape[1]), np.float32)

        def of_block(block: slice) -> None:
            series = fitted_rows(run, values, block).T
            for model, voxels in voxels_by_model(models[block]):
                self.products[block][voxels] = series[voxels] @ filters[model]

        map_threads(of_block, blocks(len(models), BLOCK))


@dataclass(frozen=True, repr=False, kw_only=True)
class AdaptedRunFit(RunFit):
    """A run's fit with each voxel's own latency. `design` holds the subject's curve.

    Effects are amplitudes of the delayed columns. The noise model, the residual variance and R²
    are those of the fit with the subject's curve.
    """

    departure: np.ndarray
    """(voxels,) index in `DEPARTURES`."""
    mixes: np.ndarray
    """(departures, k): how much of each change a departure makes."""
    changes: np.ndarray
    """(volumes, k, terms)."""
    error_roots: np.ndarray
    """L (noise models, departures, rank, task coordinates): LLᵀ is the task's part of cov θ."""

    def estimate(self, weights: np.ndarray) -> Estimate:
        """As for any run, with a covariance for each pair of noise model and departure."""
        plain = super().estimate(weights)
        roots = weights @ self.factors.to_betas @ self.error_roots
        parts = roots @ roots.mT
        covariance = plain.covariance[:, None] - parts[:, [NO_DEPARTURE]] + parts
        model = plain.model.astype(np.intp) * len(self.mixes) + self.departure
        return replace(plain, covariance=covariance.reshape(-1, *parts.shape[2:]), model=model)

    def fitted(self) -> np.ndarray:
        amplitudes = _to_amplitudes(self) @ self.coordinates[self.factors.nuisance_rank :]
        loadings = self.mixes[self.departure].T[:, None] * amplitudes
        return super().fitted() + np.tensordot(self.changes, loadings)

    def frame_of(self, voxel: int) -> pd.DataFrame:
        """The design matrix with one voxel's latency."""
        frame = self.design.frame.copy()
        frame[list(self.design.stimuli)] += self.mixes[self.departure[voxel]] @ self.changes
        return frame


def _to_amplitudes(run: RunFit) -> np.ndarray:
    """(terms, task coordinates): the part of the map from θ to β that gives the task's effects."""
    columns = run.design.frame.columns.get_indexer(list(run.design.stimuli))
    return run.factors.to_betas[columns, run.factors.nuisance_rank :]


def adapt_run(
    run: RunFit, delays: DelayProducts, mixes: np.ndarray, departure: np.ndarray
) -> AdaptedRunFit:
    """Fit each voxel at its `departure`, an index of the rows of `mixes` (departures, k)."""
    first, covariances = run.factors.nuisance_rank, coordinate_covariances(run)
    count = run.factors.rank - first
    coordinates = run.coordinates.copy()
    error_roots = np.zeros((len(covariances), len(mixes), run.factors.rank, count))

    def adapt(of_model: tuple[int, np.ndarray]) -> None:
        model, voxels = of_model
        precision = np.linalg.inv(covariances[model, first:, first:])
        # How the errors of all coordinates follow those of the task's.
        follow = covariances[model, :, first:] @ precision
        absorbed = np.einsum("dk,rkt->drt", mixes, delays.explained[model])
        seen = np.eye(count) + absorbed[:, first:]
        gram = delays.grams[model].reshape(2 * (mixes.shape[1], count))
        information = seen.mT @ precision @ seen
        information += np.einsum("dk,ksjt,dj->dst", mixes, gram, mixes, optimize=True)
        # A response that a delay moves out of the run gets a huge variance, and not an error.
        covariance = np.linalg.inv(information + 1e-12 * precision)
        loading = follow @ seen - absorbed
        error_roots[model] = loading @ np.linalg.cholesky(covariance)

        for delay, members in voxels_by_model(departure[voxels]):
            if delay == NO_DEPARTURE:
                continue
            chosen = voxels[members]
            before = coordinates[first:, chosen].astype(float)
            products = delays.products[chosen].reshape(len(chosen), -1, count)
            score = seen[delay].T @ precision @ before + (mixes[delay] @ products).T
            after = loading[delay] @ (covariance[delay] @ score)
            coordinates[:, chosen] += after - follow @ before

    map_threads(adapt, voxels_by_model(noise_models(run)))
    fitted = {field.name: getattr(run, field.name) for field in fields(run)}
    fitted |= {"coordinates": coordinates, "changes": delays.changes}
    return AdaptedRunFit(**fitted, departure=departure, mixes=mixes, error_roots=error_roots)
