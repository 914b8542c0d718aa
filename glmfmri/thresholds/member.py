"""One map of a family, with all that can be worked out about it before the others are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from glmfmri.errors import InputError, NotEstimableError, OptionError
from glmfmri.glm import Contrast
from glmfmri.glm.group.scores import UnitScores
from glmfmri.inference.options import InferenceOptions, Sided
from glmfmri.inference.permutation import (
    AnyPermutable,
    Permutable,
    PermutationResult,
    against_each,
)
from glmfmri.inference.scan import MapScorer
from glmfmri.inference.sizes import asked_permutations, asked_test
from glmfmri.io.geometry import Geometry, geometry_of
from glmfmri.io.regions import mask_columns
from glmfmri.io.space import Space
from glmfmri.notices import Notice, as_notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.public.arguments import check_type
from glmfmri.thresholds.anatomy import PlacedAtlas
from glmfmri.thresholds.conjunction import Conjunction, weakest_rows
from glmfmri.thresholds.inputs import StatMap

_UNWEIGHTED = "permuted_unweighted"
_NO_MESH = Notice(
    "no_mesh", "Clusters on a surface need its mesh (--mesh), so none are listed or tested."
)
_LEARNT_ELSEWHERE = Notice(
    "noise_learnt_elsewhere",
    "This group map learnt its subjects' noise from the whole brain. If they differ more in the "
    "mask, its p-values are too small there. Give the mask to glmfmri group (--mask) instead.",
    "warning",
)


@dataclass(frozen=True, eq=False, repr=False)
class Member:
    """A contrast that is ready to be thresholded with these `options`.

    It holds none of the data, so that a family of many maps stays small.
    """

    contrast: Contrast
    options: InferenceOptions
    geometry: Geometry
    stat: np.ndarray
    z: np.ndarray
    """Both are those that get thresholded, and NaN outside the family."""
    is_masked: bool
    notices: tuple[str, ...]
    permutation: PermutationResult | None = None
    atlas: PlacedAtlas | None = None
    """What names its clusters."""
    maps: int = 1
    """Once its family is known, how many maps are corrected together."""
    parts: int = 1
    """2 if as many maps of the other hemisphere have half of the error rate."""

    @property
    def sided(self) -> Sided:
        return self.options.sided_of(self.contrast.kind)

    @property
    def space(self) -> Space:
        return cast(Space, self.contrast.space)


def examine(
    contrast: Contrast,
    options: InferenceOptions,
    permutable: AnyPermutable | None = None,
    mask: Any = None,
    progress: Progress = no_progress,
) -> Member:
    """Keep to the `mask`, if there is one, and run the permutations that the options ask for."""
    check_type("In threshold, permutable", permutable, AnyPermutable | None)
    member = _in_mask(contrast, options, mask)
    if not options.permutations:
        if permutable is not None:
            raise OptionError("With permutations=0 the permutable has no use. Leave one out.")
        return member
    if permutable is None:
        raise OptionError(
            "Permutations need the subjects' maps or a subject's residuals, which a contrast does "
            "not hold. Give permutable=fit.permutable(...), or use --permutations in glmfmri fit "
            "or glmfmri group."
        )
    return _permuted(member, permutable, progress)


def examine_conjunction(
    contrast: Contrast, parts: Sequence[Member], options: InferenceOptions, mask: Any = None
) -> Member:
    """Prepare a conjunction for thresholding, with any permutation test built from its parts'.

    `parts` are the conjunction's contrasts, as `examine` gave them with the same options.
    """
    member = _in_mask(contrast, options, mask)
    if not options.permutations:
        return member
    check_joinable(contrast.expression, [part.contrast.kind for part in parts], options)
    scorer = MapScorer(contrast.kind == "t", options, member.geometry.neighbours)
    results = [part.permutation for part in parts if part.permutation is not None]
    # The nulls are of the statistics that were permuted, which need not be the contrasts' own.
    maps = np.array([np.array([p.stat, p.z])[:, member.space.mask[p.space.mask]] for p in parts])
    weakest, agree = weakest_rows(maps[:, 1], contrast.kind == "t")
    stat, z = np.where(agree, maps[weakest, :, np.arange(len(weakest))].T, 0)
    changed = [n for part in parts for n in part.notices if as_notice(n).code == _UNWEIGHTED]
    permutation, notices = against_each(stat, z, scorer, results), (*member.notices, *changed)
    return replace(member, stat=stat, z=z, notices=notices, permutation=permutation)


def check_joinable(name: str, kinds: Sequence[str], options: InferenceOptions) -> None:
    """A t test's null maxima and an F test's are not on one scale."""
    if options.permutations and len(set(kinds)) > 1:
        raise OptionError(
            f"Permutations cannot test {name!r}, which joins t and F tests. Leave out the "
            "permutations, or join tests of one kind."
        )


def _in_mask(contrast: Contrast, options: InferenceOptions, mask: Any) -> Member:
    """The contrast, ready to threshold, with NaN for every column outside `mask`."""
    if not contrast.estimable:
        raise NotEstimableError(
            f"Only ridge can estimate {contrast.expression!r}, so it has no test to threshold."
        )
    options.check_size(contrast.expression, contrast.kind)
    if options.size and isinstance(contrast, StatMap | Conjunction):
        raise OptionError(
            f"{options.size_test} needs an effect and its standard error, and a conjunction or a "
            f"map of a statistic, such as {contrast.expression!r}, has none. Give a fit's contrast."
        )
    space, inside, notices = cast(Space, contrast.space), np.array(True), tuple[str, ...]()
    geometry = geometry_of(space, options)
    if mask is not None:
        inside, notices = mask_columns(mask, space.with_meshes(options.mesh))
        # Error rates hold over the voxels that the noise was learnt from, and a small volume may
        # be just where one group is noisier. Sign flips hold in any part.
        if contrast.learnt_noise and not options.permutations:
            retest = getattr(contrast, "retest", None)
            contrast = retest(inside) if retest else contrast
            notices += () if retest else (_LEARNT_ELSEWHERE,)
        if np.isnan(contrast.stat[inside]).all():
            raise InputError(
                f"The mask holds none of the {space.noun} in which {contrast.expression!r} was "
                "tested. Give a mask in the same space as the data."
            )
    if geometry.lacks_mesh:
        notices += (_NO_MESH,)
    stat, z = np.where(inside, asked_test(contrast, options), np.nan)
    if getattr(contrast, "retest", None):  # it holds the subjects' maps
        contrast = replace(cast(Any, contrast), retest=None)
    return Member(contrast, options, geometry, stat, z, mask is not None, notices)


def _permuted(member: Member, permutable: AnyPermutable, progress: Progress) -> Member:
    """The member with its permutation test, which must be a test of the same contrast.

    Mixed effects and multivariate tests are permuted by the least-squares statistic, and mixed
    models by that of their units' scores, which then replaces their own.
    """
    contrast, expression, options = member.contrast, member.contrast.expression, member.options
    mismatch = InputError(
        f"The permutable is not that of {contrast.expression!r}. Take both from one fit, for the "
        "same contrast."
    )
    if np.shape(permutable.data)[1:] != contrast.stat.shape or permutable.kind != contrast.kind:
        raise mismatch
    neighbours, inside = member.geometry.neighbours, ~np.isnan(member.stat)
    result = asked_permutations(permutable, options, neighbours, inside, progress)
    tested, notices = ~np.isnan(result.stat), (*member.notices, *result.notices)
    agrees = np.isclose(result.stat, member.stat, 1e-3, 1e-3) | np.isinf(result.stat)
    if agrees[tested].mean() > 0.99:
        # The z of a size is taken as it was permuted, so that it matches its cutoff and clusters.
        stat, z = np.where(tested, (member.stat, result.z if options.size else member.z), np.nan)
        return replace(member, stat=stat, z=z, notices=notices, permutation=result)
    used = "the unweighted least-squares"
    if isinstance(permutable, UnitScores) and permutable.hypothesis.weights.text == expression:
        used, own = "the independent units' score", "the mixed model's"
    elif not isinstance(permutable, Permutable) or permutable.expression not in (None, expression):
        raise mismatch
    elif getattr(contrast, "between_variance", None) is not None:
        own = "from mixed effects"
    elif permutable.is_repeated:
        own = "a multivariate test"
    else:
        raise mismatch
    text = (
        f"The permutation test of {expression!r} uses {used} {contrast.kind}, and so do the "
        f"thresholded map and the cluster table. The contrast's own is {own}."
    )
    notices += (Notice(_UNWEIGHTED, text),)
    return replace(member, stat=result.stat, z=result.z, notices=notices, permutation=result)
