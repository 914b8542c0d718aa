"""What is saved of a study's overview."""

from typing import Annotated

from glmfmri.results.provenance import AS_SAVED, Provenance
from glmfmri.runs.exclusion import Rules

TABLE = "quality.tsv"
EVENTS = "events_"
"""Starts the name of the column that counts a condition's events."""


class QualityRecord(Provenance):
    rules: Annotated[Rules, AS_SAVED]
    too_few_events: dict[str, list[str]]
    """By contrast, the subjects whom min_events leaves out of it."""
