"""The Python function of encoding models."""

from collections.abc import Iterable
from typing import Any

from glmfmri.analyses.encoding.fit import EncodingResult
from glmfmri.analyses.encoding.options import NOT_FOR_ENCODING, EncodingOptions
from glmfmri.analyses.encoding.plan import open_without_task, plan_encoding, refuse_event_options
from glmfmri.analyses.encoding.step import STEP
from glmfmri.errors import warn_of
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.runs.model import Model
from glmfmri.runs.run import Run, as_runs
from glmfmri.saving import with_origin


@takes(EncodingOptions, Model, without=NOT_FOR_ENCODING)
def encode(
    runs: Run | Iterable[Run],
    features: Any = None,
    mask: Any = None,
    *,
    progress: Progress = no_progress,
    **options: Any,
) -> EncodingResult:
    """Fit a ridge model of `features` to each voxel, and score it on held-out runs.

    `features` has a (volumes, features) table for each run: a DataFrame, an array or a path. The
    runs' events may then be None. With `per="event"` the rows are the events', and with no tables
    `columns` names columns of the events. Features are convolved with `hrf`, unless `delays` are
    given in seconds. `runs` and `mask` are as in `fit_glm`.

    `options` are those of `EncodingOptions`, such as `groups`, and of `glmfmri.Model`, such as
    `high_pass` and `motion`.
    """
    of_features = {
        name: options.pop(name) for name in EncodingOptions.model_fields if name in options
    }
    chosen, model = EncodingOptions(**of_features), Model(**options)
    plan = plan_encoding(open_without_task(as_runs(runs), mask, model), features, chosen)
    refuse_event_options(plan)
    result = with_origin(STEP.work(plan, progress), "encode", plan)
    warn_of(result.notices)
    return result
