"""The Python function of group models."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from glmfmri.design.group.variables import COLUMN_TAKEN
from glmfmri.errors import warn_of
from glmfmri.group.fit import GroupFit, GroupPlan, plan_group
from glmfmri.group.offered import offered_maps
from glmfmri.group.options import GroupModel, GroupOptions
from glmfmri.group.request import GroupModels
from glmfmri.group.step import STEP
from glmfmri.notices import as_notice
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.saving import with_origin


@takes(GroupModel)
def fit_group(
    contrasts_or_maps: Any = None,
    table: Any = None,
    formula: str = "1",
    *,
    method: Literal["ols", "mixed"] = "ols",
    variances: Any = None,
    mask: Any = None,
    map_name: str | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> GroupFit:
    """Model subjects' effects; then call `.contrast("mean")` or `.contrast("patient - control")`.

    `contrasts_or_maps` are a list of contrasts, paths, images or arrays, a dict of those by
    subject, one 4-D image or a (maps, columns) array; or None if the table has a column of paths.
    They can be results of other analyses, such as searchlights, or their output folders; where
    those have several maps, `map_name` chooses one, as in "faces" or "rsa size". With `within`,
    they can also be first-level fits, or each subject's dict of maps by condition.
    `method` is "ols", or "mixed" to weight subjects by their first-level variances too.
    Only the voxels of `mask` are tested; by default, wherever any map has data.

    `table` is a file, a DataFrame or a BIDS dataset's folder, and `formula` names its columns.
    With random terms, as in "group * months + (1 + months | participant_id) + (1 | family)", it is
    a linear mixed model, whose variances are the fit's `.components`.
    `variances` are for mixed effects, where they are not found beside the maps. `GroupModel`
    describes the other `options`. Whatever was decided or left out is raised as a `GlmfmriWarning`
    and kept in `.notices`, which also says how each column was taken.

    >>> import glmfmri as gf, numpy as np
    >>> people = {"participant_id": [*"abcdef"], "group": ["patient", "control"] * 3}
    >>> maps = dict(zip("abcdef", np.random.default_rng(0).normal(size=(6, 100))))
    >>> gf.fit_group(maps, people, "group").contrast("patient - control").z.shape
    (100,)
    """
    model = GroupModel(formula=formula, method=method, **options)
    maps = offered_maps(contrasts_or_maps, map_name, bool(model.within))
    plan = plan_group(maps, table, model, variances, mask)
    (fit,) = STEP.work(GroupModels([plan], GroupOptions()), progress)
    warn_of_choices(fit.notices)
    return with_origin(fit, "group", _without_maps(plan))


def choices_made(notices: Iterable[str]) -> list[str]:
    """A group model's notices, but for those on how each column was taken."""
    return [notice for notice in notices if as_notice(notice).code != COLUMN_TAKEN]


def warn_of_choices(notices: Iterable[str]) -> None:
    """Raise a group model's notices as warnings, but for those on how each column was taken."""
    warn_of(choices_made(notices))


def _without_maps(plan: GroupPlan) -> GroupPlan:
    """The fit has its own copy of the values, and must not keep the user's objects in memory."""
    variances = plan.variances and tuple(source.without_values() for source in plan.variances)
    sources = tuple(source.without_values() for source in plan.sources)
    return replace(plan, sources=sources, variances=variances)
