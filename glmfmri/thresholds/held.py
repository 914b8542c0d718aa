"""Write a map that was thresholded in Python, and read any thresholded map back."""

import numpy as np

from glmfmri.engine.loading import SavedResult
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import write_outputs
from glmfmri.results.provenance import Input, describe_software
from glmfmri.thresholds.inputs import StatMap
from glmfmri.thresholds.record import TEXT_COLUMNS, InferenceRecord, Rethresholded, ThresholdRecord
from glmfmri.thresholds.result import Thresholded
from glmfmri.thresholds.write import write_thresholded


def write_held(result: Thresholded, mask: Input, out: Transaction) -> ThresholdRecord:
    """Write a map that was thresholded in Python, within any `mask`, and the contrast behind it."""
    member = result.member
    name = member.contrast.expression
    label = file_labels([name])[name]
    if not isinstance(member.contrast, StatMap):
        write_outputs(out, member.space, contrast_maps(member.contrast, name, label))
    summary = write_thresholded(out, result, name, f"contrast-{label}")
    return ThresholdRecord(
        **describe_software(),
        options=member.options,
        mask=mask,
        contrasts={f"contrast-{label}": Rethresholded(**summary, input=None)},
        notices=tuple(dict.fromkeys([*member.contrast.notices, *result.notices])),
    )


def load_thresholded(job: SavedResult, record: InferenceRecord) -> Thresholded:
    """Read back a thresholded map with its tables and family-wise p, but without its contrast."""
    saved, files = job.saved, record.files
    space = job.space_of(files["z"])
    z = space.to_columns(saved.path(files["z"]))
    fields = record.model_dump(include={"cutoff", "method", "label", "atlas"})
    fields |= dict.fromkeys(["permutation", "member", "bounds", "family"])
    for field, key in {"clusters": "clusters", "peaks": "peaks", "regions": "shares"}.items():
        fields[field] = saved.table(files[key], TEXT_COLUMNS) if key in files else None
    tests: list[str] = [test for test in ("voxel", "cluster", "tfce") if test in files]
    p = {test: space.to_columns(saved.path(files[test])) for test in tests}
    return Thresholded(z, np.nan_to_num(z) != 0, space=space, notices=record.notices, p=p, **fields)
