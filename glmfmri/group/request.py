"""Group models with their contrasts and conjunctions, all checked before any map is read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import ContrastError, NotEstimableError, listing
from glmfmri.glm.expressions import split_named
from glmfmri.glm.group.contrasts import default_contrasts, read_group_contrast
from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.glm.group.units import independent_units
from glmfmri.group.fit import GroupPlan, plan_group, read_covariates
from glmfmri.group.offered import declared_side, offered_maps
from glmfmri.group.options import GroupModel, GroupOptions
from glmfmri.group.sources import list_sources
from glmfmri.group.table import paths_in
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.entities import Entities, spell
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.notices import Notice
from glmfmri.options import Names, Options, Several
from glmfmri.results.saved import Saved
from glmfmri.thresholds.batch import check_conjunctions
from glmfmri.thresholds.member import check_joinable


@dataclass(frozen=True)
class GroupRequest:
    """One model, with its tests by name."""

    plan: GroupPlan
    hypotheses: Mapping[str, Hypothesis]
    notices: tuple[str, ...]
    entities: Entities = field(default_factory=dict)
    """The task, space or hemisphere, which start the names of the model's files."""
    first_level: str = ""
    """In a study, the name of the subjects' maps, or of the factors whose cells they are."""

    @property
    def name(self) -> str:
        return ": ".join(filter(None, [spell(self.entities), self.first_level]))

    @property
    def outline(self) -> str:
        """What a dry run shows of it."""
        return f"{len(self.plan.design.subjects)} subjects; {listing(self.hypotheses)}"

    @property
    def prefix(self) -> str:
        return f"{spell(self.entities)}_" if self.entities else ""


@dataclass(frozen=True)
class GroupModels:
    """The models of one job: one for each hemisphere, and in a study for each first-level map."""

    requests: Sequence[GroupRequest]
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


def request_group(plan: GroupPlan, options: GroupOptions) -> GroupRequest:
    """Read the contrasts. With none given, a term that cannot be tested is only a notice."""
    if options.permutations and plan.design.random:
        independent_units(plan.design)  # it raises if there are too few to flip
    named = {}
    for name, expression in map(split_named, options.contrasts):
        if name in named:
            raise ContrastError(f"Two contrasts are called {name!r}. Give each its own NAME=.")
        named[name] = read_group_contrast(expression, plan.design)
    hypotheses, refused = {}, []
    for name, weights in (named or default_contrasts(plan.design)).items():
        options.check_size(name, weights.kind)
        try:
            hypotheses[name] = plan.hypothesis(weights)
        except ContrastError as error:
            if named:
                raise
            refused.append(Notice("untestable_term", str(error)))
    if not hypotheses:
        raise NotEstimableError(str(refused[0]))
    return GroupRequest(plan, hypotheses, (*plan.notices, *refused))


def check_joint_tests(requests: Sequence[GroupRequest], options: GroupOptions) -> None:
    """Raise unless each conjunction names tests of these models that can be joined."""
    kinds = {name: h.weights.kind for request in requests for name, h in request.hypotheses.items()}
    check_conjunctions(options, kinds)
    for name, parts in options.conjunction_parts.items():
        check_joinable(name, [kinds[part] for part in parts], options)


def tests_only_the_mean(options: GroupOptions) -> bool:
    """Whether the model is the mean alone, and its side has been left to the default."""
    has_terms = options.contrasts or options.within or parse_formula(options.formula).columns
    return not has_terms and "sided" not in options.given()


def is_one_sided(request: GroupRequest, options: GroupOptions) -> bool:
    """True accuracy is never below chance, so by default a test of only its mean is one-sided."""
    is_score = options.chance is not None or declared_side(request.plan.sources[0]) == "positive"
    # Scores come first: a stats model has none, and its formula is not one that can be parsed.
    return is_score and tests_only_the_mean(options)


def with_default_side(options: GroupOptions, requests: Sequence[GroupRequest]) -> GroupOptions:
    """`options`, which say so if every model is one-sided."""
    if all(is_one_sided(request, options) for request in requests):
        return options.model_copy(update={"sided": "positive"})
    return options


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
        plan = plan_group(maps, options.table, options, variances, mask)
        requests = [request_group(plan, options)]
    else:
        requests = []
        for side in "LR":
            within = None if variances is None else _by_hemisphere(variances)[side]
            plan = plan_group(sides[side], options.table, options, within, mask)
            requests.append(replace(request_group(plan, options), entities={"hemi": side}))
    check_joint_tests(requests, options)
    options = with_default_side(options, requests)
    return GroupModels(requests, options, conjunctions=options.conjunction_parts, atlas=atlas)


def _by_hemisphere(files: Sequence[Any]) -> dict[str | None, list[Any]]:
    sides = defaultdict(list)
    for source in list_sources(files):
        sides[source.entities.get("hemi")].append(source if source.sided else source.data)
    return sides
