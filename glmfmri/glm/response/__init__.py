"""Learning the response from the data, which is `hrf="auto"`.

1. `subject` learns one latency and shape from a sample of each run's voxels.
2. Each run is fitted with that curve, as it would be with any other.
3. `departures` finds how much earlier or later each voxel responds, over all conditions and runs.
4. `amplitudes` turns each run's fit into the fit at each voxel's own latency.
5. `search` makes a contrast's p-values pay for step 3.
"""

from glmfmri.glm.response.departures import DepartureEvidence
from glmfmri.glm.response.subject import DEPARTURES, RunSurvey, SubjectResponse, learn_response

__all__ = ["DEPARTURES", "DepartureEvidence", "RunSurvey", "SubjectResponse", "learn_response"]
