"""The group level of item similarity, which is just the common tests in regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import pandas as pd

from glmfmri.analyses.rsa import items
from glmfmri.analyses.rsa.options import GroupItemOptions
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.scores import ScoreInputs, ScoresStep
from glmfmri.group.places.step import PlacesPlan
from glmfmri.results.saved import Saved


@dataclass(frozen=True)
class ItemGroupInputs(ScoreInputs):
    """Test subjects' item similarity as a group. The result's `tests` are as `region_tests` gives.

    `results` are those of `item_similarity`, or its output folders, in a list or in a dict by
    subject. `table` and `formula` are as in `fit_group`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> trials = pd.DataFrame({"item": [*range(30), *rng.permutation(30)]})
    >>> trials["run"] = np.repeat([1, 2], 30)
    >>> patterns = rng.normal(size=(6, 60, 20))
    >>> results = [gf.item_similarity(data, table=trials, first="run=1") for data in patterns]
    >>> gf.items_group(results).tests[["contrast", "subjects"]].values.tolist()
    [['item similarity', 6]]
    """


class _Keywords(NamedTuple):
    test: GroupItemOptions


class ItemTests(PlaceTests):
    """A group's tests of item similarity in regions, as `items_group` returns them.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> trials = pd.DataFrame({"item": [*range(30), *rng.permutation(30)]})
    >>> trials["run"] = np.repeat([1, 2], 30)
    >>> patterns = rng.normal(size=(3, 60, 20))
    >>> results = [gf.item_similarity(data, table=trials, first="run=1") for data in patterns]
    >>> gf.items_group(results).tested["effect"].shape
    (3,)
    """

    stems: ClassVar[Mapping[str, str]] = {
        "tests": "desc-itemsTests_regions",
        "tested": "desc-itemsTested_regions",
    }


class GroupItemsStep(ScoresStep):
    title = "Group item similarity"
    inputs, keywords, options = ItemGroupInputs, _Keywords, GroupItemOptions
    result = ItemTests
    of_step = folder = "items"

    def read(self, saved: Result | Saved) -> Mapping[str, pd.DataFrame]:
        return items.offered(_as_result(saved))

    def described(self, plan: PlacesPlan, jobs: Sequence[Result | Saved]) -> PlacesPlan:
        definition = " ".join(items.STEP.sentences(_as_result(jobs[0]).record))
        return replace(plan, definition=definition, unit="differences of correlations")


def _as_result(job: Result | Saved) -> Result:
    return SavedResult(job) if isinstance(job, Saved) else job


STEP = GroupItemsStep()
items_group = function_of(STEP, "items_group")
