"""Decide what survives in each map of a family, so that the error rate holds over them all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from glmfmri.inference.cutoffs import corrected_p, cutoff, evidence, p_of, z_of
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import as_one_family
from glmfmri.inference.resolutions import ActiveBounds
from glmfmri.thresholds.member import Member
from glmfmri.thresholds.result import Thresholded
from glmfmri.thresholds.tables import Clusters, cluster_table, peak_table
from glmfmri.thresholds.wording import Family, threshold_label


def decide(
    members: Sequence[Member], options: InferenceOptions, parts: int = 1
) -> list[Thresholded]:
    """A result for each member. All were examined with these options, but for their meshes.

    With 2 `parts`, the members are one hemisphere's, and half of the error rate is left for the
    other, which is thresholded elsewhere.
    """
    z = np.concatenate([_on_common_scale(member, options) for member in members])
    bounds = ActiveBounds.of(z, options.bound_level / parts, options.sided)
    family = Family(len(members), 1 if options.threshold == "uncorrected" else parts)
    if options.permutations:
        joined = as_one_family([m.permutation for m in members if m.permutation], parts)
        members = [replace(m, permutation=one) for m, one in zip(members, joined, strict=True)]
        tests = [result.tests[options.familywise] for result in joined]
        p = [test.p for test in tests]
        passing = [values <= options.level for values in p]
        is_voxelwise = options.familywise == "voxel"
        cutoffs = [test.critical(options.level) if is_voxelwise else None for test in tests]
    else:
        rule = options.threshold, options.level / family.parts, options.sided
        starts = np.cumsum([len(member.z) for member in members])[:-1]
        least = cutoff(z, *rule)
        p = np.split(np.minimum(family.parts * corrected_p(z, *rule), 1), starts)
        passing = np.split(evidence(z, options.sided) >= least, starts)
        least_p = float(p_of(np.array(least), "two" if options.sided == "two" else "positive"))
        cutoffs = [least if m.sided == options.sided else z_of(least_p, m.sided) for m in members]
    return [
        _thresholded(*decided, bounds, family)
        for decided in zip(members, passing, p, cutoffs, strict=True)
    ]


def _on_common_scale(member: Member, options: InferenceOptions) -> np.ndarray:
    """The z that has each column's p when it is read as the options' `sided` says.

    An F test or a test of accuracy needs converting, as it has one tail whatever they ask for.
    """
    if member.sided == options.sided:
        return member.z
    if options.sided == "negative":
        return -member.z
    return -special.ndtri_exp(special.log_ndtr(-member.z) - np.log(2))


def _thresholded(
    member: Member,
    passing: np.ndarray,
    p: np.ndarray,
    least_z: float | None,
    bounds: ActiveBounds,
    family: Family,
) -> Thresholded:
    """One map's result: its `passing` columns, less small clusters, with the tables of both."""
    survives, clusters, peaks = passing, None, None
    bounds, atlas = replace(bounds, sided=member.sided), member.atlas
    if not member.geometry.lacks_mesh:
        large = Clusters.of(member, passing)
        survives = np.zeros(len(passing), bool)
        survives[large.columns] = True
        clusters, peaks = cluster_table(member, large, bounds), peak_table(member, large, p)
    tests = member.permutation.tests if member.permutation else {}
    return Thresholded(
        np.where(survives | np.isnan(member.z), member.z, 0.0),
        survives,
        least_z,
        member.options.correction,
        threshold_label(member, family),
        clusters,
        member.space,
        member.permutation,
        (*member.notices, *atlas.notices) if atlas else member.notices,
        peaks,
        member,
        bounds,
        family,
        regions=atlas.active_shares(member.z, survives, bounds) if atlas else None,
        atlas=atlas.title if atlas else None,
        p={name: test.p for name, test in tests.items()},
    )
