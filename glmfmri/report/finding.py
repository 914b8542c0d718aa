"""A row of the table of findings, which opens a page and is saved as hypotheses.tsv."""

from collections.abc import Collection
from typing import NamedTuple

from glmfmri.errors import counted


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

    def at_places(self, section: str, passes: Collection[bool], noun: str) -> "Finding":
        """The same test in another section, at places called `noun`, of which some pass."""
        count, volume = int(sum(passes)), counted(len(passes), noun)
        row = self._replace(section=section, outcome=f"{count or 'None'} of {volume}")
        return row._replace(surviving=count, search_volume=volume)
