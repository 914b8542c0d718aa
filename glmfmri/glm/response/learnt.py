"""The learnt response of a fit: gathering it run by run, and what the user sees of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmfmri.design import Design
from glmfmri.design.stimuli import with_response
from glmfmri.glm.response.amplitudes import DelayProducts, adapt_run
from glmfmri.glm.response.departures import DepartureEvidence
from glmfmri.glm.response.search import LatencySearch
from glmfmri.glm.response.subject import DEPARTURES, SubjectResponse
from glmfmri.glm.run_fit import RunFit

_RESPONSIVE_P = 1e-4  # only for choosing which latencies to show, so it is nominal


@dataclass(frozen=True, eq=False, repr=False)
class LearntResponse:
    """What `hrf="auto"` found."""

    subject: SubjectResponse
    latency: np.ndarray
    """(voxels,) seconds by which the peak is later than the canonical one; NaN where untested.

    Where a voxel hardly responds, this is the subject's latency or close to it.
    """
    responsive: np.ndarray
    """(voxels,) True where the task fits well enough for the latency to mean something."""
    search: LatencySearch

    def __repr__(self) -> str:
        return f"<LearntResponse: {self.subject.response().name}>"


class ResponseLearner:
    """Fit each of `designs`, `add` it while its data are in memory, and then `finish`."""

    def __init__(self, subject: SubjectResponse, designs: Sequence[Design]) -> None:
        response = subject.response()
        self.designs = [with_response(design, response) for design in designs]
        self._evidence = DepartureEvidence(subject, self.designs)
        self._products: dict[int, DelayProducts] = {}

    def add(self, index: int, run: RunFit, values: np.ndarray) -> None:
        """Count run `index`, given its `values` (volumes, voxels) and their fit."""
        self._evidence.add(index, run, values)
        self._products[index] = DelayProducts(run, self._evidence.changes[index], values)

    def finish(self, runs: Sequence[RunFit]) -> tuple[list[RunFit], LearntResponse]:
        """The same runs with each voxel at its own latency, and the response that they share."""
        evidence = self._evidence
        search = LatencySearch(evidence)
        adapted: list[RunFit] = [
            adapt_run(run, self._products.pop(index), evidence.mixes, search.departure)
            for index, run in enumerate(runs)
        ]
        tested = np.any([run.tested for run in runs], axis=0)
        latency = evidence.subject.latency + DEPARTURES[search.departure]
        latency[~tested] = np.nan
        responsive = search.explained > special.chdtri(len(evidence.terms) + 1, _RESPONSIVE_P)
        return adapted, LearntResponse(evidence.subject, latency, responsive & tested, search)
