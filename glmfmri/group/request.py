"""Group models with their contrasts and conjunctions, all checked before any map is read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from glmfmri.group.fit import GroupPlan, plan_group, read_covariates
from glmfmri.group.offered import offered_maps
from glmfmri.group.options import GroupModel, GroupOptions
from glmfmri.group.sources import list_sources
from glmfmri.group.table import paths_in
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.options import Names, Options, Several
from glmfmri.results.saved import Saved
from glmfmri.thresholds.batch import check_conjunctions
from glmfmri.thresholds.member import check_joinable


@dataclass(frozen=True)
class GroupModels:
    """The models of one job: one for each hemisphere, and in a study for each first-level map."""

    plans: Sequence[GroupPlan]
    options: GroupOptions
    notices: Sequence[str] = ()
    recorded: Mapping[str, Any] = field(default_factory=dict)
    """Further fields for the record."""
    conjunctions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the tests in each conjunction."""
    subject_jobs: Sequence[Saved] = ()
    """In a study, the jobs that made the subjects' maps."""
    atlas: Regions | None = None


@dataclass(frozen=True)
class GroupInputs:
    """The subjects' maps or output folders that the command is given, and the atlas."""

    maps: Sequence[Path] = ()
    atlas: Any = None


class CommandOptions(Options):
    """What the command is told of its maps, and what to test in them."""

    table: Path | None = None
    """A table such as participants.tsv. It is joined by subject label, or by a column of paths,
    which can also stand in for the maps."""

    contrast: Names = ()
    """NAME=EXPRESSION, as in 'disease=patient - control'; repeat it for more. By default the mean
    and every term of the formula."""

    variances: Several[Path] = ()
    """For mixed effects, in the order of the maps. By default the stat-variance or varcope files
    beside them."""

    mask: str | None = None
    """A mask image, a region of the atlas by its name, or a sphere given as X,Y,Z,RADIUS in mm. By
    default, wherever any map has data."""

    map_name: str | None = None
    """Which map to take from output folders that have several, as in faces or 'rsa size'."""


class GroupKeywords(NamedTuple):
    parameters: CommandOptions
    model: GroupModel
    inference: InferenceOptions


def check_joint_tests(plans: Sequence[GroupPlan], options: GroupOptions) -> None:
    """Raise unless each conjunction names tests of these models that can be joined."""
    kinds = {name: test.weights.kind for plan in plans for name, test in plan.hypotheses.items()}
    check_conjunctions(options, kinds)
    for name, parts in options.conjunction_parts.items():
        check_joinable(name, [kinds[part] for part in parts], options)


def with_default_side(options: GroupOptions, plans: Sequence[GroupPlan]) -> GroupOptions:
    """The `options`, as they are for scores if the maps of all these models are scores."""
    return options.for_scores() if all(plan.are_scores for plan in plans) else options


def with_tests(
    plans: Iterable[GroupPlan], options: GroupOptions, atlas: Regions | None = None
) -> GroupModels:
    """The job of a command or of `save`: these models, with the tests that `options` name."""
    plans = [plan.with_tests(options) for plan in plans]
    check_joint_tests(plans, options)
    options = with_default_side(options, plans)
    return GroupModels(plans, options, conjunctions=options.conjunction_parts, atlas=atlas)


def models_of_files(inputs: GroupInputs, keywords: GroupKeywords) -> GroupModels:
    """One model of these files, or one for each hemisphere if their names have two."""
    asked, settings = keywords.parameters, keywords.model.given() | keywords.inference.given()
    options = GroupOptions(
        **settings, table=asked.table, atlas=inputs.atlas, contrasts=asked.contrast
    )
    maps = offered_maps(inputs.maps, asked.map_name, bool(options.within))
    if not maps and options.table is not None:
        maps = paths_in(read_covariates(options.table, options.columns))
    atlas = Regions(atlas=options.atlas) or None
    sides, mask = _by_hemisphere(maps), resolve_mask(asked.mask, atlas)
    variances = asked.variances or None
    if sides.keys() != {"L", "R"}:
        plans = [plan_group(maps, options.table, options, variances, mask)]
        return with_tests(plans, options, atlas)
    plans = []
    for side in "LR":
        within = None if variances is None else _by_hemisphere(variances)[side]
        plan = plan_group(sides[side], options.table, options, within, mask)
        plans.append(replace(plan, entities={"hemi": side}))
    return with_tests(plans, options, atlas)


def _by_hemisphere(files: Sequence[Any]) -> dict[str | None, list[Any]]:
    sides = defaultdict(list)
    for source in list_sources(files):
        sides[source.entities.get("hemi")].append(source if source.sided else source.data)
    return sides
