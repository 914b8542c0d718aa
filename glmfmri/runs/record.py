"""What every analysis of runs records of them, and says of them in its methods text."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from glmfmri.design import Design
from glmfmri.errors import counted
from glmfmri.io.entities import parse_entities
from glmfmri.report.words import file_name, joined, plain_name, span
from glmfmri.results.provenance import AS_SAVED, Input, InputFile, Provenance, Record
from glmfmri.runs.model import Model


class RunRecord(Record):
    bold: Input
    events: Input
    confounds: Input
    volumes: int
    tr: float
    tr_source: str
    start_time: float
    strategy: dict[str, Any] | None = None
    """The options that chose the confounds and censored volumes, if any were given."""
    further_files: tuple[Input, ...] = ()
    """Sidecars, censor files, other packages' files, and confounds that came in several tables."""


class RunsRecord(Provenance):
    """What every analysis of runs records."""

    model: Annotated[Model, AS_SAVED]
    runs: list[RunRecord]
    mask: Input
    unit: str


def describe_design(design: Design, outliers: Iterable[int]) -> dict[str, Any]:
    """What a methods text needs of a run's design. `outliers` are volumes that got no weight."""
    return {
        "Terms": design.terms,
        "Confounds": design.confound_columns,
        "CensoredVolumes": np.flatnonzero(~design.kept),
        "OutlyingVolumes": sorted(map(int, outliers)),
        "FrameTimes": design.frame_times,
    }


def data_methods(record: RunsRecord) -> Iterator[str]:
    """The sentences on the runs' number, length, timing and smoothing."""
    runs = record.runs
    yield (
        f"The data were {counted(len(runs), 'run')} of {span(run.volumes for run in runs)} "
        f"volumes, with a TR of {span(run.tr for run in runs)} s."
    )
    names = [file_name(run.bold) for run in runs]
    if spaces := {parse_entities(name).get("space") for name in names} - {None}:
        yield f"The images were in the space {joined(sorted(map(str, spaces)))}."
    mask = plain_name(file_name(record.mask))
    if mask == "computed":
        yield "The analysis mask was computed from the data."
    elif mask.startswith("sub-") or (record.study and not isinstance(record.mask, InputFile)):
        yield "The analysis kept to the voxels in all of a subject's brain masks."
    elif isinstance(record.mask, InputFile):
        yield f"The analysis kept to the mask {mask}."
    if any(starts := [run.start_time for run in runs]):
        yield f"The model was sampled {span(starts)} s after the start of each volume."
    if record.model.event_tables:
        key = " and ".join(record.model.event_key) or "row"
        yield f"Trial-wise values from further tables were joined to the events by {key}."
    if record.model.smooth and record.model.mesh:
        yield (
            f"Data were smoothed with a Gaussian kernel of {record.model.smooth:g} mm FWHM in "
            "geodesic distance along the surface, weighted by vertex area. Smoothing kept to the "
            "mask and to each structure."
        )
    elif record.model.smooth:
        yield f"Images were smoothed with a Gaussian kernel of {record.model.smooth:g} mm FWHM."
    elif record.model.parcels:
        atlas = " and ".join(Path(path).name for path in record.model.parcels)
        yield f"The series were averaged within each parcel of {atlas}, without smoothing."
    else:
        yield "No smoothing was applied at this stage."
