"""The Python functions that test region values as a group."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.errors import OptionError, listing, warn_of
from glmfmri.group.function import warn_of_choices
from glmfmri.group.options import GroupOptions
from glmfmri.group.places.step import PlacesPlan
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.regions.step import FOR_MAPS, STEP, combined
from glmfmri.saving import Folder, origin_of

_NOT_FOR_VALUES = {*FOR_MAPS, "zeros", "table", "mesh"}


@takes(GroupOptions, without=_NOT_FOR_VALUES, within=float)
def region_tests(
    values: pd.DataFrame,
    table: Any = None,
    formula: str = "1",
    *,
    progress: Progress = no_progress,
    **options: Any,
) -> pd.DataFrame:
    """Test the `values` from `region_table` as a group, with a row for each test and region.

    `table`, `formula` and the `options` of the model are those of `fit_group`. The others are
    `contrasts` (by default the mean and every term), `sided`, `across_contrasts`, `permutations`
    and `seed`. `p_fwe` and `p_fdr` are corrected across the regions of each test. `beyond=0.1`
    tests that an effect exceeds that size, and `within=0.1` that it lies within ±0.1.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(1, 1, (12, 100))
    >>> values = gf.region_table(maps, {"front": np.arange(100) < 40})
    >>> tests = gf.region_tests(values, sided="positive")
    >>> tests[["test", "region", "subjects"]].values.tolist()
    [['mean', 'front', 12]]
    """
    _refuse_map_options(options)
    plan = PlacesPlan(combined(values), GroupOptions(formula=formula, **options), table)
    tested = STEP.compute(STEP.with_models(plan), progress)
    warn_of_choices(tested.notices)
    return tested.tests


@takes(GroupOptions, without=_NOT_FOR_VALUES, within=float)
def save_regions(
    values: pd.DataFrame,
    folder: Folder,
    table: Any = None,
    *,
    report: bool = True,
    progress: Progress = no_progress,
    **options: Any,
) -> Path:
    """Write the files and the `report` that `glmfmri regions` would, and return the `folder`.

    `values` are as `region_table` returned them. They are tested as by `region_tests`, whose
    `table` and `options` these are.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(1, 1, (12, 100))
    >>> values = gf.region_table(maps, {"front": np.arange(100) < 40})
    >>> (gf.save_regions(values, "regions", report=False) / "desc-tests_regions.tsv").exists()
    True
    """
    _refuse_map_options(options)
    about = origin_of(values).plan
    plan = STEP.plan_of_table(values, about, table, GroupOptions(**options, zeros=about.zeros))
    result = STEP.work(plan, progress)
    out = result.save(folder, report=report)
    warn_of(result.notices)  # a warning may be set to raise, so the files come first
    return out


def _refuse_map_options(options: Mapping[str, Any]) -> None:
    if idle := [name for name in options if name in _NOT_FOR_VALUES]:
        raise OptionError(f"{listing(idle)} is for maps, and not for region values. Leave it out.")
