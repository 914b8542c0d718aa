"""The group level of a model comparison in regions. Its maps are tested as any others are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import pandas as pd

from glmfmri.analyses.comparison.analysis import STEP as OF_SUBJECT
from glmfmri.analyses.comparison.analysis import ComparisonOptions
from glmfmri.analyses.comparison.compute import REGIONS
from glmfmri.engine.loading import SavedResult
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.step import PlacesPlan, PlacesStep
from glmfmri.results.saved import Saved


class AdvantageTests(PlaceTests):
    """A group's tests of one model's advantage over another, in regions."""

    stems: ClassVar[Mapping[str, str]] = {
        "tests": "desc-comparisonTests_regions",
        "tested": REGIONS,
    }


class AdvantagesStep(PlacesStep):
    """Each pair of models is an offer, with a name such as "error over value"."""

    title = "Model comparison in regions"
    options = ComparisonOptions
    of_step = "compare"
    result = AdvantageTests

    def read(self, saved: Saved) -> Mapping[str, pd.DataFrame]:
        table = SavedResult(saved).output("in regions")
        return {str(name): rows for name, rows in table.groupby("contrast", sort=False)}

    def described(self, plan: PlacesPlan, jobs: Sequence[Saved]) -> PlacesPlan:
        definition = f"{OF_SUBJECT.methods(jobs)} Advantages were averaged within each region."
        return replace(plan, definition=definition, unit="units of correlation")


STEP = AdvantagesStep()
