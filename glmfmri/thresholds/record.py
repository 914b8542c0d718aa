"""What is saved of a thresholding."""

from collections.abc import Mapping
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from glmfmri.errors import counted
from glmfmri.inference.options import InferenceOptions
from glmfmri.report.finding import Finding
from glmfmri.report.words import file_name, plain_name
from glmfmri.results.provenance import AS_SAVED, Input, Notices, Provenance, Record
from glmfmri.table import Table, decimals

TEXT_COLUMNS = ("structure", "parcel", "hemisphere", "region", "make_up")
"""Those of the tables of clusters, peaks and regions, even where they look like numbers."""


class InferenceRecord(Record):
    """How one contrast was thresholded, at any level."""

    method: str
    label: str
    cutoff: float | None
    tested: int
    surviving: int
    clusters: int | None
    notices: Notices
    files: dict[str, str]
    scheme: str | None = None
    """How null maps were made, if any were."""
    is_area_weighted: bool = False
    """Whether cluster mass or TFCE thresholded a surface."""
    conjunction_of: tuple[str, ...] = ()
    """The names of a conjunction's contrasts."""
    atlas: str | None = None
    """The title of the atlas that named the clusters."""
    size_test: str = ""
    """beyond or within, if effects were tested against a size and not against 0."""

    @property
    def start(self) -> str:
        """What the names of the contrast's files start with."""
        return self.files["z"].rpartition("_desc-")[0]


class Rethresholded(InferenceRecord):
    input: Input
    """None for a conjunction."""


class ThresholdRecord(Provenance):
    options: Annotated[InferenceOptions, AS_SAVED]
    contrasts: dict[str, Rethresholded]
    """Under the start of their files' names."""
    mask: Input = None
    sources: dict[str, dict[str, str]] = Field(default_factory=dict)
    """As for a study's jobs, the results of glmfmri that it was made from."""


def search_volume(inference: InferenceRecord, noun: str, mask: Input = None) -> str:
    """The places that a correction covers. `noun` names them, and `mask` is any small volume."""
    places = f"{inference.tested:,} {noun}"
    if mask is not None:
        return f"{places} within {plain_name(file_name(mask))}"
    return f"{places} of a mask" if "within a mask" in inference.label else f"all {places}"


def map_finding(
    inference: InferenceRecord,
    section: str,
    tested: str,
    noun: str,
    peak: str = "",
    mask: Input = None,
) -> Finding:
    """A thresholded map's row in the table of findings. `peak` describes its strongest place."""
    outcome = "Nothing survives"
    if inference.surviving:
        clusters = f" in {counted(n, 'cluster')}" if (n := inference.clusters) else ""
        of_all = f" of {inference.tested:,}" * (inference.surviving == 1)  # the noun is a plural
        outcome = f"{inference.surviving:,}{of_all} {noun}{clusters}"
        if inference.size_test:  # the peak is that of the test against 0
            outcome += f", with an effect {inference.size_test} the size"
        elif peak:
            outcome += f"; {peak}"
    volume = search_volume(inference, noun, mask)
    return Finding(section, tested, outcome, inference.surviving, None, inference.label, volume)


def overview(contrasts: Mapping[Any, InferenceRecord]) -> Table:
    """A row for each thresholded contrast, under its name or a link to it."""
    columns = "cutoff", "tested", "surviving", "clusters"
    rows = [
        {"contrast": name, "threshold": record.label, **record.model_dump(include={*columns})}
        for name, record in contrasts.items()
    ]
    shown = {"cutoff": decimals("Cutoff z", 2), "clusters": decimals("Clusters", 0)}
    return Table(pd.DataFrame(rows), columns=shown)
