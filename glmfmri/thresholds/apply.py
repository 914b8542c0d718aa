"""Threshold a contrast or a family of them, with or without permutations."""

from dataclasses import replace
from typing import Any, cast, overload

from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.glm import Contrast
from glmfmri.inference.options import InferenceOptions, Method
from glmfmri.io.images import ImageLike
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.io.space import Space
from glmfmri.io.surface import Surface
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.provenance import describe_input
from glmfmri.saving import with_origin
from glmfmri.thresholds.anatomy import PlacedAtlas
from glmfmri.thresholds.conjunction import Conjunction
from glmfmri.thresholds.family import decide
from glmfmri.thresholds.inputs import StatisticOptions, as_contrast
from glmfmri.thresholds.member import Member, examine, examine_conjunction
from glmfmri.thresholds.result import Thresholded

_USUAL_PERMUTATIONS = 5000

Test = Contrast | ImageLike


# The typing file gives each overload the other arguments in full.
@overload
def threshold(contrast: Test, /, *args: Any, **kwargs: Any) -> Thresholded: ...


@overload
def threshold(
    contrast: list[Any] | tuple[Test, ...], /, *args: Any, **kwargs: Any
) -> list[Thresholded]: ...


@takes(
    InferenceOptions,
    StatisticOptions,
    without=["across_contrasts", "conjunctions"],
    when_omitted={
        "threshold": "By default it is `method`, or else fdr.",
        "permutations": "By default 5,000 if `permutable` is given, and otherwise none.",
    },
)
def threshold(
    contrast: Any,
    method: Method | None = None,
    /,
    *,
    permutable: Any = None,
    mask: Any = None,
    atlas: Any = None,
    within: float | None = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Thresholded | list[Thresholded]:
    """Threshold a `contrast` or an image: by default two-sided, at a false discovery rate of 5%.

    As in commands, a group's mean of scores, such as accuracies, is by default one-sided if its
    model has no other term.

    `method` is fdr, bonferroni or uncorrected, and `settings` are those of `InferenceOptions`.
    Give `permutable=fit.permutable(spec)`, of a subject's fit or a group's, for family-wise
    inference, by 5,000 permutations unless `permutations` says otherwise. With a `mask` (a path,
    an image, a boolean array, `Regions`, a sphere's x, y, z and radius, or the name of a region of
    the atlas) only its voxels are tested and corrected for. An `atlas`, or any `Regions`, names the
    clusters and peaks; in MNI space one that has been fetched does so by default.

    `beyond=0.1` finds where the effect exceeds that size, and `within=0.1` where it lies within
    ±0.1, in the effect's own unit.

    Another program's image holds z, t or F if its header, sidecar or name says so. Otherwise give
    `statistic`, and for t or F its degrees of freedom as `dof`.

    A list of contrasts, such as two hemispheres, is corrected as one family and gives a list of
    results. `permutable` is then a list too, and `mask` may be. A conjunction takes a list of its
    contrasts' permutables.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(size=(20, 100))
    >>> maps[:, :3] += 3
    >>> result = gf.threshold(gf.fit_group(maps).contrast("mean"), "bonferroni")
    >>> np.flatnonzero(result.survives).tolist()
    [0, 1, 2]
    """
    implied: dict[str, Any] = {} if method is None else {"threshold": method}
    if within is not None:
        implied["within"] = within
    if permutable is not None:
        implied["permutations"] = _USUAL_PERMUTATIONS
    of_maps = settings.keys() & StatisticOptions.model_fields
    stated = StatisticOptions(**{key: settings.pop(key) for key in of_maps})
    options = InferenceOptions(**implied | settings)
    if options.across_contrasts or options.conjunctions:
        raise OptionError(
            "across_contrasts and conjunctions are for commands and model files. Here, give a list "
            "of contrasts or the result of gf.conjunction."
        )
    mask = resolve_mask(mask, None if atlas is None else Regions.of(atlas))
    is_family = isinstance(contrast, list | tuple)
    contrasts = [as_contrast(one, stated) for one in (contrast if is_family else [contrast])]
    if not contrasts:
        raise InputError("The list of contrasts is empty. Give at least one.")
    permutables = _one_each(permutable if is_family else [permutable], "permutable", len(contrasts))
    masks = _one_each(mask if is_family else [mask], "mask", len(contrasts))
    options = _with_side(options, contrasts)
    members, own_options = [], _with_meshes(options, contrasts)
    for one, shared, data, inside in zip(contrasts, own_options, permutables, masks, strict=True):
        own = _with_side(shared, [one])
        placed = PlacedAtlas.of(atlas, cast(Space, one.space).with_meshes(own.mesh))
        members.append(replace(_examined(one, own, data, inside, progress), atlas=placed))
    results = decide(members, options)
    warn_of(dict.fromkeys(notice for result in results for notice in result.notices))
    for result, inside in zip(results, masks, strict=True):
        with_origin(result, "threshold", describe_input(inside))
    return results if is_family else results[0]


def _examined(
    contrast: Contrast, options: InferenceOptions, permutable: Any, mask: Any, progress: Progress
) -> Member:
    if isinstance(contrast, Conjunction) and permutable is not None:
        of_parts = _one_each(permutable, "permutable", len(contrast.parts))
        pairs = zip(contrast.parts, of_parts, strict=True)
        parts = [examine(part, options, one, mask, progress) for part, one in pairs]
        return examine_conjunction(contrast, parts, options, mask)
    if isinstance(permutable, list | tuple):
        raise OptionError("One contrast takes one permutable, and not a list.")
    return examine(contrast, options, permutable, mask, progress)


def _one_each(given: Any, name: str, count: int) -> list[Any]:
    """One mask may serve every contrast, but one permutable cannot."""
    if not isinstance(given, list | tuple):
        given = [given] * count if given is None or name == "mask" else [given]
    if len(given) != count:
        raise OptionError(f"There are {count} contrasts. Give a list of {name}s, with one each.")
    return list(given)


def _with_side(options: InferenceOptions, contrasts: list[Contrast]) -> InferenceOptions:
    """The options for contrasts that are all one-sided, unless a side has been chosen."""
    if "sided" in options.given() or not all(one.is_one_sided for one in contrasts):
        return options
    return options.model_copy(update={"sided": "positive"})


def _with_meshes(options: InferenceOptions, contrasts: list[Contrast]) -> list[InferenceOptions]:
    """The options of each contrast. Surfaces that name no hemisphere take the meshes in order."""
    layouts = [cast(Space, contrast.space).layout for contrast in contrasts]
    are_unnamed = all(isinstance(layout, Surface) and not layout.structure for layout in layouts)
    if are_unnamed and len(options.mesh) == len(contrasts):
        return [options.model_copy(update={"mesh": (mesh,)}) for mesh in options.mesh]
    return [options] * len(contrasts)
