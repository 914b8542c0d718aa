"""The Python function of the group test of decoding."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from glmfmri.analyses.decoding.group import GroupDecoding
from glmfmri.analyses.decoding.group_step import STEP, GroupDecodingPlan
from glmfmri.analyses.decoding.labellings import (
    LABELLINGS,
    Labellings,
    labellings_of,
    read_labellings,
)
from glmfmri.analyses.decoding.options import GroupDecodingOptions
from glmfmri.analyses.decoding.stored import find_job
from glmfmri.decoding.result import DecodingResult
from glmfmri.decoding.searchlight import SearchlightResult
from glmfmri.errors import InputError, warn_of
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.names import by_subject
from glmfmri.saving import with_origin


@takes(GroupDecodingOptions)
def decode_group(
    results: Sequence[Any] | Mapping[Any, Any], *, progress: Progress = no_progress, **options: Any
) -> GroupDecoding:
    """Test whether some subjects carry information, and bound the share of those who do.

    `results` has one entry for each subject: the result of `decode` or of `searchlight`, or a
    folder that `glmfmri decode` wrote. A dict names the subjects. The tests are built from the
    subjects' own permutations. `options` are those of `GroupDecodingOptions`.
    """
    chosen = GroupDecodingOptions(**options)
    if isinstance(results, str | os.PathLike | DecodingResult | SearchlightResult):
        raise InputError("Give a list with a result or a folder for each subject.")
    subjects = {name: {"": _labellings(each)} for name, each in by_subject(results).items()}
    plan = GroupDecodingPlan({}, chosen, held=subjects)
    group = STEP.work(plan, progress)
    warn_of(group.notices)
    return with_origin(group, "groupdecode", replace(plan, held={}))


def _labellings(result: Any) -> Labellings:
    if isinstance(result, str | os.PathLike):
        return read_labellings(*find_job(result, LABELLINGS, "scores for a group"))
    if isinstance(result, DecodingResult):
        return labellings_of(result, None)
    if isinstance(result, SearchlightResult):
        return labellings_of(None, result)
    raise InputError(
        f"A {type(result).__name__} is no decoding. Give results of decode or searchlight, or "
        "output folders of glmfmri decode."
    )
