"""A row of the table of findings, which opens a page and is saved as hypotheses.tsv."""

from typing import NamedTuple


class Finding(NamedTuple):
    """One test and its outcome, in words that can be read without the model file."""

    section: str
    """The title of the section of its job's chapter that shows it. By default, the first."""
    tested: str
    outcome: str
    surviving: int | None = None
    """How many voxels, regions or other places pass. None if nothing was put to a test."""
    subjects: int | None = None
    correction: str = ""
    search_volume: str = ""
    """The places that the correction covers."""
