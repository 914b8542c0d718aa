"""What is saved of group tests at named places."""

from typing import Annotated

import pandas as pd
from pydantic import AliasChoices, Field

from glmfmri.group.effects import Effect
from glmfmri.group.options import GroupOptions
from glmfmri.results.provenance import AS_SAVED, Input, Provenance

SavedAnalysis = Annotated[GroupOptions, AS_SAVED] | None


class PlacesRecord(Provenance):
    definition: str = ""
    """The methods sentences that say what the subjects' values are."""
    unit: str = ""
    analysis: SavedAnalysis = Field(None, validation_alias=AliasChoices("analysis", "options"))
    """The options of the group model, if the job tested one. Early folders call them options."""
    learnt_noise: bool = False
    """Whether any test learnt each subject's noise from all the places."""
    has_trials: bool = False
    """Whether the values are of single trials."""
    prefix: str = ""
    name: str = ""
    """That of its table [groups.NAME], if it has one."""
    inputs: tuple[Input, ...] = ()
    """The files that it read, outside a study."""
    effects: dict[str, Effect] = Field(default_factory=dict)
    """By its name, what each test is of."""
    expressions: dict[str, str | None] = Field(default_factory=dict)
    """In a study, those of the first-level contrasts by their names."""
    called: dict[str, str] = Field(default_factory=dict)
    """What a report calls any region whose name in the tables says too little."""

    def renamed(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with a column `region`, with the names that a report uses."""
        return table.replace({"region": self.called}) if self.called else table

    @property
    def alpha(self) -> float:
        """The family-wise error rate at which its findings are reported."""
        return (self.analysis or GroupOptions()).bound_level


class ScoresRecord(PlacesRecord):
    analysis: SavedAnalysis = None
    subjects: tuple[str, ...] = ()
    """Those whom the analysis's own extras describe. There are none if the job has no extras."""
