"""Decide what survives in each map of a family, so that the error rate holds over them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from glmfmri.inference.cutoffs import corrected_p, cutoff, evidence, p_of, z_of
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import as_one_family
from glmfmri.inference.resolutions import ActiveBounds
from glmfmri.thresholds.member import Member
from glmfmri.thresholds.result import Thresholded
from glmfmri.thresholds.tables import Clusters, cluster_table, peak_table
from glmfmri.thresholds.wording import threshold_label


def decide(
    members: Sequence[Member], options: InferenceOptions, parts: int = 1
) -> list[Thresholded]:
    """A result for each member. All were examined with these options, but for their meshes.

    With 2 `parts`, the members are one hemisphere's, and half of the error rate is left for the
    other, which is thresholded elsewhere.
    """
    z = np.concatenate([_on_common_scale(member, options) for member in members])
    bounds = ActiveBounds.of(z, options.bound_level / parts, options.sided)
    shares = 1 if options.threshold == "uncorrected" else parts
    members = [replace(member, maps=len(members), parts=shares) for member in members]
    if options.permutations:
        joined = as_one_family([m.permutation for m in members if m.permutation], parts)
        members = [replace(m, permutation=one) for m, one in zip(members, joined, strict=True)]
        tests = [result.tests[options.familywise] for result in joined]
        p = [test.p for test in tests]
        passing = [values <= options.level for values in p]
        is_voxelwise = options.familywise == "voxel"
        cutoffs = [test.critical(options.level) if is_voxelwise else None for test in tests]
    else:
        rule = options.threshold, options.level / shares, options.sided
        starts = np.cumsum([len(member.z) for member in members])[:-1]
        least = cutoff(z, *rule)
        p = np.split(np.minimum(shares * corrected_p(z, *rule), 1), starts)
        passing = np.split(evidence(z, options.sided) >= least, starts)
        least_p = float(p_of(np.array(least), "two" if options.sided == "two" else "positive"))
        cutoffs = [least if m.sided == options.sided else z_of(least_p, m.sided) for m in members]
    return list(map(partial(_thresholded, bounds), members, passing, p, cutoffs))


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
    bounds: ActiveBounds, member: Member, survives: np.ndarray, p: np.ndarray, least_z: float | None
) -> Thresholded:
    """One map's result, with its tables. Clusters that are too small are taken from `survives`."""
    bounds, notices = replace(bounds, sided=member.sided), member.notices
    known: dict[str, Any] = {"permutation": member.permutation}
    if not member.geometry.lacks_mesh:
        large = Clusters.of(member, survives)
        survives = np.bincount(large.columns, minlength=len(survives)) > 0
        known["clusters"] = cluster_table(member, large, bounds)
        known["peaks"] = peak_table(member, large, p)
    if atlas := member.atlas:
        known |= {"regions": atlas.active_shares(member.z, survives, bounds), "atlas": atlas.title}
        notices += atlas.notices
    if member.permutation:
        known["p"] = {name: test.p for name, test in member.permutation.tests.items()}
    z = np.where(survives | np.isnan(member.z), member.z, 0.0)
    words = member.options.correction, threshold_label(member)
    return Thresholded(z, survives, least_z, *words, member.space, notices, member, bounds, **known)
